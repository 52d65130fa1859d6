import type { StoredBatch } from "../../decode/change_batch.ts";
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
}

/** For less WAL than this, a thread takes longer to start than it saves. */
export const MIN_THREADED_BYTES = 64 * 2 ** 20;
const FLUSH_BYTES = 256 * 1024;

/** Gathers text into large writes. If a transaction fails, its unwritten text is never written. */
export class BufferedOutput {
  readonly counts: OutputCounts = { transactions: 0, bytes: 0 };
  readonly #format: Format;
  readonly #write: (bytes: Uint8Array) => void;
  #out = new ByteWriter(2 * FLUSH_BYTES);
  /** How much of the buffer may be written: up to the end of a transaction, or of much of a large one. */
  #writableBytes = 0;
  #hasText = false;

  /** @param write Its bytes are valid until it returns. */
  constructor(format: Format, write: (bytes: Uint8Array) => void) {
    this.#format = format;
    this.#write = write;
  }

  add(batch: StoredBatch): void {
    const out = this.#out;
    const start = this.counts.bytes + out.length;
    this.#format.write(batch, out, this.#drain);
    this.#hasText = (this.#hasText && !batch.isFirst) || this.counts.bytes + out.length > start;
    if (batch.isLast || out.length - this.#writableBytes >= FLUSH_BYTES) {
      this.#writableBytes = out.length;
    }
    if (batch.isLast && this.#hasText) {
      this.counts.transactions++;
      this.counts.firstLsn ??= batch.transaction.commitLsn;
      this.counts.lastLsn = batch.transaction.commitLsn;
      this.counts.endLsn = batch.transaction.endLsn;
    }
    if (this.#writableBytes === out.length && out.length >= FLUSH_BYTES) this.flush();
  }

  flush(): void {
    this.#writeOut(this.#writableBytes);
    // One huge row must not keep its buffer for good.
    if (this.#out.bytes.length > 64 * FLUSH_BYTES) this.#out = new ByteWriter(2 * FLUSH_BYTES);
  }

  readonly #drain = (): void => this.#writeOut(this.#out.length);

  #writeOut(length: number): void {
    const bytes = this.#out.bytes.subarray(0, length);
    this.#out.length = this.#writableBytes = 0;
    this.counts.bytes += bytes.length;
    if (bytes.length > 0) this.#write(bytes);
  }
}
