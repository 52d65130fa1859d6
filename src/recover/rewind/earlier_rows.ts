// Works out which rows a later mirror's catalogs had at a redo point.
//
// A page with no record since then is as the mirror has it. Any other page's first record has an image,
// or starts it empty. That image has every row of the redo point, and dead rows too. No commit log is
// at hand, and hint bits may be missing, so a row is judged by its fate: it was live if a later commit
// removed it, or if the mirror still has it.

import { viewOf } from "../../base/bytes.ts";
import { inconsistent, type MirrorHeap, type NewRow } from "../../catalog/heap.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { RelationFile } from "../../catalog/storage.ts";
import type { Transactions } from "../../catalog/transactions.ts";
import { Infomask, type PageTuple, readHeapPage } from "../../heap/page.ts";
import { blocksIn } from "../../heap/redo.ts";
import { dataOffsetOf } from "../../heap/tuple.ts";
import { type Extent, SpillFile } from "../../fs/spill_file.ts";
import { restoreImage } from "../../wal/image.ts";
import { PAGE_BYTES } from "../../wal/page.ts";
import { ImageFlag, type RecordReader } from "../../wal/record.ts";
import {
  heapBlock,
  insertedOffnum,
  readHeapDelete,
  readHeapInsert,
  readHeapMultiInsert,
  readHeapUpdate,
  writesTuples,
} from "../../wal/records/heap.ts";
import type { XactEnd } from "../../wal/records/xact.ts";
import { HeapOp, INIT_PAGE, Rmgr } from "../../wal/rmgr.ts";

/** Images beyond this many go to a spill file. Tests lower it. */
export const earlierRowsLimits = { heldImages: 2048 };

const FIRST_NORMAL_XID = 3;

/** A page that has changed since the redo point. */
interface ChangedPage {
  /** The page after its first record. Undefined if that record started it empty. */
  readonly image: Uint8Array | Extent | undefined;
  /** What that record itself did. */
  readonly firstXid: number;
  readonly firstChange: LineChanges;
  /** The lines of the image whose rows a commit has removed. */
  readonly removed: Set<number>;
  /** The lines of the image whose rows any record has updated or deleted, whatever became of it. */
  readonly touched: Set<number>;
  /** The lines that hold other rows now than in the image. */
  readonly reused: Set<number>;
}

interface LineChanges {
  readonly inserted: number[];
  readonly deleted?: number;
}

/** What the images show of transactions that aborted with no record at hand. */
export interface Aborted {
  readonly xids: Set<number>;
  /** By multixact, the member that updated a row. It is 0 if that member aborted. */
  readonly updaters: Map<number, number>;
}

export class EarlierRows {
  readonly #later: Mirror;
  readonly #pages = new Map<RelationFile, Map<number, ChangedPage>>();
  /** By open xid, the rows of images that it has removed. */
  readonly #removals = new Map<number, [ChangedPage, line: number][]>();
  readonly #spill = new SpillFile(undefined, "the catalogs' earlier pages");
  #imageCount = 0;

  constructor(later: Mirror) {
    this.#later = later;
  }

  /** Takes a record on a mirrored file. Returns false if it changes rows of a page that has no image. */
  observe(file: RelationFile, record: RecordReader): boolean {
    let pages = this.#pages.get(file);
    if (!pages) this.#pages.set(file, pages = new Map());
    const writes = writesTuples(record);
    for (const block of blocksIn(file, record)) {
      const change = writes ? linesChanged(record, block.block) : { inserted: [] };
      let page = pages.get(block.block);
      for (const line of change.inserted) page?.reused.add(line);
      if (!page) {
        const isNew = writes && record.info & INIT_PAGE && block === heapBlock(record);
        const hasImage = block.imageFlags & ImageFlag.apply;
        if (!isNew && !hasImage && writes) return false;
        if (!isNew && !hasImage) continue;
        const image = isNew ? undefined : this.#keep(restoreImage(record, block));
        const fates = {
          removed: new Set<number>(),
          touched: new Set<number>(),
          reused: new Set<number>(),
        };
        page = { image, firstXid: record.xid, firstChange: change, ...fates };
        pages.set(block.block, page);
      }
      if (change.deleted === undefined || !page.image || page.reused.has(change.deleted)) continue;
      page.touched.add(change.deleted);
      const removals = this.#removals.get(record.xid) ?? [];
      this.#removals.set(record.xid, removals);
      removals.push([page, change.deleted]);
    }
    return true;
  }

  /** The file has been made anew, so the records so far were another file's. */
  forget(file: RelationFile): void {
    for (const { image } of this.#pages.get(file)?.values() ?? []) {
      if (image && !(image instanceof Uint8Array)) this.#spill.release(image);
    }
    this.#pages.delete(file);
  }

  end({ xid, subxacts, isCommit }: XactEnd): void {
    if (this.#removals.size === 0) return;
    for (const member of [xid, ...subxacts]) {
      const removals = isCommit ? this.#removals.get(member) : undefined;
      for (const [page, line] of removals ?? []) page.removed.add(line);
      this.#removals.delete(member);
    }
  }

  /** Puts the earlier rows into these files' heaps, once every record up to the mirror has been seen. */
  restore(files: Iterable<RelationFile>): Aborted {
    const evidence = new AbortEvidence(this.#later.transactions);
    for (const file of files) {
      for (const [block, page] of this.#pages.get(file) ?? []) {
        file.heap!.replaceRows(block, this.#rowsOf(file.heap!, block, page, evidence));
      }
    }
    return evidence.conclude();
  }

  close(): void {
    for (const file of this.#pages.keys()) this.forget(file);
  }

  #rowsOf(heap: MirrorHeap, block: number, page: ChangedPage, evidence: AbortEvidence): NewRow[] {
    if (!page.image) return [];
    const tuples = readHeapPage(this.#load(page.image));
    const place = `block ${block} of catalog ${heap.catalog.oid}`;
    if (!tuples) throw inconsistent(`${place} is no heap page`);
    const { transactions } = this.#later;
    const rows = [];
    for (let tuple of tuples) {
      const { line } = tuple;
      if (page.firstChange.inserted.includes(line) || isIgnored(heap, tuple)) continue;
      if (page.firstChange.deleted === line) {
        evidence.noteUpdater(tuple, page.firstXid);
        tuple = { ...tuple, xmax: 0 };
      }
      const survives = !page.reused.has(line) && heap.rowAt(block, line) !== undefined;
      if (!survives && !page.removed.has(line)) {
        evidence.noteDead(tuple, `line ${line} of ${place}`);
        // A transaction changes a row of its own from before the redo point, and aborts only later.
        // That change can be redone only if the row is there.
        if (page.touched.has(line)) {
          rows.push({ line, xmin: tuple.xmin, xmax: 0, tuple: tuple.tuple });
        }
        continue;
      }
      const isOpen = transactions.isWriter(tuple.xmin) &&
        !(tuple.infomask & Infomask.xminCommitted);
      const xmax = evidence.noteLive(tuple);
      rows.push({ line, xmin: isOpen ? tuple.xmin : 0, xmax, tuple: tuple.tuple });
    }
    return rows;
  }

  #keep(image: Uint8Array): Uint8Array | Extent {
    const isHeld = this.#imageCount++ < earlierRowsLimits.heldImages;
    return isHeld ? image.slice() : this.#spill.write(image);
  }

  #load(image: Uint8Array | Extent): Uint8Array {
    if (image instanceof Uint8Array) return image;
    const page = new Uint8Array(PAGE_BYTES);
    this.#spill.read(image, 0, page);
    return page;
  }
}

/**
 * The mirror takes an xid on an image for committed unless it knows better, and these images will be
 * redone. So it must be told of each xid that left a row dead though undeleted, or live though deleted.
 */
class AbortEvidence {
  readonly #later: Transactions;
  readonly #aborted: Aborted = { xids: new Set(), updaters: new Map() };
  /** The dead rows whose creator may have aborted, by creator and deleter. */
  readonly #dead = new Map<string, Omit<PageTuple, "tuple">>();

  constructor(later: Transactions) {
    this.#later = later;
  }

  noteUpdater({ xmax, infomask }: PageTuple, xid: number): void {
    if (infomask & Infomask.xmaxIsMulti) this.#aborted.updaters.set(xmax, xid);
  }

  /** Returns the row's deleter if that is still open, and else 0. */
  noteLive({ xmax, infomask }: PageTuple): number {
    if (xmax === 0) return 0;
    const isMulti = infomask & Infomask.xmaxIsMulti;
    const deleter = (isMulti ? this.#later.updaters.get(xmax) : xmax) ?? 0;
    if (this.#later.isWriter(deleter) && !(infomask & Infomask.xmaxInvalid)) return deleter;
    if (isMulti) this.#aborted.updaters.set(xmax, deleter);
    // A deleter that is marked invalid may have been a mere locker.
    else if (!(infomask & Infomask.xmaxInvalid)) this.#aborted.xids.add(xmax);
    return 0;
  }

  noteDead({ line, xmin, xmax, infomask }: PageTuple, place: string): void {
    if (infomask & Infomask.xmaxInvalid) xmax = 0;
    const isCommitted = infomask & Infomask.xminCommitted || (xmin > 0 && xmin < FIRST_NORMAL_XID);
    if (isCommitted && xmax === 0) {
      throw inconsistent(`the WAL has a row at ${place}, which the catalog lacks`);
    }
    if (isCommitted || xmin === 0) return;
    this.#dead.set(`${xmin} ${xmax} ${infomask}`, { line, xmin, xmax, infomask });
  }

  conclude(): Aborted {
    const { xids, updaters } = this.#aborted;
    const isAborted = (xid: number): boolean =>
      xid === 0 || xids.has(xid) || this.#later.aborted.has(xid);
    // The creator of one dead row can be the deleter of another.
    for (let count = -1; count < xids.size;) {
      count = xids.size;
      for (const { xmin, xmax, infomask } of this.#dead.values()) {
        const deleter = xmax !== 0 && infomask & Infomask.xmaxIsMulti
          ? updaters.get(xmax) ?? this.#later.updaters.get(xmax)
          : xmax;
        if (deleter !== undefined && isAborted(deleter)) xids.add(xmin);
      }
    }
    return this.#aborted;
  }
}

/** Whether the mirror leaves such a row out. */
function isIgnored({ catalog, layout }: MirrorHeap, { tuple }: PageTuple): boolean {
  const data = viewOf(tuple.subarray(Math.max(0, dataOffsetOf(tuple))));
  return data.byteLength >= catalog.minimumBytes && Boolean(catalog.ignores?.(data, layout));
}

/** What a record that writes tuples does to one of its blocks. */
function linesChanged(record: RecordReader, block: number): LineChanges {
  if (record.rmid === Rmgr.heap2) {
    const length = readHeapMultiInsert(record).ntuples;
    return { inserted: Array.from({ length }, (_, index) => insertedOffnum(record, index)) };
  }
  if (record.op === HeapOp.insert) return { inserted: [readHeapInsert(record).offnum] };
  if (record.op === HeapOp.delete) return { inserted: [], deleted: readHeapDelete(record).offnum };
  const { oldOffnum, newOffnum } = readHeapUpdate(record);
  const target = heapBlock(record);
  const source = record.blockWithId(1) ?? target;
  return {
    inserted: target.block === block ? [newOffnum] : [],
    deleted: source.block === block ? oldOffnum : undefined,
  };
}
