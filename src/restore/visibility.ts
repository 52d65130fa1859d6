// Which tuples a query would see once a recovery has stopped: `HeapTupleSatisfiesMVCC`, for a snapshot
// that sees every commit so far. Whatever is still open at that point is as good as aborted.

import { PagedArray, type Room } from "../fs/paged_array.ts";
import { Infomask, isOnlyLocked, TupleField } from "../heap/page.ts";
import { CommitLog } from "../seed/commit_log.ts";
import type { DataFolder } from "../seed/data_folder.ts";
import type { RecordReader } from "../wal/record.ts";
import { CLOG_ZEROPAGE, readClogZeroPage } from "../wal/records/clog.ts";
import { readMultiXactCreate, STATUS_FOR_UPDATE } from "../wal/records/multixact.ts";
import type { XactEnd } from "../wal/records/xact.ts";
import { MultiXactOp, Rmgr } from "../wal/rmgr.ts";
import { backupDamaged } from "./errors.ts";

/** Xids below this are special: invalid, bootstrap and frozen. */
const FIRST_NORMAL_XID = 3;

export class Visibility {
  readonly #folder: DataFolder;
  readonly #log: CommitLog;
  /** The updating member of each multixact that the WAL creates, counted from the first of those. */
  readonly #updaters: PagedArray;
  #firstMultixact: number | undefined;

  constructor(folder: DataFolder, room: Room) {
    this.#folder = folder;
    this.#log = new CommitLog(folder);
    this.#log.oldestRunning = folder.control.nextXid;
    this.#updaters = new PagedArray(room);
  }

  /** Takes a commit or an abort. */
  end({ isCommit, xid, subxacts }: XactEnd): void {
    if (!isCommit) return;
    this.#log.record(xid, "committed");
    for (const subxid of subxacts) this.#log.record(subxid, "committed");
  }

  /** Takes a record of the commit log or of a multixact. */
  observe(record: RecordReader): void {
    if (record.is(Rmgr.clog, CLOG_ZEROPAGE)) this.#log.zeroPage(readClogZeroPage(record).pageno);
    if (!record.is(Rmgr.multiXact, MultiXactOp.createId)) return;
    const { mid, members } = readMultiXactCreate(record);
    const updater = members.find(({ status }) => status > STATUS_FOR_UPDATE);
    // Backends log their multixacts in any order, so a few earlier ones may follow the first.
    this.#firstMultixact ??= mid - 2 ** 20;
    if (updater) this.#updaters.set(mid - this.#firstMultixact >>> 0, updater.xid);
  }

  /** @param tuple Where a whole tuple starts in its page. */
  sees(page: DataView, tuple: number): boolean {
    const infomask = page.getUint16(tuple + TupleField.infomask, true);
    // A frozen tuple has both of these hints.
    if (!(infomask & Infomask.xminCommitted)) {
      if (infomask & Infomask.xminInvalid) return false;
      if (!this.#hasCommitted(page.getUint32(tuple + TupleField.xmin, true))) return false;
    }
    if (infomask & Infomask.xmaxInvalid || isOnlyLocked(infomask)) return true;
    const xmax = page.getUint32(tuple + TupleField.xmax, true);
    if (infomask & Infomask.xmaxIsMulti) return !this.#hasCommitted(this.#updaterOf(xmax));
    return !(infomask & Infomask.xmaxCommitted) && !this.#hasCommitted(xmax);
  }

  close(): void {
    this.#updaters.close();
  }

  #hasCommitted(xid: number): boolean {
    if (xid < FIRST_NORMAL_XID) return xid !== 0;
    if (this.#log.outcomeOf(xid) === "committed") return true;
    if (!this.#log.hasForgotten(xid)) return false;
    throw backupDamaged(
      `Expected the outcome of transaction ${xid} in the commit log, but its file is missing`,
      `${this.#folder.path}/pg_xact`,
    );
  }

  #updaterOf(multixact: number): number {
    const first = this.#firstMultixact;
    const logged = first === undefined ? 0 : this.#updaters.get(multixact - first >>> 0);
    return logged || this.#log.updaterOf(multixact);
  }
}
