// `walsieve filter --state`: one segment a call, with the same output as for the whole run.
//
// The state's restart point lies just before the last segment given, and its folder `held/` has
// a copy of the WAL from that point on. Each call goes on from there. So a segment whose last record
// is unfinished can wait for the next, a call can be repeated, and a new timeline can bring another
// version of the last segment, all without undoing anything.

import { findWal } from "../archive/repositories/find_archive.ts";
import { listFolder } from "../archive/listing.ts";
import { exists, folderOf } from "../fs/files.ts";
import { publishFile } from "../fs/pending_file.ts";
import { type FilePlan, planRun, streamAmong } from "../archive/plan.ts";
import { readInput } from "../archive/read_input.ts";
import type { SegmentFile } from "../archive/segment_file.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { WalsieveError, type Warning } from "../base/errors.ts";
import { keepOptionsOf, requireSameKept } from "../classify/kept_files.ts";
import { type Held, HeldSegments, START_AFRESH } from "../destinations/segments/held_segments.ts";
import { FileSource } from "../sources/file_source.ts";
import { endLsnOf, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { type FilterJob, type FilterResult, filterRun, inputAccess } from "./filter.ts";
import { runOverFiles } from "./input.ts";
import { commonAccess } from "../destinations/segments/output_access.ts";

type StateJob = FilterJob & { outDir: string; stateDir: string };

/** What the calls before this one have left, with the catalog added if it is new. */
interface State {
  readonly held: Held | undefined;
  readonly mirrors: readonly Mirror[];
}

export async function filterWithState(job: StateJob): Promise<FilterResult> {
  if (streamAmong(job.inputs) !== undefined) throw needsFiles();
  return await HeldSegments.using(job, async (store) => {
    const state = await loadState(job, store);
    const given = await planGiven(job, state);
    const result = await advance(job, store, state, given);
    for (const { path, name, kind } of given.extras) {
      const copy = `${store.folder}/${name}`;
      if (kind === "history" && (job.force || !exists(copy))) {
        await publishFile(copy, readInput(path));
      }
    }
    return result;
  });
}

/** Plans this call's inputs. Among several timelines, it follows that of the state or the catalog. */
async function planGiven(job: StateJob, { held, mirrors }: State): Promise<FilePlan> {
  const point = held ? { resumedAt: mirrors.at(-1) } : { catalog: mirrors.at(-1) };
  const inputs = await findWal(job.inputs, mirrors.at(-1)?.cluster.systemId);
  const given = await planRun(inputs, { ...job, ...point, siblings: false });
  if (given.stream !== undefined || given.files.some(({ isSingle }) => isSingle === false)) {
    throw needsFiles();
  }
  return given;
}

function needsFiles(): WalsieveError {
  const message = "--state needs each segment in a file of its own";
  return new WalsieveError("USAGE", message, "Name the files, as %p does");
}

/** Filters the held segments and the new ones, and saves the next restart point. */
async function advance(
  job: StateJob,
  store: HeldSegments,
  { held, mirrors }: State,
  given: FilePlan,
): Promise<FilterResult> {
  const { cluster } = given;
  if (cluster && mirrors.length > 0) {
    requireSameCluster(mirrors[0].cluster, cluster, "the state or catalog", {
      file: given.files[0].path,
    });
  }
  const fresh = given.files.filter((file) => !held || !isDone(job, file, cluster!, held));
  if (!cluster || fresh.length === 0) {
    const nothing = { ...given, cluster: undefined, files: [] };
    const access = job.access ?? inputAccess(given);
    return await filterRun({ ...job, access }, nothing, new FileSource(nothing, {}), mirrors);
  }
  const copies = held ? listFolder(store.folder) : [];
  const known = [...fresh, ...given.extras, ...copies.filter(({ kind }) => kind !== "unknown")];
  const timeline = job.timeline ?? fresh.at(-1)!.timeline;
  const all = await planRun(known.map(({ path }) => path), { timeline }) as FilePlan;
  const plan = { ...all, extras: given.extras };
  const resumeLsn = held ? mirrors[0].lsn : plan.files[0].lsn;
  const onWarning = (warning: Warning): void => {
    if (!held || warning.code !== "WAL_LEADING_FRAGMENT") job.onWarning?.(warning);
  };
  const source = new FileSource(plan, { ...job, holdsBack: true, onWarning, resumeLsn });
  const { reader } = source;
  reader.windowStart = minLsn(held?.unpublishedLsn ?? resumeLsn, fresh[0].lsn);
  // For each segment, the start of the batch that reaches into it: a point between two records.
  const entryPoints = new Map<Lsn, Lsn>();
  const size = BigInt(cluster.segmentBytes);
  const write = (batch: WalBatch): undefined => {
    const first = segmentStart(batch.startLsn + size - 1n, cluster.segmentBytes);
    for (let lsn = first; lsn < endLsnOf(batch); lsn += size) entryPoints.set(lsn, batch.startLsn);
  };
  // The held copies are private, and say nothing of who could read their originals.
  const givenAccess = inputAccess(given);
  const access = job.access ?? commonAccess(givenAccess, held?.heldAccess ?? givenAccess);
  const stage = { write, prepare: () => ({}) };
  const result = await filterRun({ ...job, access }, plan, source, mirrors, stage);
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
  const origin = { source: folderOf(fresh.at(-1)!.path), partial: job.partial };
  await store.save(next, await mirrorsAt(job, store, plan, lsn), needed, origin);
  return {
    ...result,
    held: reader.isHoldingBack ? reader.fileAt(unpublishedLsn)?.name : undefined,
  };
}

/** Whether the state has moved past a segment. It throws if no earlier call was given that segment. */
function isDone(
  { outDir, stateDir }: StateJob,
  file: SegmentFile,
  { segmentBytes }: ClusterInfo,
  { openLsn, timeline }: Held,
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

async function loadState(job: StateJob, store: HeldSegments): Promise<State> {
  const { stateDir: path, loadCatalog } = job;
  const { held, mirrors } = store.load();
  requireSameKept(
    held,
    job,
    path,
    `${START_AFRESH.toLowerCase()}, for a new --out-dir and standby`,
  );
  // An archive_command passes --catalog every time, but it is needed only once.
  if (!loadCatalog || mirrors.at(-1)?.isComplete) return { held, mirrors };
  const catalog = await loadCatalog();
  if (mirrors.length > 0 && catalog.lsn < mirrors[0].lsn) {
    const point = formatLsn(catalog.lsn);
    const message = `The catalog is as of ${point}, but the state has moved past that`;
    throw new WalsieveError("CATALOG_WAL_MISSING", message, "Take a new snapshot", { file: path });
  }
  return { held, mirrors: [...mirrors, catalog] };
}

/**
 * The mirrors as of `lsn`, the next restart point. That point is known only after filtering, which
 * takes the mirrors past it. So the saved ones are loaded again, and given the WAL up to it.
 */
async function mirrorsAt(
  job: StateJob,
  store: HeldSegments,
  plan: FilePlan,
  lsn: Lsn,
): Promise<readonly Mirror[]> {
  const { held, mirrors } = await loadState(job, store);
  const resumeLsn = held ? mirrors[0].lsn : plan.files[0].lsn;
  if (held && lsn === resumeLsn) return mirrors;
  const source = new FileSource(plan, { partial: job.partial, resumeLsn, stopLsn: lsn });
  const needs = { kept: { keepToast: job.keepToast, ...keepOptionsOf(job) } };
  const { run } = await runOverFiles({ source, mirrors, needs });
  // A mirror is of no more use once the one after it has come due.
  const saved = run.classifier.mirrors.filter((_, index, all) => !(all[index + 1]?.lsn <= lsn));
  saved[0].lsn = lsn;
  return saved;
}
