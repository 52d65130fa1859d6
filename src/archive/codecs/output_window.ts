import { CodecKernel } from "./kernel/kernel.ts";

/** Past this size, moving the history more often is a better deal than more memory. */
const MAX_SLACK_BYTES = 16 * 1024 * 1024;
const MAX_SPARE_BYTES = 64 * 1024 * 1024;

/** Kept from one file to the next, which then has no page faults to pay for. */
let spare: CodecKernel | undefined;

/** A decoder's output, kept in one piece with the history that its matches may reach into. */
export class OutputWindow {
  bytes: Uint8Array = new Uint8Array(0);
  /** Where the output so far ends. All the bytes before it are history. */
  end = 0;
  #historyBytes = 0;
  #stepBytes = 0;
  #kernel: CodecKernel | undefined;

  /** The loops that write to this window. */
  get kernel(): CodecKernel {
    if (!this.#kernel) [this.#kernel, spare] = [spare ?? new CodecKernel(), undefined];
    return this.#kernel;
  }

  /** Starts with no history, for a decoder that writes at most `stepBytes` at a time. */
  reset(historyBytes: number, stepBytes: number): void {
    const size = historyBytes + Math.min(4 * historyBytes, MAX_SLACK_BYTES) + stepBytes + 16;
    if (size > this.bytes.length) this.bytes = this.kernel.window(size);
    this.#historyBytes = historyBytes;
    this.#stepBytes = stepBytes;
    this.end = 0;
  }

  /** Returns the history followed by room for one step, which begins at {@link end}. */
  nextStep(): Uint8Array {
    if (this.end + this.#stepBytes > this.bytes.length) {
      // LZMA takes context from the last four bits of a position, so those must not change.
      const drop = this.end - this.#historyBytes & ~15;
      this.bytes.copyWithin(0, drop, this.end);
      this.end -= drop;
    }
    return this.bytes.subarray(0, this.end + this.#stepBytes);
  }

  /** Accepts the bytes that a step wrote up to `end`, and returns them. */
  advance(end: number): Uint8Array {
    return this.bytes.subarray(this.end, this.end = end);
  }

  /** Writes one step's worth of bytes that were stored without compression, and returns them. */
  append(bytes: Uint8Array): Uint8Array {
    this.nextStep().set(bytes, this.end);
    return this.advance(this.end + bytes.length);
  }

  /** Gives up the memory. */
  close(): void {
    if (this.#kernel && this.#kernel.buffer.byteLength <= MAX_SPARE_BYTES) spare = this.#kernel;
    this.#kernel = undefined;
    this.bytes = new Uint8Array(0);
  }
}
