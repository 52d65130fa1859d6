// Turns heap records into stored changes.

import { inconsistent } from "../catalog/heap.ts";
import type { TableShape } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { viewOf } from "../base/bytes.ts";
import { readHeapPage } from "../heap/page.ts";
import {
  DeleteFlag,
  forEachInsertedTuple,
  heapBlock,
  InsertFlag,
  readHeapDelete,
  readHeapInsert,
  readHeapMultiInsert,
  readHeapUpdate,
  UpdateFlag,
} from "../wal/records/heap.ts";
import type { LogicalMessage } from "../wal/records/message.ts";
import { restoreImage } from "../wal/image.ts";
import type { RecordReader } from "../wal/record.ts";
import { HeapOp, Rmgr } from "../wal/rmgr.ts";
import { HAS_EXTERNAL } from "../heap/tuple.ts";
import type { ChangeLog } from "./change_log.ts";
import { Action, IS_REWRITTEN } from "./entry.ts";
import { Draft, type OpenTransaction } from "./open_transaction.ts";
import { PlainRows } from "./plain_rows.ts";
import { type Chunk, readChunk, ToastChunks } from "./toast_chunks.ts";

export interface RecorderOptions {
  /** Whether a table's changes are wanted. It is asked once for each shape. */
  select?: (table: TableShape) => boolean;
  /** Give the rows that a table rewrite writes, and not just that it happened. On by default. */
  rewrites?: boolean;
}

/** Logs what the current record does to the chunks of a chosen table. */
export interface ChunkRecorder {
  /** Whether it wants the chunks of a table that is not chosen. */
  wants(owner: TableShape): boolean;
  insert(
    log: ChangeLog,
    record: RecordReader,
    toast: TableShape,
    owner: TableShape,
    chunk: Chunk,
  ): void;
  delete(log: ChangeLog, record: RecordReader, toast: TableShape, owner: TableShape): void;
  truncate(log: ChangeLog, record: RecordReader, table: TableShape): void;
}

/** What to record beside the changes themselves. */
export interface LiveRecording {
  /** See {@link OpenTransaction.values}. */
  keepsValues?: boolean;
  /** See {@link OpenTransaction.skipped}. */
  notesSkipped?: boolean;
  /** Logs what happens to TOAST chunks. It requires `keepsValues`. */
  chunkRecorder?: ChunkRecorder;
}

export function notLogical(): WalsieveError {
  return new WalsieveError(
    "WAL_NOT_LOGICAL",
    "This WAL does not hold row changes in full: the source did not have wal_level=logical",
    "Set wal_level=logical and restart the source. Then take a new snapshot, and read the WAL " +
      "from there on. A stream must start afresh: run `walsieve drop`, and then a new stream with " +
      "--initial-load",
  );
}

export class Recorder {
  readonly #options: RecorderOptions & LiveRecording;
  readonly #record: RecordReader;
  readonly #draft = new Draft();
  readonly #selected = new WeakMap<TableShape, boolean>();
  #lastShape: TableShape | undefined;
  #isLastSelected = false;
  readonly #plainRows = new PlainRows();
  /** The two halves of the batch's first LSN. */
  #startLow = 0;
  #startHigh = 0;

  /** @param record The cursor whose current record each call is about. */
  constructor(record: RecordReader, options: RecorderOptions & LiveRecording) {
    this.#record = record;
    this.#options = options;
  }

  load(batch: ClassifiedBatch): void {
    const { data, view } = this.#record;
    this.#draft.data = data;
    this.#draft.view = view;
    this.#startLow = Number(batch.startLsn & 0xffffffffn);
    this.#startHigh = Number(batch.startLsn >> 32n);
  }

  /** After {@link heapRecord}: stores the usual rows that follow, and returns the next index. */
  similarRows(batch: ClassifiedBatch, transaction: OpenTransaction, shape: TableShape): number {
    const { index } = this.#record;
    const isUsual = shape.kind !== "t" && !shape.rewriteOf && !transaction.chunks &&
      this.#isSelected(shape);
    return isUsual ? this.#plainRows.storeAfter(batch, index, transaction) : index + 1;
  }

  /** Takes an insert, update, delete or confirmation. */
  heapRecord(transaction: OpenTransaction, shape: TableShape): void {
    const record = this.#record;
    const { op } = record;
    const isMulti = record.rmid === Rmgr.heap2;
    if (shape.kind === "t") {
      if (!isMulti && op === HeapOp.insert) this.#chunk(transaction, shape);
      else if (!isMulti && op === HeapOp.delete) this.#noteChunk(transaction, shape);
      return;
    }
    if (this.#isSelected(shape.rewriteOf ?? shape)) {
      if (isMulti) this.#multiInsert(transaction, shape);
      else if (op === HeapOp.insert) this.#insert(transaction, shape);
      else if (op === HeapOp.delete) this.#delete(transaction, shape);
      else if (op === HeapOp.confirm) this.#confirm(transaction);
      else this.#update(transaction, shape);
    } else this.#skip(transaction, shape.rewriteOf ?? shape);
    // COPY writes the chunks of many rows, and then those rows over several records.
    if (!isMulti || readHeapMultiInsert(record).flags & InsertFlag.lastInMulti) {
      transaction.chunks = undefined;
    }
  }

  truncate(transaction: OpenTransaction, shape: TableShape, ordinal: number): void {
    if (!this.#isSelected(shape)) return this.#skip(transaction, shape);
    this.#storeName(transaction, shape, Action.truncate, ordinal);
    if (shape.toast === 0) return;
    this.#options.chunkRecorder?.truncate(transaction.keepChunkEvents(), this.#record, shape);
  }

  message(transaction: OpenTransaction, message: LogicalMessage, encoding: number): void {
    const record = this.#record;
    const type = Action.message | encoding << 8;
    const draft = this.#begin(type, message.prefixStart, message.prefixEnd);
    draft.oldStart = message.messageStart;
    draft.oldEnd = message.messageEnd;
    // Logical decoding gives a message the LSN of its end.
    draft.lsnLow = Number(record.endLsn & 0xffffffffn) | 0;
    draft.lsnHigh = Number(record.endLsn >> 32n) | 0;
    transaction.store(draft, 0);
  }

  #skip(transaction: OpenTransaction, { oid }: TableShape): void {
    if (this.#options.notesSkipped) (transaction.skipped ??= new Set()).add(oid);
  }

  #isSelected(shape: TableShape): boolean {
    const { select } = this.#options;
    if (!select) return true;
    if (shape !== this.#lastShape) {
      this.#lastShape = shape;
      this.#isLastSelected = this.#selected.get(shape) ?? select(shape);
      this.#selected.set(shape, this.#isLastSelected);
    }
    return this.#isLastSelected;
  }

  #chunk(transaction: OpenTransaction, shape: TableShape): void {
    const record = this.#record;
    const { keepsValues } = this.#options;
    // VACUUM FULL and CLUSTER copy chunks with no row to follow.
    const hasRow = readHeapInsert(record).flags & InsertFlag.containsNewTuple;
    const { owner } = shape;
    const isForChosenRow = hasRow && (!owner || this.#isSelected(owner.rewriteOf ?? owner));
    if (!isForChosenRow && !keepsValues) return;
    const chunk = readChunk(insertedTuple(record));
    if (isForChosenRow) (transaction.chunks ??= new ToastChunks()).add(chunk);
    if (keepsValues) transaction.keepValues().add(chunk, shape, record.lsn);
    this.#noteChunk(transaction, shape, chunk);
  }

  /** Tells the chunk recorder of an inserted chunk or, if none is given, of a deleted one. */
  #noteChunk(transaction: OpenTransaction, toast: TableShape, chunk?: Chunk): void {
    const { chunkRecorder } = this.#options;
    if (!chunkRecorder) return;
    if (!toast.owner) throw inconsistent(`TOAST table ${toast.oid} belongs to no table`);
    const owner = toast.owner.rewriteOf ?? toast.owner;
    const isWanted = this.#isSelected(owner) || chunkRecorder.wants(owner);
    if (!isWanted) return this.#skip(transaction, owner);
    const log = transaction.keepChunkEvents();
    if (chunk) chunkRecorder.insert(log, this.#record, toast, owner, chunk);
    else chunkRecorder.delete(log, this.#record, toast, owner);
  }

  #insert(transaction: OpenTransaction, shape: TableShape): void {
    const { flags, newTupleStart, newTupleEnd } = readHeapInsert(this.#record);
    if (!(flags & InsertFlag.containsNewTuple)) throw notLogical();
    if (shape.rewriteOf && !this.#noteRewrite(transaction, shape)) return;
    const draft = this.#begin(Action.insert, newTupleStart, newTupleEnd);
    if (!(flags & InsertFlag.isSpeculative)) return this.#storeRow(transaction, shape, draft);
    this.#addValues(transaction, shape, draft);
    const data = draft.data.slice(draft.newStart, draft.newEnd);
    const copy = Object.assign(new Draft(), draft, {
      data,
      view: viewOf(data),
      newStart: 0,
      newEnd: data.length,
    });
    (transaction.speculative ??= []).push({ xid: this.#record.xid, shape, draft: copy });
  }

  #confirm(transaction: OpenTransaction): void {
    const row = transaction.speculative?.pop();
    if (row) transaction.store(row.draft, transaction.tableOfRow(row.shape));
  }

  #multiInsert(transaction: OpenTransaction, shape: TableShape): void {
    const record = this.#record;
    if (!(readHeapMultiInsert(record).flags & InsertFlag.containsNewTuple)) throw notLogical();
    if (shape.rewriteOf && !this.#noteRewrite(transaction, shape)) return;
    forEachInsertedTuple(record, record.blocks[0], (start, end) => {
      this.#storeRow(transaction, shape, this.#begin(Action.insert, start, end));
    });
  }

  #update(transaction: OpenTransaction, shape: TableShape): void {
    const update = readHeapUpdate(this.#record);
    if (!(update.flags & UpdateFlag.containsNewTuple)) throw notLogical();
    const draft = this.#begin(Action.update, update.newTupleStart, update.newTupleEnd);
    if (draft.data[draft.newStart + 2] & HAS_EXTERNAL) transaction.hasPointers = true;
    draft.oldStart = update.oldTupleStart;
    draft.oldEnd = update.oldTupleEnd;
    this.#storeRow(transaction, shape, draft);
  }

  #delete(transaction: OpenTransaction, shape: TableShape): void {
    const { flags, oldTupleStart, oldTupleEnd } = readHeapDelete(this.#record);
    // An upsert that lost a race takes its row back.
    if (flags & DeleteFlag.isSuper) return void transaction.speculative?.pop();
    const hasIdentity = shape.replicaIdentity === "full" || shape.identityColumns.length > 0;
    if (hasIdentity && !(flags & DeleteFlag.containsOld)) throw notLogical();
    const draft = this.#begin(Action.delete, 0, 0);
    draft.oldStart = oldTupleStart;
    draft.oldEnd = oldTupleEnd;
    transaction.store(draft, transaction.tableOfRow(shape));
  }

  /** Stores a rewrite at its first row, and returns whether its rows are wanted. */
  #noteRewrite(transaction: OpenTransaction, transient: TableShape): boolean {
    const { rewrites = true } = this.#options;
    if (transaction.rewriting !== transient.oid) {
      transaction.rewriting = transient.oid;
      this.#storeName(
        transaction,
        transient.rewriteOf!,
        Action.rewrite | (rewrites ? IS_REWRITTEN << 8 : 0),
      );
    }
    return rewrites;
  }

  #storeName(transaction: OpenTransaction, shape: TableShape, type: number, ordinal = 0): void {
    transaction.store(
      this.#begin(type, 0, 0),
      transaction.tables.push({ shape, hasRows: false, ordinal }) - 1,
    );
  }

  #storeRow(transaction: OpenTransaction, shape: TableShape, draft: Draft): void {
    this.#addValues(transaction, shape, draft);
    if (shape.rewriteOf) draft.type |= IS_REWRITTEN << 8;
    transaction.store(draft, transaction.tableOfRow(shape.rewriteOf ?? shape));
  }

  #addValues({ chunks }: OpenTransaction, shape: TableShape, draft: Draft): void {
    const { data, newStart, newEnd } = draft;
    if (chunks && data[newStart + 2] & HAS_EXTERNAL) {
      draft.values = chunks.valuesOf(shape, data, newStart, newEnd);
    }
  }

  #begin(type: number, newStart: number, newEnd: number): Draft {
    const { origin, batch, index } = this.#record;
    const draft = this.#draft;
    const low = this.#startLow + batch.positions[index];
    draft.type = type | origin << 16;
    draft.lsnLow = low | 0;
    draft.lsnHigh = (low > 0xffffffff ? this.#startHigh + 1 : this.#startHigh) | 0;
    draft.newStart = newStart;
    draft.newEnd = newEnd;
    draft.oldStart = draft.oldEnd = 0;
    draft.values = undefined;
    return draft;
  }
}

/** The tuple of an insert. One that is not logged for logical decoding may have only a page image. */
function insertedTuple(record: RecordReader): Uint8Array {
  const { offnum, newTupleStart, newTupleEnd } = readHeapInsert(record);
  if (newTupleEnd > newTupleStart) return record.data.subarray(newTupleStart, newTupleEnd);
  const tuples = readHeapPage(restoreImage(record, heapBlock(record)));
  const found = tuples?.find(({ line }) => line === offnum);
  if (!found) throw record.malformed("a heap record with no tuple");
  return found.tuple;
}
