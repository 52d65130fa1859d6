// `walsieve filter`: a run of segments in, filtered segments out.

import type { FilePlan, RunPlan } from "../archive/plan.ts";
import { RunReader } from "../archive/run_reader.ts";
import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { WalsieveError } from "../base/errors.ts";
import { Classifier } from "../classify/classifier.ts";
import { Rewriter } from "../sieve/rewriter.ts";
import { type Stats, Tally } from "../sieve/tally.ts";
import { firstRecordFrom, recordsFrom, type WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { EarlierOutput } from "../destinations/segments/earlier_output.ts";
import { clip } from "../sources/clip.ts";
import { type InputOptions, planInput, type Span } from "./input.ts";
import { type Access, accessOf, PRIVATE } from "../destinations/segments/output_access.ts";
import {
  OutputFolder,
  replaceableFile,
  requireNotInput,
  STANDARD_INPUT,
} from "../destinations/segments/output_folder.ts";
import {
  SegmentSink,
  type SegmentSinkOptions,
  tooManyForManifest,
} from "../destinations/segments/segment_writer.ts";

export interface FilterJob extends InputOptions, KeepOptions {
  outDir?: string;
  /** Who may read the output. By default, those who may read the input. */
  access?: Access;
  /** Takes the output if there is no `outDir`. The bytes are valid until it returns. */
  write?: (bytes: Uint8Array) => void | Promise<void>;
  /** Where `write` puts the output, if that could be one of the inputs. */
  writePath?: string;
  /** A path for the only segment's manifest, or whether each segment in `outDir` gets one. */
  manifest: string | boolean;
  force?: boolean;
  keepToast?: boolean;
  loadCatalog?: () => Promise<Mirror>;
}

export interface FilterResult {
  readonly stats: Stats;
  /** The WAL that was written. Undefined if none was. */
  readonly span?: Span;
  readonly segmentCount: number;
  readonly copiedCount: number;
  /** How many earlier siblings were read to learn the catalogs' files. */
  readonly siblingCount: number;
  readonly hasCatalog: boolean;
  /** With a state folder, the first segment that waits for the end of its last record. */
  readonly held?: string;
}

/** Where a filter with a state folder goes on from. */
export interface Resumption {
  /** The mirrors have taken the records before this. */
  readonly resumeLsn: Lsn;
  readonly windowStart: Lsn;
  onBatch(batch: WalBatch): void;
}

export async function filter(job: FilterJob): Promise<FilterResult> {
  const catalog = await job.loadCatalog?.();
  const plan = await planInput(job, catalog);
  return await filterRun(job, plan, new RunReader(plan, job), catalog ? [catalog] : []);
}

export async function filterRun(
  job: FilterJob,
  plan: RunPlan,
  reader: RunReader,
  mirrors: readonly Mirror[],
  resumption?: Resumption,
): Promise<FilterResult> {
  const { files, before, extras } = filesOf(plan);
  const seededFiles = mirrors.at(-1)?.seededFiles ?? 0;
  // A segment with nothing before it is filtered to be looked at. No standby could replay it.
  const toleratesLoss = files.length === 1 && before.length === 0 && mirrors.length === 0 &&
    !resumption;
  const classifier = new Classifier({ ...job, mirrors, toleratesLoss });
  const nameOf = namerOf(reader, !resumption);
  const sink = await openSink(job, plan, { seededFiles, nameOf });
  const earlier = job.outDir === undefined ? undefined : new EarlierOutput({
    folder: job.outDir,
    overwrites: job.force ?? false,
    nameOf: (lsn, { timeline, cluster }) => nameOf(lsn, timeline, cluster.segmentBytes, true),
    onWarning: job.onWarning,
  });
  const rewriter = new Rewriter();
  const tally = new Tally();
  let span: Span | undefined;
  let endsInSegment = false;
  try {
    for await (const whole of reader.batches()) {
      const batch = classifier.classify(
        resumption ? recordsFrom(whole, resumption.resumeLsn) : whole,
      );
      resumption?.onBatch(whole);
      const [from, to] = clip(
        batch,
        resumption?.windowStart ?? reader.windowStart,
        reader.windowEnd,
      );
      if (from >= to) continue;
      earlier?.keepAgain(batch, span?.startLsn ?? from);
      const output = rewriter.rewrite(batch);
      tally.add(batch, firstRecordFrom(batch, from), firstRecordFrom(batch, to));
      span = { major: batch.cluster.major, startLsn: span?.startLsn ?? from, endLsn: to };
      endsInSegment = segmentStart(to, batch.cluster.segmentBytes) !== to;
      if (sink) await sink.write(batch, output, from, to);
      if (job.outDir === undefined) {
        await job.write?.(
          output.subarray(Number(from - batch.startLsn), Number(to - batch.startLsn)),
        );
      }
    }
    if (endsInSegment && !reader.isHoldingBack) await sink?.finishPartial();
  } catch (error) {
    throw reader.locate(error);
  } finally {
    await sink?.close();
  }
  return {
    stats: tally.stats(seededFiles),
    span,
    segmentCount: sink?.count ?? 0,
    copiedCount: job.outDir === undefined ? 0 : extras.length,
    siblingCount: resumption ? 0 : before.length,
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

function namerOf(reader: RunReader, keepsNames: boolean): SegmentSinkOptions["nameOf"] {
  return (lsn, timeline, segmentBytes, isWhole) => {
    const file = reader.fileAt(lsn);
    const keepsName = file?.kind === "segment" || (file?.isSingle && keepsNames);
    const name = keepsName ? file.name : segmentName(timeline, lsn, segmentBytes);
    return !isWhole || (file?.isPartial && file.isSingle !== false) ? `${name}.partial` : name;
  };
}

async function openSink(
  { outDir, writePath, manifest, force = false, inputs, access }: FilterJob,
  plan: RunPlan,
  { seededFiles, nameOf }: Pick<SegmentSinkOptions, "seededFiles" | "nameOf">,
): Promise<SegmentSink | undefined> {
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
  if (outDir === undefined && typeof manifest !== "string") return undefined;
  access ??= inputAccess(plan);
  const folder = outDir === undefined
    ? undefined
    : await OutputFolder.open(outDir, named, force, access);
  // A standby asks for a timeline's history before its segments.
  for (const file of extras) await folder?.copy(file);
  return new SegmentSink({ folder, manifest, access, seededFiles, nameOf });
}
