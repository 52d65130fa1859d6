// Joins the WAL to a snapshot, wherever in the WAL that was taken.
//
// A snapshot's mirror takes records only from its own LSN on. Until then a mirror that starts empty
// stands in, and asks the snapshot about the files that it does not know.

import { Mirror } from "../catalog/mirror.ts";
import { WalsieveError } from "../base/errors.ts";
import { endLsnOf, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { requireSameCluster } from "../wal/page.ts";
import type { RecordReader } from "../wal/record.ts";
import { previousLsnOf } from "../wal/record_header.ts";
import { Rmgr, XlogOp } from "../wal/rmgr.ts";
import { segmentName } from "../wal/segment_name.ts";

export class MirrorSequence {
  /** Where the WAL being read starts. */
  startLsn: Lsn = 0n;
  #current: Mirror | undefined;
  readonly #waiting: Mirror[];

  constructor(mirrors: readonly Mirror[]) {
    this.#waiting = [...mirrors];
    for (const mirror of mirrors) mirror.reviewCatalogFiles();
  }

  get mirrors(): Mirror[] {
    return this.#current ? [this.#current, ...this.#waiting] : this.#waiting;
  }

  /** The mirror that takes over next. */
  get upcoming(): Mirror | undefined {
    return this.#waiting[0];
  }

  /** The mirror of the latest point in the WAL. */
  get newest(): Mirror {
    return this.mirrors.at(-1)!;
  }

  /** Checks the first batch against what is known, and returns the stand-in. */
  begin({ cluster, startLsn, timeline }: WalBatch): Mirror {
    this.startLsn = startLsn;
    const { upcoming } = this;
    if (upcoming) requireSameCluster(upcoming.cluster, cluster, "the catalog", { lsn: startLsn });
    if (upcoming && upcoming.lsn < startLsn) {
      const needed = segmentName(upcoming.timeline ?? timeline, upcoming.lsn, cluster.segmentBytes);
      throw new WalsieveError(
        "CATALOG_WAL_MISSING",
        `The catalog is as of ${formatLsn(upcoming.lsn)}, but the WAL starts later, ` +
          "so changes to it in between would be missed",
        `Give the WAL from segment ${needed} on, or take a new snapshot and read the WAL from there on`,
        { lsn: startLsn },
      );
    }
    this.#current = new Mirror({ cluster, lsn: startLsn, isComplete: false, scope: "none" });
    this.#current.rule.fallback = this.#waiting.at(-1)?.rule;
    if (upcoming) this.#current.transactions.walLevel = upcoming.transactions.walLevel;
    return this.#current;
  }

  /** Switches to the upcoming mirror, whose first record is this one. */
  handOver(record: RecordReader): Mirror {
    const next = this.#waiting.shift()!;
    const mismatch = historyMismatch(next, record);
    if (mismatch) {
      throw new WalsieveError(
        "WAL_TIMELINE",
        `The catalog comes from another line of history: ${mismatch}`,
        "Use a catalog from before the timelines parted, or take a new snapshot and read the WAL from there on",
      );
    }
    // The snapshot cannot know what open transactions did before the WAL that it read.
    for (const [subxid, top] of this.#current?.transactions.tops ?? []) {
      next.transactions.tops.set(subxid, top);
    }
    for (const [xid, activity] of this.#current?.rule.activity ?? []) {
      next.rule.activity.set(xid, activity);
    }
    next.rule.fallback = this.upcoming?.rule;
    this.#current = next;
    return next;
  }

  /** Records that the current mirror has taken the whole batch. */
  passed(batch: WalBatch): void {
    const last = batch.positions[batch.positions.length - 1] as number | undefined;
    if (last === undefined || !this.#current) return;
    this.#current.lsn = endLsnOf(batch);
    this.#current.previousLsn = batch.startLsn + BigInt(last);
    this.#current.timeline = batch.timeline;
  }
}

/** Says why a record cannot be the first after a mirror's last, if it cannot. */
function historyMismatch(mirror: Mirror, record: RecordReader): string | undefined {
  if (mirror.previousLsn === undefined) {
    // Only a stopped data directory has no last record. It ends just before its last checkpoint.
    const isShutdown = record.lsn === mirror.lsn && record.is(Rmgr.xlog, XlogOp.checkpointShutdown);
    return isShutdown || !mirror.isComplete
      ? undefined
      : `expected its shutdown checkpoint at ${formatLsn(mirror.lsn)}, found another record`;
  }
  const previous = previousLsnOf(record.batch, record.index);
  return previous === mirror.previousLsn
    ? undefined
    : `expected the record before this one at ${formatLsn(mirror.previousLsn)}, ` +
      `found ${formatLsn(previous)}`;
}
