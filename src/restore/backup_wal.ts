// The WAL from a backup's start on: that of the inputs, of its repository and of its own pg_wal.

import { listFolder } from "../archive/listing.ts";
import { type FilePlan, type PlanOptions, planRun } from "../archive/plan.ts";
import { findWal } from "../archive/repositories/find_archive.ts";
import { type RunOptions, RunReader } from "../archive/run_reader.ts";
import type { Backup } from "../backup/backup.ts";
import { clock } from "../base/clock.ts";
import { WalsieveError } from "../base/errors.ts";
import { recordsFrom, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { requireSameCluster } from "../wal/page.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";

export interface WalInput
  extends Pick<PlanOptions, "timeline" | "catalog" | "endLsn">, Omit<RunOptions, "holdsBack"> {
  readonly inputs: readonly string[];
}

/** Where the redo of a backup starts. */
export function startOf({ folder }: Backup): Lsn {
  return folder.readLabel()?.startLsn ?? folder.control.redoLsn;
}

export class WalSinceBackup {
  private constructor(readonly plan: FilePlan, readonly options: RunOptions) {}

  static async of(backup: Backup, input: WalInput): Promise<WalSinceBackup> {
    const { folder, info } = backup;
    const { cluster, timeline } = folder.control;
    const own = `${folder.path}/pg_wal`;
    const hasOwn = folder.has("pg_wal") &&
      (await listFolder(own)).some(({ kind }) => kind === "segment");
    const given = await findWal(input.inputs, cluster.systemId);
    // An archive's copy of a segment comes first, since the backup's own may be unfinished.
    const inputs = [...new Set([...given, ...info.walPaths, ...hasOwn ? [own] : []])];
    const startLsn = startOf(backup);
    const fromLsn = segmentStart(startLsn, cluster.segmentBytes);
    const lack = (): WalsieveError =>
      new WalsieveError(
        "CATALOG_WAL_MISSING",
        `The backup needs the WAL from its start on, at ${
          formatLsn(startLsn)
        }, but that is missing`,
        `Give the archive that has segment ${
          segmentName(timeline, startLsn, cluster.segmentBytes)
        }`,
        { file: info.location },
      );
    if (inputs.length === 0) throw lack();
    const plan = await planRun(inputs, {
      ...input,
      siblings: false,
      bounds: { fromLsn },
    }) as FilePlan;
    const [first] = plan.files;
    if (first) requireSameCluster(cluster, plan.cluster!, "the backup", { file: first.path });
    if (first?.lsn !== fromLsn) throw lack();
    return new WalSinceBackup(plan, input);
  }

  /** The records from an LSN on. Each batch is valid until the next. */
  async *batches(from: Lsn): AsyncGenerator<WalBatch, void> {
    const { plan } = this;
    const files = plan.files.slice(plan.files.findLastIndex(({ lsn }) => lsn <= from));
    // The WAL is cut at both ends on purpose, and a target that is not reached is an error.
    const reader = new RunReader({ ...plan, files }, {
      ...this.options,
      wantsMessage: () => false,
      onWarning: undefined,
    });
    try {
      for await (const batch of reader.batches()) {
        yield recordsFrom(batch, from);
        // Local files are read synchronously, which would keep signals and timers waiting.
        await clock.yield();
      }
    } catch (error) {
      throw reader.locate(error);
    }
  }
}
