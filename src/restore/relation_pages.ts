// One heap as a recovery would leave it: its file in the backup, overlaid with the pages that the WAL
// has changed since. The backup is never written to.
//
// A page that changed while the backup ran may be torn there, but its first change has an image. So
// the backup's copy is read only for a change after the backup's end with full_page_writes=off.

import { ByteWriter } from "../base/byte_writer.ts";
import { WalsieveError } from "../base/errors.ts";
import { BlockMap } from "../decode/pages/block_map.ts";
import type { PagePool } from "../decode/pages/page_pool.ts";
import { Infomask, TupleField } from "../heap/page.ts";
import { isImaged, type PageStore, redoRecord } from "../heap/redo.ts";
import { emptySpan, INFOMASK2_OFFSET, type TupleSpan } from "../heap/tuple.ts";
import { isHeapPage, type TuplePage } from "../heap/tuple_page.ts";
import { PAGE_BYTES, RESTORE_REMEDY } from "../wal/page.ts";
import type { RecordReader } from "../wal/record.ts";
import { forEachFrozenTuple, freezesTuples } from "../wal/records/freeze.ts";
import { forEachPrunedLine, heapBlock } from "../wal/records/heap.ts";
import type { BackupFile } from "./backup_file.ts";

/** The bits of `t_infomask` that describe `t_xmax`. */
const XMAX_BITS = Infomask.keyShareLock | Infomask.exclusiveLock | Infomask.lockOnly |
  Infomask.xmaxCommitted | Infomask.xmaxInvalid | Infomask.xmaxIsMulti;

/** PostgreSQL extends a file by up to 512 blocks at once, and they may stay unused and unlogged. */
const MAX_UNUSED_BLOCKS = 1024;

const span = emptySpan();
/** Where a new tuple gets its header. */
const whole = new ByteWriter(PAGE_BYTES);
const copied = new Uint8Array(PAGE_BYTES);

export class RelationPages implements PageStore {
  /** The pool's pages have whole tuples. */
  readonly #pool: PagePool;
  /** The pool's number for each changed block. */
  readonly #ids = new BlockMap();
  /** One past the last of those blocks. */
  #changedEnd = 0;
  /** The backup's blocks from this one on have been cut off since. */
  #keptBlocks = Infinity;
  /** False while the file's number is that of an index or a sequence, which will be dropped. */
  #isHeap = true;

  constructor(readonly file: BackupFile, pool: PagePool) {
    this.#pool = pool;
  }

  /** How many of its blocks the backup's file stands for. */
  get backupBlocks(): number {
    return this.#keptBlocks && Math.min(this.#keptBlocks, this.file.blockCount);
  }

  get blockCount(): number {
    return Math.max(this.backupBlocks, this.#changedEnd);
  }

  /** A block that the WAL has changed. It is valid as {@link PagePool.read} says. */
  changed(block: number): Uint8Array | undefined {
    const id = this.#ids.get(block);
    return id === undefined ? undefined : this.#pool.read(id).image();
  }

  /** For the recovery's end. Throws if the backup lacks a part of the file that the WAL does not fill. */
  requireWhole(): void {
    if (this.#keptBlocks === 0) return;
    for (const [first, holeEnd] of this.file.holes) {
      const end = Math.min(holeEnd, this.#keptBlocks);
      let block = first;
      while (block < end && this.#ids.get(block) === undefined) block++;
      if (block < end || end - first <= MAX_UNUSED_BLOCKS) continue;
      throw this.file.damaged(first, "a page", "a segment file that is missing or cut short");
    }
  }

  /** Takes a record whose first block is of this file. */
  redo(record: RecordReader): void {
    if (!this.#isHeap) return;
    if (!redoRecord(this, record.blocks[0], record)) {
      throw this.inconsistent("an update copies from a row that is not there");
    }
    if (freezesTuples(record) && !isImaged(heapBlock(record))) this.#freeze(record);
  }

  /** With 0, it also stands for the file's creation and removal. */
  truncate(blockCount: number): void {
    this.#keptBlocks = Math.min(this.#keptBlocks, blockCount);
    this.#changedEnd = Math.min(this.#changedEnd, blockCount);
    this.#isHeap ||= blockCount === 0;
    this.#ids.deleteIf((id, block) => {
      if (block >= blockCount) this.#pool.remove(id);
      return block >= blockCount;
    });
  }

  restorePage(block: number, page: Uint8Array): void {
    if (isHeapPage(page)) this.#replace(block).load(page);
    else this.#isHeap = false;
  }

  initPage(block: number): void {
    this.#replace(block);
  }

  tupleAt(block: number, line: number): TupleSpan | undefined {
    if (!this.#write(block).find(line, span)) return undefined;
    span.start += INFOMASK2_OFFSET;
    return span;
  }

  insert(block: number, line: number, tuple: TupleSpan, xmin: number): void {
    this.#put(block, line, tuple, xmin, 0);
    // An update passes the old row's lockers on to the new row. If their multixact has an updater that
    // rolled back, the new row's infomask announces a deleter, although nobody has deleted it.
    this.#setXmax(block, line, 0);
  }

  overwrite(block: number, line: number, tuple: TupleSpan): void {
    const { view, start } = this.#tupleToChange(block, line);
    const xidAt = (field: number): number => view.getUint32(start + field, true);
    this.#put(block, line, tuple, xidAt(TupleField.xmin), xidAt(TupleField.xmax));
  }

  markDeleted(block: number, line: number, xmax: number): void {
    this.#setXmax(block, line, xmax);
  }

  prune(block: number, record: RecordReader): void {
    // A record that only sets the visibility map has no lines, and may come before the page's image.
    forEachPrunedLine(record, (line) => this.#write(block).remove(line));
  }

  inconsistent(problem: string): Error {
    const message = `A record does not fit the pages of file ${this.file.locator.relNumber}`;
    const remedy = `Check that the backup is whole, and of this WAL's history. ${RESTORE_REMEDY}`;
    return new WalsieveError("WAL_BAD_RECORD", `${message}: ${problem}`, remedy);
  }

  /** Vacuum may then remove the commit log's older files, even from a backup that is still running. */
  #freeze(record: RecordReader): void {
    const { block } = heapBlock(record);
    forEachFrozenTuple(record, (line, xmax, infomask) => {
      const { view, start } = this.#tupleToChange(block, line);
      view.setUint32(start + TupleField.xmax, xmax, true);
      view.setUint16(start + TupleField.infomask, infomask, true);
    });
  }

  /** Makes a plain xid the tuple's deleter. With 0, it has none. */
  #setXmax(block: number, line: number, xmax: number): void {
    const { view, start } = this.#tupleToChange(block, line);
    const infomask = view.getUint16(start + TupleField.infomask, true);
    view.setUint32(start + TupleField.xmax, xmax, true);
    view.setUint16(start + TupleField.infomask, infomask & ~XMAX_BITS, true);
  }

  #put(block: number, line: number, tuple: TupleSpan, xmin: number, xmax: number): void {
    whole.view.setUint32(TupleField.xmin, xmin, true);
    whole.view.setUint32(TupleField.xmax, xmax, true);
    whole.length = INFOMASK2_OFFSET;
    whole.copy(tuple.bytes, tuple.view, tuple.start, tuple.end);
    span.bytes = whole.bytes;
    span.view = whole.view;
    span.start = 0;
    span.end = whole.length;
    if (this.#write(block).put(line, span)) return;
    throw this.inconsistent(`block ${block} has no room for line ${line}`);
  }

  #tupleToChange(block: number, line: number): TupleSpan {
    if (this.#write(block).find(line, span)) return span;
    throw this.inconsistent(`block ${block} has no row on line ${line}`);
  }

  #write(block: number): TuplePage {
    const id = this.#ids.get(block);
    if (id !== undefined) return this.#pool.write(id);
    if (block >= this.backupBlocks) throw this.inconsistent(`block ${block} is not there`);
    this.file.read(block, copied);
    this.file.check(block, copied);
    const page = this.#replace(block);
    page.load(copied);
    return page;
  }

  #replace(block: number): TuplePage {
    let id = this.#ids.get(block);
    if (id === undefined) this.#ids.set(block, id = this.#pool.add());
    this.#changedEnd = Math.max(this.#changedEnd, block + 1);
    return this.#pool.replace(id);
  }
}
