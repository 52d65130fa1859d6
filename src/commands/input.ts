// What the commands that read files have in common.

import { planRun, type RunPlan } from "../archive/plan.ts";
import type { RunOptions } from "../archive/run_reader.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Lsn } from "../wal/lsn.ts";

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
