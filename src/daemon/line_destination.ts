// Lines of text, in a file or on standard output.

import type { StoredBatch } from "../changes/change_batch.ts";
import { MIN_THREADED_BYTES } from "../jobs/change_output.ts";
import type { Delivered, Destination, Receipt } from "../sinks/destination.ts";
import { BATCH_BYTES } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { LinesMark } from "./cursor.ts";
import type { Flow } from "./job.ts";
import { LineFile } from "./line_file.ts";
import { Printer, type PrinterOptions } from "./printer.ts";

export interface LineOptions extends PrinterOptions {
  /** An absolute path. */
  readonly file?: string;
}

export class LineDestination implements Destination<LinesMark> {
  readonly mayBlock = true;
  readonly #flow: Flow;
  readonly #path: string | undefined;
  readonly #printer: Printer;
  /** The file is looked at again at the first checkpoint, and whenever it may have been rotated. */
  #mustReopen = true;

  constructor(flow: Flow, options: LineOptions) {
    const saved = flow.progress.outputs.changes;
    this.#flow = flow;
    this.#path = options.file;
    this.#printer = new Printer(options, saved?.lastCommitLsn);
    if (!saved || options.file === undefined) return;
    this.#printer.file = LineFile.resume(saved.mark as LinesMark, flow.options.log.warn);
    // A load that was cut short had another snapshot, so its lines will not come again as they were.
    if (flow.progress.outputs.load?.isDue) this.#printer.file?.dropTail();
  }

  get delivered(): Delivered {
    return this.#printer.counts;
  }

  /** The file has been moved away, and lines are to go to a new one of its name. */
  reopen(): void {
    this.#mustReopen = true;
    this.#flow.wake();
  }

  /** Lines that an earlier run gave from here on come after the load now. */
  beginLoad(): Promise<void> {
    this.#printer.file?.dropTail();
    return this.#printer.stopThread();
  }

  add(batch: StoredBatch): Promise<void> | undefined {
    return this.#printer.add(batch);
  }

  pace(behindBytes: number): Promise<void> | undefined {
    const printer = this.#printer;
    if (printer.isThreaded) return behindBytes < BATCH_BYTES ? printer.stopThread() : undefined;
    const flushed = printer.flush();
    if (behindBytes < MIN_THREADED_BYTES) return flushed;
    return Promise.resolve(flushed).then(() => printer.useThread(this.#flow.mirror.cluster.major));
  }

  async settle(isLast: boolean): Promise<Receipt<LinesMark>> {
    await this.#printer.flush();
    const isExclusive = await this.#reopenIfDue();
    const { file } = this.#printer;
    // A run's first checkpoint comes before any WAL, so the thread is up by the time of the rows.
    const { serverLsn, readLsn, mirror } = this.#flow;
    if (!isLast && serverLsn - readLsn >= MIN_THREADED_BYTES) {
      this.#printer.useThread(mirror.cluster.major);
    }
    return {
      mark: { file: file?.mark(), isFinal: isLast && !file?.hasTail },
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
    } catch {
      // The fault that ended the run matters more.
    }
    this.#printer.file?.close();
  }

  /** A file that has a tail gets the rest of those lines first, wherever it has been moved. */
  async #reopenIfDue(): Promise<boolean> {
    const [printer, path] = [this.#printer, this.#path];
    const old = printer.file;
    if (!this.#mustReopen || (old?.hasTail && !old.isAt(path!))) return false;
    this.#mustReopen = false;
    if (path === undefined) return false;
    if (old?.isAt(path)) return await old.lock().then(() => false);
    await printer.stopThread();
    await old?.sync();
    const { log } = this.#flow.options;
    printer.file = await LineFile.open(path, log.warn);
    old?.close();
    if (old) log.info("reopened", `Reopened ${path}`);
    return true;
  }
}
