// Puts into each update the out-of-line values that it left unchanged.
//
// A value is looked for in the row's old image, among those that its own transaction wrote, in the
// window, and last in the reader. Reads run ahead of printing, and the order of changes is kept.
// An old row from a page has the same pointer as the new row, so the value that is added serves both.

import { type CommitDetails, StoredBatch, type Transaction } from "../decode/change_batch.ts";
import { Action, EntryCursor } from "../decode/entry.ts";
import type { DecodedEvent } from "../decode/events.ts";
import { locatorOf } from "../decode/toast_chunks.ts";
import type { ValueLog } from "../decode/value_log.ts";
import type { TableShape } from "../catalog/shape.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import { viewOf } from "../base/bytes.ts";
import { LARGE_BYTES } from "../base/large.ts";
import { type Lsn, maxLsn } from "../wal/lsn.ts";
import { COMPRESSED, EXTERNAL, HAS_EXTERNAL, PLAIN } from "../heap/tuple.ts";
import { readToastPointer, type ToastPointer } from "../heap/varlena.ts";
import { hasValues } from "../schema/columns.ts";
import type { ToastCounts } from "./counts.ts";
import { type Addition, type Found, PendingBatch } from "./pending_batch.ts";
import type { ValueReader } from "./value_reader.ts";
import type { Held, Window } from "./window.ts";

/** Limits how much WAL the reader's store may have. A checkpoint moves the limit forward. */
export interface Gate {
  /** Whether the reader gets the record at `lsn` with no further checkpoint. */
  isOpenTo(lsn: Lsn): boolean;
  /** Whether the reader may be given a commit that is not durable yet. */
  mayAdmit(commitLsn: Lsn): boolean;
}

/** Has a server print the values of types that walsieve has no codec for. */
export interface Renderer {
  isNeededBy(batch: StoredBatch): boolean;
  /** Makes the batch printable until the next call, once the server has replayed `pastLsn`. */
  prepare(batch: StoredBatch, pastLsn: Lsn): Promise<void>;
}

export interface ResolverOptions {
  readonly window: Window;
  readonly reader: ValueReader;
  readonly renderer?: Renderer;
  readonly gate: Gate;
  readonly counts: ToastCounts;
  /** Whether an update goes on without the values that the reader lacks. By default that is a fault. */
  readonly toleratesMisses?: boolean;
  /** For a store that is written to: takes what a committed transaction did to chunks. */
  readonly keep?: (commit: CommitDetails, transaction: Transaction) => Promise<void>;
}

/** Where the completed changes go. */
export interface Outlet {
  write(event: DecodedEvent): Promise<void> | undefined;
  /** Makes all that was written durable, and opens the gate up to a commit. */
  checkpointBefore(commitLsn: Lsn): Promise<void>;
}

/** With its last row, a pending batch should still fit the 256 kB that the printing kernel takes. */
const PENDING_BYTES = 128 * 1024;
/** A larger row goes alone, and before the decoder's next step. So it needs no copy. */
const MAX_BYTES_IN_FLIGHT = LARGE_BYTES;
/** As a limit for `#emit`, this empties the queue even of batches with no bytes. */
const EVERYTHING = -1;

/** Serves one database, as its window and its reader do. */
export class Resolver {
  readonly #options: ResolverOptions;
  readonly #cursor = new EntryCursor();
  readonly #queue: { pending: PendingBatch; renderLsn: Lsn | undefined }[] = [];
  readonly #out = new ByteWriter();
  /** The last commit that has changed a catalog, and so perhaps made a type. */
  #ddlLsn: Lsn = 0n;

  constructor(options: ResolverOptions) {
    this.#options = options;
  }

  /** Passes on the events of one batch of WAL. No read is under way once it returns. */
  async pass(events: Iterable<DecodedEvent>, outlet: Outlet): Promise<void> {
    const { window, counts, keep } = this.#options;
    let renderLsn: Lsn | undefined;
    // A checkpoint must not come between a schema change and its rows, so it waits for `#begin`.
    let schemaChange: DecodedEvent | undefined;
    for (const event of events) {
      if (event.kind === "schema") {
        if (event.isInRange) schemaChange = event;
        else await this.#writeInOrder(event, outlet);
        continue;
      }
      const { hasPointers, values, chunkEvents } = event.commit ?? {};
      if (event.isFirst) renderLsn = event.commit && await this.#begin(event, outlet);
      if (schemaChange) await this.#writeInOrder(schemaChange, outlet);
      schemaChange = undefined;
      if (!hasPointers && renderLsn === undefined && this.#queue.length === 0) {
        await outlet.write(event);
      } else {
        for (const pending of this.#cut(event, values)) {
          this.#queue.push({ pending, renderLsn });
          counts.bytes_in_flight += pending.byteLength;
          await this.#emit(outlet, MAX_BYTES_IN_FLIGHT);
        }
      }
      if (event.isLast && chunkEvents) await keep?.(event.commit!, event.transaction);
      if (event.isLast && values) window.commit(values, event.transaction.commitLsn);
    }
    await this.#emit(outlet, EVERYTHING);
    counts.window_bytes = window.byteLength;
  }

  async #writeInOrder(event: DecodedEvent, outlet: Outlet): Promise<void> {
    await this.#emit(outlet, EVERYTHING);
    await outlet.write(event);
  }

  /**
   * A cursor cannot be saved in the middle of a transaction, so the gate is opened beforehand, as far
   * as any read of this one could need. Returns what must be replayed to render its types, if it has any.
   */
  async #begin(batch: StoredBatch, outlet: Outlet): Promise<Lsn | undefined> {
    const { window, renderer, gate, counts } = this.#options;
    const { commitLsn } = batch.transaction;
    const { changesCatalog, hasPointers, lastOmittedLsn } = batch.commit!;
    window.passOver(lastOmittedLsn);
    const isRendered = renderer?.isNeededBy(batch) ?? false;
    const hasOwnTypes = isRendered && changesCatalog && gate.mayAdmit(commitLsn);
    const renderLsn = hasOwnTypes ? commitLsn : maxLsn(this.#ddlLsn, window.floorLsn);
    if (changesCatalog) this.#ddlLsn = commitLsn;
    const neededLsn = isRendered ? renderLsn : window.floorLsn;
    if ((isRendered || hasPointers) && !gate.isOpenTo(neededLsn)) {
      await this.#emit(outlet, EVERYTHING);
      await outlet.checkpointBefore(commitLsn);
      counts.forced_checkpoints++;
    }
    return isRendered ? renderLsn : undefined;
  }

  /** Completes and passes on queued batches, until at most `limitBytes` are left. */
  async #emit(outlet: Outlet, limitBytes: number): Promise<void> {
    const { counts, renderer, reader, toleratesMisses } = this.#options;
    while (this.#queue.length > 0 && counts.bytes_in_flight > limitBytes) {
      const { pending, renderLsn } = this.#queue.shift()!;
      const whole = await pending.complete(this.#out, reader, toleratesMisses);
      if (renderLsn !== undefined) await renderer!.prepare(whole, renderLsn);
      await outlet.write(whole);
      counts.bytes_in_flight -= pending.byteLength;
      this.#out.clear();
    }
  }

  /** Splits a batch into smaller ones, and asks for the values of each as it is reached. */
  *#cut(batch: StoredBatch, own: ValueLog | undefined): Generator<PendingBatch> {
    const { tables, block } = batch;
    const cursor = batch.entries(this.#cursor);
    for (let from = 0, isFirst = batch.isFirst;; from = cursor.nextStart, isFirst = false) {
      const additions: Addition[] = [];
      let valueBytes = 0;
      for (
        let start = from;
        valueBytes < PENDING_BYTES && cursor.next();
        start = cursor.nextStart
      ) {
        if (!mayLackValues(cursor)) continue;
        const values = this.#find(tables[cursor.table].shape, own);
        for (const { bytes } of values) valueBytes += bytes.length;
        additions.push({
          start: start - from,
          end: cursor.nextStart - from,
          lsn: cursor.lsn,
          values,
        });
      }
      const bytes = lastingBytes(block.bytes, from, cursor.nextStart);
      const isEnd = cursor.nextStart >= block.length;
      const part = { bytes, view: viewOf(bytes), length: bytes.length };
      const copy = new StoredBatch(batch, isFirst, isEnd && batch.isLast, part);
      yield new PendingBatch(copy, additions, bytes.length + valueBytes);
      if (isEnd) return;
    }
  }

  /** The values that the update at the cursor lacks. `PendingBatch` releases their slabs. */
  #find(shape: TableShape, own: ValueLog | undefined): Found[] {
    const cursor = this.#cursor;
    const { bytes } = cursor;
    const locator = locatorOf(shape);
    const { states, starts, ends } = locator;
    locator.locate(bytes, cursor.newStart, cursor.oldStart);
    const lacking: { column: number; pointer: ToastPointer }[] = [];
    for (let column = 0; column < states.length; column++) {
      const isWanted = states[column] === EXTERNAL && hasValues(shape.columns[column]);
      if (!isWanted || cursor.toastValue(column)) continue;
      lacking.push({ column, pointer: readToastPointer(bytes, starts[column]) });
    }
    if (cursor.hasOld) locator.locate(bytes, cursor.oldStart, cursor.oldEnd);
    return lacking.map(({ column, pointer }) => {
      const isInOld = cursor.hasOld && (states[column] === PLAIN || states[column] === COMPRESSED);
      if (isInOld) this.#options.counts.old_row_hits++;
      const held: Held = isInOld
        ? { bytes: lastingBytes(bytes, starts[column], ends[column]) }
        : this.#lookUp(pointer, own);
      held.slab?.hold();
      return {
        column,
        pointer,
        isCompressed: pointer.compressed,
        bytes: held.bytes,
        arrival: held.arrival,
        slab: held.slab,
        isOwned: held.isOwned,
      };
    });
  }

  #lookUp(pointer: ToastPointer, own: ValueLog | undefined): Held {
    const { window, reader, counts } = this.#options;
    const { relationId, valueId } = pointer;
    const bytes = own?.find(relationId, valueId, this.#cursor.lsn);
    if (bytes) {
      counts.own_hits++;
      return { bytes, isOwned: true };
    }
    const recent = window.find(relationId, valueId);
    if (recent) {
      counts.window_hits++;
      return recent;
    }
    const held = reader.read(pointer, window.floorLsn, this.#cursor.lsn);
    if (held.bytes.length >= LARGE_BYTES) return { ...held, isOwned: true };
    window.keep(relationId, valueId, held);
    return held;
  }
}

/** Part of a batch, which stays valid until its pending batch has been passed on. */
function lastingBytes(bytes: Uint8Array, start: number, end: number): Uint8Array {
  return end - start > MAX_BYTES_IN_FLIGHT ? bytes.subarray(start, end) : bytes.slice(start, end);
}

/** Only an update can have left an out-of-line value unchanged. */
function mayLackValues({ action, bytes, newStart }: EntryCursor): boolean {
  return action === Action.update && (bytes[newStart + 2] & HAS_EXTERNAL) !== 0;
}
