// `stream --startpos`: whether a state can serve a position that the consumer has kept, and from where.

import { usageError, WalsieveError } from "../../base/errors.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../../wal/lsn.ts";
import type { Progress, RestartPoint } from "../../run/cursor.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import { type PipeOutput, SAVED_PIPE } from "./saved.ts";

/** The cursor's record of standard output. A state that has none gets it from its last commit. */
export function pipeOutputOf(progress: Progress): PipeOutput {
  const { doneLsn } = progress;
  const pipe = SAVED_PIPE.in(progress);
  if (pipe) return pipe;
  const lastLsn = SAVED_CHANGES.in(progress)?.lastCommitLsn;
  return { resumeLsn: lastLsn === undefined ? doneLsn : lastLsn + 1n, repeatableFromLsn: doneLsn };
}

/** Whether lines that count as delivered must be made again from the WAL. */
export function isRewind(progress: Progress, startLsn: Lsn): boolean {
  return startLsn < minLsn(pipeOutputOf(progress).resumeLsn, progress.doneLsn);
}

/**
 * The restart point from which every commit at or after `startLsn` comes out whole.
 *
 * @param canRewind False with a shadow, which no longer has the values of delivered lines.
 */
export function startPointFor(progress: Progress, startLsn: Lsn, canRewind: boolean): RestartPoint {
  const { points, doneLsn } = progress;
  if (!SAVED_CHANGES.in(progress)) throw noEarlierRun();
  if (!isRewind(progress, startLsn)) return points[0];
  const { resumeLsn, repeatableFromLsn } = pipeOutputOf(progress);
  const rewindLsn = canRewind ? maxLsn(repeatableFromLsn, points.at(-1)!.safeLsn) : doneLsn;
  if (startLsn >= rewindLsn) return points.find(({ safeLsn }) => safeLsn <= startLsn)!;
  const earliest = formatLsn(minLsn(resumeLsn, rewindLsn));
  throw new WalsieveError(
    "STATE_INVALID",
    `Expected a --startpos from ${earliest} on, found ${formatLsn(startLsn)}. This state can no ` +
      "longer give the commits between the two",
    `Pass --startpos ${earliest} to do without them, or start afresh with --initial-load`,
  );
}

export function noEarlierRun(): WalsieveError {
  return usageError(
    "--startpos resumes an earlier run, but no run with this state has become ready",
    "Leave out --startpos, and pass --initial-load if the consumer needs the rows that exist",
  );
}

/** A mistyped position would otherwise pass over commits in silence. */
export function requireReached(startLsn: Lsn, serverLsn: Lsn): void {
  if (startLsn <= serverLsn) return;
  throw usageError(
    `Expected a --startpos up to the source's position, ${formatLsn(serverLsn)}, found ` +
      formatLsn(startLsn),
    "Pass the position that the consumer has kept, or leave out --startpos",
  );
}

/** Explains a gap that was met while going back, since the slot keeps only undelivered WAL. */
export function walGone(gap: WalsieveError): WalsieveError {
  return new WalsieveError(
    gap.code,
    `--startpos lies before the WAL that the slot keeps. ${gap.message}`,
    "Pass --archive with a folder that has this WAL, or leave out --startpos to do without it",
    gap.position,
  );
}
