// Redoes one database's heap records on the pages that the WAL has shown, for the rows that the records
// themselves lack.
//
// The first change to a page after a checkpoint's redo point logs an image of the whole page. So the WAL
// from a redo point on has every row that is changed later. If that WAL can be read again, nothing is
// done until a row first needs a page.

import { WalsieveError } from "../../base/errors.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { ShapeMap } from "../../catalog/shape_map.ts";
import {
  type ClassifiedBatch,
  databaseAt,
  Note,
  RecordClass,
} from "../../classify/classified_batch.ts";
import { redoRecord } from "../../heap/redo.ts";
import type { TupleSpan } from "../../heap/tuple.ts";
import { firstRecordFrom, type WalBatch } from "../../wal/batch.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { type BlockReference, Fork, type Locator, RecordReader } from "../../wal/record.ts";
import { infoOf, rmidOf } from "../../wal/record_header.ts";
import { readDbaseCreateFileCopy, readDbaseCreateWalLog } from "../../wal/records/database.ts";
import { fullPageWritesAfter, isCheckpoint, readCheckPoint } from "../../wal/records/xlog.ts";
import { DatabaseOp, HeapOp, OP_MASK, Rmgr } from "../../wal/rmgr.ts";
import { FilePages } from "./file_pages.ts";
import type { PageHistory } from "./missing_page.ts";
import type { PageNeeds } from "./page_needs.ts";
import type { PagePool } from "./page_pool.ts";
import { firstRowWithoutPage, hasPromotion, isPromotion } from "./promotion.ts";

/**
 * An era ends with each checkpoint record. A page that was written between the latest redo point and that
 * record is one era old. A promoted standby goes by its last restartpoint, which can be one earlier still.
 */
const FORGOTTEN_AGE = 3;

export class FollowedPages implements PageHistory {
  redoLsn: Lsn | undefined;
  startLsn: Lsn | undefined;
  lacksImages = false;
  hasMissedPages = false;
  /** Set once pages are followed. */
  pool: PagePool | undefined;
  readonly #needs: PageNeeds;
  readonly #makePool: () => PagePool;
  readonly #canReread: boolean;
  readonly #record = new RecordReader();
  /** By tablespace and file number. */
  readonly #files = new Map<number, Map<number, FilePages>>();
  /** Whether a standby has been promoted since the last checkpoint. */
  #isPromoted = false;
  #database = 0;
  #batch: ClassifiedBatch | undefined;
  /** The index of the first record of the batch that has not been redone. */
  #next = 0;
  #lastFile: FilePages | undefined;
  /** What {@link isNeeded} has answered in this batch. */
  readonly #verdicts = new ShapeMap<boolean>();

  /** @param canReread Whether {@link begin}'s caller can give the earlier WAL when it is asked for. */
  constructor(needs: PageNeeds, makePool: () => PagePool, canReread: boolean) {
    this.#needs = needs;
    this.#makePool = makePool;
    this.#canReread = canReread;
  }

  get isLogical(): boolean {
    return this.#batch!.isLogical;
  }

  /** Follows a database's pages from now on. */
  start(database: number): void {
    if (database !== this.#database) {
      this.clear();
      this.#files.clear();
      this.#lastFile = undefined;
    }
    this.#database = database;
    this.pool ??= this.#makePool();
  }

  /**
   * Takes the next batch, unless it has it already. Returns the LSN of its first row that may need a page
   * which has been passed over. The caller should then {@link replay} the WAL before the batch.
   */
  begin(batch: ClassifiedBatch): Lsn | undefined {
    if (batch === this.#batch) return undefined;
    if (!this.#canReread) this.#anticipate(batch);
    this.#batch = batch;
    this.#next = 0;
    this.#verdicts.clear();
    this.#record.load(batch);
    const lackingLsn = this.#findNeededFiles(batch);
    if (this.pool) this.startLsn ??= batch.startLsn;
    if (lackingLsn !== undefined && !this.#canReread) this.hasMissedPages = true;
    return lackingLsn ?? this.firstRowWithoutPage();
  }

  /** After a promotion, the batch's first row that needs earlier WAL than has been redone. */
  firstRowWithoutPage(): Lsn | undefined {
    const batch = this.#batch!;
    if (!this.pool || !this.#canReread || this.lacksImages) return undefined;
    if (!this.#isPromoted && !hasPromotion(batch)) return undefined;
    return firstRowWithoutPage(batch, (index, page) => {
      const shape = batch.shapes[index];
      return !!shape && readsOldTuple(batch, index) && this.isNeeded(shape) &&
        !this.#fileOf(page).hasWhole(page.block);
    });
  }

  /** Takes a Database record while the database to follow is yet to be created: it may be this one. */
  observeCreation(record: RecordReader): void {
    if (this.#canReread || record.op === DatabaseOp.drop) return;
    const isCopy = record.op === DatabaseOp.createFileCopy;
    this.advance(record.index);
    this.start((isCopy ? readDbaseCreateFileCopy(record) : readDbaseCreateWalLog(record)).dbId);
  }

  /** Forgets every page. */
  clear(): void {
    this.startLsn = undefined;
    for (const file of this.#allFiles()) file.forget();
  }

  /** Redoes the records of earlier WAL that lie in this range. */
  replay(batch: WalBatch, from: Lsn, to: Lsn): void {
    const record = new RecordReader().load(batch);
    const end = firstRecordFrom(batch, to);
    this.startLsn ??= batch.startLsn;
    for (let index = firstRecordFrom(batch, from); index < end; index++) {
      if (!mayChangeHeap(rmidOf(batch, index))) continue;
      const file = this.#fileChangedBy(record.read(index));
      if (file) this.#redo(file, record);
      else {
        this.lacksImages ||= fullPageWritesAfter(record) === false;
        if (isCheckpoint(record)) this.#isPromoted = false;
        else this.#isPromoted ||= isPromotion(record);
      }
    }
  }

  /** Redoes the batch's records before this index. */
  advance(end: number): void {
    const batch = this.#batch!;
    const { classes, notes, shapes } = batch;
    for (let index = this.pool ? this.#next : end; index < end; index++) {
      if (!mayChangeHeap(rmidOf(batch, index))) continue;
      if (classes[index] !== RecordClass.user && !(notes[index] & Note.guessed)) continue;
      const file = this.#fileChangedBy(this.#record.read(index));
      if (!file) continue;
      // Only a row's record has a shape, so a file is followed until it has had one.
      const shape = shapes[index];
      if (shape && !file.isNeeded && !this.isNeeded(shape)) file.ignore();
      else this.#redo(file, this.#record);
    }
    this.#next = Math.max(this.#next, end);
  }

  /**
   * Sets `into` to a tuple as the batch's record at `index` leaves it. Returns false if its page is not
   * known. The tuple stays valid through one more call.
   */
  find(index: number, block: BlockReference, line: number, into: TupleSpan): boolean {
    if (index >= this.#next) this.advance(index + 1);
    return this.pool !== undefined && this.#fileOf(block).find(block.block, line, into);
  }

  /** Takes an XLOG record of the batch that has no page. */
  observe(record: RecordReader): void {
    const hasImages = fullPageWritesAfter(record);
    if (!isCheckpoint(record)) {
      this.lacksImages ||= hasImages === false;
      this.#isPromoted ||= isPromotion(record);
      return;
    }
    this.#isPromoted = false;
    this.advance(record.index);
    this.redoLsn = readCheckPoint(record).redo;
    this.lacksImages = !hasImages;
    if (!this.pool) return;
    this.pool.era++;
    for (const file of this.#allFiles()) file.forget(FORGOTTEN_AGE);
  }

  /** The batch's record at `index` drops these files. */
  drop(index: number, locators: readonly Locator[]): void {
    this.advance(index);
    this.#lastFile = undefined;
    for (const { tablespace, database, relNumber } of locators) {
      const files = database === this.#database ? this.#files.get(tablespace) : undefined;
      files?.get(relNumber)?.forget();
      files?.delete(relNumber);
    }
  }

  /** WAL that cannot be read again is followed from a new database's creation on, and from a fall of `wal_level`. */
  #anticipate(batch: ClassifiedBatch): void {
    const database = databaseAt(batch, batch.offsets.length);
    const hasFallen = !batch.isLogical && this.#batch?.isLogical !== false;
    if (!database || (batch.database && !hasFallen)) return;
    this.start(database.oid);
    for (const file of this.#allFiles()) file.isIgnored = false;
  }

  /** Marks the files in which the batch needs old tuples. Its result is that of {@link begin}. */
  #findNeededFiles(batch: ClassifiedBatch): Lsn | undefined {
    const { shapes, distinctRows } = batch;
    const wasFollowing = this.pool !== undefined;
    // Unless the catalogs change, a shape has one file, so one record of each is enough.
    const marked = batch.classes.includes(RecordClass.catalog) ? undefined : new Set<TableShape>();
    let lackingLsn: Lsn | undefined;
    for (const index of distinctRows) {
      const shape = shapes[index];
      if (shape === undefined || !this.isNeeded(shape)) continue;
      const isOldNeeded = readsOldTuple(batch, index);
      if (isOldNeeded || !this.#canReread) this.start(shape.database);
      if (!isOldNeeded || marked?.has(shape)) continue;
      marked?.add(shape);
      const record = this.#record.read(index);
      if (record.blockCount === 0) continue;
      const file = this.#fileOf(record.blocks[0]);
      if (file.isIgnored || !wasFollowing) lackingLsn ??= record.lsn;
      file.isIgnored = false;
      file.isNeeded = true;
    }
    return lackingLsn;
  }

  /** Whether the old tuples of this shape come from pages, in the current batch. */
  isNeeded(shape: TableShape): boolean {
    return this.#verdicts.get(shape) ??
      this.#verdicts.set(shape, this.#needs.has(shape, this.isLogical));
  }

  /** The file that a record changes, if that is followed. */
  #fileChangedBy(record: RecordReader): FilePages | undefined {
    // The visibility map is named first where a bit is set, and last where one is cleared.
    let index = 0;
    while (index < record.blockCount && record.blocks[index].fork !== Fork.main) index++;
    const block = index < record.blockCount ? record.blocks[index] : undefined;
    if (block?.database !== this.#database) return undefined;
    const file = this.#fileOf(block);
    return file.isIgnored ? undefined : file;
  }

  #redo(file: FilePages, record: RecordReader): void {
    try {
      redoRecord(file, file, record);
    } catch (error) {
      if (error instanceof WalsieveError) error.position.lsn ??= record.lsn;
      throw error;
    }
  }

  #fileOf(locator: Locator): FilePages {
    const { tablespace, relNumber } = locator;
    const last = this.#lastFile;
    if (last?.relNumber === relNumber && last.tablespace === tablespace) return last;
    let files = this.#files.get(tablespace);
    if (!files) this.#files.set(tablespace, files = new Map());
    let file = files.get(relNumber);
    if (!file) files.set(relNumber, file = new FilePages(locator, this.pool!));
    return this.#lastFile = file;
  }

  *#allFiles(): Generator<FilePages> {
    for (const files of this.#files.values()) yield* files.values();
  }
}

/** XLOG records carry the images for hint bits, and the pages that a rewrite or a copy writes. */
function mayChangeHeap(rmid: number): boolean {
  return rmid === Rmgr.heap || rmid === Rmgr.heap2 || rmid === Rmgr.xlog;
}

function readsOldTuple(batch: WalBatch, index: number): boolean {
  const op = infoOf(batch, index) & OP_MASK;
  return rmidOf(batch, index) === Rmgr.heap &&
    (op === HeapOp.delete || op === HeapOp.update || op === HeapOp.hotUpdate);
}
