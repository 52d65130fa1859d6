// Lines of text, in a file or on standard output.

import { folderOf } from "../../fs/files.ts";
import { makeFolder } from "../../fs/pending_file.ts";
import type { ChangeEvent } from "../../decode/events.ts";
import { MIN_THREADED_BYTES } from "./buffered_output.ts";
import type { Delivered, Destination, Receipt } from "../../run/destination.ts";
import { BATCH_BYTES } from "../../wal/batch.ts";
import { type Lsn, minLsn } from "../../wal/lsn.ts";
import { SAVED_CHANGES, SAVED_LOAD } from "../../run/saved_changes.ts";
import { databasesOf } from "../../run/saved_databases.ts";
import type { Checkpoint, Run } from "../../run/stage.ts";
import type { KeptLines } from "./kept_lines.ts";
import { LineFile } from "./line_file.ts";
import { Printer, type PrinterOptions } from "./printer.ts";
import { SAVED_LINES } from "./saved.ts";

export interface LineOptions extends PrinterOptions {
  /** An absolute path. */
  readonly file?: string;
  /** Commits before this are not printed. */
  readonly startLsn?: Lsn;
}

export class LineDestination implements Destination {
  /** How many loads have begun in this run. */
  loadCount = 0;
  readonly #run: Run;
  readonly #path: string | undefined;
  readonly startLsn: Lsn | undefined;
  readonly #printer: Printer;
  /** How many bytes had been printed when the file's size was last noted. */
  #notedBytes = 0;

  /** @param kept Gets a copy of the lines, but for those of a load, which can be as large as the database. */
  constructor(run: Run, options: LineOptions, kept?: KeptLines) {
    const saved = SAVED_LINES.in(run.progress);
    this.#run = run;
    this.#path = options.file;
    this.startLsn = options.startLsn;
    this.#printer = new Printer(options, SAVED_CHANGES.in(run.progress)?.lastCommitLsn);
    this.#printer.onLines = kept && ((commitLsn, lines) => kept.add(commitLsn, lines));
    if (!saved || options.file === undefined) return;
    this.#printer.file = LineFile.resume(saved, run.log.warn);
    // A load that was cut short had another snapshot, so its lines will not come again as they were.
    const isLoadDue = databasesOf(run.progress)
      .some(({ ended, progress }) => !ended && SAVED_LOAD.in(progress)?.isDue);
    if (isLoadDue) this.#printer.file?.dropTail();
  }

  get delivered(): Delivered {
    const { isInLine: _, ...counts } = this.#printer.counts;
    return counts;
  }

  /** Whether this run has printed only a part of its last line. */
  get isInLine(): boolean {
    return this.#printer.counts.isInLine ?? false;
  }

  /**
   * The `--startpos` that follows all that this run has printed: the last commit's LSN plus 1. After a load
   * it is the load's own LSN, because a real commit may start exactly there and is yet to be printed.
   */
  get resumeLsn(): Lsn | undefined {
    const { lastLsn, endLsn } = this.#printer.counts;
    return endLsn === undefined ? undefined : minLsn(lastLsn! + 1n, endLsn);
  }

  /** The file whose last lines a killed run left unfinished, which this run will finish first. */
  get unfinishedPath(): string | undefined {
    const { file } = this.#printer;
    return file?.hasTail ? file.path : undefined;
  }

  /** Whether another program has removed, renamed or truncated the file, so that a checkpoint is due. */
  isFileDisturbed(): boolean {
    const { file } = this.#printer;
    if (!file || file.isIntactAt(this.#path!)) return false;
    // Until commits are delivered, the cursor names no file.
    if (!SAVED_LINES.in(this.#run.state?.cursor?.progress)) return false;
    return file.isAt(this.#path!) || !mustFinish(file);
  }

  /** A run over files has no first checkpoint, at which the thread would be started. */
  start(): Promise<void> {
    if (!this.#run.state) this.#useThreadIfBehind();
    return Promise.resolve();
  }

  write(event: ChangeEvent): Promise<void> | undefined {
    switch (event.kind) {
      case "rows":
      case "message":
        if (event.transaction.commitLsn < (this.startLsn ?? 0n)) return undefined;
        return this.#printer.add(event);
      case "loaded":
        return this.#printer.add(event);
      case "loadStart":
        this.loadCount++;
        // The lines that an earlier run wrote after the cursor must now come after the load.
        this.#printer.file?.dropTail();
        return this.#printer.stopThread();
      default:
        return undefined;
    }
  }

  pace(behindBytes: number): Promise<void> | undefined {
    const printer = this.#printer;
    if (printer.isThreaded) return behindBytes < BATCH_BYTES ? printer.stopThread() : undefined;
    const flushed = printer.flush();
    if (printer.file && printer.counts.bytes > this.#notedBytes) {
      this.#notedBytes = printer.counts.bytes;
      printer.file.noteSize();
    }
    if (behindBytes < MIN_THREADED_BYTES) return flushed;
    return Promise.resolve(flushed).then(() => printer.useThread(this.#run.mirror.cluster.major));
  }

  async prepare({ reason }: Checkpoint): Promise<Receipt> {
    const isLast = reason === "last";
    await this.#printer.flush();
    const isExclusive = await this.#reopenIfMoved();
    const { file } = this.#printer;
    file?.noteSize();
    // A run's first checkpoint comes before any WAL, so the thread is up by the time of the rows.
    if (!isLast) this.#useThreadIfBehind();
    return {
      outputs: SAVED_LINES.of({ file: file?.mark(), isFinal: isLast && !file?.hasTail }),
      sync: file && (() => file.sync()),
      isExclusive,
    };
  }

  async hasDelivered(lsn: Lsn): Promise<boolean> {
    await this.#printer.flush();
    const { counts: { lastLsn }, file } = this.#printer;
    return (lastLsn !== undefined && lastLsn >= lsn) || (file?.hasLinesInTail ?? false);
  }

  /** After a fault, the whole transactions that came before it are still printed if they can be. */
  async close(): Promise<void> {
    try {
      await this.#printer.stopThread();
      await this.#printer.flush();
    } catch (error) {
      // With a state, the next run meets this fault again. Without one, it came first in the output.
      if (!this.#run.state) throw error;
    }
    this.#printer.file?.close();
  }

  #useThreadIfBehind(): void {
    const { source, readLsn, mirror } = this.#run;
    if (source.endLsn - readLsn >= MIN_THREADED_BYTES) {
      this.#printer.useThread(mirror.cluster.major);
    }
  }

  /** Returns whether lines now go to another file. */
  async #reopenIfMoved(): Promise<boolean> {
    const [printer, path] = [this.#printer, this.#path];
    const old = printer.file;
    if (path === undefined) return false;
    if (old?.isAt(path)) {
      await old.lock();
      return false;
    }
    if (old && mustFinish(old)) return false;
    await printer.stopThread();
    await old?.sync();
    const { log } = this.#run;
    if (old) await makeFolder(folderOf(path), 0o700);
    const fresh = printer.file = await LineFile.open(path, log.warn);
    try {
      if (old?.isRemoved) old.rescueLinesTo(fresh);
    } finally {
      old?.close();
    }
    if (old) log.info("reopened", `Reopened ${path}`);
    return true;
  }
}

/** A file that has a tail gets the rest of those lines first, wherever it has been moved. */
function mustFinish(file: LineFile): boolean {
  return file.hasTail && !file.isRemoved;
}
