// Turns heap records into stored changes.

import { inconsistent } from "../catalog/heap.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { shapesIn } from "../catalog/shape_choice.ts";
import { ShapeMap } from "../catalog/shape_map.ts";
import { bytesOf, hasExternal } from "../heap/tuple.ts";
import { corruptValue } from "../heap/varlena.ts";
import type { WalsieveError } from "../base/errors.ts";
import {
  DeleteFlag,
  insertedOffnum,
  InsertFlag,
  readHeapDelete,
  readHeapInsert,
  readHeapMultiInsert,
  readHeapUpdate,
} from "../wal/records/heap.ts";
import type { LogicalMessage } from "../wal/records/message.ts";
import type { RecordReader } from "../wal/record.ts";
import { HeapOp, Rmgr } from "../wal/rmgr.ts";
import type { ChangeLog } from "./change_log.ts";
import { Draft } from "./draft.ts";
import { Action, IS_REWRITTEN } from "./entry.ts";
import { OldTuple } from "./old_tuple.ts";
import type { OpenTransaction } from "./open_transaction.ts";
import type { FollowedPages } from "./pages/followed_pages.ts";
import type { OldRowOptions } from "./pages/page_needs.ts";
import { PendingDelete } from "./pending_delete.ts";
import type { PlainRuns } from "./plain_rows.ts";
import { RowFinder } from "./row_finder.ts";
import { storedTids } from "./tids.ts";
import { type Chunk, readChunk, ToastChunks } from "./toast_chunks.ts";

export interface RecorderOptions extends OldRowOptions {
  /** Whether a table's changes are wanted. It is asked once for each shape. */
  select?: (table: TableShape) => boolean;
  /** Give the rows that a table rewrite writes, and not just that it happened. On by default. */
  rewrites?: boolean;
}

/**
 * Logs what the current record does to the chunks of a chosen table. An event must have its size and its
 * LSN where an entry has them.
 */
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
  /**
   * Whether a table's changes need their TIDs. If this is given, so does any update with out-of-line
   * values, since its row may have to be read from the source.
   */
  needsTids?: (table: TableShape) => boolean;
}

/** The error for a delete that is not followed by the chunks of its out-of-line values. */
export function chunksNotDeleted(): WalsieveError {
  return corruptValue("the chunks of a deleted row's values to be deleted after it", "none");
}

export class Recorder {
  readonly #options: RecorderOptions & LiveRecording;
  readonly #record: RecordReader;
  readonly #draft = new Draft();
  readonly #selected = new ShapeMap<boolean>();
  readonly #finder: RowFinder;
  /** The two halves of the batch's first LSN. */
  #startLow = 0;
  #startHigh = 0;

  /** @param record The cursor whose current record each call is about. */
  constructor(
    record: RecordReader,
    pages: FollowedPages,
    options: RecorderOptions & LiveRecording,
  ) {
    this.#finder = new RowFinder(record, pages, options);
    this.#record = record;
    this.#options = options;
  }

  load(batch: ClassifiedBatch): void {
    this.#startLow = Number(batch.startLsn & 0xffffffffn);
    this.#startHigh = Number(batch.startLsn >> 32n);
  }

  /** Whether a table is chosen, or may prove to be at the commit. */
  selects(shape: TableShape): boolean {
    return this.#selected.get(shape) ?? this.#selected.set(shape, this.#mayBeChosen(shape));
  }

  /** Takes a run of plain rows, or returns false if its first row must go through {@link heapRecord}. */
  plainRun(transaction: OpenTransaction, shape: TableShape, run: PlainRuns): boolean {
    if (shape.kind === "t" || shape.rewriteOf || transaction.isInStatement) return false;
    if (this.selects(shape)) {
      const needsPages = run.action === Action.update && this.#finder.needsPages(shape);
      if (needsPages || this.#needsTids(shape)) return false;
      run.storeIn(transaction.log, transaction.tableOfRow(shape));
    } else this.#skip(transaction, shape);
    releaseRow(transaction);
    return true;
  }

  /**
   * Takes an insert, update, delete or confirmation.
   *
   * @param isLogical Whether the transaction is known to write the records of `wal_level=logical`.
   */
  heapRecord(transaction: OpenTransaction, shape: TableShape, isLogical: boolean): void {
    const record = this.#record;
    const { op } = record;
    const isMulti = record.rmid === Rmgr.heap2;
    if (shape.kind === "t") {
      if (!isMulti && op === HeapOp.insert) this.#chunk(transaction, shape);
      else if (!isMulti && op === HeapOp.delete) this.#deleteChunk(transaction, shape);
      return;
    }
    if (transaction.pendingDelete) throw chunksNotDeleted();
    if (shape.rewriteOf && isLogical && isRepackCopy(record)) {
      // The table keeps its rows, as it does through VACUUM FULL.
    } else if (this.selects(shape.rewriteOf ?? shape)) {
      if (isMulti) this.#multiInsert(transaction, shape);
      else if (op === HeapOp.insert) this.#insert(transaction, shape);
      else if (op === HeapOp.delete) this.#delete(transaction, shape);
      else if (op === HeapOp.confirm) this.#confirm(transaction);
      else this.#update(transaction, shape);
    } else this.#skip(transaction, shape.rewriteOf ?? shape);
    transaction.deletedChunks = undefined;
    // COPY writes the chunks of many rows, and then those rows over several records.
    if (!isMulti || readHeapMultiInsert(record).flags & InsertFlag.lastInMulti) {
      transaction.chunks = undefined;
    }
    releaseRow(transaction);
  }

  truncate(transaction: OpenTransaction, shape: TableShape, ordinal: number): void {
    if (!this.selects(shape)) return this.#skip(transaction, shape);
    this.#storeName(transaction, shape, Action.truncate, ordinal);
    if (shape.toast === 0) return;
    this.#options.chunkRecorder?.truncate(transaction.keepChunkEvents(), this.#record, shape);
  }

  message(transaction: OpenTransaction, message: LogicalMessage, encoding: number): void {
    const record = this.#record;
    const type = Action.message | encoding << 8;
    const { data: bytes, view } = record;
    const draft = this.#begin(type);
    Object.assign(draft.next, { bytes, view, start: message.prefixStart, end: message.prefixEnd });
    Object.assign(draft.old, { bytes, view, start: message.messageStart, end: message.messageEnd });
    // Logical decoding gives a message the LSN of its end.
    draft.lsnLow = Number(record.endLsn & 0xffffffffn) | 0;
    draft.lsnHigh = Number(record.endLsn >> 32n) | 0;
    transaction.store(draft, 0);
  }

  #mayBeChosen(shape: TableShape): boolean {
    const { select } = this.#options;
    return !select || shapesIn(shape.undecided ?? shape).some((each) => select(each));
  }

  #skip(transaction: OpenTransaction, { oid }: TableShape): void {
    if (this.#options.notesSkipped) transaction.skip(oid);
  }

  #chunk(transaction: OpenTransaction, shape: TableShape): void {
    const record = this.#record;
    const { keepsValues } = this.#options;
    const { owner } = shape;
    const isForChosenRow = !owner || this.selects(owner.rewriteOf ?? owner);
    if (!isForChosenRow && !keepsValues) return;
    const { next } = this.#draft;
    this.#finder.inserted(next);
    const chunk = readChunk(bytesOf(next));
    if (isForChosenRow) this.#collect(transaction, chunk, owner);
    if (keepsValues) transaction.keepValues().add(chunk, shape, record.lsn);
    this.#noteChunk(transaction, shape, chunk);
  }

  /** VACUUM FULL and CLUSTER copy chunks with no row to follow, so a rewrite's are kept apart. */
  #collect(transaction: OpenTransaction, chunk: Chunk, owner: TableShape | undefined): void {
    const rewrite = owner?.rewriteOf && owner.oid;
    if (transaction.chunks?.rewrite !== rewrite) transaction.chunks = undefined;
    const chunks = transaction.chunks ??= new ToastChunks(transaction.keepChunkOverflow(), rewrite);
    chunks.add(chunk);
    // The other rewrites write one row at a time.
    if (rewrite) chunks.keepLast(owner.columns.length);
  }

  #deleteChunk(transaction: OpenTransaction, shape: TableShape): void {
    this.#noteChunk(transaction, shape);
    // An upsert that lost a race takes its chunks back too.
    if (readHeapDelete(this.#record).flags & DeleteFlag.isSuper) return;
    const tuple = this.#finder.deletedChunk(shape);
    if (!tuple) return;
    const chunk = readChunk(tuple);
    const deleted = transaction.deletedChunks ??= new ToastChunks(transaction.keepChunkOverflow());
    const pending = transaction.pendingDelete;
    deleted.add(chunk);
    if (!pending?.take(chunk, deleted)) return;
    transaction.store(pending.draft, transaction.tableOfRow(pending.tuple.shape));
    transaction.pendingDelete = transaction.deletedChunks = undefined;
    releaseRow(transaction);
  }

  /** Tells the chunk recorder of an inserted chunk or, if none is given, of a deleted one. */
  #noteChunk(transaction: OpenTransaction, toast: TableShape, chunk?: Chunk): void {
    const { chunkRecorder } = this.#options;
    if (!chunkRecorder) return;
    if (!toast.owner) throw inconsistent(`TOAST table ${toast.oid} belongs to no table`);
    const owner = toast.owner.rewriteOf ?? toast.owner;
    const isWanted = this.selects(owner) || chunkRecorder.wants(owner);
    if (!isWanted) return this.#skip(transaction, owner);
    const log = transaction.keepChunkEvents();
    if (chunk) chunkRecorder.insert(log, this.#record, toast, owner, chunk);
    else chunkRecorder.delete(log, this.#record, toast, owner);
  }

  #insert(transaction: OpenTransaction, shape: TableShape): void {
    if (shape.rewriteOf && !this.#noteRewrite(transaction, shape)) return;
    const draft = this.#begin(Action.insert);
    const { flags, offnum } = readHeapInsert(this.#record);
    this.#finder.inserted(draft.next);
    this.#addValues(transaction, shape, draft);
    if (this.#needsTids(shape)) this.#addTids(draft, offnum, 0);
    if (!(flags & InsertFlag.isSpeculative)) return this.#storeRow(transaction, shape, draft);
    (transaction.speculative ??= []).push({ xid: this.#record.xid, shape, draft: draft.copy() });
  }

  #confirm(transaction: OpenTransaction): void {
    const row = transaction.speculative?.pop();
    if (row) transaction.store(row.draft, transaction.tableOfRow(row.shape));
  }

  #multiInsert(transaction: OpenTransaction, shape: TableShape): void {
    if (shape.rewriteOf && !this.#noteRewrite(transaction, shape)) return;
    const draft = this.#begin(Action.insert);
    const needsTids = this.#needsTids(shape);
    let index = 0;
    this.#finder.eachInserted(draft.next, () => {
      this.#addValues(transaction, shape, draft);
      if (needsTids) this.#addTids(draft, insertedOffnum(this.#record, index++), 0);
      this.#storeRow(transaction, shape, draft);
    });
  }

  #update(transaction: OpenTransaction, shape: TableShape): void {
    const draft = this.#begin(Action.update);
    this.#finder.updated(shape, draft.next, draft.old, transaction.deletedChunks);
    const hasPointers = hasExternal(draft.next);
    if (hasPointers) transaction.hasPointers = true;
    this.#addValues(transaction, shape, draft);
    if (hasPointers ? this.#options.needsTids : this.#needsTids(shape)) {
      const { newOffnum, oldOffnum } = readHeapUpdate(this.#record);
      this.#addTids(draft, newOffnum, oldOffnum);
    }
    this.#storeRow(transaction, shape, draft);
  }

  #delete(transaction: OpenTransaction, shape: TableShape): void {
    const { flags, offnum } = readHeapDelete(this.#record);
    // An upsert that lost a race takes its row back.
    if (flags & DeleteFlag.isSuper) return void transaction.speculative?.pop();
    const draft = this.#begin(Action.delete);
    if (this.#needsTids(shape)) this.#addTids(draft, 0, offnum);
    const incomplete = this.#finder.deleted(shape, draft.old);
    if (incomplete) transaction.pendingDelete = new PendingDelete(draft, incomplete);
    else transaction.store(draft, transaction.tableOfRow(shape));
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
      this.#begin(type),
      transaction.tables.push({ shape, hasRows: false, ordinal }) - 1,
    );
  }

  #storeRow(transaction: OpenTransaction, shape: TableShape, draft: Draft): void {
    if (shape.rewriteOf) draft.type |= IS_REWRITTEN << 8;
    transaction.store(draft, transaction.tableOfRow(shape.rewriteOf ?? shape));
  }

  #addValues({ chunks }: OpenTransaction, shape: TableShape, draft: Draft): void {
    const mayHaveValues = chunks && hasExternal(draft.next) &&
      (chunks.rewrite ?? shape.oid) === shape.oid;
    draft.values = mayHaveValues ? chunks.valuesOf(shape, draft.next) : undefined;
  }

  #needsTids(shape: TableShape): boolean {
    return this.#options.needsTids?.(shape.rewriteOf ?? shape) ?? false;
  }

  #addTids(draft: Draft, newLine: number, oldLine: number): void {
    draft.values = [...draft.values ?? [], storedTids(this.#record, newLine, oldLine)];
  }

  #begin(type: number): Draft {
    const { origin, batch, index } = this.#record;
    const draft = this.#draft;
    const low = this.#startLow + batch.positions[index];
    draft.type = type | origin << 16;
    draft.lsnLow = low | 0;
    draft.lsnHigh = (low > 0xffffffff ? this.#startHigh + 1 : this.#startHigh) | 0;
    draft.next.start =
      draft.next.end =
      draft.old.start =
      draft.old.end =
        0;
    draft.values = undefined;
    return draft;
  }
}

/**
 * Whether a record on a transient heap is from REPACK CONCURRENTLY, which copies the rows one by one and
 * then repeats the changes made meanwhile. Any other rewrite only inserts, and marks its rows for
 * logical decoding.
 */
function isRepackCopy(record: RecordReader): boolean {
  if (record.batch.cluster.major < 19 || record.rmid !== Rmgr.heap) return false;
  return record.op !== HeapOp.insert ||
    !(readHeapInsert(record).flags & InsertFlag.containsNewTuple);
}

/** Lets go of the long values of the row that has just been stored, unless another row needs them. */
function releaseRow(transaction: OpenTransaction): void {
  const { chunkOverflow } = transaction;
  if (!chunkOverflow || chunkOverflow.isEmpty || transaction.isInStatement) return;
  chunkOverflow.close();
  OldTuple.release();
}
