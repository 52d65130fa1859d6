// Lists an archive again and again, and says when the next listing is due.

import { clock } from "../base/clock.ts";
import { isOnS3 } from "../store/location.ts";
import { type ArchiveFile, listArchive } from "./listing.ts";
import { restoreCommandAt } from "./restore_command/restore_command.ts";

/** A large folder is listed less often, so that it takes no more than this share of the time. */
const MAX_TIME_SHARE = 1 / 50;
/** A restore command takes time to fetch what it finds, and paces its own retries. */
const MAX_COMMAND_MILLISECONDS = 2000;

/** S3 charges for each request, and for each 1,000 keys. Tests lower these. */
export const watchLimits = {
  pollMilliseconds: 1000,
  /** The more files lie ahead of the reader, the longer a listing is, and the less it is needed. */
  millisecondsPerFile: 10,
  maxPollMilliseconds: 60_000,
  /** A whole listing forgets the segments that have expired. */
  wholeMilliseconds: 3_600_000,
};

export class ArchiveWatch {
  readonly #folder: string;
  #files: readonly ArchiveFile[] = [];
  #dueAt = 0;
  #wholeDueAt = 0;

  constructor(folder: string, private readonly signal: AbortSignal) {
    this.#folder = folder;
  }

  get isDue(): boolean {
    return clock.now() >= this.#dueAt;
  }

  /**
   * Gives all the files. On S3 it gives the same array as before if nothing has changed.
   *
   * @param fromName The segment that is wanted next. On S3, only names from about there on are
   *   listed again. The files of later timelines sort after it too.
   */
  async list(fromName?: string): Promise<readonly ArchiveFile[]> {
    const startedAt = clock.now();
    if (!isOnS3(this.#folder)) {
      const command = restoreCommandAt(this.#folder);
      if (fromName !== undefined) command?.moveTo(fromName);
      await this.#listWhole();
      const interval = (clock.now() - startedAt) / MAX_TIME_SHARE;
      this.#dueAt = startedAt + Math.min(interval, command ? MAX_COMMAND_MILLISECONDS : Infinity);
      return this.#files;
    }
    const from = startedAt < this.#wholeDueAt ? fromName : undefined;
    if (from === undefined || !await this.#listFrom(from)) await this.#listWhole();
    const { pollMilliseconds, millisecondsPerFile, maxPollMilliseconds } = watchLimits;
    const ahead = fromName ? this.#files.filter(({ name }) => name > fromName).length : 0;
    this.#dueAt = clock.now() +
      Math.min(maxPollMilliseconds, pollMilliseconds + ahead * millisecondsPerFile);
    return this.#files;
  }

  async #listWhole(): Promise<void> {
    this.#files = await listArchive(this.#folder, { signal: this.signal });
    this.#wholeDueAt = clock.now() + watchLimits.wholeMilliseconds;
  }

  /** Returns false if a whole listing is needed instead. */
  async #listFrom(name: string): Promise<boolean> {
    const sample = this.#files.findLast(({ kind }) => kind === "segment");
    if (!sample) return false;
    const after = name.slice(0, -1);
    const isNested = sample.path.includes(`/${sample.name.slice(0, 16)}/`);
    const listed = await listArchive(this.#folder, { after, isNested, signal: this.signal });
    const isAfter = (file: ArchiveFile): boolean => file.name > after;
    const [old, fresh] = [this.#files.filter(isAfter), listed.filter(isAfter)];
    const known = new Map(old.map(({ path, etag }) => [path, etag]));
    const changed = fresh.filter(({ path, etag }) => !known.has(path) || known.get(path) !== etag);
    // The choice among timelines looks at the older ones too.
    if (changed.some(({ kind }) => kind === "history")) return false;
    if (changed.length > 0 || fresh.length !== old.length) {
      this.#files = [...this.#files.filter((file) => !isAfter(file)), ...fresh];
    }
    return true;
  }
}
