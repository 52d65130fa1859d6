// What the commands that read files have in common.

import { planRun, type RunPlan } from "../archive/plan.ts";
import type { RunOptions } from "../archive/run_reader.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { endLsnOf, type WalBatch } from "../wal/batch.ts";
import { type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";

/** How a command reads its WAL. */
export interface InputOptions extends Omit<RunOptions, "holdsBack"> {
  inputs: readonly string[];
  siblings?: boolean;
  timeline?: number;
}

/** The WAL that a command has dealt with. */
export interface Span {
  readonly major: number;
  readonly startLsn: Lsn;
  readonly endLsn: Lsn;
}

export function planInput(options: InputOptions, catalog: Mirror | undefined): Promise<RunPlan> {
  return planRun(options.inputs, { ...options, catalog, neededFrom: catalog?.lsn });
}

/** The part of a batch that lies in a window. It is empty unless the first is below the second. */
export function clip(batch: WalBatch, start: Lsn = 0n, end: Lsn | undefined): [Lsn, Lsn] {
  const batchEnd = endLsnOf(batch);
  return [maxLsn(start, batch.startLsn), minLsn(end ?? batchEnd, batchEnd)];
}
