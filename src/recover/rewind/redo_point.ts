// Chooses the redo point to rewind a catalog to: the latest that serves the commits in question.

import type { Mirror } from "../../catalog/mirror.ts";
import type { CommitRange } from "../../decode/decode_options.ts";
import { type Lsn, minLsn } from "../../wal/lsn.ts";
import type { RecordReader } from "../../wal/record.ts";
import {
  endsTransaction,
  readXactEnd,
  readXactTime,
  type XactEnd,
} from "../../wal/records/xact.ts";
import { type CheckPoint, isCheckpoint, readCheckPoint } from "../../wal/records/xlog.ts";
import { Rmgr } from "../../wal/rmgr.ts";
import { timeOfUnix } from "../../wal/time.ts";
import { xidPrecedes } from "../../wal/xid.ts";
import { LAST_LSN, type Records, type WalSpan } from "../wal_span.ts";

/** Which commits are in question. With no start and no xid, all are. */
export interface Wanted extends CommitRange {
  readonly xids?: readonly number[];
}

export interface Choice {
  /** Undefined if the catalog serves as it is, or the WAL before it has no redo point. */
  readonly checkpoint?: CheckPoint;
  /** Where the WAL starts that is needed. Undefined if all of it may be. */
  readonly neededLsn?: Lsn;
  /** The first commit in the range that precedes the catalog. */
  readonly firstCommitLsn?: Lsn;
  /** False if an earlier redo point would have been chosen, had the WAL had one. */
  readonly isSufficient?: boolean;
  /** Whether the range has a start, and the WAL starts before it. */
  readonly reachesStart: boolean;
}

/** Commits are not written quite in the order of their times, and a checkpoint's time is in seconds. */
const TIME_MARGIN = 2_000_000n;
/** `FirstNormalTransactionId`. Until it is used, initdb is writing catalogs with no WAL. */
const FIRST_NORMAL_XID = 3;

export function hasStart({ startLsn, startTime }: CommitRange): boolean {
  return startLsn !== undefined || startTime !== undefined;
}

function isRedoPoint({ redo, nextXid }: CheckPoint, fromLsn: Lsn): boolean {
  return redo >= fromLsn && nextXid !== FIRST_NORMAL_XID;
}

/** The first checkpoint before `to` whose redo point is at or after `from`. */
export async function firstCheckpoint(
  wal: Records,
  from: Lsn,
  to: Lsn,
): Promise<CheckPoint | undefined> {
  let found: CheckPoint | undefined;
  await wal.read(from, to, (record) => {
    const checkpoint = isCheckpoint(record) ? readCheckPoint(record) : undefined;
    if (checkpoint && isRedoPoint(checkpoint, from)) found = checkpoint;
    return found !== undefined;
  });
  return found;
}

export function endIn(record: RecordReader): XactEnd | undefined {
  const isEnd = record.rmid === Rmgr.transaction && endsTransaction(record.info);
  return isEnd ? readXactEnd(record) : undefined;
}

/** Whether a commit invalidates caches of a database, as every change to its catalogs does. */
export function changesCatalogs({ isCommit, msgs }: XactEnd, database: number): boolean {
  return isCommit && msgs.some(({ dbId }) => dbId === 0 || dbId === database);
}

/** Reads the WAL before the catalog one file at a time, backwards, until a redo point serves. */
export async function chooseRedoPoint(
  span: WalSpan,
  catalog: Mirror,
  wanted: Wanted,
): Promise<Choice> {
  if (!hasStart(wanted) && !wanted.xids?.length) {
    return {
      checkpoint: await firstCheckpoint(span, span.startLsn, catalog.lsn),
      reachesStart: false,
    };
  }
  const survey = new Survey(catalog, wanted);
  const open = new Set(catalog.transactions.runningAtSnapshot?.openTops);
  if (open.size > 0 && catalog.lsn < span.endLsn) {
    await span.read(catalog.lsn, (wanted.endLsn ?? LAST_LSN - 1n) + 1n, (record) => {
      const end = endIn(record);
      if (end && open.delete(end.xid)) survey.observeEnd(record, end);
      return open.size === 0;
    });
  }
  let to = catalog.lsn;
  for (const { lsn: from } of span.files.filter(({ lsn }) => lsn < catalog.lsn).reverse()) {
    await span.read(from, to, (record) => survey.observe(record));
    to = from;
    const choice = survey.choose(from);
    if (choice?.checkpoint) return choice;
    if (!choice) continue;
    // Rows are read from pages, which need the WAL from the catalog's own redo point.
    const neededLsn = minLsn(from, catalog.redoLsn ?? 0n);
    return { ...choice, neededLsn: span.files.findLast(({ lsn }) => lsn <= neededLsn)?.lsn };
  }
  const checkpoint = survey.redoPointsFrom(to).at(-1);
  return {
    checkpoint,
    firstCommitLsn: survey.firstCommitLsn,
    reachesStart: survey.reachesStart(to),
  };
}

/** What the WAL shows from some point up to the catalog. Records may come in any order. */
class Survey {
  firstCommitLsn: Lsn | undefined;
  readonly #catalogLsn: Lsn;
  readonly #database: number;
  readonly #wanted: Wanted;
  readonly #checkpoints: CheckPoint[] = [];
  /** The commits that change the database's catalogs. */
  readonly #definers: { lsn: Lsn; xid: number }[] = [];
  /** The oldest transaction in question that began before the catalog. */
  #oldestXid: number | undefined;
  #hasEarlierTime = false;
  /** Whether any transaction ends in the range and before the catalog, in whichever database. */
  #hasRangeBeforeCatalog = false;

  constructor({ lsn, database, transactions }: Mirror, wanted: Wanted) {
    this.#catalogLsn = lsn;
    this.#database = database!;
    this.#wanted = wanted;
    const nextXid = transactions.runningAtSnapshot?.nextXid;
    for (const xid of wanted.xids ?? []) {
      if (nextXid === undefined || xidPrecedes(xid, nextXid)) this.#need(xid);
    }
  }

  observe(record: RecordReader): void {
    if (isCheckpoint(record)) this.#checkpoints.push(readCheckPoint(record));
    const end = endIn(record);
    if (end) this.observeEnd(record, end);
  }

  observeEnd(record: RecordReader, end: XactEnd): void {
    const { lsn } = record;
    const time = readXactTime(record);
    this.#hasEarlierTime ||= this.#isEarlier(time);
    if (changesCatalogs(end, this.#database)) this.#definers.push({ lsn, xid: end.xid });
    const { startLsn = lsn, endLsn = lsn, startTime = time, endTime = time, xids } = this.#wanted;
    if (lsn < startLsn || lsn > endLsn || time < startTime || time > endTime) return;
    if (xids?.length && !xids.includes(end.xid)) return;
    this.#hasRangeBeforeCatalog ||= lsn < this.#catalogLsn;
    if (!end.isCommit || (end.dbId ?? this.#database) !== this.#database) return;
    if (lsn < this.#catalogLsn) this.firstCommitLsn = minLsn(this.firstCommitLsn ?? lsn, lsn);
    this.#need(end.xid);
  }

  /** The latest first. */
  redoPointsFrom(lsn: Lsn): CheckPoint[] {
    return this.#checkpoints.filter((checkpoint) => isRedoPoint(checkpoint, lsn))
      .sort((a, b) => Number(b.redo - a.redo));
  }

  reachesStart(surveyedLsn: Lsn): boolean {
    const { startLsn } = this.#wanted;
    if (this.#hasEarlierTime || (startLsn !== undefined && surveyedLsn <= startLsn)) return true;
    // A checkpoint has the time of its redo point. Minutes of commits may lie between that and its record.
    return this.#checkpoints.some(({ redo, time }) =>
      redo >= surveyedLsn && this.#isEarlier(timeOfUnix(time * 1000))
    );
  }

  /** Undefined if the WAL before `surveyedLsn` is needed to decide. */
  choose(surveyedLsn: Lsn): Choice | undefined {
    const { startLsn } = this.#wanted;
    if (hasStart(this.#wanted) && !this.reachesStart(surveyedLsn)) return undefined;
    const found = { isSufficient: true, reachesStart: true };
    const oldestXid = this.#oldestXid;
    if (oldestXid === undefined && !this.#hasRangeBeforeCatalog) return found;
    const points = this.redoPointsFrom(surveyedLsn);
    const beforeRange = points.find((point) =>
      point.redo <= minLsn(startLsn ?? point.redo, this.firstCommitLsn ?? point.redo) &&
      !xidPrecedes(oldestXid ?? point.nextXid, point.nextXid)
    );
    if (!beforeRange) return undefined;
    // A catalog is exact only once the changes that were open at its redo point have committed.
    const later = this.#definers.filter(({ lsn }) => lsn >= beforeRange.redo);
    const checkpoint = points.find(({ redo, nextXid }) =>
      redo <= beforeRange.redo && !later.some(({ xid }) => xidPrecedes(xid, nextXid))
    );
    const { firstCommitLsn } = this;
    return checkpoint && { ...found, checkpoint, neededLsn: surveyedLsn, firstCommitLsn };
  }

  #isEarlier(time: bigint): boolean {
    const { startTime } = this.#wanted;
    return startTime !== undefined && time + TIME_MARGIN < startTime;
  }

  #need(xid: number): void {
    if (this.#oldestXid === undefined || xidPrecedes(xid, this.#oldestXid)) this.#oldestXid = xid;
  }
}
