// Keeps the shadow from losing a TOAST value that a commit which is not yet durable may need.
//
// WAL is released in order, so the fence is one position. For the SQL reader it is the cursor itself,
// because a value's deleter commits after every transaction that kept a pointer to it. The module still
// sees deleted values, so its fence is the first record from the cursor on that reclaims storage.

import { changesFiles, Effect, effectOf, mayLockOut } from "../../classify/reclaim.ts";
import { type ClassifiedBatch, RecordClass, Route } from "../../classify/classified_batch.ts";
import { assert } from "../../base/errors.ts";
import { type Lsn, maxLsn } from "../../wal/lsn.ts";
import type { ClusterInfo } from "../../wal/page.ts";
import { RecordReader } from "../../wal/record.ts";
import { readRunningXacts } from "../../wal/records/standby.ts";
import { readCheckPoint } from "../../wal/records/xlog.ts";
import { recordTypeName, Rmgr, rmgrName, StandbyOp, XlogOp } from "../../wal/rmgr.ts";
import { readRedoLsn } from "./data_state.ts";
import { requireNotBeyond } from "./received_wal.ts";
import { StagedManifests } from "./staged_manifests.ts";

export interface FenceOptions {
  readonly folder: string;
  readonly cluster: ClusterInfo;
  /** Whether the reader has TOAST visibility. */
  readonly runsAhead: boolean;
  /** The last record before the WAL that the fence will be shown. */
  readonly previousLsn: Lsn;
  /** The last reclaiming record that the saved cursor releases. */
  readonly reclaimLsn: Lsn;
}

export interface FenceCounts {
  /** Reclaiming records that have been held, and for how long some were held at all. */
  fenced_records: number;
  fence_seconds: number;
  /** Checkpoints left out because a restart could not open the shadow from them. */
  skipped_checkpoints: number;
}

export class Fence {
  /** The start of the backup, whose checkpoint the shadow cannot do without. */
  backupLsn: Lsn | undefined;
  /** What the latest checkpoint releases, once it is saved. */
  releasedLsn: Lsn = 0n;
  /** The last reclaiming record before `releasedLsn`. */
  reclaimLsn: Lsn;
  /** The last record before `releasedLsn` that changes files. Queries wait for its replay. */
  barrierLsn: Lsn;
  readonly counts: FenceCounts = { fenced_records: 0, fence_seconds: 0, skipped_checkpoints: 0 };
  readonly manifests: StagedManifests;
  readonly #options: FenceOptions;
  readonly #record = new RecordReader();
  /** The reclaiming records that are not released, in order. A checkpoint empties it. */
  #held: { readonly lsn: Lsn; readonly changesFiles: boolean }[] = [];
  #admittedLsn: Lsn | undefined;
  #heldSince: number | undefined;
  /** The last RUNNING_XACTS record that lists every subtransaction. */
  #completeListLsn: Lsn = 0n;

  constructor(options: FenceOptions) {
    this.#options = options;
    this.reclaimLsn = options.reclaimLsn;
    this.barrierLsn = options.previousLsn;
    this.manifests = new StagedManifests(options.folder, options.cluster);
  }

  /** Checks a shadow that is stopped against the cursor. */
  async resume(releasedLsn: Lsn, consistentLsn: Lsn): Promise<void> {
    const { folder, cluster } = this.#options;
    this.releasedLsn = releasedLsn;
    // A first run may have been killed before the backup's checkpoint was released.
    this.backupLsn = readRedoLsn(`${folder}/data`, cluster.major);
    requireNotBeyond(folder, cluster, releasedLsn, consistentLsn);
    await this.manifests.recover(releasedLsn);
  }

  /** Notes the records that reclaim, and takes those off the shadow's route that could block a read. */
  take(batch: ClassifiedBatch): void {
    const { routes, classes } = batch;
    const record = this.#record.load(batch);
    for (let index = 0; index < routes.length; index++) {
      if (!(routes[index] & Route.shadow)) continue;
      record.read(index);
      if (classes[index] === RecordClass.special && this.#wouldBlock(record)) {
        routes[index] &= ~Route.shadow;
        continue;
      }
      const effect = effectOf(record);
      const isToast = classes[index] === RecordClass.user;
      if (effect === Effect.unlisted && isToast) throw unlisted(record);
      // A reader needs no old rows of a catalog, but it does need the catalog's files.
      const reclaims = effect === Effect.reclaims &&
        (classes[index] !== RecordClass.catalog || changesFiles(record));
      if (reclaims || mayLockOut(record)) this.#hold(record);
    }
  }

  /** How far the shadow may be given WAL once a cursor that says `doneLsn` is durable. */
  limit(doneLsn: Lsn, writtenLsn: Lsn): Lsn {
    if (!this.#options.runsAhead) return doneLsn;
    const isAdmitted = (lsn: Lsn): boolean => lsn === doneLsn && lsn === this.#admittedLsn;
    return this.#held.find(({ lsn }) => lsn >= doneLsn && !isAdmitted(lsn))?.lsn ?? writtenLsn;
  }

  /**
   * Lets a commit reach the shadow as soon as all before it is durable, so that the shadow can render
   * types which it creates. Returns false for a commit that removes files.
   */
  admit(commitLsn: Lsn): boolean {
    if (this.#held.some(({ lsn, changesFiles }) => lsn === commitLsn && changesFiles)) return false;
    this.#admittedLsn = commitLsn;
    return true;
  }

  /** A checkpoint is about to release this much. No query is running. */
  noteRelease(releasedLsn: Lsn): void {
    this.releasedLsn = releasedLsn;
    for (const { lsn, changesFiles } of this.#held) {
      if (lsn >= releasedLsn) break;
      this.reclaimLsn = maxLsn(this.reclaimLsn, lsn);
      if (changesFiles) this.barrierLsn = maxLsn(this.barrierLsn, lsn);
    }
    this.#held = this.#held.filter(({ lsn }) => lsn >= releasedLsn);
  }

  /** The cursor is durable, and its WAL is about to be released. */
  noteSaved(doneLsn: Lsn, reclaimLsn: Lsn): void {
    assert(reclaimLsn <= doneLsn, "a reclaiming record has got ahead of the cursor");
    const now = performance.now();
    this.counts.fence_seconds += (now - (this.#heldSince ?? now)) / 1000;
    this.#heldSince = this.#held.length > 0 ? now : undefined;
  }

  #hold(record: RecordReader): void {
    const { lsn } = record;
    this.manifests.noteReclaim(lsn);
    if (lsn >= this.releasedLsn) {
      this.#held.push({ lsn, changesFiles: changesFiles(record) });
      this.#heldSince ??= performance.now();
      this.counts.fenced_records++;
    } else if (changesFiles(record)) this.barrierLsn = maxLsn(this.barrierLsn, lsn);
  }

  /**
   * Whether a record must be kept from the shadow. A replayed lock would block a read until the very
   * commit that waits for that read. A checkpoint with no complete list of running transactions would
   * keep a restarted standby closed until a later list, which may be behind the fence as well.
   */
  #wouldBlock(record: RecordReader): boolean {
    const { op } = record;
    if (record.rmid === Rmgr.standby) {
      const isCompleteList = op === StandbyOp.runningXacts &&
        !readRunningXacts(record).subxidOverflow;
      if (isCompleteList) this.#completeListLsn = record.lsn;
      return op === StandbyOp.lock;
    }
    if (record.rmid !== Rmgr.xlog || op !== XlogOp.checkpointOnline) return false;
    const redoLsn = readCheckPoint(record).redo;
    const isUseless = this.#completeListLsn < redoLsn && redoLsn !== this.backupLsn;
    if (isUseless && record.lsn >= this.releasedLsn) this.counts.skipped_checkpoints++;
    return isUseless;
  }
}

function unlisted(record: RecordReader): Error {
  const { rmid, info, batch: { cluster: { major } } } = record;
  return record.fault(
    "WAL_UNKNOWN_RECORD",
    `Expected only known kinds of record on a TOAST table, found ${rmgrName(rmid)} ` +
      `${recordTypeName(major, rmid, info)}, which might destroy values that are still needed`,
    "Find the extension that wrote it, or look for a newer walsieve",
  );
}
