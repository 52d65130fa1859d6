// The WAL of an archive that grows, as one unbroken run of batches.
//
// A file that is unfinished is read as far as it goes. When it changes, or the line of history does, a
// new walker starts at the segment that we are in, and `Continuity` passes over what comes again.

import type { TimelineOptions } from "../archive/choose_timeline.ts";
import { checkSegment } from "../archive/gap_filler.ts";
import { GrowingArchive } from "../archive/growing_archive.ts";
import type { ArchiveFile } from "../archive/listing.ts";
import { readInput } from "../archive/read_input.ts";
import { SeriesReader } from "../archive/read_series.ts";
import { startCommandsAt } from "../archive/restore_command/restore_command.ts";
import { forkOf, type History, timelineOfSegment, timelinesBefore } from "../archive/timelines.ts";
import { type Log, WalsieveError } from "../base/errors.ts";
import { pause, Reminder } from "../base/waiting.ts";
import { statOf } from "../fs/files.ts";
import { isOutage, isRemote } from "../store/store.ts";
import type { WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { parseSegmentName, segmentStart } from "../wal/segment_name.ts";
import { WalkStream } from "../wal/walk_stream.ts";
import { MessageReaders } from "../wal/unread_message.ts";
import { Continuity, START_ANEW } from "./continuity.ts";
import { Patience } from "./patience.ts";
import { ForkError } from "./server_history.ts";
import type { Source, SourceReport, SourceStart } from "./source.ts";

export interface ArchiveSourceOptions extends Required<Pick<TimelineOptions, "catalog">> {
  readonly folder: string;
  readonly cluster: ClusterInfo;
  readonly timeline?: number;
  /** The batches start as far back towards this as the archive goes with no gap. */
  readonly wantedFromLsn?: Lsn;
  /** A run with an end is a task that someone waits for, so a gap is an error to it. */
  readonly endLsn?: Lsn | "now";
  /** Whether to wait for a store that is down. */
  readonly outlastsOutages?: boolean;
  readonly log: Log;
}

const POLL_MILLISECONDS = 250;

/** Ends one walker's chunks. If they just ended, it would take that for the end of the WAL. */
class Interruption extends Error {}

export class ArchiveSource implements Source {
  readonly messageReaders = new MessageReaders();
  readonly isFinite = false;
  /** It starts at the catalog's timeline, so that it is the same with and without older history files. */
  history: History = { timelines: [], files: new Map() };
  endLsn: Lsn = 0n;
  drainedLsn: Lsn = 0n;
  readonly #options: ArchiveSourceOptions;
  readonly #segmentBytes: bigint;
  readonly #closing = new AbortController();
  readonly #patience: Patience;
  /** It downloads ahead for `batches`. */
  readonly #reader = new SeriesReader();
  #archive!: GrowingArchive;
  #continuity = new Continuity(0n, undefined);
  /** How far earlier runs have read. */
  #doneLsn: Lsn = 0n;
  #isOpen = false;
  #missing: string | undefined;

  constructor(options: ArchiveSourceOptions) {
    this.#options = options;
    this.#segmentBytes = BigInt(options.cluster.segmentBytes);
    this.#patience = new Patience(options.outlastsOutages, options.log, this.#closing.signal);
  }

  async open({ lsn, before }: SourceStart): Promise<void> {
    const { folder, cluster, catalog, timeline, wantedFromLsn, endLsn, log } = this.#options;
    const timelines = before?.timelines ??
      (catalog.timeline === undefined ? [] : [{ timeline: catalog.timeline, fromLsn: 0n }]);
    const archive = this.#archive = new GrowingArchive(folder, cluster, timelines, {
      catalog,
      timeline,
      endLsn: endLsn === "now" ? undefined : endLsn,
      onWarning: log.warn,
    }, this.#closing.signal);
    this.history = { ...this.history, timelines };
    this.endLsn = this.#doneLsn = before?.lsn ?? lsn;
    const segmentEnd = segmentStart(lsn, cluster.segmentBytes) + this.#segmentBytes;
    startCommandsAt([folder], { cluster, lsn, timeline: timelineOfSegment(timelines, segmentEnd) });
    await this.#list();
    let startLsn = wantedFromLsn === undefined ? lsn : segmentStart(lsn, cluster.segmentBytes);
    while (wantedFromLsn !== undefined && startLsn > wantedFromLsn) {
      const earlier = startLsn - this.#segmentBytes;
      const isYetToCome = archive.last !== undefined && earlier > archive.last.lsn;
      if (!isYetToCome && !archive.fileAt(earlier)) break;
      startLsn = earlier;
    }
    this.#continuity = new Continuity(startLsn, before?.mark);
    this.#isOpen = true;
    const extent = archive.last ? `goes up to ${archive.last.name}` : "has no segment yet";
    log.info("archive", `Reading ${folder} from ${archive.nameAt(startLsn)} on. It ${extent}`);
  }

  /** Throws unless the archive is the catalog's, and has its segment or may yet get it. */
  async requireStart(): Promise<void> {
    const { cluster, catalog, folder } = this.#options;
    await this.open({ lsn: catalog.lsn });
    const archive = this.#archive;
    const lsn = segmentStart(catalog.lsn, cluster.segmentBytes);
    const file = archive.fileAt(lsn);
    const sample = file ?? archive.last;
    if (sample?.kind === "segment") {
      // The file's header is checked before its first chunk is given.
      for await (const _chunk of this.#read(sample)) break;
    }
    const missing = file ? undefined : archive.missingAt(lsn);
    if (missing === undefined) return;
    throw new WalsieveError(
      "CATALOG_WAL_MISSING",
      `The catalog is as of ${formatLsn(catalog.lsn)}, but ${this.#describeGap(missing)}`,
      `Restore that into ${folder}, or take a new snapshot`,
    );
  }

  async *batches(): AsyncGenerator<WalBatch, void> {
    const { signal } = this.#closing;
    const continuity = this.#continuity;
    let faultLsn: Lsn | undefined;
    while (!signal.aborted) {
      continuity.restart();
      const walk = new WalkStream({ lendsBuffers: true }, this.messageReaders.wants);
      try {
        for await (const batch of ReadableStream.from(this.#chunks()).pipeThrough(walk)) {
          const fresh = continuity.take(batch);
          if (fresh) yield fresh;
        }
      } catch (error) {
        if (error instanceof Interruption || signal.aborted) continue;
        // A file that is written or replaced as we read it looks damaged, but not at a second reading.
        if (!(error instanceof WalsieveError) || faultLsn === continuity.lsn) throw error;
        if (error instanceof ForkError || isOutage(error)) throw error;
        this.#reader[Symbol.dispose]();
        faultLsn = continuity.lsn;
        await pause(POLL_MILLISECONDS, signal);
        await this.#list();
      }
    }
  }

  reread(from: Lsn, to: Lsn): AsyncIterable<WalBatch> {
    return ReadableStream.from(this.#chunksAgain(from, to))
      .pipeThrough(new WalkStream({ lendsBuffers: true, allowPartial: true }, () => false));
  }

  locate(error: unknown): unknown {
    if (!(error instanceof WalsieveError) || !this.#isOpen) return error;
    const { position } = error;
    if (position.file !== undefined || position.lsn === undefined) return error;
    const lsn = segmentStart(position.lsn, this.#options.cluster.segmentBytes);
    position.file = this.#archive.fileAt(lsn)?.path;
    position.offset = position.file === undefined ? undefined : Number(position.lsn - lsn);
    return error;
  }

  describe(): SourceReport {
    const state = this.#isOpen && !this.#patience.isWaiting ? "reading" : "connecting";
    return { state, connectionCount: Number(this.#isOpen), missingFile: this.#missing };
  }

  close(): void {
    this.#closing.abort();
    this.#reader[Symbol.dispose]();
  }

  /** Throws a `ForkError` if the line of history now leaves the one that has been read. */
  async #list(nextLsn?: Lsn): Promise<void> {
    const archive = this.#archive;
    const readLsn = maxLsn(this.#doneLsn, this.#continuity.lsn);
    await this.#patience.run(() => archive.list(readLsn, nextLsn));
    const ours = timelinesBefore(this.history.timelines, readLsn);
    const first = ours.at(0)?.timeline ?? timelineOfSegment(archive.timelines, readLsn)!;
    const later = archive.timelines.filter(({ timeline }) => timeline > first);
    const timelines = [{ timeline: first, fromLsn: 0n }, ...later];
    const fork = ours.length > 0 ? forkOf(ours, timelines) : undefined;
    if (fork !== undefined && fork < readLsn) {
      const { timeline } = timelines.at(-1)!;
      throw new ForkError(fork, timeline, `and WAL was read up to ${formatLsn(readLsn)}`);
    }
    this.history = { ...this.history, timelines };
    if (archive.last) this.endLsn = maxLsn(this.endLsn, archive.last.lsn + this.#segmentBytes);
  }

  /** It resumes only when every batch of its last chunk has been taken. */
  async *#chunks(): AsyncGenerator<Uint8Array, never> {
    const archive = this.#archive;
    const { timelines } = archive;
    const isSameLine = (): boolean => forkOf(timelines, archive.timelines) === undefined;
    let lsn = segmentStart(this.#continuity.lsn, this.#options.cluster.segmentBytes);
    while (isSameLine()) {
      const file = archive.fileAt(lsn);
      const stamp = stampOf(file);
      if (file && (yield* this.#read(file, this.#reader))) {
        lsn += this.#segmentBytes;
        this.endLsn = maxLsn(this.endLsn, lsn);
        if (archive.isListingDue) await this.#list(lsn);
      } else {
        await this.#waitAt(lsn, () => isSameLine() && stampOf(archive.fileAt(lsn)) === stamp);
        if (file) break;
      }
    }
    throw new Interruption();
  }

  async *#chunksAgain(from: Lsn, to: Lsn): AsyncGenerator<Uint8Array, void> {
    const archive = this.#archive;
    await this.#list();
    let lsn = segmentStart(to, this.#options.cluster.segmentBytes);
    while (lsn > from && archive.fileAt(lsn - this.#segmentBytes)) lsn -= this.#segmentBytes;
    using reader = new SeriesReader();
    for (let file; (file = archive.fileAt(lsn)) && (yield* this.#read(file, reader));) {
      lsn += this.#segmentBytes;
    }
  }

  /** Gives what the file has so far, and returns whether the segment is complete. */
  async *#read(file: ArchiveFile, reader?: SeriesReader): AsyncGenerator<Uint8Array, boolean> {
    const { cluster } = this.#options;
    const { lsn } = parseSegmentName(file.name, cluster.segmentBytes);
    const following = (distance: number): ArchiveFile | undefined =>
      this.#archive.fileAt(lsn + BigInt(distance) * this.#segmentBytes);
    // Any file may be in the middle of being copied, whatever its name.
    const options = { partial: true };
    const chunks = this.#patience.read(() => {
      if (this.#closing.signal.aborted) throw new Interruption();
      return reader?.read(file, following, options) ?? readInput(file.path, options);
    }, () => reader?.[Symbol.dispose]());
    const unfinished = { ...file, isPartial: true };
    const isWhole = yield* checkSegment(unfinished, chunks, cluster, { mayBeUnwritten: true });
    return isWhole && !file.isPartial;
  }

  /** Waits for more of the segment at `lsn`, and reports a gap if there is later WAL meanwhile. */
  async #waitAt(lsn: Lsn, isUnchanged: () => boolean): Promise<void> {
    const { endLsn, log } = this.#options;
    const archive = this.#archive;
    const { signal } = this.#closing;
    let reminder: Reminder | undefined;
    let hasWarned = false;
    while (isUnchanged()) {
      const missing = this.#missing = archive.missingAt(lsn);
      if (missing === undefined) {
        this.endLsn = this.drainedLsn = maxLsn(lsn, this.#continuity.lsn);
        if (endLsn === "now") this.close();
      } else if ((reminder ??= new Reminder(0)).take()) {
        // Archivers that work in parallel leave gaps for a moment.
        if (endLsn === "now" || (endLsn && hasWarned)) throw this.#gap(missing, lsn);
        log.warn({ code: "WAL_GAP", message: `Waiting, since ${this.#describeGap(missing)}` });
        hasWarned = true;
      }
      await pause(POLL_MILLISECONDS, signal);
      if (signal.aborted) throw new Interruption();
      if (archive.isListingDue) await this.#list(lsn);
    }
    this.#missing = undefined;
  }

  #describeGap(missing: string): string {
    const { folder, last } = this.#archive;
    return `${missing} is missing from ${folder} or cut short, and ${last!.path} comes after it`;
  }

  #gap(missing: string, lsn: Lsn): WalsieveError {
    return new WalsieveError(
      "WAL_GAP",
      `The WAL has a gap: ${this.#describeGap(missing)}`,
      `Restore that file. If there is no copy, changes are lost. ${START_ANEW}`,
      { lsn },
    );
  }
}

/** Changes whenever the file does. */
function stampOf(file: ArchiveFile | undefined): string | undefined {
  if (!file) return undefined;
  if (isRemote(file.path)) return `${file.path} ${file.etag}`;
  const { size, mtime } = statOf(file.path);
  return `${file.path} ${size} ${mtime?.getTime()}`;
}
