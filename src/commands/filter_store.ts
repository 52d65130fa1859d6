// Reads, writes and locks the state folder of `walsieve filter --state`.

import { disk } from "../fs/disk.ts";
import { type FrameFormat, jsonFrame, readFrames, writeFrames } from "../fs/frame_file.ts";
import { ioError } from "../fs/io_error.ts";
import {
  FLAG,
  objectOf,
  optional,
  parseJson,
  shapeOf,
  UINT32,
  UINT64_TEXT,
} from "../base/json_shape.ts";
import { listFolder } from "../archive/listing.ts";
import { exists } from "../fs/files.ts";
import { PROCESS_ID, publishFile, removeLeftovers } from "../fs/pending_file.ts";
import { readInput } from "../archive/read_input.ts";
import type { SegmentFile } from "../archive/segment_file.ts";
import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { decodeMirror, encodeMirror } from "../seed/snapshot.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { segmentName } from "../wal/segment_name.ts";
import type { Access } from "../destinations/segments/output_access.ts";

export const START_AFRESH = "Start again with an empty state folder and a new snapshot";
const FORMAT: FrameFormat = {
  name: "walsieve filter state",
  version: 1,
  code: "STATE_INVALID",
  remedy:
    `${START_AFRESH}. Give it the old one's folder \`held\` as its first input, since the output may lack those segments`,
};

/** A state of version 0.1.0 has none of the optional members. */
export interface Progress extends Readonly<KeepOptions> {
  /** The first segment that can still be filtered. The mirror is as of a point at or before it. */
  readonly openLsn: Lsn;
  /** The first segment that has not been published. */
  readonly unpublishedLsn: Lsn;
  /** The newest timeline that has been given. */
  readonly timeline: number;
  readonly keepToast: boolean;
  /** Who could read the originals of the held segments that are still to be published. */
  readonly heldAccess?: Access;
}

const SAVED_PROGRESS = objectOf({
  openLsn: UINT64_TEXT,
  unpublishedLsn: UINT64_TEXT,
  timeline: UINT32,
  keepToast: FLAG,
  keepStatistics: optional(FLAG),
  keepLargeObjects: optional(FLAG),
  heldAccess: optional(objectOf({ mode: UINT32, gid: optional(UINT32) })),
  mirrorCount: shapeOf(
    "a count from 1 on",
    (value) => Number.isInteger(value) && Number(value) > 0,
  ),
});

export interface State {
  readonly progress: Progress | undefined;
  readonly mirrors: Mirror[];
}

export function statePath(stateDir: string): string {
  return `${stateDir}/state`;
}

export function readState(stateDir: string): State {
  const path = statePath(stateDir);
  return !exists(path)
    ? { progress: undefined, mirrors: [] }
    : readFrames(path, FORMAT, (nextFrame) => {
      const saved = parseJson<Record<keyof Progress | "mirrorCount", never>>(
        nextFrame(),
        SAVED_PROGRESS,
      );
      return {
        progress: {
          ...saved,
          openLsn: BigInt(saved.openLsn),
          unpublishedLsn: BigInt(saved.unpublishedLsn),
        },
        mirrors: Array.from({ length: saved.mirrorCount }, () => decodeMirror(nextFrame)),
      };
    });
}

/** The WAL is made durable before the state that needs it, and removed only after. */
export async function saveState(
  job: { stateDir: string; partial?: boolean },
  progress: Progress,
  mirrors: readonly Mirror[],
  files: readonly SegmentFile[],
  cluster: ClusterInfo,
): Promise<void> {
  const folder = `${job.stateDir}/held`;
  const needed = new Set<string>();
  for (const file of files) {
    const name = segmentName(file.timeline, file.lsn, cluster.segmentBytes) +
      (file.isPartial ? ".partial" : "");
    const path = `${folder}/${name}`;
    needed.add(path);
    if (file.path !== path) {
      await publishFile(path, readInput(file.path, { partial: file.isPartial || job.partial }));
    }
  }
  const { openLsn, unpublishedLsn } = progress;
  const head = {
    ...progress,
    openLsn: `${openLsn}`,
    unpublishedLsn: `${unpublishedLsn}`,
    mirrorCount: mirrors.length,
  };
  function* frames(): Generator<Uint8Array> {
    yield jsonFrame(head);
    for (const mirror of mirrors) yield* encodeMirror(mirror);
  }
  await writeFrames(statePath(job.stateDir), FORMAT, frames());
  for (const { path, kind } of listFolder(folder)) {
    if (kind === "segment" && !needed.has(path)) disk.remove(path);
  }
}

/**
 * Waits for other calls, and returns what unlocks the folder. The lock file names its holder until
 * then, so a name found in it is that of a process which was killed and left temporary files.
 */
export async function lockFolder(
  { stateDir, outDir }: { stateDir: string; outDir: string },
): Promise<() => void> {
  const path = `${stateDir}/lock`;
  let file: Deno.FsFile | undefined;
  try {
    const lock = file = await Deno.open(path, { write: true, create: true, mode: 0o600 });
    await lock.lock(true);
    const killed = Deno.readTextFileSync(path);
    for (const folder of killed ? [stateDir, `${stateDir}/held`, outDir] : []) {
      removeLeftovers(folder, killed);
    }
    lock.writeSync(new TextEncoder().encode(PROCESS_ID));
    return () => {
      lock.truncateSync(0);
      lock.close();
    };
  } catch (error) {
    file?.close();
    throw ioError(error, "lock", stateDir);
  }
}
