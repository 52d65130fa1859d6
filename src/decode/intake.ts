// Stores each row record of a batch in the log of its open transaction.

import { WalsieveError } from "../base/errors.ts";
import type { TableShape } from "../catalog/shape.ts";
import { type ClassifiedBatch, Note, RecordClass, Route } from "../classify/classified_batch.ts";
import { type Kernel, KernelFinder } from "../wal/kernel/kernel.ts";
import type { RecordReader } from "../wal/record.ts";
import type { DecoderOptions } from "./decode_options.ts";
import type { OpenTransaction } from "./open_transaction.ts";
import type { OpenTransactions } from "./open_transactions.ts";
import { PlainRuns } from "./plain_rows.ts";
import type { Recorder } from "./recorder.ts";

const ROW_MISSING: readonly string[] = ["PAGE_MISSING", "KEY_MISSING"];

export class RowIntake {
  readonly #options: DecoderOptions;
  readonly #record: RecordReader;
  readonly #recorder: Recorder;
  readonly #open: OpenTransactions;
  readonly #kernels = new KernelFinder();
  readonly #runs = new PlainRuns();
  #batch!: ClassifiedBatch;
  /** Undefined if the batch is too large for a kernel. */
  #kernel: Kernel | undefined;
  #firstCovered = 0;
  /** The transaction of the last change, which is likely to be that of the next. */
  #lastXid = 0;
  #last: OpenTransaction | undefined;

  constructor(
    record: RecordReader,
    recorder: Recorder,
    open: OpenTransactions,
    options: DecoderOptions,
  ) {
    this.#options = options;
    this.#record = record;
    this.#recorder = recorder;
    this.#open = open;
  }

  /** @param firstCovered The batch's first record that the catalog is valid for. */
  load(batch: ClassifiedBatch, firstCovered: number): void {
    this.#batch = batch;
    this.#kernel = this.#kernels.find(batch);
    this.#kernel?.loadRoutes(batch);
    this.#kernel?.loops.beginRows(batch.startLsn);
    this.#firstCovered = firstCovered;
    this.#recorder.load(batch);
  }

  /**
   * Stores the changes from `from` on. Returns the index of the first other record that concerns the
   * decoder, which the record reader then holds, or else the number of records.
   */
  takeFrom(from: number): number {
    const { routes, classes, notes, offsets: { length: end } } = this.#batch;
    const kernel = this.#kernel;
    const runs = this.#runs;
    kernel?.restoreRoutes(this.#batch);
    // The record before may have ended a transaction, or merged its parts.
    this.#last = undefined;
    for (let index = from; index < end; index++) {
      if (kernel) {
        index = runs.copy(kernel, index, end);
        while (runs.next()) this.#takeRun();
        if (index === end) break;
      }
      if (routes[index] & Route.decoder) this.#takeChange(index);
      else if (classes[index] !== RecordClass.user || notes[index] & Note.linksSubtransaction) {
        this.#read(index);
        return index;
      }
    }
    return end;
  }

  /** A run's rows go one at a time until the recorder can take the rest together. */
  #takeRun(): void {
    const runs = this.#runs;
    const { routes } = this.#batch;
    while (!this.#storesRun()) {
      let index = runs.first;
      this.#takeChange(index);
      if (index === runs.last) return;
      do index++; while (!(routes[index] & Route.decoder));
      runs.dropFirst(index);
    }
  }

  #storesRun(): boolean {
    const { first, last, xid } = this.#runs;
    const { shapes } = this.#batch;
    const shape = shapes[first];
    // The kernel compares only files, and a file's shape can change at the catalog's LSN.
    if (shape === undefined || shapes[last] !== shape) return false;
    // Below `wal_level=logical`, a new transaction notes the LSN of its first record.
    if (!this.#open.isLogical) this.#record.read(first);
    const transaction = this.#transactionOf(xid);
    if (transaction.fault || transaction.failed) return false;
    return this.#recorder.plainRun(transaction, shape, this.#runs);
  }

  #takeChange(index: number): void {
    const record = this.#read(index);
    const transaction = this.#transactionOf(record.xid);
    const shape = this.#batch.shapes[index];
    if (transaction.fault || (shape && transaction.failed?.has(tableOf(shape)))) return;
    try {
      if (shape === undefined) this.#truncate(transaction);
      else {
        const isLogical = this.#open.isLogical || transaction.isLogical;
        this.#recorder.heapRecord(transaction, shape, isLogical);
      }
    } catch (error) {
      if (!(error instanceof WalsieveError) || error.code === "IO_FAILED") throw error;
      error.position.lsn ??= record.lsn;
      const isTolerated = this.#options.toleratesFaults && ROW_MISSING.includes(error.code);
      if (shape && isTolerated) transaction.fail(tableOf(shape), error);
      else transaction.fault ??= error;
    }
  }

  /** Takes a TRUNCATE's tables. A row whose table is not known counts as one such. */
  #truncate(transaction: OpenTransaction): void {
    const { index } = this.#record;
    const shapes = this.#batch.truncated.get(index) ?? [undefined];
    const isBeforeRestart = this.#options.resumes && index < this.#firstCovered;
    for (const [ordinal, shape] of shapes.entries()) {
      if (shape) this.#recorder.truncate(transaction, shape, ordinal);
      else if (!isBeforeRestart) transaction.hasUnreadRows = true;
    }
  }

  #read(index: number): RecordReader {
    const record = this.#record.read(index);
    if (record.topXid !== 0 && this.#open.isLogical) this.#open.tops.set(record.xid, record.topXid);
    return record;
  }

  #transactionOf(xid: number): OpenTransaction {
    if (xid === this.#lastXid && this.#last) return this.#last;
    this.#lastXid = xid;
    return this.#last = this.#open.of(xid, this.#record);
  }
}

/** The OID of the table whose rows or values a relation holds. */
function tableOf(relation: TableShape): number {
  const heap = relation.owner ?? relation;
  return (heap.rewriteOf ?? heap).oid;
}
