// Prints batches: on this thread as they come, and on a second while far behind.

import type { StoredBatch } from "../../decode/change_batch.ts";
import { BufferedOutput, type OutputCounts } from "./buffered_output.ts";
import type { Format } from "../../formats/format.ts";
import type { Pipe } from "../../stdio/pipe.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { LineFile } from "./line_file.ts";
import type { PrintThread } from "./print_thread.ts";

export interface PrinterOptions {
  readonly format: Format;
  readonly pipe: Pipe;
  /** The thread appends to the file, or else prints as the pipe would. */
  readonly startThread?: (major: number, file?: { path: string; inode: number }) => PrintThread;
}

export class Printer {
  /** Where lines go, if not to the pipe. It may be changed only while no thread runs. */
  file: LineFile | undefined;
  /** Gets a copy of what the pipe gets, with its commit, but not of loaded rows. Not for use with a thread. */
  onLines: ((commitLsn: Lsn, lines: Uint8Array) => void) | undefined;
  readonly #options: PrinterOptions;
  readonly #local: BufferedOutput;
  /** The commit that is being printed. Undefined during a load. */
  #commitLsn: Lsn | undefined;
  #thread: PrintThread | undefined;
  /** A thread that is starting, and that takes over once it is up. */
  #spare: { thread: PrintThread; file: LineFile | undefined; isUp: boolean } | undefined;
  #threadCounts: OutputCounts = { transactions: 0, bytes: 0 };

  constructor(options: PrinterOptions, lastLsn: Lsn | undefined) {
    this.#options = options;
    this.#local = new BufferedOutput(options.format, (bytes) => {
      (this.file ?? options.pipe).write(bytes);
      if (this.#commitLsn !== undefined) this.onLines?.(this.#commitLsn, bytes);
    });
    this.#local.counts.lastLsn = lastLsn;
  }

  /** Exact after {@link flush}. */
  get counts(): OutputCounts {
    const [local, thread] = [this.#local.counts, this.#threadCounts];
    return {
      transactions: local.transactions + thread.transactions,
      bytes: local.bytes + thread.bytes,
      firstLsn: local.firstLsn ?? thread.firstLsn,
      lastLsn: thread.lastLsn ?? local.lastLsn,
      endLsn: thread.endLsn ?? local.endLsn,
      isInLine: thread.isInLine ?? local.isInLine,
    };
  }

  get isThreaded(): boolean {
    return this.#thread !== undefined;
  }

  /** No more may be added until a promise that it returns has settled. */
  add(batch: StoredBatch): Promise<void> | undefined {
    if (this.#thread) return this.#thread.add(batch);
    this.#commitLsn = batch.kind === "loaded" ? undefined : batch.transaction.commitLsn;
    const steps = this.#local.add(batch);
    if (steps) return this.#takeSteps(steps);
    if (this.onLines && batch.isLast) this.#local.flush();
    return this.#options.pipe.room;
  }

  /** Writes out all that has been added. */
  flush(): Promise<void> | undefined {
    if (this.#thread) {
      return this.#thread.flush().then((counts) => void (this.#threadCounts = counts));
    }
    this.#local.flush();
    return this.#options.pipe.pending;
  }

  /**
   * Starts the second thread and moves to it. All must have been flushed. A thread opens the file by name,
   * which fails if that is rotated meanwhile, so with a file the move waits for a call that finds it up.
   */
  useThread(major: number): void {
    const { file } = this;
    const spare = this.#spare;
    if (this.#thread || file?.hasTail) return;
    const { pipe } = this.#options;
    pipe.consumer?.releaseLastLine();
    if (pipe.pending) return;
    if (spare && spare.file === file) {
      if (!spare.isUp) return;
      this.#thread = spare.thread;
      this.#spare = undefined;
      return;
    }
    this.#dropSpare();
    const thread = this.#options.startThread?.(
      major,
      file && { path: file.path, inode: file.inode },
    );
    if (!thread) return;
    if (!file) return void (this.#thread = thread);
    const fresh = { thread, file, isUp: false };
    this.#spare = fresh;
    thread.flush().then(() => fresh.isUp = true, () => {});
  }

  async stopThread(): Promise<void> {
    const thread = this.#thread;
    this.#dropSpare();
    if (!thread) return;
    this.#thread = undefined;
    this.#threadCounts = await thread.close();
    Object.assign(this.#local.counts, this.counts);
    this.#threadCounts = { transactions: 0, bytes: 0 };
  }

  /** Writes large values no faster than the pipe's reader takes them. */
  async #takeSteps(steps: Iterable<void>): Promise<void> {
    for (const _ of steps) await this.#options.pipe.room;
  }

  #dropSpare(): void {
    this.#spare?.thread.close().catch(() => {});
    this.#spare = undefined;
  }
}
