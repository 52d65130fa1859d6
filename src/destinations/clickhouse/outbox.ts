// Collects rows and sends them. One batch is on its way while the next is being built.

import { ByteWriter } from "../../base/byte_writer.ts";

export interface Bounds {
  readonly rows: number;
  readonly bytes: number;
  /** How long a row may wait for others while more WAL is at hand. */
  readonly milliseconds: number;
}

/** The rows for one table and list of columns. */
export interface Slot {
  readonly into: string;
  out: ByteWriter | undefined;
}

/** Each insert makes a part that has to be merged, so a stream that has caught up still waits this long. */
const MIN_GAP_MILLISECONDS = 100;
const MAX_SPARE_BUFFERS = 4;

export class Outbox {
  /** What is waiting for its batch to go. */
  rows = 0;
  bytes = 0;
  /** What has been acknowledged. */
  readonly sent = { rows: 0, bytes: 0, inserts: 0, seconds: 0 };
  readonly #bounds: Bounds;
  readonly #send: (into: string, rows: Uint8Array) => Promise<void>;
  #slots = new Map<string, Slot>();
  #filled: Slot[] = [];
  readonly #spares: ByteWriter[] = [];
  /** After a fault it stays, rejected, so that nothing more is sent. */
  #flight: Promise<void> | undefined;
  #fault: { error: unknown } | undefined;
  #launchedAt = -Infinity;
  #dueAt = Infinity;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(bounds: Bounds, send: (into: string, rows: Uint8Array) => Promise<void>) {
    this.#bounds = bounds;
    this.#send = send;
  }

  get isFull(): boolean {
    return this.rows >= this.#bounds.rows || this.bytes >= this.#bounds.bytes;
  }

  /** The partitions of a table share one, so that they share an insert. */
  slotFor(into: string): Slot {
    let slot = this.#slots.get(into);
    if (!slot) this.#slots.set(into, slot = { into, out: undefined });
    return slot;
  }

  /** Tables have changed. Slots that are in use go on working. */
  forgetSlots(): void {
    this.#slots = new Map();
  }

  /** Whoever writes to it adds to {@link rows} and {@link bytes}. */
  open(slot: Slot): ByteWriter {
    this.#filled.push(slot);
    return slot.out = this.#spares.pop() ?? new ByteWriter();
  }

  /** Throws what a batch has met in the background. */
  check(): void {
    if (this.#fault) throw this.#fault.error;
  }

  /** Starts to send what is waiting, which it cannot until the batch before has arrived. */
  launch(): Promise<void> | undefined {
    if (this.#flight) return this.#flight.then(() => this.#launchIfIdle());
    return void this.#launchIfIdle();
  }

  /** Resolves when all rows so far have been acknowledged. */
  async flush(): Promise<void> {
    if (this.rows > 0) await this.launch();
    await this.#flight;
  }

  /** Sees to it that what is waiting goes in time. */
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
    if (this.#flight || this.rows === 0) return;
    clearTimeout(this.#timer);
    this.#dueAt = Infinity;
    this.#launchedAt = performance.now();
    const batch = this.#filled.splice(0).map((slot) => {
      const out = slot.out!;
      slot.out = undefined;
      return { into: slot.into, out };
    });
    this.#flight = this.#fly(batch, this.rows);
    this.#flight.catch((error) => this.#fault = { error });
    this.rows = this.bytes = 0;
  }

  async #fly(batch: readonly { into: string; out: ByteWriter }[], rows: number): Promise<void> {
    for (const { into, out } of batch) {
      const start = performance.now();
      await this.#send(into, out.written());
      this.sent.seconds += (performance.now() - start) / 1000;
      this.sent.inserts++;
      this.sent.bytes += out.length;
      out.length = 0;
      const isSpare = this.#spares.length < MAX_SPARE_BUFFERS &&
        out.bytes.length <= 2 * this.#bounds.bytes;
      if (isSpare) this.#spares.push(out);
    }
    this.sent.rows += rows;
    this.#flight = undefined;
  }
}
