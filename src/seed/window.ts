// The stretch of WAL that turns a copy of running files into one consistent state.

import { archiveFolderOf, listFolder, statOf } from "../archive/listing.ts";
import { type FilePlan, planRun } from "../archive/plan.ts";
import { RunReader } from "../archive/run_reader.ts";
import { WalsieveError } from "../errors.ts";
import { firstRecordFrom } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { requireSameCluster } from "../wal/page.ts";
import { RecordReader } from "../wal/record.ts";
import { Rmgr, XlogOp } from "../wal/rmgr.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { CONTROL_FILE, type DataFolder } from "./data_folder.ts";

/** Values of `DBState`. */
const SHUT_DOWN = 1;
const SHUT_DOWN_IN_RECOVERY = 2;

export class Window {
  /** After a replay: where the window ends, and its last record. */
  endLsn: Lsn = 0n;
  lastLsn: Lsn | undefined;

  private constructor(
    readonly plan: FilePlan,
    readonly startLsn: Lsn,
    /** Undefined for a primary's backup, whose end is a record. */
    readonly stopLsn: Lsn | undefined,
  ) {}

  /**
   * Finds a folder's window, in its own `pg_wal` or else among `walPaths`. A cleanly stopped primary
   * has none.
   */
  static async of(folder: DataFolder, walPaths: readonly string[]): Promise<Window | undefined> {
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
    const stopLsn = control.minRecoveryLsn > pastCheckpoint
      ? control.minRecoveryLsn
      : pastCheckpoint;
    const timeline = Math.max(
      (label ?? control).timeline,
      isStandby ? control.minRecoveryTimeline : 0,
    );
    const { segmentBytes } = control.cluster;
    const name = segmentName(timeline, startLsn, segmentBytes);
    const own = folder.has("pg_wal") ? [`${folder.path}/pg_wal`] : [];
    const others = walPaths.filter((path) => path !== "-")
      .map((path) => statOf(path).isDirectory ? path : archiveFolderOf(path));
    const holder = [...own, ...others].find((path) =>
      listFolder(path).some((file) =>
        file.kind === "segment" && file.name.slice(8) === name.slice(8)
      )
    );
    if (holder === undefined) {
      throw missingWal(folder, `segment ${name}, where it starts, is missing`);
    }
    const plan = await planRun([holder], { timeline }) as FilePlan;
    requireSameCluster(control.cluster, plan.cluster!, folder.path, { file: holder });
    const files = plan.files.filter(({ lsn }) => lsn >= segmentStart(startLsn, segmentBytes));
    if (!(files[0]?.lsn <= startLsn)) {
      throw missingWal(folder, `segment ${name}, where it starts, is missing`);
    }
    return new Window({ ...plan, files }, startLsn, isStandby ? stopLsn : undefined);
  }

  /** Visits each record of the window. */
  async replay(folder: DataFolder, visit: (record: RecordReader) => void): Promise<void> {
    const reader = new RunReader(this.plan);
    const record = new RecordReader();
    let hasEnded = false;
    try {
      for await (const batch of reader.batches()) {
        record.load(batch);
        const count = batch.offsets.length;
        for (let index = firstRecordFrom(batch, this.startLsn); index < count; index++) {
          record.read(index);
          // A backup ends with a segment switch. Taking it in spares users the need for that segment.
          if (hasEnded) return isXlog(record, XlogOp.switch) ? this.#endAt(record) : undefined;
          visit(record);
          hasEnded = this.stopLsn === undefined
            ? isXlog(record, XlogOp.backupEnd) && record.mainU64(0) === this.startLsn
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
    if (!hasEnded) {
      throw missingWal(folder, `it ends at ${formatLsn(this.endLsn)}, before the backup does`);
    }
  }

  #endAt(record: RecordReader): void {
    this.lastLsn = record.lsn;
    this.endLsn = endOf(record);
  }
}

/** A switch takes up the rest of its segment. */
function endOf(record: RecordReader): Lsn {
  const { segmentBytes } = record.batch.cluster;
  return isXlog(record, XlogOp.switch)
    ? segmentStart(record.endLsn + BigInt(segmentBytes - 1), segmentBytes)
    : record.endLsn;
}

function isXlog({ rmid, info }: RecordReader, op: number): boolean {
  return rmid === Rmgr.xlog && (info & 0xf0) === op;
}

function missingWal(folder: DataFolder, problem: string): WalsieveError {
  return new WalsieveError(
    "CATALOG_WAL_MISSING",
    `A backup needs the WAL that was written while it ran, but ${problem}`,
    "Copy that WAL into its pg_wal, or give the archive that has it as the input",
    { file: folder.path },
  );
}
