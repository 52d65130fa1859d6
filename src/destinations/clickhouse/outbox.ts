// Collects rows and sends them. One batch is on its way while the next is being built.

import { ByteWriter } from "../../base/byte_writer.ts";
import { LARGE_BYTES } from "../../base/large.ts";
import { remember } from "../../base/remember.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { WantedRows } from "./load/refetch.ts";
import type { Target } from "./target.ts";

export interface Bounds {
  readonly rows: number;
  readonly bytes: number;
  /** How long a row may wait for others while more WAL is at hand. */
  readonly milliseconds: number;
}

/** The rows that wait to be inserted into one table and list of columns. */
export interface PendingInsert {
  /** The OID of the source table, or of the root of its partitions. */
  readonly root: number;
  readonly into: string;
  out: ByteWriter | undefined;
  /** Whether all the rows in `out` come from inserts. */
  isDistinct: boolean;
}

/** What a batch has for one table. */
interface Part {
  readonly out: ByteWriter;
  send(bytes: Uint8Array): Promise<void>;
}

/** Where a batch goes. */
export interface Sender {
  insert(insert: PendingInsert, rows: Uint8Array, isDistinct: boolean): Promise<void>;
  /** It is called after the batch's inserts, since it may have to remove their rows. */
  remove(target: Target, into: string, removals: Uint8Array): Promise<void>;
  /** It is called last. */
  refetch(wanted: WantedRows): Promise<void>;
}

/** Each insert makes a part to merge, so even a stream that has caught up waits this long. */
const MIN_GAP_MILLISECONDS = 100;
const MAX_SPARE_BUFFERS = 4;
/** A buffer that has come this far may fill the batch. */
const GROWN_BYTES = 1024 * 1024;

export class Outbox {
  /** How much is waiting to be sent. */
  rows = 0;
  bytes = 0;
  /** What has been acknowledged. */
  readonly sent = { rows: 0, bytes: 0, inserts: 0, seconds: 0 };
  readonly #bounds: Bounds;
  readonly #sender: Sender;
  #inserts = new Map<string, PendingInsert>();
  #filled: PendingInsert[] = [];
  /** By `into`. A table's removals must stay in order, even if it gets a new {@link PendingInsert}. */
  readonly #removals = new Map<string, { target: Target; out: ByteWriter }>();
  /** By file. */
  readonly #wanted = new Map<number, WantedRows>();
  readonly #spares: ByteWriter[] = [];
  /** The batch that is being sent. After a fault it stays rejected, so that nothing more is sent. */
  #sending: Promise<void> | undefined;
  #fault: { error: unknown } | undefined;
  #launchedAt = -Infinity;
  #dueAt = Infinity;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(bounds: Bounds, sender: Sender) {
    this.#bounds = bounds;
    this.#sender = sender;
  }

  get isFull(): boolean {
    return this.rows >= this.#bounds.rows || this.bytes >= this.#bounds.bytes;
  }

  /** The partitions of a table have the same `into`, and so share an insert. */
  insertFor(root: number, into: string): PendingInsert {
    return remember(this.#inserts, into, () => ({ root, into, out: undefined, isDistinct: true }));
  }

  /** Drops the inserts of tables that may have changed. Those that callers hold go on working. */
  forgetInserts(): void {
    this.#inserts.clear();
  }

  /** The buffer for an insert's next row. The caller adds what it writes to {@link rows} and {@link bytes}. */
  bufferOf(insert: PendingInsert): ByteWriter {
    if (!insert.out) {
      this.#filled.push(insert);
      insert.out = this.#spares.pop() ?? new ByteWriter();
    }
    const { out } = insert;
    // Growing step by step would leave as much again to the garbage collector. Unused room takes no memory.
    if (out.length >= GROWN_BYTES) out.reserve(this.#bounds.bytes - this.bytes);
    return out;
  }

  /** The buffer for the old rows that this batch removes from a hashed table. It is counted alike. */
  removalsFrom(target: Target, { into }: PendingInsert): ByteWriter {
    const open = this.#removals.get(into);
    if (open?.target === target) return open.out;
    // A table changes only after a flush, so another target's buffer is empty.
    const out = this.#spares.pop() ?? new ByteWriter();
    this.#removals.set(into, { target, out });
    return out;
  }

  /** The rows of a file that this batch must read from the source. The caller counts them. */
  wantedFrom(target: Target, shape: TableShape, file: number): WantedRows {
    if (!this.#wanted.has(file)) this.#wanted.set(file, new WantedRows(shape, file, target));
    return this.#wanted.get(file)!;
  }

  /** Throws the error of a batch that has failed in the background. */
  check(): void {
    if (this.#fault) throw this.#fault.error;
  }

  /** Starts to send the waiting rows. Returns a promise if it must wait for the batch before. */
  launch(): Promise<void> | undefined {
    if (this.#sending) return this.#sending.then(() => this.#launchIfIdle());
    return void this.#launchIfIdle();
  }

  /** Resolves when all rows so far have been acknowledged. */
  async flush(): Promise<void> {
    if (this.rows > 0) await this.launch();
    await this.#sending;
  }

  /** Sets the timer that sends the waiting rows. */
  schedule(isCaughtUp: boolean): void {
    if (this.rows === 0 || (!isCaughtUp && this.#dueAt < Infinity)) return;
    const now = performance.now();
    const latest = now + this.#bounds.milliseconds;
    const dueAt = isCaughtUp ? Math.min(latest, this.#launchedAt + MIN_GAP_MILLISECONDS) : latest;
    if (dueAt >= this.#dueAt) return;
    this.#dueAt = dueAt;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.launch()?.catch(() => {}), Math.max(0, dueAt - now));
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #launchIfIdle(): void {
    if (this.#sending || this.rows === 0) return;
    clearTimeout(this.#timer);
    this.#dueAt = Infinity;
    this.#launchedAt = performance.now();
    const batch = this.#filled.splice(0).map((insert): Part => {
      const { out, isDistinct } = insert;
      insert.out = undefined;
      insert.isDistinct = true;
      return { out: out!, send: (rows) => this.#sender.insert(insert, rows, isDistinct) };
    });
    for (const [into, { target, out }] of this.#removals) {
      batch.push({ out, send: (removals) => this.#sender.remove(target, into, removals) });
    }
    this.#removals.clear();
    this.#sending = this.#sendBatch(batch, [...this.#wanted.values()], this.rows);
    this.#wanted.clear();
    this.#sending.catch((error) => this.#fault = { error });
    this.rows = this.bytes = 0;
  }

  async #sendBatch(
    batch: readonly Part[],
    wanted: readonly WantedRows[],
    rows: number,
  ): Promise<void> {
    for (const { out, send } of batch) {
      const start = performance.now();
      if (out.length > 0) {
        await send(out.written());
        this.sent.inserts++;
      }
      this.sent.seconds += (performance.now() - start) / 1000;
      this.sent.bytes += out.length;
      // A large buffer is kept only for as long as the batches need it.
      out.clear(out.length >= GROWN_BYTES ? 2 * this.#bounds.bytes + LARGE_BYTES : LARGE_BYTES);
      if (this.#spares.length < MAX_SPARE_BUFFERS) this.#spares.push(out);
    }
    for (const each of wanted) await this.#sender.refetch(each);
    this.sent.rows += rows;
    this.#sending = undefined;
  }
}
