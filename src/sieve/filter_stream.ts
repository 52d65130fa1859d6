import { type ClassifyOptions, ClassifyStream } from "../classify/classify_stream.ts";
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
export class FilterStream implements TransformStream<Uint8Array, Uint8Array> {
  /** Takes WAL, from the start of a segment. */
  readonly writable: WritableStream<Uint8Array>;
  /** Gives the filtered WAL. */
  readonly readable: ReadableStream<Uint8Array>;

  /** Makes a stream that expects the start of a segment. */
  constructor(options: FilterOptions = {}) {
    const lending = { ...options, lendsBuffers: true };
    const walk = new WalkStream(lending);
    this.writable = walk.writable;
    this.readable = walk.readable
      .pipeThrough(new ClassifyStream(lending))
      .pipeThrough(new RewriteStream(options));
  }
}
