// Where the store's files lie, and how they are put in order after a crash.

import { disk } from "../../fs/disk.ts";
import { namesIn } from "../../fs/files.ts";
import { removeLeftovers } from "../../fs/pending_file.ts";
import { type History, timelineOfSegment } from "../../archive/timelines.ts";
import { WalsieveError } from "../../base/errors.ts";
import { formatLsn, type Lsn, maxLsn } from "../../wal/lsn.ts";
import {
  historyName,
  parseSegmentName,
  segmentName,
  segmentStart,
} from "../../wal/segment_name.ts";
import { currentTimeline, historyFile } from "./history.ts";
import { type Account, giveTo, inspect, publishForAccount } from "./ownership.ts";
import { RESTORE_OR_REBUILD } from "./remedies.ts";

/** What the caller's durable cursor says of the store. */
export interface StorePosition {
  /** The start of a segment. Nothing before it is wanted. */
  readonly startLsn: Lsn;
  /** All before it is durable. What lies past it is thrown away. */
  readonly writtenLsn: Lsn;
  readonly releasedLsn: Lsn;
}

const FORK = ".fork";
const SEGMENT_FILE = /^[0-9A-F]{24}(\.fork)?$/;

export class SegmentFolders {
  readonly staged: string;
  readonly archive: string;
  readonly #size: bigint;

  constructor(
    folder: string,
    readonly segmentBytes: number,
    readonly account: Account | undefined,
    public history: History,
  ) {
    this.staged = `${folder}/staged`;
    this.archive = `${folder}/archive`;
    this.#size = BigInt(segmentBytes);
  }

  /** A staged segment is named for timeline 0, so that a timeline switch need not rename it. */
  stagedPath(lsn: Lsn): string {
    return `${this.staged}/${segmentName(0, lsn, this.segmentBytes)}`;
  }

  /**
   * A segment that holds a timeline switch gets a suffix, so that restore_command misses it and the
   * shadow streams it. Only streaming stores it under both timelines' names. The shadow needs both: it
   * looks for a prepared transaction's record under the name of the timeline that it is replaying.
   */
  archivePath(lsn: Lsn): string {
    const { timelines } = this.history;
    const start = segmentStart(lsn, this.segmentBytes);
    const end = start + this.#size;
    const timeline = timelineOfSegment(timelines, end) ?? timelines[0].timeline;
    const hasFork = timelines.some(({ fromLsn }) => start < fromLsn && fromLsn < end);
    return `${this.archive}/${segmentName(timeline, lsn, this.segmentBytes)}${hasFork ? FORK : ""}`;
  }

  /** Gives archived segments the names that the history now asks for, and lists where they start. */
  renameArchived(): Lsn[] {
    return this.#list(this.archive).map(({ path, lsn }) => {
      if (path !== this.archivePath(lsn)) disk.rename(path, this.archivePath(lsn));
      return lsn;
    });
  }

  /** Publishes the history files from a timeline on. The newest goes first: it needs no other. */
  async publishHistory(fromTimeline: number): Promise<void> {
    const { history } = this;
    const oldest = Math.max(fromTimeline, history.timelines[0].timeline, 2);
    for (let timeline = currentTimeline(history); timeline >= oldest; timeline--) {
      const path = `${this.archive}/${historyName(timeline)}`;
      await publishForAccount(path, historyFile(history, timeline)!, this.account);
    }
  }

  /** Makes the files agree with the cursor. Returns where the archive starts and ends. */
  async recover(position: StorePosition): Promise<{ startLsn: Lsn; publishedLsn: Lsn }> {
    const { writtenLsn, releasedLsn } = position;
    const size = this.#size;
    const early = this.#list(this.archive).find(({ lsn }) => lsn + size > releasedLsn);
    if (early) {
      throw new WalsieveError(
        "STATE_INVALID",
        `Expected the shadow's archive to end by ${formatLsn(releasedLsn)}, where the cursor ` +
          `is, found a segment that ends at ${formatLsn(early.lsn + size)}`,
        RESTORE_OR_REBUILD,
        { file: early.path },
      );
    }
    removeLeftovers(this.archive);
    const archived = new Set(this.renameArchived());
    const lastArchived = [...archived].reduce(maxLsn, -1n);
    const staged = new Set<Lsn>();
    for (const { path, lsn } of this.#list(this.staged)) {
      if (lsn >= writtenLsn || archived.has(lsn)) disk.remove(path);
      else if (lsn > lastArchived) staged.add(lsn);
      else {
        // A power cut can keep a later rename and lose an earlier one.
        disk.rename(path, this.archivePath(lsn));
        archived.add(lsn);
      }
    }

    // Pruning is not synced either, so segments from before a gap may have come back.
    let startLsn = segmentStart(writtenLsn + size - 1n, this.segmentBytes);
    const isHeld = (lsn: Lsn): boolean => staged.has(lsn) || archived.has(lsn);
    while (startLsn > position.startLsn && isHeld(startLsn - size)) startLsn -= size;
    const wasPruned = startLsn <= releasedLsn && [...staged].every((lsn) => lsn >= startLsn);
    if (startLsn > position.startLsn && !wasPruned) {
      throw damaged(this.stagedPath(startLsn - size), "a segment", "none");
    }
    const pathOf = (lsn: Lsn): string =>
      staged.has(lsn) ? this.stagedPath(lsn) : this.archivePath(lsn);
    for (const lsn of [...archived, ...staged]) {
      if (lsn < startLsn) disk.remove(pathOf(lsn));
      else this.#trim(pathOf(lsn), Math.min(this.segmentBytes, Number(writtenLsn - lsn)));
    }

    for (const name of namesIn(this.archive)) {
      const isAbandoned = name.endsWith(".history") &&
        parseInt(name, 16) > currentTimeline(this.history);
      if (isAbandoned) disk.remove(`${this.archive}/${name}`);
    }
    await this.publishHistory(0);
    await disk.syncFolder(this.archive);
    await disk.syncFolder(this.staged);
    return { startLsn, publishedLsn: lastArchived < startLsn ? startLsn : lastArchived + size };
  }

  #trim(path: string, wantedBytes: number): void {
    const { size, uid } = inspect(path)!;
    if (size < wantedBytes) throw damaged(path, `${wantedBytes} bytes`, `${size}`);
    if (uid !== this.account?.uid) giveTo(this.account, path);
    if (size === wantedBytes) return;
    const file = disk.open(path, { use: "update", mode: 0o600 });
    try {
      file.truncate(wantedBytes);
    } finally {
      file.close();
    }
  }

  #list(folder: string): { path: string; lsn: Lsn }[] {
    return namesIn(folder).filter((name) => SEGMENT_FILE.test(name)).map((name) => ({
      path: `${folder}/${name}`,
      lsn: parseSegmentName(name, this.segmentBytes).lsn,
    }));
  }
}

export function damaged(file: string, expected: string, found: string): WalsieveError {
  return new WalsieveError(
    "STATE_INVALID",
    `The shadow's WAL is damaged: expected ${expected}, found ${found}`,
    RESTORE_OR_REBUILD,
    { file },
  );
}
