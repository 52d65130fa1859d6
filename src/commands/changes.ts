// `walsieve changes`: a run of segments in, its committed row changes out.

import { planRun, type RunPlan } from "../archive/plan.ts";
import type { Log } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { commitsLeftOut, walNeededFrom, warnOfEarlyEnd } from "../decode/coverage.ts";
import type { ChangeStage, ChangeSummary, FileOptions } from "../run/change_stage.ts";
import { Pipeline } from "../run/pipeline.ts";
import { FileSource, unbrokenFrom } from "../sources/file_source.ts";
import { type Lsn, minLsn } from "../wal/lsn.ts";
import { openChanges, type Wiring } from "./change_wiring.ts";
import type { InputOptions } from "./input.ts";

export interface ChangesJob extends Pick<Wiring, "output" | "decoding"> {
  readonly input: InputOptions;
  readonly catalog: Mirror;
  /** Which commits to give. */
  readonly commits: Omit<FileOptions, "windowStart" | "timeline">;
  readonly log: Log;
}

export interface ChangesResult extends ChangeSummary {
  /** The catalog's point, if the input has WAL from before it and no option says where to start. */
  readonly startsAtLsn?: Lsn;
  /** Where the named files start, if siblings before them were read too. */
  readonly windowStart?: Lsn;
}

export async function changes(job: ChangesJob): Promise<ChangesResult> {
  const { input, catalog, commits, output, log } = job;
  const catalogLsn = catalog.lsn;
  output.selection.choice?.bind(catalog, commits.database);
  const { plan, skipsEarlierWal } = await planChanges(job);
  const timeline = plan.stream === undefined ? plan.files.at(-1)?.timeline : undefined;
  const source = new FileSource(plan, {
    ...input,
    planAll: () => planRun(input.inputs, { ...input, timeline, onWarning: undefined }),
    // A record that starts before the WAL is before the catalog too, and the decoder speaks of those.
    onWarning: (warning) => warning.code !== "WAL_LEADING_FRAGMENT" && log.warn(warning),
  });
  // Siblings before the named files are read for what they share, and give no commits.
  const hasSiblings = plan.stream === undefined && plan.before.length > 0;
  const windowStart = hasSiblings ? source.reader.windowStart : undefined;
  const files = { ...commits, windowStart, timeline };
  const pipeline = new Pipeline({ source, mirrors: [catalog], endLsn: commits.endLsn, log });
  await output.check?.(pipeline.stopped);
  if (catalog.database !== undefined) output.checkCatalog?.(catalog);
  let stage!: ChangeStage;
  await pipeline.run(async (run) => {
    stage = await openChanges(run, { output, decoding: { ...job.decoding, files } });
  });
  warnOfEarlyEnd(source.reader.end?.lsn ?? pipeline.readLsn, commits.endLsn, log.warn);
  const { summary } = stage;
  const startsAtLsn = skipsEarlierWal || summary.hasEarlyCommits ? catalogLsn : undefined;
  if (startsAtLsn !== undefined && summary.transactions === 0) {
    log.warn(commitsLeftOut(startsAtLsn));
  }
  return { ...summary, startsAtLsn, windowStart };
}

/** WAL from before the catalog matters only for transactions that were under way when it was taken. */
async function planChanges(job: ChangesJob): Promise<{ plan: RunPlan; skipsEarlierWal?: boolean }> {
  const { input, catalog, commits: { startLsn, startTime, endLsn } } = job;
  const neededFrom = walNeededFrom(catalog);
  const plan = await planRun(input.inputs, { ...input, catalog, neededFrom, endLsn });
  if (plan.stream !== undefined) return { plan };
  const { files } = plan;
  const { segmentBytes } = catalog.cluster;
  const latestStart = minLsn(catalog.lsn, startLsn ?? catalog.lsn);
  const latest = files.findLast(({ lsn }) => lsn <= latestStart);
  // If all the WAL is from before the catalog, it is read, so that the user is told why nothing comes.
  if (!latest || latestStart >= latest.lsn + BigInt(segmentBytes)) return { plan };
  // What lies before an old gap is of no use, and the gap must not stop the run.
  const from = startTime === undefined ? neededFrom : 0n;
  const first = unbrokenFrom(files, segmentBytes, from, latestStart);
  if (first === 0) return { plan };
  return {
    plan: { ...plan, before: [], files: files.slice(first) },
    skipsEarlierWal: startLsn === undefined && startTime === undefined,
  };
}
