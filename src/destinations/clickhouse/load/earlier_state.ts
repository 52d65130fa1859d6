// Finds the tables that an earlier run has left without their rows, by choice or in version 0.1.0's way.

import type { Progress } from "../../../run/cursor.ts";
import { SAVED_LOAD } from "../../../run/saved_changes.ts";
import { SAVED_TABLES } from "../saved.ts";
import type { Source, Target } from "../target.ts";

/**
 * The roots that this run must load again.
 *
 * @param isInitial Whether it wants every chosen table whole.
 */
export function rootsLeftIncomplete(
  progress: Progress,
  targets: Iterable<Target>,
  isInitial: boolean,
): number[] {
  const saved = SAVED_TABLES.in(progress);
  if (!saved) return [];
  const isIncomplete = saved.isInitial === undefined
    ? incompleteInLedger(progress, isInitial)
    : (_: number, { lacksRows, load }: Source): boolean =>
      isInitial && !!lacksRows && (!load || !!load.isSeedOnly);
  return [...targets]
    .filter(({ sources }) =>
      Object.entries(sources).some(([oid, source]) => isIncomplete(Number(oid), source))
    )
    .map(({ oid }) => oid);
}

/** Version 0.1.0 loaded under one snapshot, ahead of the stream, and kept track of that in the cursor. */
function incompleteInLedger(
  progress: Progress,
  isInitial: boolean,
): (oid: number, source: Source) => boolean {
  const { whole = [], joined = [], copiesRows = false } = SAVED_LOAD.in(progress) ?? {};
  const [wholeOids, joinedOids] = [new Set(whole.map(([oid]) => oid)), new Set(joined)];
  return (oid, { shapeLsn = "0", lacksRows }) =>
    BigInt(shapeLsn) > progress.doneLsn || joinedOids.has(oid) ||
    (isInitial && (!copiesRows || !wholeOids.has(oid) || !!lacksRows));
}
