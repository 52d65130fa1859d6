import { createGunzip } from "node:zlib";
import type { ByteSource } from "../byte_source.ts";
import { BadData, CutShort, skipZeros } from "./codec.ts";

/** zlib inflates all that it is given, to at most 1,032 times its size. This bounds the memory. */
const FEED_BYTES = 32 * 1024;

/** Decodes gzip members. Like gzip itself, it allows zeros after the last. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  const gunzip = createGunzip({ chunkSize: 256 * 1024 });
  const output: Uint8Array[] = [];
  let failure: Error & { code?: string } | undefined;
  let ended = false;
  let wake = (): void => {};
  gunzip.on("data", (chunk: Uint8Array) => output.push(chunk));
  gunzip.on("error", (error: Error) => (failure = error, wake()));
  gunzip.on("end", () => (ended = true, wake()));
  try {
    while (!ended && !failure) {
      const more = await source.fill();
      const input = source.available.subarray(0, FEED_BYTES);
      await new Promise<void>((resolve) => {
        wake = resolve;
        if (ended || failure) resolve();
        else if (more) gunzip.write(input, () => resolve());
        else gunzip.end();
      });
      // zlib stops without a word at a zero where a member could begin. Deno 1 keeps no count.
      source.consume((gunzip.bytesWritten ?? source.offset + input.length) - source.offset);
      yield* output.splice(0);
    }
    if (failure?.code === "Z_BUF_ERROR") throw new CutShort();
    if (failure) throw new BadData(`expected sound data, but zlib reports "${failure.message}"`);
    if (await skipZeros(source)) throw new BadData("expected only zeros after the last member");
  } finally {
    gunzip.destroy();
  }
}
