import { type LendingOptions, PullStream } from "../base/pull_stream.ts";
import { copyBatch, type WalBatch } from "./batch.ts";
import { useNativeCrc } from "./crc32c.ts";
import type { WantsMessage } from "./unread_message.ts";
import { Walker, type WalkOptions } from "./walker.ts";

/** WAL bytes from a source that has more at hand, so that a batch may wait to be filled. */
export interface PartialChunk {
  /** The next bytes. */
  readonly bytes: Uint8Array;
  /** If this is false, every whole record is given at once, as for plain bytes. */
  readonly hasMore: boolean;
}

/** What walsieve's own readers of files need of a stream. The library does not export it. */
export type WalkInternals = Readonly<Pick<Walker, "inbox" | "end" | "abandon">>;

const walkers = new WeakMap<WalkStream, Walker>();

export function internalsOf(stream: WalkStream): WalkInternals {
  return walkers.get(stream)!;
}

/**
 * Reads the bytes of consecutive WAL segments, cut anywhere, and gives batches of whole records with
 * every page header, link and checksum verified. It errors with a `WalsieveError` on damage.
 *
 * @example Count the records in a segment
 * ```ts
 * import { WalkStream } from "@walsieve/walsieve";
 *
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * let records = 0;
 * for await (const batch of wal.pipeThrough(new WalkStream())) records += batch.offsets.length;
 * ```
 */
export class WalkStream extends PullStream<Uint8Array | PartialChunk, WalBatch> {
  /**
   * Makes a stream that expects the start of a segment.
   *
   * @param wantsMessage For walsieve's own use.
   */
  constructor(options: WalkOptions & LendingOptions = {}, wantsMessage?: WantsMessage) {
    const walker = new Walker(options, wantsMessage);
    function* give(batches: Iterable<WalBatch>): Generator<WalBatch> {
      for (const batch of batches) yield options.lendsBuffers ? batch : copyBatch(batch);
    }
    const push = (chunk: Uint8Array | PartialChunk): Iterable<WalBatch> =>
      give(
        chunk instanceof Uint8Array ? walker.push(chunk) : walker.push(chunk.bytes, chunk.hasMore),
      );
    super({
      // The addon takes a while to load, and only records too large for the kernel gain from it.
      transform: (chunk) =>
        walker.isInHugeRecord ? useNativeCrc().then(() => push(chunk)) : push(chunk),
      flush: () => give(walker.finish()),
    });
    walkers.set(this, walker);
  }
}
