import type { StoredBatch } from "../../decode/change_batch.ts";
import type { Format } from "../../formats/format.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import type { Lsn } from "../../wal/lsn.ts";

export interface OutputCounts {
  /** The transactions that gave any output. */
  transactions: number;
  bytes: number;
  firstLsn?: Lsn;
  lastLsn?: Lsn;
  /** The end of that last commit's record. */
  endLsn?: Lsn;
}

/** Where committed changes go to be printed. */
export interface ChangeOutput {
  /** If it returns a promise, the batch must stay valid, and no other be added, until that settles. */
  add(batch: StoredBatch): Promise<void> | undefined;
  /** Prints what is left. */
  close(): OutputCounts | Promise<OutputCounts>;
}

/** For less WAL than this, a thread takes longer to start than it saves. */
export const MIN_THREADED_BYTES = 64 * 2 ** 20;
const FLUSH_BYTES = 256 * 1024;

/** Gathers text into large writes. If a transaction fails, what is still here of it stays here. */
export class BufferedOutput implements ChangeOutput {
  readonly counts: OutputCounts = { transactions: 0, bytes: 0 };
  readonly #format: Format;
  readonly #write: (bytes: Uint8Array) => void;
  #out = new ByteWriter(2 * FLUSH_BYTES);
  /** How much of the buffer may be written. */
  #soundBytes = 0;
  #hasText = false;

  /** @param write Its bytes are valid until it returns. */
  constructor(format: Format, write: (bytes: Uint8Array) => void) {
    this.#format = format;
    this.#write = write;
  }

  add(batch: StoredBatch): undefined {
    const out = this.#out;
    const start = this.counts.bytes + out.length;
    this.#format.write(batch, out, this.#drain);
    this.#hasText = (this.#hasText && !batch.isFirst) || this.counts.bytes + out.length > start;
    if (batch.isLast || out.length - this.#soundBytes >= FLUSH_BYTES) this.#soundBytes = out.length;
    if (batch.isLast && this.#hasText) {
      this.counts.transactions++;
      this.counts.firstLsn ??= batch.transaction.commitLsn;
      this.counts.lastLsn = batch.transaction.commitLsn;
      this.counts.endLsn = batch.transaction.endLsn;
    }
    if (this.#soundBytes === out.length && out.length >= FLUSH_BYTES) this.flush();
  }

  close(): OutputCounts {
    this.flush();
    return this.counts;
  }

  flush(): void {
    this.#writeOut(this.#soundBytes);
    // One huge row must not keep its buffer for good.
    if (this.#out.bytes.length > 64 * FLUSH_BYTES) this.#out = new ByteWriter(2 * FLUSH_BYTES);
  }

  readonly #drain = (): void => this.#writeOut(this.#out.length);

  #writeOut(length: number): void {
    const bytes = this.#out.bytes.subarray(0, length);
    this.#out.length = this.#soundBytes = 0;
    this.counts.bytes += bytes.length;
    if (bytes.length > 0) this.#write(bytes);
  }
}
