// The fast path for storing a run of one transaction's inserts and updates of one table. The kernel makes
// their entries, and stops at the first row that needs more than its new tuple copied.

import type { TableShape } from "../catalog/shape.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { type Kernel, KernelFinder } from "../wal/kernel/kernel.ts";
import { infoOf } from "../wal/record_header.ts";
import { HeapOp, OP_MASK } from "../wal/rmgr.ts";
import type { OpenTransaction } from "./open_transaction.ts";

/** A call of the kernel pays off only if the table has another row between these distances ahead. */
const PROBE = { from: 8, to: 24 } as const;

export class PlainRows {
  readonly #kernels = new KernelFinder();
  /** The batch that the kernel has, with its verdicts. */
  #batch: ClassifiedBatch | undefined;
  #kernel: Kernel | undefined;

  /**
   * Stores the rows that follow the one at `index`, and returns the index of the first record that it
   * leaves. The table must be one whose rows are stored as they are.
   *
   * @param needsPages Whether the table's updates must be left.
   */
  storeAfter(
    batch: ClassifiedBatch,
    index: number,
    transaction: OpenTransaction,
    needsPages: boolean,
  ): number {
    if (needsPages && (infoOf(batch, index) & OP_MASK) !== HeapOp.insert) return index + 1;
    const { shapes, offsets, startLsn } = batch;
    const shape = shapes[index]!;
    const table = transaction.lastTableIf(shape);
    const kernel = table >= 0 && isLongRun(batch, index, shape) ? this.#load(batch) : undefined;
    if (!kernel) return index + 1;
    const { log } = transaction;
    const room = Math.min(log.roomBytes, kernel.rows.length);
    const end = kernel.loops.copyRows(index, offsets.length, table, room, startLsn, !needsPages);
    const size = kernel.loops.rowsBytes();
    // The kernel compares only files, and a file's shape can change at the catalog's LSN.
    if (size === 0 || shapes[end - 1] !== shape) return index + 1;
    const block = log.append(size);
    block.bytes.set(kernel.rows.subarray(0, size), block.length - size);
    return end;
  }

  #load(batch: ClassifiedBatch): Kernel | undefined {
    if (batch === this.#batch) return this.#kernel;
    this.#batch = batch;
    const kernel = this.#kernels.find(batch);
    kernel?.routes.set(batch.routes);
    kernel?.classes.set(batch.classes);
    kernel?.notes.set(batch.notes);
    return this.#kernel = kernel;
  }
}

function isLongRun(
  { shapes, offsets }: ClassifiedBatch,
  index: number,
  shape: TableShape,
): boolean {
  const end = Math.min(index + PROBE.to, offsets.length);
  for (let at = index + PROBE.from; at < end; at++) if (shapes[at] === shape) return true;
  return false;
}
