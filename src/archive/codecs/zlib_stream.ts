import type { Transform } from "node:stream";
import type { Zlib } from "node:zlib";
import { BadData, CutShort } from "./codec.ts";

/** The size of the chunks that a stream should put out. */
export const ZLIB_OPTIONS = { chunkSize: 256 * 1024 };

/** Drives a decompressor of node:zlib. It pauses until its output is taken, which bounds memory. */
export class ZlibStream {
  /** Whether the decompressor has stopped taking input. */
  ended = false;
  #failure: Error & { code?: string } | undefined;
  #wake = (): void => {};

  constructor(private readonly stream: Transform & Zlib) {
    stream.on("readable", () => this.#wake());
    stream.on("error", (error: Error) => this.#stop(error));
    stream.on("end", () => this.#stop());
  }

  /**
   * Yields all that `input` decodes to, and returns how much of it was used. No input marks the end
   * of the data.
   */
  async *feed(input?: Uint8Array): AsyncGenerator<Uint8Array, number> {
    const { stream } = this;
    const usedBefore = stream.bytesWritten;
    let isDecoded = false;
    if (!this.ended && !input) stream.end();
    if (!this.ended && input) {
      stream.write(input, (error) => {
        isDecoded = !error;
        this.#wake();
      });
    }
    while (true) {
      const chunk: Uint8Array | null = stream.read();
      if (chunk) yield chunk;
      else if (isDecoded || this.ended) break;
      else await new Promise<void>((resolve) => this.#wake = resolve);
    }
    if (!this.#failure) return stream.bytesWritten - usedBefore;
    if (this.#failure.code === "Z_BUF_ERROR") throw new CutShort();
    throw new BadData(`expected sound data, but the decoder reports "${this.#failure.message}"`);
  }

  /** Frees the decompressor. */
  close(): void {
    this.stream.destroy();
  }

  #stop(failure?: Error): void {
    this.#failure ??= failure;
    this.ended = true;
    this.#wake();
  }
}
