// What the commands that read files have in common.

import { planRun, type RunPlan } from "../archive/plan.ts";
import { findWal } from "../archive/repositories/find_archive.ts";
import type { RunOptions } from "../archive/run_reader.ts";
import type { WarningHandler } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { Pipeline } from "../run/pipeline.ts";
import type { Run, StageNeeds } from "../run/stage.ts";
import { clip } from "../sources/clip.ts";
import type { FileSource } from "../sources/file_source.ts";
import type { Lsn } from "../wal/lsn.ts";

/** How a command reads its WAL. */
export interface InputOptions extends Omit<RunOptions, "holdsBack"> {
  inputs: readonly string[];
  siblings?: boolean;
  timeline?: number;
}

/** The WAL that a command has dealt with. */
export interface WalRange {
  readonly major: number;
  readonly startLsn: Lsn;
  readonly endLsn: Lsn;
}

export interface FileRun {
  readonly source: FileSource;
  readonly mirrors: readonly Mirror[];
  readonly onWarning?: WarningHandler;
  readonly needs?: StageNeeds;
  /** Adds a destination's stages, which get each batch before `visit` does. */
  open?(run: Run): unknown;
  /** Gets each batch that has WAL of the named files, with the bounds of that WAL. */
  visit?(batch: ClassifiedBatch, from: Lsn, to: Lsn): void;
}

export async function planInput(
  options: InputOptions,
  catalog: Mirror | undefined,
): Promise<RunPlan> {
  const inputs = await findWal(options.inputs, catalog?.cluster.systemId);
  return await planRun(inputs, { ...options, catalog, neededFrom: catalog?.lsn });
}

/** Runs the pipeline to the end of the files. The range is undefined if they have no WAL. */
export async function runOverFiles(job: FileRun): Promise<{ run: Run; range?: WalRange }> {
  const { source, mirrors, needs, onWarning = () => {} } = job;
  let range: WalRange | undefined;
  const write = (batch: ClassifiedBatch): undefined => {
    const part = clip(batch, source.reader);
    if (!part) return;
    range = { major: batch.cluster.major, startLsn: range?.startLsn ?? part[0], endLsn: part[1] };
    job.visit?.(batch, ...part);
  };
  const run = new Pipeline({ source, mirrors, log: { info() {}, warn: onWarning } });
  await run.run(async () => {
    await job.open?.(run);
    run.add({ needs, write, prepare: () => ({}) });
  });
  return { run, range };
}
