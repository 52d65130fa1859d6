// What the WAL at hand says about a cluster's backups: which lie on its line of history, which it
// goes on from, and which ended before a transaction did.

import { LineOfHistory } from "../archive/line_of_history.ts";
import { archiveFolderOf } from "../archive/listing.ts";
import { type FilePlan, planRun } from "../archive/plan.ts";
import type { SegmentFile } from "../archive/segment_file.ts";
import { probe } from "../archive/timeline_scan.ts";
import type { TimelineEntry } from "../archive/timelines.ts";
import { requireStat } from "../store/store.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import type { RecordReader } from "../wal/record.ts";
import { readRunningXacts } from "../wal/records/standby.ts";
import { endsTransaction, readXactEnd, readXactTime } from "../wal/records/xact.ts";
import { Rmgr, StandbyOp } from "../wal/rmgr.ts";
import { xidPrecedes } from "../wal/xid.ts";
import type { BackupFacts } from "./kind.ts";

export interface ExtentOptions {
  readonly timeline?: number;
  /** Whether the segments beside a named file are read too. */
  readonly siblings?: boolean;
  readonly endLsn?: Lsn;
}

/** Segments with no gap between them. */
export interface Stretch {
  readonly startLsn: Lsn;
  endLsn: Lsn;
  readonly files: SegmentFile[];
}

export class WalExtent {
  /** In order. There is at least one. */
  readonly stretches: Stretch[] = [];

  private constructor(
    readonly cluster: ClusterInfo,
    /** Where the named WAL starts. Its siblings may start earlier. */
    readonly startLsn: Lsn,
    private readonly timelines: readonly TimelineEntry[],
    files: readonly SegmentFile[],
  ) {
    for (const file of files) {
      if (this.stretches.at(-1)?.endLsn !== file.lsn) {
        this.stretches.push({ startLsn: file.lsn, endLsn: file.lsn, files: [] });
      }
      const stretch = this.stretches.at(-1)!;
      stretch.endLsn += BigInt(cluster.segmentBytes);
      stretch.files.push(file);
    }
  }

  /** @param inputs Files and folders, and no pipe. Undefined if they have no segment. */
  static async of(
    inputs: readonly string[],
    options: ExtentOptions,
  ): Promise<WalExtent | undefined> {
    const { endLsn } = options;
    const named = await planRun(inputs, { timeline: options.timeline, endLsn }) as FilePlan;
    const { cluster, files } = named;
    if (!cluster) return undefined;
    const timeline = options.timeline ?? files.at(-1)!.timeline;
    const folders = new Set<string>();
    for (const input of options.siblings ? inputs : []) {
      if (!(await requireStat(input)).isFolder) folders.add(archiveFolderOf(input));
    }
    const plan = folders.size === 0
      ? named
      : await planRun([...inputs, ...folders], { timeline }) as FilePlan;
    const timelines = await new LineOfHistory(cluster, plan.extras).timelines(plan.files, timeline);
    return new WalExtent(cluster, files[0].lsn, timelines, plan.files);
  }

  /** Whether the backup is of this cluster and on this line of history, as far as can be told. */
  isOnLine({ systemId, stopLsn, timeline }: BackupFacts): boolean {
    if (systemId !== undefined && systemId !== this.cluster.systemId) return false;
    if (stopLsn === undefined || timeline === undefined) return true;
    const there = this.timelines.findLast(({ fromLsn }) => fromLsn < stopLsn);
    return there ? there.timeline === timeline : this.timelines[0].timeline >= timeline;
  }

  /** The stretch that goes on from a position. */
  stretchAt(lsn: Lsn | undefined): Stretch | undefined {
    if (lsn === undefined) return undefined;
    return this.stretches.find(({ startLsn, endLsn }) => startLsn <= lsn && lsn <= endLsn);
  }

  /** The WAL's start, in the terms of a backup's end. Its time is that of the first commit. */
  async start(): Promise<Pick<BackupFacts, "stopLsn" | "stopTime">> {
    const [{ startLsn, files }] = this.stretches;
    for (const file of files) {
      const stopTime = await probe(
        file,
        (record) => isEnd(record) ? readXactTime(record) : undefined,
      );
      if (stopTime !== undefined) return { stopLsn: startLsn, stopTime };
    }
    return { stopLsn: startLsn };
  }

  /**
   * Whether all these transactions end after a position. The next list of running transactions settles
   * that, and a server writes one every 15 seconds.
   */
  async endAfter(xids: readonly number[], fromLsn: Lsn): Promise<boolean> {
    const unseen = new Set(xids);
    const size = BigInt(this.cluster.segmentBytes);
    for (const file of this.stretchAt(fromLsn)?.files ?? []) {
      if (file.lsn + size <= fromLsn) continue;
      const answer = await probe(file, (record) => {
        if (record.lsn < fromLsn) return undefined;
        if (isEnd(record)) {
          const { xid, subxacts } = readXactEnd(record);
          for (const member of [xid, ...subxacts]) unseen.delete(member);
          return unseen.size === 0 || undefined;
        }
        if (!record.is(Rmgr.standby, StandbyOp.runningXacts)) return undefined;
        const { nextXid, xids: running } = readRunningXacts(record);
        return [...unseen].every((xid) => !xidPrecedes(xid, nextXid) || running.includes(xid));
      });
      if (answer !== undefined) return answer;
    }
    return false;
  }
}

function isEnd(record: RecordReader): boolean {
  return record.rmid === Rmgr.transaction && endsTransaction(record.info);
}
