// What a transaction has done so far. Its subtransactions write to the same log: each one's changes
// come after those of whatever it is nested in, so rolling one back cuts the log's end off.

import type { TableShape } from "../catalog/shape.ts";
import type { WalsieveError } from "../base/errors.ts";
import { copyTuple, LOOP_COPY_BYTES } from "../heap/tuple.ts";
import type { Lsn } from "../wal/lsn.ts";
import { ChangeLog, type LogStore } from "./change_log.ts";
import type { Draft } from "./draft.ts";
import { align4, Entry, valuesBytes, writeValues } from "./entry.ts";
import type { PendingDelete } from "./pending_delete.ts";
import { ChunkOverflow, type ToastChunks } from "./toast_chunks.ts";
import { ValueLog } from "./value_log.ts";

/** A table as a transaction used it. */
export interface TableUse {
  readonly shape: TableShape;
  /** Whether rows of it are stored, and not just its name. */
  readonly hasRows: boolean;
  /** For a truncation, its place among all the tables of its record, chosen or not. */
  readonly ordinal?: number;
}

/** A row that `INSERT ... ON CONFLICT` has written, and has yet to confirm. */
interface SpeculativeRow {
  /** The transaction or subtransaction that wrote it. */
  readonly xid: number;
  readonly shape: TableShape;
  readonly draft: Draft;
}

/** The transaction's state just before a subtransaction's first change, for rolling back to. */
interface Mark {
  /** How many earlier marks have not been rolled back. */
  readonly depth: number;
  readonly size: number;
  readonly tableCount: number;
  readonly valueCount: number;
  readonly eventBytes: number;
  readonly skippedCount: number;
  readonly fault: WalsieveError | undefined;
}

const FEW_TABLES = 8;

export class OpenTransaction {
  readonly log: ChangeLog;
  readonly tables: TableUse[] = [];
  /** Why it cannot be printed. That matters only if it commits. */
  fault: WalsieveError | undefined;
  /** With `toleratesFaults`: by OID, the tables of which it has a row that could not be found, and why. */
  failed: Map<number, WalsieveError> | undefined;
  /** Whether it has rows whose table the catalog could not name, because the catalog came later. */
  hasUnreadRows = false;
  /** Whether some of those are unread because its commit has not decided their shape. */
  hasUndecidedRows = false;
  /** Below `wal_level=logical`: where its first record is. */
  firstLsn: Lsn = 0n;
  /** Below `wal_level=logical`, for a top: what it and its subtransactions had stored at their last assignment. */
  merged: OpenTransaction | undefined;
  chunks: ToastChunks | undefined;
  /** The chunks that it has deleted, if old values come from pages. */
  deletedChunks: ToastChunks | undefined;
  pendingDelete: PendingDelete | undefined;
  /** Holds those chunks if there are many, so that they can spill. */
  chunkOverflow: ChunkOverflow | undefined;
  /** All the out-of-line values that it has written, if the decoder has `keepsValues`. */
  values: ValueLog | undefined;
  /** Its inserts and deletes of TOAST chunks, if the decoder has a `chunkRecorder`. */
  chunkEvents: ChangeLog | undefined;
  /** Whether an update has out-of-line values, which it may have left unchanged. */
  hasPointers = false;
  /** The OIDs of the tables that it changed while they were not chosen, with `notesSkipped`. */
  skipped: Set<number> | undefined;
  /**
   * The rows of upserts that are neither confirmed nor taken back yet, innermost last. There can be
   * several, because a function in an index may run an upsert of its own.
   */
  speculative: SpeculativeRow[] | undefined;
  /** The OID of the transient heap of its latest table rewrite, or 0. */
  rewriting = 0;
  /** Below `wal_level=logical`: whether it has shown that it writes the records of `logical` all the same. */
  isLogical = false;
  readonly #store: LogStore;
  #marks: Map<number, Mark> | undefined;
  #tableIndexes: Map<TableShape, number> | undefined;

  constructor(store: LogStore) {
    this.#store = store;
    this.log = new ChangeLog(store);
  }

  /** Whether it has anything of a chosen table, which would be lost if its WAL were not read again. */
  get hasChosenChanges(): boolean {
    return this.log.size > 0 || this.fault !== undefined || this.hasUnreadRows ||
      this.failed !== undefined || this.isInStatement || !!this.chunkEvents?.size ||
      // Only that earlier record tells a REPACK from a rewrite that changes the rows.
      this.isLogical;
  }

  /** Whether it holds anything for a row that is yet to be stored. */
  get isInStatement(): boolean {
    return !!(this.chunks || this.deletedChunks || this.pendingDelete || this.speculative?.length);
  }

  /** Goes on with the statement of another, whose stored changes have been merged. */
  takeOverStatement(other: this, chunkOverflow: ChunkOverflow | undefined): void {
    const { chunks, deletedChunks, pendingDelete, speculative, rewriting } = other;
    Object.assign(this, { chunks, deletedChunks, pendingDelete, speculative, rewriting });
    this.chunkOverflow = chunkOverflow;
  }

  /** It has changed a table that is not chosen. */
  skip(oid: number): void {
    (this.skipped ??= new Set()).add(oid);
  }

  /** Gives up on a table, and on the row of it that is being put together. */
  fail(oid: number, error: WalsieveError): void {
    (this.failed ??= new Map()).set(oid, error);
    this.chunks = this.deletedChunks = this.pendingDelete = undefined;
  }

  keepValues(): ValueLog {
    return this.values ??= new ValueLog(this.#store);
  }

  keepChunkEvents(): ChangeLog {
    return this.chunkEvents ??= new ChangeLog(this.#store);
  }

  keepChunkOverflow(): ChunkOverflow {
    return this.chunkOverflow ??= new ChunkOverflow(this.#store);
  }

  close(): void {
    this.log.close();
    this.chunkOverflow?.close();
    this.chunkEvents?.close();
    this.values?.close();
    this.merged?.close();
  }

  /** A subtransaction is about to make a change. */
  mark(subxid: number): void {
    this.#marks ??= new Map();
    if (this.#marks.has(subxid)) return;
    this.#marks.set(subxid, {
      depth: this.#marks.size,
      size: this.log.size,
      tableCount: this.tables.length,
      skippedCount: this.skipped?.size ?? 0,
      valueCount: this.values?.count ?? 0,
      eventBytes: this.chunkEvents?.size ?? 0,
      fault: this.fault,
    });
  }

  /** Whether any subtransaction but these has made a change and not been rolled back. */
  hasChangesOutside(subxids: readonly number[]): boolean {
    const marks = this.#marks;
    return marks !== undefined && subxids.filter((subxid) => marks.has(subxid)).length < marks.size;
  }

  /**
   * Undoes the changes of these subtransactions. Returns false if a later subtransaction is not among
   * them, which valid WAL never has. The log is then unusable.
   */
  rollBack(subxids: readonly number[]): boolean {
    this.chunks = this.deletedChunks = this.pendingDelete = undefined;
    this.speculative = this.speculative?.filter(({ xid }) => !subxids.includes(xid));
    let earliest: Mark | undefined;
    for (const subxid of subxids) {
      const mark = this.#marks?.get(subxid);
      this.#marks?.delete(subxid);
      if (!mark) continue;
      this.values?.cutTo(mark.valueCount);
      this.chunkEvents?.cutTo(mark.eventBytes);
      if (this.skipped && this.skipped.size > mark.skippedCount) {
        this.skipped = new Set([...this.skipped].slice(0, mark.skippedCount));
      }
      if (!earliest || mark.depth < earliest.depth) earliest = mark;
    }
    if (!earliest) return true;
    if (this.#marks!.size !== earliest.depth) {
      this.#marks = undefined;
      return false;
    }
    this.log.cutTo(earliest.size);
    for (const { shape, hasRows } of this.tables.splice(earliest.tableCount)) {
      if (hasRows) this.#tableIndexes?.delete(shape);
    }
    this.fault = earliest.fault;
    return true;
  }

  /** The index of a table whose row is about to be stored. */
  tableOfRow(shape: TableShape): number {
    const { tables } = this;
    // Most transactions touch too few tables to be worth a map.
    if (tables.length > FEW_TABLES) this.#tableIndexes ??= indexesOfRows(tables);
    let index = this.#tableIndexes
      ? this.#tableIndexes.get(shape) ?? -1
      : indexOfRows(tables, shape);
    if (index >= 0) return index;
    index = tables.push({ shape, hasRows: true }) - 1;
    this.#tableIndexes?.set(shape, index);
    return index;
  }

  store(draft: Draft, table: number): void {
    const { values, next, old } = draft;
    const newBytes = next.end - next.start;
    const oldBytes = old.end - old.start;
    const tuplesEnd = align4(Entry.bytes + newBytes + oldBytes);
    const size = values ? tuplesEnd + valuesBytes(values) : tuplesEnd;
    const { bytes, view, words, length } = this.log.append(size);
    const at = length - size;
    words[at + Entry.size >> 2] = size;
    words[at + Entry.action >> 2] = draft.type;
    words[at + Entry.table >> 2] = table;
    words[at + Entry.newBytes >> 2] = newBytes;
    words[at + Entry.oldBytes >> 2] = oldBytes;
    words[at + Entry.lsn >> 2] = draft.lsnLow;
    words[at + Entry.lsn + 4 >> 2] = draft.lsnHigh;
    if (newBytes > LOOP_COPY_BYTES || next.end + 3 > next.bytes.length) {
      if (newBytes > 0) copyTuple(next, bytes, view, at + Entry.bytes);
    } else copyWords(next.view, next.start, next.end, words, at + Entry.bytes >> 2);
    if (oldBytes > 0) copyTuple(old, bytes, view, at + Entry.bytes + newBytes);
    if (values) writeValues(values, bytes, view, at + tuplesEnd);
  }
}

function indexesOfRows(tables: readonly TableUse[]): Map<TableShape, number> {
  return new Map(tables.flatMap(({ shape, hasRows }, index) => hasRows ? [[shape, index]] : []));
}

function indexOfRows(tables: readonly TableUse[], shape: TableShape): number {
  let index = tables.length - 1;
  while (index >= 0 && !(tables[index].shape === shape && tables[index].hasRows)) index--;
  return index;
}

/** Copies whole words, so it may read and write up to three bytes past the end. */
function copyWords(
  view: DataView,
  from: number,
  end: number,
  words: Int32Array,
  to: number,
): void {
  for (; from < end; from = from + 4 | 0, to = to + 1 | 0) words[to] = view.getInt32(from, true);
}
