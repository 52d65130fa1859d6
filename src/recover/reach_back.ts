// Makes a catalog serve commits that are older than it is, and says how far back it does.

import type { FilePlan } from "../archive/plan.ts";
import { type Log, WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { CommitRange } from "../decode/decode_options.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { formatTime } from "../wal/time.ts";
import type { Obstacle } from "./rewind/obstacles.ts";
import { chooseRedoPoint, hasStart, type Wanted } from "./rewind/redo_point.ts";
import { rewind } from "./rewind/rewind.ts";
import { firstTimeFrom, type WalSpan } from "./wal_span.ts";

export interface Reach {
  readonly catalog: Mirror;
  readonly isRewound: boolean;
  /** Where the WAL starts that is needed. */
  readonly neededLsn: Lsn;
  /** Whether the span starts before the range does. */
  readonly reachesStart: boolean;
  /** Set if earlier commits may be wanted than the catalog serves. */
  readonly limit?: Limit;
}

export interface Limit {
  /** Commits from here on are served. */
  readonly lsn: Lsn;
  readonly obstacle?: Obstacle;
  /** Whether a commit in the range is known to come before it. */
  readonly cutsRange: boolean;
}

/** @param span It has the catalog's last record. */
export async function reachBack(span: WalSpan, later: Mirror, wanted: Wanted): Promise<Reach> {
  const choice = await chooseRedoPoint(span, later, wanted);
  const { checkpoint, firstCommitLsn, reachesStart, neededLsn = span.startLsn } = choice;
  const { catalog, obstacle, shortOnesEndLsn = 0n } = checkpoint
    ? await rewind(later, span, checkpoint)
    : { catalog: later };
  const reach = { catalog, isRewound: catalog !== later, neededLsn, reachesStart };
  const cutsRange = firstCommitLsn !== undefined && firstCommitLsn < catalog.lsn;
  if (choice.isSufficient && !cutsRange) return reach;
  // A range is best begun after the transactions that straddle the catalog's point.
  const lsn = wanted.xids?.length ? catalog.lsn : maxLsn(catalog.lsn, shortOnesEndLsn);
  return { ...reach, limit: { lsn, obstacle, cutsRange } };
}

/** What the named files of a plan make of a range: their siblings give no commits. */
export function rangeWithin(range: CommitRange, plan: FilePlan): CommitRange {
  const { before, files, after } = plan;
  return {
    ...range,
    startLsn: hasStart(range) || before.length === 0 ? range.startLsn : files[0].lsn,
    endLsn: range.endLsn ?? (after.length > 0 ? after[0].lsn - 1n : undefined),
  };
}

/** Tells the user from when on commits are covered. */
export async function reportLimit(
  span: WalSpan,
  limit: Limit,
  log: Log,
  isAfterGap: boolean,
): Promise<void> {
  const subject = isAfterGap ? "After the gap, commits" : "Commits";
  const { cause, remedy } = explain(limit);
  log.info(
    "coverage",
    `${subject} are covered from ${await describePoint(span, limit.lsn)}, since ${cause}. ` +
      `For earlier ones, ${remedy}`,
  );
}

/**
 * The error for a range with commits that the catalog cannot be taken back to.
 *
 * @param canStartLater False if transactions were asked for by xid, so that a later start is no help.
 */
export async function beyondLimit(
  span: WalSpan,
  limit: Limit,
  canStartLater: boolean,
): Promise<WalsieveError> {
  const { cause, remedy } = explain(limit);
  const otherWay = canStartLater ? `, or start at ${formatLsn(limit.lsn)}` : "";
  return new WalsieveError(
    "CATALOG_TOO_NEW",
    `The catalog can be taken back only to ${await describePoint(span, limit.lsn)}, since ` +
      `${cause}. Commits that were asked for are older`,
    `${remedy[0].toUpperCase()}${remedy.slice(1)}${otherWay}`,
    { lsn: limit.lsn },
  );
}

async function describePoint(span: WalSpan, lsn: Lsn): Promise<string> {
  const time = await firstTimeFrom(span, lsn);
  return formatLsn(lsn) + (time === undefined ? "" : ` (${formatTime(time)})`);
}

function explain({ obstacle }: Limit): { cause: string; remedy: string } {
  const olderCatalog = "use a snapshot or base backup from before that";
  switch (obstacle?.kind) {
    case "rewritten":
      return {
        cause: `transaction ${obstacle.xid} rewrote a system catalog, as VACUUM FULL does`,
        remedy: olderCatalog,
      };
    case "moved":
      return { cause: "the database was moved to another tablespace", remedy: olderCatalog };
    case "noImage":
      return {
        cause: "the catalogs were changed before that with full_page_writes=off",
        remedy: olderCatalog,
      };
    case "open":
      return {
        cause: `transaction ${obstacle.xid} changed definitions, and began before the WAL's ` +
          "first checkpoint",
        remedy: "give the WAL from a checkpoint before it began",
      };
    default:
      return {
        cause: "the WAL has no earlier checkpoint to start from",
        remedy: "give an archive with earlier WAL",
      };
  }
}
