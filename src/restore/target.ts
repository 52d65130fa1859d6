// Where a recovery stops, as `recovery_target_xid`, `_time` and `_lsn` say it.

import { endOf } from "../archive/timeline_scan.ts";
import { WalsieveError } from "../base/errors.ts";
import type { WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { RecordReader } from "../wal/record.ts";
import { rmidOf } from "../wal/record_header.ts";
import { readDbaseDrop } from "../wal/records/database.ts";
import { endsTransaction, readXactEnd, readXactTime } from "../wal/records/xact.ts";
import { isCheckpoint, readCheckPoint } from "../wal/records/xlog.ts";
import { DatabaseOp, Rmgr } from "../wal/rmgr.ts";
import { formatTime, timeOfUnix } from "../wal/time.ts";

export type Target =
  /** Just before this transaction commits or aborts. */
  | { readonly kind: "xid"; readonly xid: number }
  /** Just before the first transaction that ends later. */
  | { readonly kind: "time"; readonly time: bigint }
  /** After the last record that starts at or before this. */
  | { readonly kind: "lsn"; readonly lsn: Lsn }
  /** At the end of the WAL. */
  | { readonly kind: "latest" };

const SECOND = 1_000_000n;

/** A phrase that follows "as it was". */
export function describeTarget(target: Target): string {
  if (target.kind === "xid") return `just before transaction ${target.xid} ended`;
  if (target.kind === "time") return `at ${formatTime(target.time)}`;
  return target.kind === "lsn" ? `at ${formatLsn(target.lsn)}` : "at the end of the WAL";
}

/** Looks for the target in the WAL from a backup's start on. */
export class TargetSearch {
  /** The recovery takes the records that start before this. */
  endLsn: Lsn = 0n;
  /** When the last transaction among those ended. */
  lastTime: bigint | undefined;
  /** The times at which their first and last checkpoints began, rounded down to whole seconds. */
  #firstCheckpoint: bigint | undefined;
  #lastCheckpoint: bigint | undefined;
  /** By xid, each DROP DATABASE that has removed its files, and has not committed yet. */
  readonly #openDrops = new Map<number, { database: number; lsn: Lsn }>();
  readonly #record = new RecordReader();

  /** @param dropLsn Where to stop short of the target, as an earlier search's `openDropOf` gave it. */
  constructor(readonly target: Target, private readonly dropLsn?: Lsn) {}

  /**
   * Where a database lost its files, if that was to a DROP DATABASE which had not committed by the
   * target. That is so for any time between the last commit before the DROP and its own.
   */
  openDropOf(database: number): Lsn | undefined {
    return [...this.#openDrops.values()].find((drop) => drop.database === database)?.lsn;
  }

  /**
   * Whether commits from before the backup may be later than the target. The WAL that is read does not
   * show those, but any later commit or checkpoint bounds them.
   */
  get mayPrecedeBackup(): boolean {
    const { target, lastTime } = this;
    if (target.kind !== "time" || lastTime !== undefined) return false;
    return this.#firstCheckpoint === undefined || target.time < this.#firstCheckpoint + SECOND;
  }

  /** Returns whether the batch has the target, which `endLsn` then gives. */
  isIn(batch: WalBatch): boolean {
    const { offsets, positions } = batch;
    if (offsets.length === 0) return false;
    const record = this.#record.load(batch);
    const limit = this.target.kind === "lsn" ? Number(this.target.lsn - batch.startLsn) : Infinity;
    for (let index = 0; index < offsets.length; index++) {
      const rmid = rmidOf(batch, index);
      const mayStop = rmid === Rmgr.transaction || rmid === Rmgr.database || rmid === Rmgr.xlog;
      if (positions[index] > limit || (mayStop && this.#stopsBefore(record.read(index)))) {
        this.endLsn = record.read(index).lsn;
        return true;
      }
    }
    this.endLsn = endOf(record.read(offsets.length - 1));
    return false;
  }

  /** For WAL that has ended with no stop. Throws unless it shows that nothing is missing. */
  requireReached(): void {
    const { target, endLsn, lastTime } = this;
    if (target.kind === "latest" || (target.kind === "lsn" && endLsn >= target.lsn)) return;
    if (target.kind === "time" && (this.#lastCheckpoint ?? target.time) > target.time) return;
    const last = lastTime === undefined ? "" : ` Its last commit is of ${formatTime(lastTime)}`;
    const lack = target.kind === "xid"
      ? `does not show the end of transaction ${target.xid}`
      : `may lack commits that were there ${describeTarget(target)}`;
    throw new WalsieveError(
      "TARGET_NOT_REACHED",
      `The WAL ends at ${formatLsn(endLsn)}, and ${lack}${last && "."}${last}`,
      "Give the later WAL: pass --source, or run CHECKPOINT and SELECT pg_switch_wal() so that " +
        "the server archives it. Or pass --latest, to stop where this WAL ends",
      { lsn: endLsn },
    );
  }

  #stopsBefore(record: RecordReader): boolean {
    const { target } = this;
    if (isCheckpoint(record)) {
      this.#lastCheckpoint = timeOfUnix(readCheckPoint(record).time * 1000);
      this.#firstCheckpoint ??= this.#lastCheckpoint;
    }
    // ALTER DATABASE SET TABLESPACE has this record too, but with no xid.
    if (record.is(Rmgr.database, DatabaseOp.drop) && record.xid !== 0) {
      const { xid, lsn } = record;
      if (lsn === this.dropLsn || (target.kind === "xid" && xid === target.xid)) return true;
      this.#openDrops.set(xid, { database: readDbaseDrop(record).dbId, lsn });
    }
    if (record.rmid !== Rmgr.transaction || !endsTransaction(record.info)) return false;
    const time = readXactTime(record);
    if (target.kind === "time" && time > target.time) return true;
    if (target.kind === "xid") {
      const { xid, subxacts } = readXactEnd(record);
      if (xid === target.xid || subxacts.includes(target.xid)) return true;
    }
    this.lastTime = time;
    if (this.#openDrops.size > 0) this.#openDrops.delete(record.xid);
    return false;
  }
}
