import { WalsieveError } from "../base/errors.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { Classifier } from "../classify/classifier.ts";
import {
  type ClassifyOptions,
  ClassifyStream,
  routingOptions,
} from "../classify/classify_stream.ts";
import type { WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import { WalkStream } from "../wal/walk_stream.ts";
import type { WalkOptions } from "../wal/walker.ts";
import { RewriteStream } from "./rewrite_stream.ts";

/** Options for filtering WAL. */
export interface FilterOptions extends WalkOptions, Omit<ClassifyOptions, "database"> {}

/**
 * Walks, classifies and rewrites: WAL in, filtered WAL out, with every record at its old LSN. It is the
 * three streams piped together, which lend their batches to one another.
 *
 * @example Filter a compressed segment
 * ```ts
 * import { FilterStream } from "@walsieve/walsieve";
 *
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * console.log((await new Response(wal.pipeThrough(new FilterStream())).bytes()).length);
 * ```
 */
export class FilterStream extends TransformStream<Uint8Array, Uint8Array> {
  /** Takes WAL, from the start of a segment. */
  override readonly writable: WritableStream<Uint8Array>;
  /** Gives the filtered WAL. */
  override readonly readable: ReadableStream<Uint8Array>;

  /** Makes a stream that expects the start of a segment. */
  constructor(options: FilterOptions = {}) {
    super();
    const lending = { ...options, lendsBuffers: true };
    const walk = new WalkStream(lending);
    this.writable = walk.writable;
    this.readable = walk.readable
      .pipeThrough(new ClassifyStream(lending, new LocatingClassifier(routingOptions(options))))
      .pipeThrough(new RewriteStream(options));
  }
}

/** Gives each error its offset in the input, as the walker's errors have. */
class LocatingClassifier extends Classifier {
  #firstLsn: Lsn | undefined;

  override classify(batch: WalBatch): ClassifiedBatch {
    this.#firstLsn ??= batch.startLsn;
    try {
      return super.classify(batch);
    } catch (error) {
      if (error instanceof WalsieveError) {
        error.position.lsn ??= batch.startLsn;
        error.position.offset ??= Number(error.position.lsn - this.#firstLsn);
      }
      throw error;
    }
  }
}
