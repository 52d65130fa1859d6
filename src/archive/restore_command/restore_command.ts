// An archive that is reached through a restore command. It is mounted as a folder of the store, so
// that everything which reads a folder of segments reads it too.

import { usageError, WalsieveError } from "../../base/errors.ts";
import { baseName } from "../../fs/files.ts";
import { type Mount, mount, mountOf, unmount } from "../../store/mounts.ts";
import type { Entry, Range, Stat } from "../../store/store.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { beginsWithWalPage, type ClusterInfo } from "../../wal/page.ts";
import { parseSegmentName, segmentName } from "../../wal/segment_name.ts";
import { checkCommand } from "./command_line.ts";
import { Extent, type Start } from "./extent.ts";
import { type FetchedFile, Fetcher } from "./fetcher.ts";

export interface RestoreCommandOptions {
  /** The archive is followed as it grows, so it is no fault if it has nothing yet. */
  readonly waits?: boolean;
  /** The name of the segment to start at, whatever a catalog says. */
  readonly firstSegment?: string;
  /** The timeline that the user has chosen. */
  readonly timeline?: number;
  /** Told when the command fails for a segment in a way that it has not failed before. */
  readonly onNewFailure?: (message: string) => void;
}

/** A place in a cluster's WAL, such as a catalog's. */
export interface WalPlace {
  readonly lsn: Lsn;
  /** The default is 1. Later ones are found by their history files. */
  readonly timeline?: number;
  /** Without it, the size of a segment is found by trial. */
  readonly cluster?: Pick<ClusterInfo, "segmentBytes">;
}

const READ_BYTES = 256 * 1024;
const MAX_KINDS_OF_FAILURE = 20;
/** A stream's listing keeps this many segments behind it, in case their pages are needed. */
const LISTED_BEHIND = 10_000;
/** All that `initdb --wal-segsize` takes, its default first. */
const SEGMENT_SIZES = [16, 1, 2, 4, 8, 32, 64, 128, 256, 512, 1024].map((size) => size * 2 ** 20);
const ARCHIVED_NAME = /^([0-9A-F]{24}|[0-9A-F]{8}\.history)$/;

export class RestoreCommand implements Mount, AsyncDisposable {
  /** The folder that stands for the archive. It shows nothing of the command. */
  readonly location: string;
  /** Whether the last segment has been read to its end. */
  hasReachedEnd = false;
  readonly #options: RestoreCommandOptions;
  readonly #fetcher: Fetcher;
  readonly #kindsOfFailure = new Set<string>();
  #starts: Start[] = [];
  #segmentBytes: number | undefined;
  #extent: Extent | undefined;
  #listedFromLsn: Lsn = 0n;
  #listing: Promise<unknown> = Promise.resolve();

  constructor(command: string, options: RestoreCommandOptions = {}) {
    checkCommand(command);
    this.#options = options;
    const onMissing = (name: string, failure: string): void => this.#noteFailure(name, failure);
    this.#fetcher = new Fetcher(command, { waits: options.waits, onMissing });
    this.location = mount("restore-command", this);
  }

  /** Says where WAL is wanted. Without `firstSegment`, it cannot be listed before this. */
  startAt({ cluster, lsn, timeline = 1 }: WalPlace, looksBack: boolean): void {
    if (this.#options.firstSegment !== undefined) return;
    this.#segmentBytes ??= cluster?.segmentBytes;
    this.#listedFromLsn = 0n;
    // A stream that is opened again has moved on, and has no more use for its earlier starts.
    this.#starts = [...this.#options.waits ? [] : this.#starts, { timeline, lsn, looksBack }];
  }

  /** Says which segment a stream wants next, so that its listing need not grow for ever. */
  moveTo(name: string): void {
    const segmentBytes = this.#segmentBytes!;
    const behind = BigInt(LISTED_BEHIND * segmentBytes);
    this.#listedFromLsn = parseSegmentName(name, segmentBytes).lsn - behind;
  }

  list(): Promise<Entry[]> {
    const result = this.#listing.then(() => this.#list());
    this.#listing = result.catch(() => {});
    return result;
  }

  async stat(location: string): Promise<Stat | undefined> {
    if (location === this.location) return { isFolder: true, bytes: 0 };
    const name = baseName(location);
    if (!ARCHIVED_NAME.test(name)) return undefined;
    if (this.#extent?.covers(name) && !this.#fetcher.doubtful.includes(name)) {
      return { isFolder: false, bytes: this.#segmentBytes! };
    }
    const file = await this.#fetcher.fetch(name, "read");
    file?.release();
    return file && { isFolder: false, bytes: file.bytes };
  }

  /** Whether the archive has all of a segment now, whatever it had a moment ago. */
  async hasWhole(name: string): Promise<boolean> {
    const file = await this.#fetcher.fetch(name, "retry");
    file?.release();
    return file?.segmentBytes !== undefined;
  }

  async *read(location: string, range?: Range): AsyncGenerator<Uint8Array, void> {
    const name = baseName(location);
    const file = await this.#fetcher.fetch(name, "read");
    if (!file) throw this.#missing(name);
    try {
      this.#checkSize(file, location);
      const end = Math.min(file.bytes, range ? range.offset + range.bytes : Infinity);
      for (let at = range?.offset ?? 0; at < end; at += READ_BYTES) {
        yield file.readAt(at, Math.min(READ_BYTES, end - at));
      }
      this.hasReachedEnd ||= name === this.#extent?.end?.last;
    } finally {
      file.release();
    }
  }

  /** Says at which segment the WAL breaks off or ends, and what the command said of that. */
  describeEnd(): string | undefined {
    const extent = this.#extent;
    const gap = this.#fetcher.doubtful.toSorted().find((name) =>
      extent?.covers(name) && this.#fetcher.failureOf(name) !== undefined
    );
    const name = gap ?? extent?.end?.next ?? this.#startName();
    const failure = name && this.#fetcher.failureOf(name);
    return name && failure && didNotGive(name, failure);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (mountOf(this.location) === this) unmount(this.location);
    await this.#fetcher.close();
  }

  async #list(): Promise<Entry[]> {
    if (this.#starts.length === 0) await this.#startAtFirstSegment();
    const segmentBytes = this.#segmentBytes ??= await this.#findSegmentSize();
    const extent = this.#extent ??= new Extent(this.#fetcher, this.location, segmentBytes);
    await extent.explore(this.#starts, this.#options.timeline);
    if (!extent.end && !this.#options.waits) throw this.#missing(this.#startName()!);
    return extent.names(this.#listedFromLsn).map((name) => {
      return { name, isFolder: false, bytes: this.#fetcher.oddSizeOf(name) ?? segmentBytes };
    });
  }

  #startName(segmentBytes = this.#segmentBytes ?? SEGMENT_SIZES[0]): string | undefined {
    const start = this.#starts.at(0);
    return start && segmentName(start.timeline, start.lsn, segmentBytes);
  }

  async #startAtFirstSegment(): Promise<void> {
    const name = this.#options.firstSegment;
    if (name === undefined) {
      throw usageError(
        "A restore command cannot list its archive, and nothing says where to start",
        "Pass --catalog, or --first-segment with the name of a segment",
      );
    }
    const segmentBytes = this.#segmentBytes = await this.#segmentSizeIn(name);
    if (segmentBytes === undefined) throw this.#missing(name);
    this.#starts = [{ ...parseSegmentName(name, segmentBytes), looksBack: false }];
  }

  /** The start's name depends on the size, and any segment's header has it. */
  async #findSegmentSize(): Promise<number> {
    for (const guess of SEGMENT_SIZES) {
      const found = await this.#segmentSizeIn(this.#startName(guess)!);
      if (found !== undefined) return found;
    }
    throw this.#missing(this.#startName()!);
  }

  async #segmentSizeIn(name: string): Promise<number | undefined> {
    const file = await this.#fetcher.fetch(name, "probe");
    file?.release();
    if (file && !file.segmentBytes) throw notSegment(file, `${this.location}/${name}`);
    return file?.segmentBytes;
  }

  /** WAL of a wrong size is left to its reader, which first gives all that comes before the fault. */
  #checkSize(file: FetchedFile, location: string): void {
    if (file.name.endsWith(".history") || file.bytes === this.#segmentBytes) return;
    const head = file.readAt(0, 4);
    if (head.length === 4 && !beginsWithWalPage(head)) throw notSegment(file, location);
  }

  #missing(name: string): WalsieveError {
    return new WalsieveError(
      "RESTORE_COMMAND_FAILED",
      didNotGive(name, this.#fetcher.failureOf(name)!),
      "Check that the command works by hand, with that name for %f, and that the archive has the file",
    );
  }

  #noteFailure(name: string, failure: string): void {
    // Names, times and process ids differ from one failure to the next.
    const kind = failure.replace(/\w*\d\w*/g, "");
    const kinds = this.#kindsOfFailure;
    if (name.endsWith(".history") || kinds.has(kind) || kinds.size >= MAX_KINDS_OF_FAILURE) return;
    kinds.add(kind);
    this.#options.onNewFailure?.(didNotGive(name, failure));
  }
}

/** The restore command that a location stands for, if it does. */
export function restoreCommandAt(location: string): RestoreCommand | undefined {
  const found = mountOf(location);
  return found instanceof RestoreCommand ? found : undefined;
}

/**
 * Tells any restore command among some inputs where WAL is wanted.
 *
 * @param looksBack Whether earlier WAL may be of use too.
 */
export function startCommandsAt(
  inputs: readonly string[],
  place: WalPlace,
  looksBack = true,
): void {
  for (const input of inputs) restoreCommandAt(input)?.startAt(place, looksBack);
}

function didNotGive(name: string, failure: string): string {
  return `The restore command did not give ${name}: ${failure}`;
}

function notSegment({ name, bytes }: FetchedFile, file: string): WalsieveError {
  return new WalsieveError(
    "RESTORE_COMMAND_FAILED",
    `Expected segment ${name} from the restore command, found ${bytes} bytes that are not that`,
    "The command must write the plain segment to %p, and exit with 1 if there is none",
    { file },
  );
}
