// `walsieve filter --state`: one segment a call, with the same output as for the whole run.
//
// The state folder holds the mirror as of a point just before the last segment given, and in `held/`
// a copy of the WAL from that point on. Each call goes on from there. So a segment whose last record
// is unfinished can wait for the next, a call can be repeated, and a new timeline can bring another
// version of the last segment, all without undoing anything.

import {
  type FrameFormat,
  jsonFrame,
  parseJsonFrame,
  readFrames,
  writeFrames,
} from "../archive/frame_file.ts";
import { ioError } from "../archive/io_error.ts";
import { exists, listFolder } from "../archive/listing.ts";
import { makeFolder, publishFile } from "../archive/pending_file.ts";
import { type FilePlan, planRun } from "../archive/plan.ts";
import { readInput } from "../archive/read_input.ts";
import { RunReader } from "../archive/run_reader.ts";
import type { SegmentFile } from "../archive/segment_file.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { decodeMirror, encodeMirror } from "../seed/snapshot.ts";
import { WalsieveError, type Warning } from "../errors.ts";
import { Classifier } from "../filter/classifier.ts";
import { endLsnOf, recordsBefore, recordsFrom, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { type FilterJob, type FilterResult, filterRun } from "./filter.ts";

const START_AFRESH = "Start again with an empty state folder and a new snapshot";
const FORMAT: FrameFormat = {
  name: "walsieve filter state",
  version: 1,
  code: "STATE_INVALID",
  remedy: START_AFRESH,
};

interface Progress {
  /** The first segment that can still be filtered. The mirror is as of a point at or before it. */
  readonly openLsn: Lsn;
  /** The first segment that has not been published. */
  readonly unpublishedLsn: Lsn;
  readonly keepToast: boolean;
}

interface State {
  readonly progress: Progress | undefined;
  readonly mirrors: Mirror[];
}

type StateJob = FilterJob & { outDir: string; stateDir: string };

export async function filterWithState(job: StateJob): Promise<FilterResult> {
  const given = await planRun(job.inputs, { ...job, siblings: false });
  if (given.stream !== undefined || given.files.some(({ isSingle }) => isSingle === false)) {
    throw new WalsieveError(
      "USAGE",
      "--state needs each segment in a file of its own",
      "Name the files, as %p does",
    );
  }
  await makeFolder(`${job.stateDir}/held`, 0o700);
  const lock = await lockFolder(job.stateDir);
  try {
    for (const { path, name, kind } of given.extras) {
      if (kind === "history") await publishFile(`${job.stateDir}/held/${name}`, readInput(path));
    }
    return await advance(job, given);
  } finally {
    lock.close();
  }
}

async function advance(job: StateJob, given: FilePlan): Promise<FilterResult> {
  const { progress, mirrors } = await loadState(job);
  const { cluster } = given;
  if (cluster && mirrors.length > 0) {
    requireSameCluster(mirrors[0].cluster, cluster, "the state or catalog", {
      file: given.files[0].path,
    });
  }
  const fresh = given.files.filter((file) => !progress || !isDone(job, file, progress));
  if (!cluster || fresh.length === 0) {
    const nothing = { ...given, cluster: undefined, files: [] };
    return await filterRun(job, nothing, new RunReader(nothing), mirrors);
  }
  const held = progress ? listFolder(`${job.stateDir}/held`).map(({ path }) => path) : [];
  const timeline = job.timeline ?? fresh.at(-1)!.timeline;
  const all = await planRun([...fresh.map(({ path }) => path), ...held], { timeline }) as FilePlan;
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
    for (
      let lsn = segmentStart(batch.startLsn + size - 1n, cluster.segmentBytes);
      lsn < endLsnOf(batch);
      lsn += size
    ) {
      entryPoints.set(lsn, batch.startLsn);
    }
  };
  const windowStart = earlier(progress?.unpublishedLsn ?? resumeLsn, fresh[0].lsn);
  const result = await filterRun(job, plan, reader, mirrors, { resumeLsn, windowStart, onBatch });
  const last = plan.files.at(-1)!;
  const unpublishedLsn = reader.isHoldingBack
    ? segmentStart(reader.end!.lsn, cluster.segmentBytes)
    : last.lsn + (last.isPartial ? 0n : size);
  const openLsn = earlier(unpublishedLsn, last.lsn);
  const entry = entryPoints.get(openLsn) ?? openLsn;
  const next = { openLsn, unpublishedLsn, keepToast: job.keepToast ?? false };
  await saveState(job, plan, cluster, next, entry > resumeLsn ? entry : resumeLsn);
  return {
    ...result,
    held: reader.isHoldingBack ? reader.fileAt(unpublishedLsn)?.name : undefined,
  };
}

/** Whether a segment is from before the state's point. It must then have been published. */
function isDone({ outDir }: StateJob, file: SegmentFile, { openLsn }: Progress): boolean {
  if (file.lsn >= openLsn) return false;
  if (file.isPartial || exists(`${outDir}/${file.name}`)) return true;
  throw new WalsieveError(
    "STATE_INVALID",
    `The state has moved on to ${formatLsn(openLsn)}, and this earlier segment is not in ${outDir}`,
    `If the source was taken back to an earlier point, or the output is lost: ${START_AFRESH.toLowerCase()}`,
    { file: file.path, lsn: file.lsn },
  );
}

async function loadState({ stateDir, keepToast = false, loadCatalog }: StateJob): Promise<State> {
  const path = `${stateDir}/state`;
  const { progress, mirrors }: State = !exists(path)
    ? { progress: undefined, mirrors: [] }
    : readFrames(path, FORMAT, (nextFrame) => {
      const saved = parseJsonFrame<Record<keyof Progress | "mirrorCount", never>>(nextFrame());
      return {
        progress: {
          ...saved,
          openLsn: BigInt(saved.openLsn),
          unpublishedLsn: BigInt(saved.unpublishedLsn),
        },
        mirrors: Array.from({ length: saved.mirrorCount }, () => decodeMirror(nextFrame)),
      };
    });
  if (progress && progress.keepToast !== keepToast) {
    const message = `This state was made ${progress.keepToast ? "with" : "without"} --keep-toast`;
    throw new WalsieveError(
      "STATE_INVALID",
      message,
      `Keep to that, or ${START_AFRESH.toLowerCase()}`,
      { file: path },
    );
  }
  // An archive_command passes --catalog every time, but it is needed only once.
  if (!loadCatalog || mirrors.at(-1)?.isComplete) return { progress, mirrors };
  const catalog = await loadCatalog();
  if (mirrors.length > 0 && catalog.lsn < mirrors[0].lsn) {
    const message = `The catalog is as of ${
      formatLsn(catalog.lsn)
    }, but the state has moved past that`;
    throw new WalsieveError("CATALOG_WAL_MISSING", message, "Take a new snapshot", { file: path });
  }
  return { progress, mirrors: [...mirrors, catalog] };
}

/** The WAL is made durable before the state that needs it, and removed only after. */
async function saveState(
  job: StateJob,
  plan: FilePlan,
  cluster: ClusterInfo,
  progress: Progress,
  lsn: Lsn,
): Promise<void> {
  const mirrors = await mirrorsAt(job, plan, lsn);
  const folder = `${job.stateDir}/held`;
  const needed = new Set<string>();
  for (
    const file of plan.files.filter((file) => file.lsn >= segmentStart(lsn, cluster.segmentBytes))
  ) {
    const name = segmentName(file.timeline, file.lsn, cluster.segmentBytes) +
      (file.isPartial ? ".partial" : "");
    const path = `${folder}/${name}`;
    needed.add(path);
    if (file.path !== path) {
      await publishFile(path, readInput(file.path, { partial: file.isPartial }));
    }
  }
  const { openLsn, unpublishedLsn } = progress;
  const head = {
    ...progress,
    openLsn: `${openLsn}`,
    unpublishedLsn: `${unpublishedLsn}`,
    mirrorCount: mirrors.length,
  };
  await writeFrames(
    `${job.stateDir}/state`,
    FORMAT,
    function* () {
      yield jsonFrame(head);
      for (const mirror of mirrors) yield* encodeMirror(mirror);
    }(),
  );
  for (const { path, kind } of listFolder(folder)) {
    if (kind !== "history" && !needed.has(path)) await Deno.remove(path);
  }
}

/** Filtering took the mirrors past the point to be saved, so the saved ones are brought up to it. */
async function mirrorsAt(job: StateJob, plan: FilePlan, lsn: Lsn): Promise<readonly Mirror[]> {
  const { progress, mirrors } = await loadState(job);
  const resumeLsn = progress ? mirrors[0].lsn : plan.files[0].lsn;
  if (progress && lsn === resumeLsn) return mirrors;
  const classifier = new Classifier({ mirrors, keepToast: job.keepToast });
  for await (const batch of new RunReader(plan, { partial: job.partial }).batches()) {
    classifier.classify(recordsBefore(recordsFrom(batch, resumeLsn), lsn));
    if (endLsnOf(batch) >= lsn) break;
  }
  // A stand-in that never took a record is of no use once the next mirror is due.
  const saved = classifier.mirrors.filter((_, index, all) => !(all[index + 1]?.lsn <= lsn));
  saved[0].lsn = lsn;
  return saved;
}

async function lockFolder(folder: string): Promise<Deno.FsFile> {
  try {
    const file = await Deno.open(`${folder}/lock`, { write: true, create: true, mode: 0o600 });
    await file.lock(true);
    return file;
  } catch (error) {
    throw ioError(error, "lock", folder);
  }
}

function earlier(a: Lsn, b: Lsn): Lsn {
  return a < b ? a : b;
}
