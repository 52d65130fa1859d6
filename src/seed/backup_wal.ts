// The WAL from a backup's start to its end, which makes the copied files consistent.

import { archiveFolderOf, listArchive } from "../archive/listing.ts";
import { type FilePlan, namesFolder, planRun } from "../archive/plan.ts";
import { startCommandsAt } from "../archive/restore_command/restore_command.ts";
import { RunReader } from "../archive/run_reader.ts";
import { endOf, isXlog } from "../archive/timeline_scan.ts";
import { WalsieveError } from "../base/errors.ts";
import { isOutage } from "../store/store.ts";
import { firstRecordFrom, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { RecordReader } from "../wal/record.ts";
import { fullPageWritesAfter, readBackupEnd } from "../wal/records/xlog.ts";
import { XlogOp } from "../wal/rmgr.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { CONTROL_FILE, type DataFolder } from "./data_folder.ts";

/** Values of `DBState`. */
const SHUT_DOWN = 1;
const SHUT_DOWN_IN_RECOVERY = 2;

/** One pass over the WAL. */
export interface WalReader {
  batches(): AsyncIterable<WalBatch>;
  /** Adds what it knows to the position of an error. */
  locate(error: unknown): unknown;
}

/** Where a backup's WAL is if its own `pg_wal` lacks it: among these paths, or with a server. */
export type WalOrigin = readonly string[] | ((cluster: ClusterInfo, startLsn: Lsn) => WalReader);

/** A folder of segments, and the timeline to follow through it. */
export interface ArchiveLine {
  readonly folder: string;
  readonly timeline: number;
}

export class BackupWal {
  /** After a replay: where this WAL ends, its last record, and that record's timeline. */
  endLsn: Lsn = 0n;
  lastLsn: Lsn | undefined;
  timeline: number | undefined;

  private constructor(
    readonly openReader: () => WalReader,
    readonly startLsn: Lsn,
    /** Undefined for a primary's backup, whose end is a record. */
    readonly stopLsn: Lsn | undefined,
    /** Whether no backup was in progress. Then all the WAL is replayed, and must have every image. */
    readonly isUnannounced = false,
  ) {}

  /** For files that were copied from a running server before the WAL in `archive` was. */
  static async sinceCheckpoint(folder: DataFolder, archive: ArchiveLine): Promise<BackupWal> {
    const { redoLsn, cluster } = folder.control;
    const fromLsn = segmentStart(redoLsn, cluster.segmentBytes);
    const { timeline } = archive;
    const plan = await planRun([archive.folder], { timeline, bounds: { fromLsn } }) as FilePlan;
    if (plan.files[0].lsn !== fromLsn) throw missingWal(folder, "a checkpoint has removed it");
    return new BackupWal(() => new RunReader(plan), redoLsn, undefined, true);
  }

  /** Finds the WAL that a folder needs. A cleanly stopped primary needs none. */
  static async of(folder: DataFolder, origin: WalOrigin): Promise<BackupWal | undefined> {
    const { control } = folder;
    const label = folder.readLabel();
    if (!label && control.state === SHUT_DOWN) return undefined;
    if (!label && control.state !== SHUT_DOWN_IN_RECOVERY) {
      throw folder.invalid(
        CONTROL_FILE,
        "a stopped server or a backup_label, found a server that is running or has crashed",
        "Use `walsieve snapshot` on a running server, or stop it cleanly first",
      );
    }
    const startLsn = label?.startLsn ?? control.redoLsn;
    const pastCheckpoint = (label ?? control).checkpointLsn + 1n;
    const isStandby = !label || label.isFromStandby;
    const stopLsn = isStandby ? maxLsn(control.minRecoveryLsn, pastCheckpoint) : undefined;
    if (typeof origin === "function") {
      return new BackupWal(() => origin(control.cluster, startLsn), startLsn, stopLsn);
    }
    const timeline = Math.max(
      (label ?? control).timeline,
      isStandby ? control.minRecoveryTimeline : 0,
    );
    const name = segmentName(timeline, startLsn, control.cluster.segmentBytes);
    let failure = missingWal(folder, `segment ${name}, where it starts, is missing`);
    startCommandsAt(origin, { cluster: control.cluster, lsn: startLsn, timeline }, false);
    const candidates = await foldersWith(name, folder, origin);
    for (const candidate of candidates) {
      try {
        const plan = await planRun(candidate, { timeline }) as FilePlan;
        requireSameCluster(control.cluster, plan.cluster!, folder.path, { file: candidate[0] });
        const firstLsn = segmentStart(startLsn, control.cluster.segmentBytes);
        const files = plan.files.filter(({ lsn }) => lsn >= firstLsn);
        if (files[0]?.lsn !== firstLsn) continue;
        const wal = new BackupWal(() => new RunReader({ ...plan, files }), startLsn, stopLsn);
        // A pg_wal that was copied along with the other files has the start but not the end.
        if (candidate !== candidates.at(-1)) await wal.replay(folder, () => {});
        return wal;
      } catch (error) {
        if (isOutage(error) || !(error instanceof WalsieveError)) throw error;
        failure = error;
      }
    }
    throw failure;
  }

  /** Visits each record from the backup's start to its end. */
  async replay(folder: DataFolder, visit: (record: RecordReader) => void): Promise<void> {
    const reader = this.openReader();
    const record = new RecordReader();
    let hasEnded = false;
    try {
      for await (const batch of reader.batches()) {
        record.load(batch);
        const count = batch.offsets.length;
        for (let index = firstRecordFrom(batch, this.startLsn); index < count; index++) {
          record.read(index);
          // A segment switch follows a backup's end. Ending after it, the mirror starts at the next
          // segment, so users need not keep this one.
          if (hasEnded) return isXlog(record, XlogOp.switch) ? this.#endAt(record) : undefined;
          visit(record);
          if (this.isUnannounced) {
            if (fullPageWritesAfter(record) === false) throw lacksImages(record);
            if (index === count - 1) this.#endAt(record);
            continue;
          }
          hasEnded = this.stopLsn === undefined
            ? isXlog(record, XlogOp.backupEnd) && readBackupEnd(record).startpoint === this.startLsn
            : endOf(record) >= this.stopLsn;
          if (hasEnded || index === count - 1) this.#endAt(record);
          if (hasEnded && this.stopLsn !== undefined) return;
        }
      }
    } catch (error) {
      if (hasEnded) return;
      if (error instanceof WalsieveError) error.position.lsn ??= record.batch && record.lsn;
      throw reader.locate(error);
    }
    if (!hasEnded && !this.isUnannounced) {
      throw missingWal(folder, `it ends at ${formatLsn(this.endLsn)}, before the backup does`);
    }
  }

  #endAt(record: RecordReader): void {
    this.lastLsn = record.lsn;
    this.timeline = record.batch.timeline;
    this.endLsn = endOf(record);
  }
}

/**
 * The folders that have some timeline's version of a segment, the backup's own first. An archive comes
 * with the folders that have only later WAL, as Barman's `incoming` has just after a backup.
 */
async function foldersWith(
  segment: string,
  folder: DataFolder,
  walPaths: readonly string[],
): Promise<string[][]> {
  const own = `${folder.path}/pg_wal`;
  const all = new Set(folder.has("pg_wal") ? [own] : []);
  for (const path of walPaths.filter((path) => path !== "-")) {
    all.add(await namesFolder(path) ? path : archiveFolderOf(path));
  }
  const found: string[] = [];
  const later: string[] = [];
  for (const path of all) {
    const files = await listArchive(path).catch((error) => {
      // The backup's own WAL may be enough.
      if (found.length > 0 && error?.code === "RESTORE_COMMAND_FAILED") return [];
      throw error;
    });
    const numbers = files.filter(({ kind }) => kind === "segment").map(({ name }) => name.slice(8));
    if (numbers.includes(segment.slice(8))) found.push(path);
    else if (path !== own && numbers.some((number) => number > segment.slice(8))) later.push(path);
  }
  return found.map((path) => path === own ? [path] : [path, ...later]);
}

function lacksImages(record: RecordReader): WalsieveError {
  return record.fault(
    "CATALOG_INVALID",
    "Expected full_page_writes=on since the last checkpoint, found it off",
    "Take a snapshot or a base backup",
  );
}

function missingWal(folder: DataFolder, problem: string): WalsieveError {
  return new WalsieveError(
    "CATALOG_WAL_MISSING",
    `A backup needs the WAL that was written while it ran, but ${problem}`,
    "Copy that WAL into its pg_wal, or give the archive that has it as the input",
    { file: folder.path },
  );
}
