// `walsieve filter --state`: one segment a call, with the same output as for the whole run.
//
// The state folder holds the mirror as of a point just before the last segment given, and in `held/`
// a copy of the WAL from that point on. Each call goes on from there. So a segment whose last record
// is unfinished can wait for the next, a call can be repeated, and a new timeline can bring another
// version of the last segment, all without undoing anything.

import { listFolder } from "../archive/listing.ts";
import { exists } from "../fs/files.ts";
import { makeFolder, publishFile } from "../fs/pending_file.ts";
import { type FilePlan, planRun, streamAmong } from "../archive/plan.ts";
import { readInput } from "../archive/read_input.ts";
import { RunReader } from "../archive/run_reader.ts";
import type { SegmentFile } from "../archive/segment_file.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { WalsieveError, type Warning } from "../base/errors.ts";
import { Classifier } from "../classify/classifier.ts";
import { keepOptionsOf, requireSameKept } from "../classify/kept_files.ts";
import { endLsnOf, recordsBefore, recordsFrom, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { type FilterJob, type FilterResult, filterRun, inputAccess } from "./filter.ts";
import {
  lockFolder,
  type Progress,
  readState,
  saveState,
  START_AFRESH,
  type State,
  statePath,
} from "./filter_store.ts";
import { commonAccess } from "../destinations/segments/output_access.ts";

type StateJob = FilterJob & { outDir: string; stateDir: string };

export async function filterWithState(job: StateJob): Promise<FilterResult> {
  if (streamAmong(job.inputs) !== undefined) throw needsFiles();
  await makeFolder(`${job.stateDir}/held`, 0o700);
  const unlock = await lockFolder(job);
  try {
    const state = await loadState(job);
    const given = await planGiven(job, state);
    const result = await advance(job, state, given);
    for (const { path, name, kind } of given.extras) {
      const copy = `${job.stateDir}/held/${name}`;
      if (kind === "history" && (job.force || !exists(copy))) {
        await publishFile(copy, readInput(path));
      }
    }
    return result;
  } finally {
    unlock();
  }
}

/** Among several timelines, it follows a line of history that the state or the catalog is on. */
async function planGiven(job: StateJob, { progress, mirrors }: State): Promise<FilePlan> {
  const point = progress ? { resumedAt: mirrors.at(-1) } : { catalog: mirrors.at(-1) };
  const given = await planRun(job.inputs, { ...job, ...point, siblings: false });
  if (given.stream !== undefined || given.files.some(({ isSingle }) => isSingle === false)) {
    throw needsFiles();
  }
  return given;
}

function needsFiles(): WalsieveError {
  const message = "--state needs each segment in a file of its own";
  return new WalsieveError("USAGE", message, "Name the files, as %p does");
}

async function advance(
  job: StateJob,
  { progress, mirrors }: State,
  given: FilePlan,
): Promise<FilterResult> {
  const { cluster } = given;
  if (cluster && mirrors.length > 0) {
    requireSameCluster(mirrors[0].cluster, cluster, "the state or catalog", {
      file: given.files[0].path,
    });
  }
  const fresh = given.files.filter((file) => !progress || !isDone(job, file, cluster!, progress));
  if (!cluster || fresh.length === 0) {
    const nothing = { ...given, cluster: undefined, files: [] };
    const access = job.access ?? inputAccess(given);
    return await filterRun({ ...job, access }, nothing, new RunReader(nothing), mirrors);
  }
  const held = progress ? listFolder(`${job.stateDir}/held`) : [];
  const known = [...fresh, ...given.extras, ...held.filter(({ kind }) => kind !== "unknown")];
  const timeline = job.timeline ?? fresh.at(-1)!.timeline;
  const all = await planRun(known.map(({ path }) => path), { timeline }) as FilePlan;
  const plan = { ...all, extras: given.extras };
  const resumeLsn = progress ? mirrors[0].lsn : plan.files[0].lsn;
  const onWarning = (warning: Warning): void => {
    if (!progress || warning.code !== "WAL_LEADING_FRAGMENT") job.onWarning?.(warning);
  };
  const reader = new RunReader(plan, { ...job, holdsBack: true, onWarning });
  // By segment, the start of the batch that reaches into it. Batches start between records.
  const entryPoints = new Map<Lsn, Lsn>();
  const size = BigInt(cluster.segmentBytes);
  const onBatch = (batch: WalBatch): void => {
    const first = segmentStart(batch.startLsn + size - 1n, cluster.segmentBytes);
    for (let lsn = first; lsn < endLsnOf(batch); lsn += size) entryPoints.set(lsn, batch.startLsn);
  };
  const windowStart = minLsn(progress?.unpublishedLsn ?? resumeLsn, fresh[0].lsn);
  // The held copies are private, and say nothing of who could read their originals.
  const givenAccess = inputAccess(given);
  const access = job.access ?? commonAccess(givenAccess, progress?.heldAccess ?? givenAccess);
  const resumption = { resumeLsn, windowStart, onBatch };
  const result = await filterRun({ ...job, access }, plan, reader, mirrors, resumption);
  const last = plan.files.at(-1)!;
  const unpublishedLsn = reader.isHoldingBack
    ? segmentStart(reader.end!.lsn, cluster.segmentBytes)
    : last.lsn + (last.isPartial ? 0n : size);
  const openLsn = minLsn(unpublishedLsn, last.lsn);
  const entry = entryPoints.get(openLsn) ?? openLsn;
  const heldAccess = unpublishedLsn < fresh[0].lsn ? access : givenAccess;
  const next = {
    openLsn,
    unpublishedLsn,
    timeline: last.timeline,
    keepToast: job.keepToast ?? false,
    ...keepOptionsOf(job),
    heldAccess: reader.isHoldingBack ? heldAccess : undefined,
  };
  const lsn = maxLsn(entry, resumeLsn);
  const needed = plan.files.filter((file) => file.lsn >= segmentStart(lsn, cluster.segmentBytes));
  await saveState(job, next, await mirrorsAt(job, plan, lsn), needed, cluster);
  return {
    ...result,
    held: reader.isHoldingBack ? reader.fileAt(unpublishedLsn)?.name : undefined,
  };
}

/** Whether a segment is from before the state's point. It must then have been given already. */
function isDone(
  { outDir, stateDir }: StateJob,
  file: SegmentFile,
  { segmentBytes }: ClusterInfo,
  { openLsn, timeline }: Progress,
): boolean {
  if (file.lsn >= openLsn && file.timeline >= timeline) return false;
  const name = segmentName(file.timeline, file.lsn, segmentBytes);
  const isWaiting = file.lsn >= openLsn && exists(`${stateDir}/held/${name}`);
  if (file.isPartial || isWaiting || exists(`${outDir}/${name}`)) return true;
  throw new WalsieveError(
    "STATE_INVALID",
    `The state has moved on to ${formatLsn(openLsn)} on timeline ${timeline}, ` +
      `and this earlier segment is not in ${outDir}`,
    "If the source was taken back to an earlier point, or the output is lost: " +
      START_AFRESH.toLowerCase(),
    { file: file.path, lsn: file.lsn },
  );
}

async function loadState(job: StateJob): Promise<State> {
  const { stateDir, loadCatalog } = job;
  const path = statePath(stateDir);
  const { progress, mirrors } = readState(stateDir);
  requireSameKept(
    progress,
    job,
    path,
    `${START_AFRESH.toLowerCase()}, for a new --out-dir and standby`,
  );
  // An archive_command passes --catalog every time, but it is needed only once.
  if (!loadCatalog || mirrors.at(-1)?.isComplete) return { progress, mirrors };
  const catalog = await loadCatalog();
  if (mirrors.length > 0 && catalog.lsn < mirrors[0].lsn) {
    const point = formatLsn(catalog.lsn);
    const message = `The catalog is as of ${point}, but the state has moved past that`;
    throw new WalsieveError("CATALOG_WAL_MISSING", message, "Take a new snapshot", { file: path });
  }
  return { progress, mirrors: [...mirrors, catalog] };
}

/** Filtering took the mirrors past the point to be saved, so the saved ones are brought up to it. */
async function mirrorsAt(job: StateJob, plan: FilePlan, lsn: Lsn): Promise<readonly Mirror[]> {
  const { progress, mirrors } = await loadState(job);
  const resumeLsn = progress ? mirrors[0].lsn : plan.files[0].lsn;
  if (progress && lsn === resumeLsn) return mirrors;
  const classifier = new Classifier({ mirrors, keepToast: job.keepToast, ...keepOptionsOf(job) });
  for await (const batch of new RunReader(plan, { partial: job.partial }).batches()) {
    classifier.classify(recordsBefore(recordsFrom(batch, resumeLsn), lsn));
    if (endLsnOf(batch) >= lsn) break;
  }
  // A stand-in that never took a record is of no use once the next mirror is due.
  const saved = classifier.mirrors.filter((_, index, all) => !(all[index + 1]?.lsn <= lsn));
  saved[0].lsn = lsn;
  return saved;
}
