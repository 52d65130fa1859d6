import { copyBatch, type WalBatch } from "./batch.ts";
import { useNativeCrc } from "./crc32c.ts";
import { Walker, type WalkOptions } from "./walker.ts";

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
export class WalkStream extends TransformStream<Uint8Array, WalBatch> {
  /** Makes a stream that expects the start of a segment. */
  constructor(options: WalkOptions = {}) {
    const walker = new Walker(options);
    super({
      start: useNativeCrc,
      transform(chunk, out) {
        for (const batch of walker.push(chunk)) out.enqueue(copyBatch(batch));
      },
      flush(out) {
        for (const batch of walker.finish()) out.enqueue(copyBatch(batch));
      },
    });
  }
}
