// The shadow's log. It comes through a pipe, so we can bound it and the account never owns the file.

import { disk, type DiskFile } from "../../fs/disk.ts";

/** At this size the file becomes `NAME.old`, replacing the one before. */
export const MAX_LOG_BYTES = 1 << 20;
const MAX_LINE_LENGTH = 1000;
const TAIL_LINES = 15;

export class ServerLog {
  readonly #tail: string[] = [];
  #file: DiskFile | undefined;
  #fileBytes = 0;

  constructor(readonly path: string) {}

  /** The last lines. */
  get tail(): string {
    return this.#tail.join("\n");
  }

  /**
   * Takes in a server's output until that ends.
   *
   * @param onMessage Gets the text of each line of level LOG. The server indents the further lines of
   * a message, so a query's text cannot pose as one.
   */
  async follow(
    reader: ReadableStreamDefaultReader<Uint8Array>,
    onMessage: (message: string) => void,
  ): Promise<void> {
    const decoder = new TextDecoder();
    let unfinished = "";
    this.#tail.length = 0;
    try {
      for (let chunk; (chunk = (await reader.read()).value);) {
        this.#store(chunk);
        const lines = (unfinished + decoder.decode(chunk, { stream: true })).split("\n")
          .map((line) => line.slice(0, MAX_LINE_LENGTH));
        unfinished = lines.pop()!;
        for (const line of lines) {
          if (this.#tail.push(line) > TAIL_LINES) this.#tail.shift();
          const message = /^\d\S+ \S+ \S+ \[\d+\] LOG: {2}(.*)/.exec(line)?.[1];
          if (message) onMessage(message);
        }
      }
    } finally {
      this.#close();
    }
  }

  #store(chunk: Uint8Array): void {
    try {
      if (!this.#file) this.#open();
      if (this.#fileBytes + chunk.length > MAX_LOG_BYTES) {
        this.#close();
        disk.rename(this.path, `${this.path}.old`);
        this.#open();
      }
      this.#file!.write(chunk);
      this.#fileBytes += chunk.length;
    } catch {
      // The pipe must be drained even on a full disk, or the server would block before it says why.
      this.#close();
    }
  }

  #open(): void {
    this.#file = disk.open(this.path, { use: "append", mode: 0o600 });
    this.#fileBytes = this.#file.stat().size;
  }

  #close(): void {
    this.#file?.close();
    this.#file = undefined;
  }
}
