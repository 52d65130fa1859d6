// Finds the new and old tuples of the current heap record: in the record if it has them, and else in
// its pages. The result is what `wal_level=logical` logs, with REPLICA IDENTITY FULL where whole old
// rows are wanted.

import { remember } from "../base/remember.ts";
import type { TableShape } from "../catalog/shape.ts";
import { readHeapPage } from "../heap/page.ts";
import { bytesOf, emptySpan, hasExternal, spanOf, type TupleSpan } from "../heap/tuple.ts";
import { corruptValue } from "../heap/varlena.ts";
import { nameForMessage } from "../values/encoding.ts";
import { restoreImage } from "../wal/image.ts";
import type { BlockReference, RecordReader } from "../wal/record.ts";
import {
  forEachInsertedTuple,
  heapBlock,
  insertedOffnum,
  readHeapDelete,
  readHeapInsert,
  readHeapMultiInsert,
  readHeapUpdate,
  UpdateFlag,
} from "../wal/records/heap.ts";
import { HeapOp } from "../wal/rmgr.ts";
import { OldTuple } from "./old_tuple.ts";
import type { FollowedPages } from "./pages/followed_pages.ts";
import { missingPage } from "./pages/missing_page.ts";
import { hasWholeOldRows, type OldRowOptions } from "./pages/page_needs.ts";
import { labelOf } from "./row_text.ts";
import type { ToastChunks } from "./toast_chunks.ts";

interface FinderOptions extends OldRowOptions {
  /** Whether a later stage supplies the out-of-line values that an update leaves unchanged. */
  readonly keepsValues?: boolean;
}

/** Each method fills spans that are valid until the next record. An empty span means no tuple. */
export class RowFinder {
  readonly #record: RecordReader;
  readonly #pages: FollowedPages;
  readonly #options: FinderOptions;
  readonly #oldTuples = new WeakMap<TableShape, OldTuple>();
  #lastOldTuple: OldTuple | undefined;
  readonly #onPage = emptySpan();
  readonly #logged = emptySpan();

  constructor(record: RecordReader, pages: FollowedPages, options: FinderOptions) {
    this.#record = record;
    this.#pages = pages;
    this.#options = options;
  }

  /** Whether a table's updates and deletes need more than their records. */
  needsPages(shape: TableShape): boolean {
    return this.#pages.isNeeded(shape);
  }

  inserted(into: TupleSpan): void {
    const { offnum, newTupleStart, newTupleEnd } = readHeapInsert(this.#record);
    if (newTupleEnd > newTupleStart) this.#inRecord(newTupleStart, newTupleEnd, into);
    else this.#inImage([offnum], into, () => {});
  }

  /** Sets `into` to each tuple of a multi-insert in turn. */
  eachInserted(into: TupleSpan, visit: () => void): void {
    const record = this.#record;
    const block = heapBlock(record);
    if (block.dataBytes === 0 && block.imageBytes > 0) {
      const { ntuples: length } = readHeapMultiInsert(record);
      const lines = Array.from({ length }, (_, index) => insertedOffnum(record, index));
      return this.#inImage(lines, into, visit);
    }
    forEachInsertedTuple(record, block, (start, end) => {
      this.#inRecord(start, end, into);
      visit();
    });
  }

  /** @param deleted The chunks that were deleted just before, of the values that the update replaces. */
  updated(shape: TableShape, next: TupleSpan, old: TupleSpan, deleted?: ToastChunks): void {
    const record = this.#record;
    const update = readHeapUpdate(record);
    const { oldOffnum, newOffnum, oldTupleStart, oldTupleEnd } = update;
    const isLogical = (update.flags & UpdateFlag.containsNewTuple) !== 0;
    this.#inRecord(update.newTupleStart, update.newTupleEnd, next);
    this.#loggedOld(shape, oldTupleStart, oldTupleEnd, old);
    // Only the record has the unchanged long values of a full old row. Its batch may still need pages.
    if (isLogical && (shape.replicaIdentity === "full" || !this.#pages.isNeeded(shape))) return;
    const isPartial = next.end === next.start || update.prefixlen + update.suffixlen > 0;
    const block = heapBlock(record);
    const source = record.blockWithId(1) ?? block;
    const tuple = this.#oldTupleOf(shape);
    const onPage = this.#onPage;
    // The new tuple is made from the old one, so that is the one to report.
    if (isPartial || tuple.isWanted) this.#find(shape, source, oldOffnum, onPage);
    if (isPartial) this.#find(shape, block, newOffnum, next);
    if (tuple.isWhole && !hasExternal(onPage)) return copySpan(onPage, old);
    if (!tuple.isWanted) return;
    // A heap-only update has changed no indexed column.
    if (!tuple.isWhole && record.op === HeapOp.hotUpdate && !hasExternal(onPage)) return;
    tuple.open(onPage);
    const pointers = hasExternal(onPage) ? tuple.pointers() : [];
    if (!tuple.isWhole && pointers.length === 0 && tuple.isSameIn(next, tuple.columns)) return;
    const logged = oldTupleEnd > oldTupleStart ? this.#logged : undefined;
    if (logged) copySpan(old, logged);
    for (const [column, pointer] of pointers) {
      if (!deleted?.partsOf(pointer)) this.#requireUnchanged(tuple, column, next, !!logged);
    }
    tuple.form(old, deleted, logged);
  }

  /** Returns the old tuple, opened, if it lacks out-of-line values whose chunks are deleted next. */
  deleted(shape: TableShape, old: TupleSpan): OldTuple | undefined {
    const record = this.#record;
    const { offnum, oldTupleStart, oldTupleEnd } = readHeapDelete(record);
    this.#loggedOld(shape, oldTupleStart, oldTupleEnd, old);
    if (oldTupleEnd > oldTupleStart && !this.#pages.isNeeded(shape)) return undefined;
    const tuple = this.#oldTupleOf(shape);
    const onPage = this.#onPage;
    if (!tuple.isWanted) return undefined;
    this.#find(shape, heapBlock(record), offnum, onPage);
    if (hasExternal(onPage) && tuple.open(onPage).pointers().length > 0) {
      copySpan(onPage, old);
      return tuple;
    }
    if (tuple.isWhole) copySpan(onPage, old);
    else tuple.open(onPage).form(old);
    return undefined;
  }

  /** The chunk that a delete in a TOAST table removes, if its table's old values come from pages. */
  deletedChunk(toast: TableShape): Uint8Array | undefined {
    if (!this.#pages.isNeeded(toast)) return undefined;
    const onPage = this.#onPage;
    this.#find(toast, heapBlock(this.#record), readHeapDelete(this.#record).offnum, onPage);
    return bytesOf(onPage);
  }

  /** No chunk of this old value was deleted, so the update must have left it alone. */
  #requireUnchanged(tuple: OldTuple, column: number, next: TupleSpan, hasKey: boolean): void {
    const { shape } = tuple;
    if (!tuple.isSameIn(next, [column])) {
      throw corruptValue("the chunks of a replaced value to be deleted before its row", "none");
    }
    if (hasKey || this.#options.keepsValues || !shape.identityColumns.includes(column)) return;
    const name = nameForMessage(shape.columns[column].name, shape.encoding);
    throw this.#record.fault(
      "KEY_MISSING",
      `An update of table ${labelOf(shape)} left key column ${name} unchanged and out of line, ` +
        "and below wal_level=logical the WAL then lacks its value",
      "Leave this table out, or use `stream --toast shadow`, which has such values. A stream that " +
        "has begun without it must start afresh, with `walsieve drop` and --initial-load",
    );
  }

  #oldTupleOf(shape: TableShape): OldTuple {
    if (this.#lastOldTuple?.shape === shape) return this.#lastOldTuple;
    const make = (): OldTuple => new OldTuple(shape, hasWholeOldRows(shape, this.#options));
    return this.#lastOldTuple = remember(this.#oldTuples, shape, make);
  }

  #find(shape: TableShape, block: BlockReference, line: number, into: TupleSpan): void {
    const record = this.#record;
    if (this.#pages.find(record.index, block, line, into)) return;
    throw missingPage(record, shape, block.block, this.#pages);
  }

  /** A table whose key has an excluded column counts as having none, though the WAL has that key. */
  #loggedOld({ replicaIdentity }: TableShape, start: number, end: number, into: TupleSpan): void {
    this.#inRecord(start, replicaIdentity === "nothing" ? start : end, into);
  }

  #inRecord(start: number, end: number, into: TupleSpan): void {
    into.bytes = this.#record.data;
    into.view = this.#record.view;
    into.start = start;
    into.end = end;
  }

  /** Below `wal_level=logical`, an insert that logs an image of its page leaves its tuples out. */
  #inImage(lines: readonly number[], into: TupleSpan, visit: () => void): void {
    const record = this.#record;
    const tuples = readHeapPage(restoreImage(record, heapBlock(record))) ?? [];
    const byLine = new Map(tuples.map(({ line, tuple }) => [line, tuple]));
    for (const line of lines) {
      const bytes = byLine.get(line);
      if (!bytes) throw record.malformed("a heap record with no tuple");
      copySpan(spanOf(bytes), into);
      visit();
    }
  }
}

function copySpan({ bytes, view, start, end }: TupleSpan, into: TupleSpan): void {
  into.bytes = bytes;
  into.view = view;
  into.start = start;
  into.end = end;
}
