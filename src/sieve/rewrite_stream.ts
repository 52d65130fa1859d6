import { type LendingOptions, PullStream } from "../base/pull_stream.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { Rewriter } from "./rewriter.ts";

/**
 * Turns classified batches back into WAL, with a NOOP for each record that a standby does not get.
 *
 * @example Filter in three steps
 * ```ts
 * import { ClassifyStream, RewriteStream, WalkStream } from "@walsieve/walsieve";
 *
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * const filtered = wal.pipeThrough(new WalkStream()).pipeThrough(new ClassifyStream())
 *   .pipeThrough(new RewriteStream());
 * console.log((await new Response(filtered).bytes()).length);
 * ```
 */
export class RewriteStream extends PullStream<ClassifiedBatch, Uint8Array> {
  /** Makes a stream that takes the batches of a `ClassifyStream`. */
  constructor({ lendsBuffers }: LendingOptions = {}) {
    const rewriter = new Rewriter();
    super({
      transform(batch) {
        const bytes = rewriter.rewrite(batch);
        return [lendsBuffers ? bytes : bytes.slice()];
      },
    });
  }
}
