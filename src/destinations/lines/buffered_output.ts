import type { StoredBatch } from "../../decode/change_batch.ts";
import type { Pieces } from "../../decode/large_text.ts";
import type { Format } from "../../formats/format.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import type { Lsn } from "../../wal/lsn.ts";

/** As in `Delivered`. */
export interface OutputCounts {
  transactions: number;
  bytes: number;
  firstLsn?: Lsn;
  lastLsn?: Lsn;
  /** The end of that last commit's record. */
  endLsn?: Lsn;
  /** Whether the text that has been written ends in the middle of a line. */
  isInLine?: boolean;
}

/** For less WAL than this, a thread takes longer to start than it saves. */
export const MIN_THREADED_BYTES = 64 * 2 ** 20;
const FLUSH_BYTES = 256 * 1024;
const NEWLINE = 10;

/** Gathers text into large writes. If a transaction fails, its unwritten text is never written. */
export class BufferedOutput {
  readonly counts: OutputCounts = { transactions: 0, bytes: 0 };
  readonly #format: Format;
  readonly #write: (bytes: Uint8Array) => void;
  #out = new ByteWriter(2 * FLUSH_BYTES);
  /** How much of the buffer may be written: up to the end of a transaction, or of much of a large one. */
  #writableBytes = 0;
  #hasText = false;
  /** The texts of large values, each with the position in the buffer that it belongs at. */
  readonly #deferred: { at: number; pieces: Pieces }[] = [];

  /** @param write Its bytes are valid until it returns. */
  constructor(format: Format, write: (bytes: Uint8Array) => void) {
    this.#format = format;
    this.#write = write;
  }

  /**
   * A batch with large values is written in steps, so that the caller can wait for its output in between.
   * The caller must take all the steps that this returns while the batch is valid.
   */
  add(batch: StoredBatch): Iterable<void> | undefined {
    const out = this.#out;
    const start = this.counts.bytes + out.length;
    this.#format.write(batch, out, this.#drain, this.#defer);
    this.#hasText = (this.#hasText && !batch.isFirst) || this.counts.bytes + out.length > start;
    // A load may be cut short after any batch, and must not leave a part of a line then.
    const isWhole = batch.isLast || batch.kind === "loaded";
    if (isWhole || out.length - this.#writableBytes >= FLUSH_BYTES) {
      this.#writableBytes = out.length;
    }
    if (batch.isLast && this.#hasText) {
      this.counts.transactions++;
      this.counts.firstLsn ??= batch.transaction.commitLsn;
      this.counts.lastLsn = batch.transaction.commitLsn;
      this.counts.endLsn = batch.transaction.endLsn;
    }
    if (this.#deferred.length > 0) return this.#writeWithDeferred();
    if (this.#writableBytes === out.length && out.length >= FLUSH_BYTES) this.flush();
    return undefined;
  }

  flush(): void {
    // Any that are left belong to a batch that has failed.
    this.#deferred.length = 0;
    this.#writeOut(this.#writableBytes);
    // One huge row must not keep its buffer for good.
    if (this.#out.bytes.length > 64 * FLUSH_BYTES) this.#out = new ByteWriter(2 * FLUSH_BYTES);
  }

  readonly #drain = (): void => {
    if (this.#deferred.length > 0) Array.from(this.#writeWithDeferred());
    else this.#writeOut(this.#out.length);
  };

  readonly #defer = (pieces: Pieces): void => {
    this.#deferred.push({ at: this.#out.length, pieces });
  };

  /** Empties the buffer, with a step for each piece of the deferred texts. */
  *#writeWithDeferred(): Generator<void> {
    const text = this.#out.written();
    this.#out.length = this.#writableBytes = 0;
    let from = 0;
    for (const { at, pieces } of this.#deferred.splice(0)) {
      this.#send(text.subarray(from, at));
      from = at;
      for (const piece of pieces) yield this.#send(piece);
    }
    this.#send(text.subarray(from));
  }

  #writeOut(length: number): void {
    const bytes = this.#out.bytes.subarray(0, length);
    this.#out.length = this.#writableBytes = 0;
    this.#send(bytes);
  }

  #send(bytes: Uint8Array): void {
    this.counts.bytes += bytes.length;
    if (bytes.length === 0) return;
    this.counts.isInLine = bytes[bytes.length - 1] !== NEWLINE;
    this.#write(bytes);
  }
}
