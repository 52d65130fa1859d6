// Keeps track of the files of an archive that grows, and of the line of history to follow in it.

import { WalsieveError } from "../base/errors.ts";
import { exists } from "../fs/files.ts";
import { isRemote } from "../store/store.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { historyName, parseSegmentName } from "../wal/segment_name.ts";
import { ArchiveWatch } from "./archive_watch.ts";
import { chooseTimeline, type TimelineOptions } from "./choose_timeline.ts";
import { segmentOn, segmentsByName } from "./gap_filler.ts";
import { LineOfHistory } from "./line_of_history.ts";
import { type ArchiveFile, recognizeFile } from "./listing.ts";
import { isUnwritten, type SegmentFile } from "./segment_file.ts";
import { type TimelineEntry, timelineOfSegment } from "./timelines.ts";

export class GrowingArchive {
  /** The file that lies furthest on, of those that belong to the line or may prove to. */
  last: SegmentFile | undefined;
  readonly #options: TimelineOptions;
  #segments = new Map<string, SegmentFile>();
  /** The timelines that had segments when the line was chosen. */
  #knownTimelines: string | undefined;
  readonly #watch: ArchiveWatch;
  /** The listing that the other members reflect. */
  #listed: readonly ArchiveFile[] | undefined;

  /** @param timelines The line so far, or none if that is not known. */
  constructor(
    readonly folder: string,
    readonly cluster: ClusterInfo,
    public timelines: readonly TimelineEntry[],
    options: TimelineOptions,
    signal: AbortSignal,
  ) {
    this.#watch = new ArchiveWatch(folder, signal);
    this.#options = options;
  }

  get isListingDue(): boolean {
    return this.#watch.isDue;
  }

  /**
   * Lists the folder, and chooses the line again if there is a new timeline.
   *
   * @param nextLsn The segment that is wanted next, if the files before it need no fresh look.
   */
  async list(readLsn: Lsn, nextLsn?: Lsn): Promise<void> {
    const { segmentBytes } = this.cluster;
    const all = await this.#watch.list(nextLsn === undefined ? undefined : this.nameAt(nextLsn));
    if (all === this.#listed) return;
    const files = all
      .filter(({ kind, name }) => /^(segment|unknown)$/.test(kind) && /^[0-9A-F]{24}/.test(name))
      .map((file) => ({ ...file, ...parseSegmentName(file.name, segmentBytes) }))
      .sort((a, b) => Number(a.lsn - b.lsn));
    this.#segments = segmentsByName(files);
    const line = new LineOfHistory(this.cluster, all.filter(({ kind }) => kind === "history"));
    const current = this.timelines.at(-1)?.timeline ?? files.at(0)?.timeline;
    if (current === undefined) throw this.#empty();
    // As in PostgreSQL's recovery, a newer timeline counts only once its history file is there.
    const isPlaced = ({ timeline }: SegmentFile): boolean =>
      timeline <= current || line.hasHistory(timeline);
    await this.#chooseLine(line, [...this.#segments.values()].filter(isPlaced), current, readLsn);
    const ours = files.filter((file) =>
      !isPlaced(file) ||
      file.timeline === timelineOfSegment(this.timelines, file.lsn + BigInt(segmentBytes))
    );
    while (ours.length > 0 && await isUnwritten(ours.at(-1)!, this.cluster)) ours.pop();
    this.last = ours.at(-1);
    this.#listed = all;
  }

  /** The file of the segment that starts at `lsn`, as far as the last listing or a guess shows. */
  fileAt(lsn: Lsn): ArchiveFile | undefined {
    const name = this.nameAt(lsn);
    const listed = this.#segments.get(name);
    const { last } = this;
    if (!last || isRemote(last.path) || listed?.isPartial === false) return listed;
    // A new file is likely to be named like the last, which spares a listing.
    const guess = last.path.replace(last.name, name).replace(/\.partial$/, "");
    const path = [guess, `${guess}.partial`].find(exists);
    const file = path === undefined ? undefined : recognizeFile(path);
    return file?.name === name ? file : listed;
  }

  nameAt(lsn: Lsn): string {
    return segmentOn(this.timelines, lsn, this.cluster.segmentBytes);
  }

  /** For a reader that is held up at `lsn`: the name of the file that it lacks, if later WAL is there. */
  missingAt(lsn: Lsn): string | undefined {
    const { last } = this;
    if (!last || last.lsn < lsn) return undefined;
    if (last.timeline > this.timelines.at(-1)!.timeline) return historyName(last.timeline);
    return last.lsn > lsn ? this.nameAt(lsn) : undefined;
  }

  /** The choice is that of `changes`, so it may read many segments. */
  async #chooseLine(
    line: LineOfHistory,
    files: readonly SegmentFile[],
    current: number,
    readLsn: Lsn,
  ): Promise<void> {
    const known = [...new Set(files.map(({ timeline }) => timeline))].sort().join();
    if (known === this.#knownTimelines) return;
    const options = this.#options;
    const choose = (): Promise<number> =>
      chooseTimeline(line, files, options).catch((error) => {
        // Both lines have gone on, as after a restore drill. One that is past the fork keeps to its own.
        const fork = error?.code === "WAL_TIMELINE" ? error.position.lsn : undefined;
        if (!(fork < readLsn && readLsn > options.catalog!.lsn)) throw error;
        const timeline = timelineOfSegment(this.timelines, readLsn);
        const resumedAt = { lsn: readLsn - 1n, timeline };
        return chooseTimeline(line, files, { ...options, catalog: undefined, resumedAt });
      });
    const newest = files.length > 0 ? Math.max(current, await choose()) : current;
    const chosen = options.timeline ?? newest;
    const soFar = this.timelines.length > 0 ? this.timelines : [{ timeline: current, fromLsn: 0n }];
    const timelines = line.hasHistory(chosen)
      ? await line.timelines(files, chosen)
      : soFar.filter(({ timeline }) => timeline <= chosen);
    if (timelines.at(-1)?.timeline !== chosen) {
      const message = `Expected ${historyName(chosen)} in ${this.folder}, found none`;
      throw new WalsieveError("WAL_TIMELINE", message, "Restore it, or choose another --timeline");
    }
    this.timelines = timelines;
    this.#knownTimelines = known;
  }

  #empty(): WalsieveError {
    return new WalsieveError(
      "ARCHIVE_EMPTY",
      `Expected WAL segments in ${this.folder} to show the catalog's timeline, found none`,
      "Run again once a segment has been archived",
    );
  }
}
