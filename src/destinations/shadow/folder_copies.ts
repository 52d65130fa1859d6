// Finds where the shadow must stop after the source has copied a database's folder.
//
// `STRATEGY file_copy` and a database's `SET TABLESPACE` log only "copy this folder". A standby that
// crashes replays from its last restartpoint, and would copy the folder again as it is by then:
// changed, or gone. So no change to that database may be replayed until a restartpoint is past the
// copy. The source takes a checkpoint after each copy, before it lets any such change happen.

import { type ClassifiedBatch, RecordClass, Route } from "../../classify/classified_batch.ts";
import { type Lsn, maxLsn } from "../../wal/lsn.ts";
import { RecordReader } from "../../wal/record.ts";
import { rmidOf } from "../../wal/record_header.ts";
import { readDbaseCreateFileCopy, readDbaseDrop } from "../../wal/records/database.ts";
import { readSmgrTruncate } from "../../wal/records/storage.ts";
import { isCheckpoint, readCheckPoint } from "../../wal/records/xlog.ts";
import { DatabaseOp, Rmgr, StorageOp } from "../../wal/rmgr.ts";

/** A copy that the shadow may yet replay, for the first time or again. */
export interface FolderCopy {
  readonly lsn: Lsn;
  /** The database that is copied from. */
  readonly database: number;
  /** The end of the first checkpoint that began after it, of those that the shadow gets. */
  checkpointLsn?: Lsn;
  /** The first record after it that changes that database. */
  changeLsn?: Lsn;
}

/** The shadow gets nothing from `lsn` on until its restartpoint is past `copyLsn`. */
export interface Stop {
  readonly lsn: Lsn;
  readonly copyLsn: Lsn;
  /** The shadow can make that restartpoint once it has replayed to here. */
  readonly checkpointLsn: Lsn;
}

export class FolderCopies {
  /** The first change that this run has seen to a database that was copied from. */
  firstChangeLsn: Lsn | undefined;
  #copies: FolderCopy[];
  readonly #fromLsn: Lsn;
  readonly #record = new RecordReader();

  /** @param saved The copies before `fromLsn`. That WAL is ignored if it is read again. */
  constructor(fromLsn: Lsn, saved: readonly FolderCopy[] = []) {
    this.#fromLsn = fromLsn;
    this.#copies = saved.map((copy) => ({ ...copy }));
  }

  /** In the order of the WAL. */
  get stops(): Stop[] {
    return this.#copies.flatMap((copy) => stopOf(copy) ?? []).sort((a, b) => Number(a.lsn - b.lsn));
  }

  take(batch: ClassifiedBatch): void {
    const { routes, classes } = batch;
    for (let index = 0; index < routes.length; index++) {
      // As a rule no copy is pending, and only a new one matters.
      if (this.isEmpty) {
        if ((index = classes.indexOf(RecordClass.special, index)) < 0) return;
        if (rmidOf(batch, index) !== Rmgr.database) continue;
      }
      if (!(routes[index] & Route.shadow)) continue;
      const record = this.#record.load(batch).read(index);
      if (record.lsn >= this.#fromLsn) this.#observe(record);
    }
  }

  /** Forgets the copies before a restartpoint. */
  forget(redoLsn: Lsn): void {
    this.#copies = this.#copies.filter(({ lsn }) => lsn >= redoLsn);
  }

  /** The copies as they stood at `lsn`, if any. Later WAL is left out, as a failover may replace it. */
  upTo(lsn: Lsn): FolderCopy[] | undefined {
    const copies = this.#copies.filter((copy) => copy.lsn < lsn).map((copy) => {
      const { checkpointLsn, changeLsn = lsn } = copy;
      return {
        ...copy,
        checkpointLsn: checkpointLsn && checkpointLsn <= lsn ? checkpointLsn : undefined,
        changeLsn: changeLsn < lsn ? changeLsn : undefined,
      };
    });
    return copies.length > 0 ? copies : undefined;
  }

  get isEmpty(): boolean {
    return this.#copies.length === 0;
  }

  #observe(record: RecordReader): void {
    if (record.is(Rmgr.database, DatabaseOp.createFileCopy)) {
      const database = readDbaseCreateFileCopy(record).srcDbId;
      // A restartpoint past this copy is past the earlier ones too.
      this.#copies = this.#copies.filter((copy) => copy.database !== database || stopOf(copy));
      this.#copies.push({ lsn: record.lsn, database });
      return;
    }
    const redoLsn = isCheckpoint(record) ? readCheckPoint(record).redo : 0n;
    const changed = changedDatabase(record);
    for (const copy of this.#copies) {
      if (redoLsn > copy.lsn) copy.checkpointLsn ??= record.endLsn;
      if (changed !== copy.database) continue;
      copy.changeLsn ??= record.lsn;
      this.firstChangeLsn ??= record.lsn;
    }
  }
}

function stopOf({ lsn: copyLsn, checkpointLsn, changeLsn }: FolderCopy): Stop | undefined {
  if (checkpointLsn === undefined || changeLsn === undefined) return undefined;
  return { lsn: maxLsn(changeLsn, checkpointLsn), copyLsn, checkpointLsn };
}

/** A new relation map, or a commit that drops files, always follows a change to some page. */
function changedDatabase(record: RecordReader): number | undefined {
  if (record.blockCount > 0) return record.blocks[0].database;
  if (record.is(Rmgr.database, DatabaseOp.drop)) return readDbaseDrop(record).dbId;
  const isTruncate = record.is(Rmgr.storage, StorageOp.truncate);
  return isTruncate ? readSmgrTruncate(record).rlocator.database : undefined;
}
