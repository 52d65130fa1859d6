import type { Transform } from "node:stream";
import { BadData, CutShort } from "./codec.ts";

/** The size of the chunks that a stream should put out. */
export const ZLIB_OPTIONS = { chunkSize: 256 * 1024 };

/** Drives a decompressor of node:zlib one input at a time, so that the caller bounds its output. */
export class ZlibStream {
  /** Whether the decompressor has stopped taking input. */
  ended = false;
  readonly #output: Uint8Array[] = [];
  #failure: Error & { code?: string } | undefined;
  #wake = (): void => {};

  constructor(private readonly stream: Transform) {
    stream.on("data", (chunk: Uint8Array) => this.#output.push(chunk));
    stream.on("error", (error: Error) => this.#stop(error));
    stream.on("end", () => this.#stop());
  }

  /** Yields all that `input` decodes to. No input marks the end of the data. */
  async *feed(input?: Uint8Array): AsyncGenerator<Uint8Array> {
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      if (this.ended) resolve();
      else if (input) this.stream.write(input, (error) => error || resolve());
      else this.stream.end();
    });
    yield* this.#output.splice(0);
    if (!this.#failure) return;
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
