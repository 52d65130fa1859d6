// Notes what the heap records say of a row, and the decoder's changes do not: its ctid, and whether a
// delete is half of a move to another partition.
//
// In a table with no key, only their ctids tell equal rows apart. Such rows may not even be equal, since
// an update leaves a long value out of the WAL unless it changes it.

import type { TableShape } from "../../catalog/shape.ts";
import type { ClassifiedBatch } from "../../classify/classified_batch.ts";
import type { Prepared, Stage } from "../../run/stage.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { RecordReader } from "../../wal/record.ts";
import {
  heapBlock,
  insertedOffnum,
  readHeapDelete,
  readHeapInsert,
  readHeapMultiInsert,
  readHeapUpdate,
  writesTuples,
} from "../../wal/records/heap.ts";
import { HeapOp, Rmgr } from "../../wal/rmgr.ts";
import type { PagedArray } from "../../fs/paged_array.ts";

/** Where a change took place. A ctid is its block times {@link LINES}, plus its line. 0 is none. */
export interface Place {
  readonly file: number;
  readonly oldCtid: number;
  readonly newCtid: number;
  readonly isMove: boolean;
}

export const NO_PLACE: Place = { file: 0, oldCtid: 0, newCtid: 0, isMove: false };
export const LINES = 2 ** 16;

const XLH_DELETE_IS_PARTITION_MOVE = 16;
/** The numbers that are kept for each row. */
const Field = { position: 0, file: 1, oldCtid: 2, newCtid: 3, isMove: 4, count: 5 } as const;

/** Whether a table has no key that identifies a row at every moment, or one that may be a long value. */
export function mayNeedCtids({ primaryKey, isKeyDeferrable, columns }: TableShape): boolean {
  return primaryKey.length === 0 || !!isKeyDeferrable ||
    primaryKey.some((index) => columns[index].length === -1);
}

export class RowPlaces implements Stage {
  /** In the order of the WAL. A position is an LSN less `#baseLsn`, which a double can hold. */
  readonly #rows: PagedArray;
  readonly #baseLsn: Lsn;
  readonly #isWanted: () => boolean;
  readonly #record = new RecordReader();
  #count = 0;
  #lastFound = 0;

  /** @param isWanted Whether a commit may yet be chosen. */
  constructor(rows: PagedArray, baseLsn: Lsn, isWanted: () => boolean) {
    this.#rows = rows;
    this.#baseLsn = baseLsn;
    this.#isWanted = isWanted;
  }

  write(batch: ClassifiedBatch): undefined {
    if (!this.#isWanted()) return;
    const record = this.#record.load(batch);
    const start = Number(batch.startLsn - this.#baseLsn);
    let last: TableShape | undefined;
    let needsCtids = false;
    for (let index = 0; index < batch.offsets.length; index++) {
      const shape = batch.shapes[index];
      if (shape?.kind !== "r" || shape.rewriteOf) continue;
      if (shape !== last) needsCtids = mayNeedCtids(last = shape);
      if (!needsCtids && shape.ancestors.length === 0) continue;
      if (writesTuples(record.read(index))) this.#note(start + batch.positions[index], needsCtids);
    }
  }

  prepare(): Prepared {
    return {};
  }

  /** @param ordinal Which of the record's rows is meant, since COPY writes many in one. */
  find(lsn: Lsn, ordinal: number): Place {
    const position = Number(lsn - this.#baseLsn);
    const row = this.#firstFrom(position) + ordinal;
    if (row >= this.#count || this.#get(row, Field.position) !== position) return NO_PLACE;
    return {
      file: this.#get(row, Field.file),
      oldCtid: this.#get(row, Field.oldCtid),
      newCtid: this.#get(row, Field.newCtid),
      isMove: this.#get(row, Field.isMove) === 1,
    };
  }

  #note(position: number, needsCtids: boolean): void {
    const record = this.#record;
    const isDelete = record.is(Rmgr.heap, HeapOp.delete);
    const isMove = isDelete && (readHeapDelete(record).flags & XLH_DELETE_IS_PARTITION_MOVE) !== 0;
    if (!needsCtids && !isMove) return;
    const block = heapBlock(record);
    const page = block.block * LINES;
    const add = (oldCtid: number, newCtid: number): void => {
      const at = this.#count++ * Field.count;
      this.#rows.set(at + Field.position, position);
      this.#rows.set(at + Field.file, block.relNumber);
      this.#rows.set(at + Field.oldCtid, oldCtid);
      this.#rows.set(at + Field.newCtid, newCtid);
      this.#rows.set(at + Field.isMove, Number(isMove));
    };
    if (isDelete) add(page + readHeapDelete(record).offnum, 0);
    else if (record.rmid === Rmgr.heap2) {
      const { ntuples } = readHeapMultiInsert(record);
      for (let index = 0; index < ntuples; index++) add(0, page + insertedOffnum(record, index));
    } else if (record.op === HeapOp.insert) add(0, page + readHeapInsert(record).offnum);
    else {
      const { oldOffnum, newOffnum } = readHeapUpdate(record);
      add((record.blockWithId(1) ?? block).block * LINES + oldOffnum, page + newOffnum);
    }
  }

  /** The first row at or after a position. It is most often the one after the last that was found. */
  #firstFrom(position: number): number {
    const isBefore = (row: number): boolean =>
      row < this.#count && this.#get(row, Field.position) < position;
    const next = this.#lastFound + 1;
    let [low, high] = isBefore(next - 1) && !isBefore(next) ? [next, next] : [0, this.#count];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (isBefore(middle)) low = middle + 1;
      else high = middle;
    }
    return this.#lastFound = low;
  }

  #get(row: number, field: number): number {
    return this.#rows.get(row * Field.count + field);
  }
}
