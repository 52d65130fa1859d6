import { borrowBuffer, returnBuffer } from "../buffer_pool.ts";

/** Past this size, moving the history more often is a better deal than more memory. */
const MAX_SLACK_BYTES = 16 * 1024 * 1024;

/** A decoder's output, kept in one buffer with the history that its matches may reach into. */
export class OutputWindow {
  /** Where the output so far ends. All the bytes before it are history. */
  end = 0;
  readonly #bytes: Uint8Array;

  /** For a decoder that looks back `historyBytes`, and writes at most `blockBytes` at a time. */
  constructor(private readonly historyBytes: number, private readonly blockBytes: number) {
    const slackBytes = Math.min(4 * historyBytes, MAX_SLACK_BYTES);
    this.#bytes = borrowBuffer(historyBytes + slackBytes + blockBytes);
  }

  /** Returns the history followed by room for one block, which begins at {@link end}. */
  nextBlock(): Uint8Array {
    if (this.end + this.blockBytes > this.#bytes.length) {
      this.#bytes.copyWithin(0, this.end - this.historyBytes, this.end);
      this.end = this.historyBytes;
    }
    return this.#bytes.subarray(0, this.end + this.blockBytes);
  }

  /** Accepts the bytes that a decoder wrote up to `end`, and returns them. */
  advance(end: number): Uint8Array {
    const start = this.end;
    this.end = end;
    return this.#bytes.subarray(start, end);
  }

  close(): void {
    returnBuffer(this.#bytes);
  }
}
