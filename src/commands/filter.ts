// `walsieve filter`: a run of segments in, filtered segments out.

import type { FilePlan, RunPlan } from "../archive/plan.ts";
import { WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { type Access, accessOf, PRIVATE } from "../destinations/segments/output_access.ts";
import {
  OutputFolder,
  replaceableFile,
  requireNotInput,
  STANDARD_INPUT,
} from "../destinations/segments/output_folder.ts";
import {
  type SegmentNamer,
  type SegmentSinkOptions,
  tooManyForManifest,
} from "../destinations/segments/segment_writer.ts";
import { type SegmentOptions, SegmentStage } from "../destinations/segments/stage.ts";
import { type Stats, Tally } from "../sieve/tally.ts";
import { FileSource } from "../sources/file_source.ts";
import { firstRecordFrom } from "../wal/batch.ts";
import { segmentName } from "../wal/segment_name.ts";
import type { Stage } from "../run/stage.ts";
import { type InputOptions, planInput, runOverFiles, type WalRange } from "./input.ts";

export interface FilterJob extends InputOptions, SegmentOptions {
  /** Takes the output if there is no `outDir`. The bytes are valid until it returns. */
  write: (bytes: Uint8Array) => void;
  /** Where `write` puts the output, if that could be one of the inputs. */
  writePath?: string;
  loadCatalog?: () => Promise<Mirror>;
}

export interface FilterResult {
  readonly stats: Stats;
  /** The WAL that was written. Undefined if none was. */
  readonly range?: WalRange;
  readonly segmentCount: number;
  readonly copiedCount: number;
  /** How many earlier siblings were read to learn the catalogs' files. */
  readonly siblingCount: number;
  readonly hasCatalog: boolean;
  /** With a state folder, the first segment that waits for the end of its last record. */
  readonly held?: string;
}

export async function filter(job: FilterJob): Promise<FilterResult> {
  const catalog = await job.loadCatalog?.();
  const plan = await planInput(job, catalog);
  return await filterRun(job, plan, new FileSource(plan, job), catalog ? [catalog] : []);
}

/** @param stateStage With `--state`, the stage that follows the batches for it. */
export async function filterRun(
  job: FilterJob,
  plan: RunPlan,
  source: FileSource,
  mirrors: readonly Mirror[],
  stateStage?: Stage,
): Promise<FilterResult> {
  const { files, before, extras } = filesOf(plan);
  const { reader } = source;
  const seededFiles = mirrors.at(-1)?.seededFiles ?? 0;
  const nameOf: SegmentNamer = (lsn, timeline, segmentBytes) => {
    const file = reader.fileAt(lsn);
    const keepsName = file?.kind === "segment" || (file?.isSingle && !stateStage);
    const name = keepsName ? file.name : segmentName(timeline, lsn, segmentBytes);
    return file?.isPartial && file.isSingle !== false ? `${name}.partial` : name;
  };
  const target = {
    ...await openOutput(job, plan),
    pipe: { write: job.write, pending: undefined },
    window: reader,
    seededFiles,
    nameOf,
    // A segment with nothing before it is filtered to be looked at. No standby could replay it.
    toleratesLoss: files.length === 1 && before.length === 0 && mirrors.length === 0 && !stateStage,
    isHoldingBack: () => reader.isHoldingBack,
  };
  const tally = new Tally();
  let stage!: SegmentStage;
  const { range } = await runOverFiles({
    source,
    mirrors,
    onWarning: job.onWarning,
    open(run) {
      stage = new SegmentStage(run, job, target);
      run.add(stage);
      if (stateStage) run.add(stateStage);
    },
    visit: (batch, from, to) =>
      tally.add(batch, firstRecordFrom(batch, from), firstRecordFrom(batch, to)),
  });
  return {
    stats: tally.stats(seededFiles),
    range,
    segmentCount: stage.sink.count,
    copiedCount: job.outDir === undefined ? 0 : extras.length,
    siblingCount: before.length,
    hasCatalog: mirrors.some(({ isComplete }) => isComplete),
  };
}

function filesOf(plan: RunPlan): Omit<FilePlan, "cluster"> {
  return plan.stream === undefined ? plan : { files: [], before: [], after: [], extras: [] };
}

/** Who may read all the files of a plan. */
export function inputAccess(plan: RunPlan): Access {
  if (plan.stream !== undefined) return PRIVATE;
  return accessOf([...plan.files, ...plan.extras].map(({ path }) => path));
}

/** Refuses an output that would overwrite an input, opens the folder, and copies history files. */
async function openOutput(
  { outDir, writePath, manifest, force = false, inputs, access }: FilterJob,
  plan: RunPlan,
): Promise<Pick<SegmentSinkOptions, "folder" | "manifest" | "access">> {
  const { files, before, after, extras } = filesOf(plan);
  const named = plan.stream === "-"
    ? [STANDARD_INPUT]
    : [...files, ...extras].map(({ path }) => path);
  const read = [...named, ...[...before, ...after].map(({ path }) => path)];
  if (outDir === undefined && writePath !== undefined) requireNotInput(writePath, read);
  if (outDir === undefined && files.length === 0 && extras.length > 0) {
    throw new WalsieveError(
      "ARCHIVE_EMPTY",
      `${inputs[0]} holds no WAL`,
      "Pass --out-dir to have it copied",
    );
  }
  if (typeof manifest === "string") {
    if (files.length > 1) throw tooManyForManifest();
    manifest = replaceableFile(manifest);
    requireNotInput(manifest, read);
  }
  access ??= inputAccess(plan);
  const folder = outDir === undefined
    ? undefined
    : await OutputFolder.open(outDir, named, force, access);
  // A standby asks for a timeline's history before its segments.
  for (const file of extras) await folder?.copy(file);
  return { folder, manifest, access };
}
