// What `filter --state` keeps from call to call: a cursor, the mirror at its restart point, and in
// `held/` a copy of the WAL from that point on.

import { listFolder } from "../../archive/listing.ts";
import { readInput } from "../../archive/read_input.ts";
import type { SegmentFile } from "../../archive/segment_file.ts";
import { WalsieveError } from "../../base/errors.ts";
import { parseJson, UINT32, UINT64, v } from "../../base/json.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import { disk } from "../../fs/disk.ts";
import { exists } from "../../fs/files.ts";
import { type FrameFormat, readFrames } from "../../fs/frame_file.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { makeFolder, PROCESS_ID, publishFile, removeLeftovers } from "../../fs/pending_file.ts";
import { SAVED_LSN, SavedOutput } from "../../run/cursor.ts";
import { cursorIn, StateFolder } from "../../run/state_folder.ts";
import { decodeMirror } from "../../seed/snapshot.ts";
import { segmentName } from "../../wal/segment_name.ts";

export const START_AFRESH = "Start again with an empty state folder and a new snapshot";
const IF_DAMAGED = `${START_AFRESH}. Give it the old one's folder \`held\` as its first input, ` +
  "since the output may lack those segments";

const HELD = v.object({
  /** The first segment that can still be filtered. The restart point is at or before it. */
  openLsn: SAVED_LSN,
  /** The first segment that has not been published. */
  unpublishedLsn: SAVED_LSN,
  /** The newest timeline that has been given. */
  timeline: UINT32,
  keepToast: v.boolean(),
  /** Version 0.1.0 stored neither of these two. */
  keepStatistics: v.optional(v.boolean()),
  keepLargeObjects: v.optional(v.boolean()),
  /** Who could read the originals of the held segments that are still to be published. */
  heldAccess: v.optional(v.object({ mode: UINT32, gid: v.optional(UINT32) })),
  /** The position of a second saved mirror: a catalog that the WAL has not reached yet. */
  catalogLsn: v.optional(SAVED_LSN),
});
export type Held = v.InferOutput<typeof HELD>;
const SAVED_HELD = new SavedOutput("held", HELD);

/** Version 0.1.0 had no cursor. Its file `state` has a frame of JSON, and then the mirrors. */
const OLD_FORMAT: FrameFormat = {
  name: "walsieve filter state",
  version: 1,
  code: "STATE_INVALID",
  remedy: IF_DAMAGED,
};
const OLD_HEAD = v.object({
  ...HELD.entries,
  openLsn: UINT64,
  unpublishedLsn: UINT64,
  mirrorCount: v.pipe(UINT32, v.minValue(1)),
});

export class HeldSegments {
  readonly folder: string;

  private constructor(readonly state: StateFolder) {
    this.folder = `${state.path}/held`;
  }

  /** Waits for other calls, runs `work` on the locked state, and unlocks it. */
  static async using<Result>(
    { stateDir, outDir }: { stateDir: string; outDir: string },
    work: (held: HeldSegments) => Promise<Result>,
  ): Promise<Result> {
    // This is checked before the lock is taken too, since a daemon would never release it.
    refuseDaemonState(stateDir);
    const predatesCursor = exists(`${stateDir}/state`) || exists(`${stateDir}/held`);
    const state = await StateFolder.open(stateDir, { waits: true, predatesCursor });
    const lockPath = `${state.path}/lock`;
    const nameHolder = (name: string): void =>
      attemptIo("write", lockPath, () => Deno.writeTextFileSync(lockPath, name));
    try {
      refuseDaemonState(stateDir);
      const held = new HeldSegments(state);
      await makeFolder(held.folder, 0o700);
      // The lock file names its holder, so a name found there is that of a call which was killed.
      const killed = attemptIo("read", lockPath, () => Deno.readTextFileSync(lockPath));
      for (const folder of killed ? [held.folder, outDir] : []) removeLeftovers(folder, killed);
      nameHolder(PROCESS_ID);
      try {
        await held.#migrate();
        return await work(held);
      } finally {
        nameHolder("");
      }
    } finally {
      state.close();
    }
  }

  /** Reads the mirrors anew each time, oldest first. Before the first segment there is nothing. */
  load(): { held: Held | undefined; mirrors: Mirror[] } {
    const progress = this.state.cursor?.progress;
    return withRemedy(() => {
      const held = SAVED_HELD.in(progress);
      const lsns = held ? [progress!.points[0].lsn, held.catalogLsn] : [];
      const mirrors = lsns.flatMap((lsn) => lsn === undefined ? [] : this.state.loadMirror(lsn));
      return { held, mirrors };
    });
  }

  /** The WAL is made durable before the cursor that needs it, and removed only after. */
  async save(
    held: Held,
    mirrors: readonly Mirror[],
    files: readonly SegmentFile[],
    { source, partial }: { source: string; partial?: boolean },
  ): Promise<void> {
    const needed = new Set<string>();
    for (const file of files) {
      const name = segmentName(file.timeline, file.lsn, mirrors[0].cluster.segmentBytes);
      const path = `${this.folder}/${name}${file.isPartial ? ".partial" : ""}`;
      needed.add(path);
      if (file.path === path) continue;
      await publishFile(path, readInput(file.path, { partial: file.isPartial || partial }));
    }
    await this.#saveCursor(held, mirrors, source);
    for (const { path, kind } of listFolder(this.folder)) {
      if (kind === "segment" && !needed.has(path)) disk.remove(path);
    }
  }

  async #saveCursor(held: Held, mirrors: readonly Mirror[], source: string): Promise<void> {
    const { lsn, cluster: { systemId } } = mirrors[0];
    const newest = mirrors.at(-1)!;
    // A catalog that is as of the restart point itself replaces the mirror there.
    const catalogLsn = newest.lsn > lsn ? newest.lsn : undefined;
    const saved = catalogLsn === undefined ? [newest] : [mirrors[0], newest];
    for (const mirror of saved) await this.state.saveMirror(mirror);
    const progress = {
      database: "",
      doneLsn: held.unpublishedLsn,
      // The history files in `held/` have the earlier timelines.
      timelines: [{ timeline: held.timeline, fromLsn: held.openLsn }],
      points: [{ lsn, safeLsn: lsn, serial: 0 }],
      outputs: SAVED_HELD.of({ ...held, catalogLsn }),
    };
    const origin = { command: "filter", sourceKind: "files", source, systemId } as const;
    await this.state.save({ ...origin, fixed: {}, progress });
    this.state.keepMirrors(saved.map((mirror) => mirror.lsn));
  }

  /** The old file is removed last, so a migration that is killed is done again from the start. */
  async #migrate(): Promise<void> {
    const path = `${this.state.path}/state`;
    if (!exists(path)) return;
    const { held, mirrors } = readFrames(path, OLD_FORMAT, (nextFrame) => {
      const { mirrorCount, ...held } = parseJson(nextFrame(), OLD_HEAD);
      const mirrors = [];
      while (mirrors.length < mirrorCount) mirrors.push(decodeMirror(nextFrame));
      return { held, mirrors };
    });
    await this.#saveCursor(held, mirrors, this.folder);
    disk.remove(path);
    await disk.syncFolder(this.state.path);
  }
}

function refuseDaemonState(folder: string): void {
  const cursor = withRemedy(() => cursorIn(folder));
  if (!cursor || cursor.sourceKind === "files") return;
  throw new WalsieveError(
    "STATE_INVALID",
    `This state was made by \`${cursor.command}\` to follow its ${cursor.sourceKind}`,
    "Give --state another folder",
    { file: folder },
  );
}

/** The usual remedy for a damaged state is `walsieve drop`, which would lose the held segments. */
function withRemedy<Result>(read: () => Result): Result {
  try {
    return read();
  } catch (error) {
    // A state of a newer version is not damaged, and its remedy says so.
    const isDamage = error instanceof WalsieveError && error.code.endsWith("_INVALID") &&
      !error.remedy.includes("newer");
    if (!isDamage) throw error;
    throw new WalsieveError("STATE_INVALID", error.message, IF_DAMAGED, error.position);
  }
}

/** For `walsieve drop`. The server has been told that held segments are archived, and may have no copy. */
export function requireAllPublished(state: StateFolder): void {
  const folder = `${state.path}/held`;
  if (!exists(folder)) return;
  const progress = state.cursor?.progress;
  const held = SAVED_HELD.in(progress);
  // Without a cursor, nothing shows which segments have been published.
  let firstUnpublished = "";
  if (progress && held) {
    const { segmentBytes } = state.loadMirror(progress.points[0].lsn).cluster;
    firstUnpublished = segmentName(held.timeline, held.unpublishedLsn, segmentBytes);
  }
  // The first eight digits of a name are its timeline.
  const waiting = listFolder(folder).find(({ kind, name, isPartial }) =>
    kind === "segment" && !isPartial && name.slice(8) >= firstUnpublished.slice(8)
  );
  if (!waiting) return;
  throw new WalsieveError(
    "STATE_INVALID",
    `Expected every held segment to have been published, found ${waiting.name}, which the output may lack`,
    `Move ${folder} elsewhere, to give it to a new state as its first input. Then remove the ` +
      "state folder, which holds nothing on any server",
    { file: waiting.path },
  );
}
