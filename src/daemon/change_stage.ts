// The stage of `stream`: committed changes, as lines in a file or on standard output.

import { type DecodeOptions, Decoder } from "../changes/decoder.ts";
import type { StoredBatch } from "../changes/change_batch.ts";
import { WalsieveError } from "../errors.ts";
import type { ClassifiedBatch } from "../filter/verdicts.ts";
import { MIN_THREADED_BYTES, warnOfUnknownTables } from "../jobs/changes.ts";
import { BATCH_BYTES, endLsnOf } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Flow, Occasion, Settlement, Stage } from "./job.ts";
import { LineFile } from "./line_file.ts";
import { Printer, type PrinterOptions } from "./printer.ts";
import type { Status } from "./status.ts";
import type { ToastStage } from "./toast_stage.ts";

export interface ChangeOptions
  extends
    PrinterOptions,
    Pick<DecodeOptions, "memoryBytes" | "spillDir" | "unknownAsHex" | "rawEncoding"> {
  /** An absolute path. */
  readonly file?: string;
}

const REMINDER_MILLISECONDS = 10_000;

export class ChangeStage implements Stage {
  readonly classifying: Stage["classifying"];
  readonly #flow: Flow;
  readonly #options: ChangeOptions;
  readonly #toast: ToastStage | undefined;
  readonly #database: number;
  readonly #decoder: Decoder;
  readonly #printer: Printer;
  /** The file is looked at again at the first checkpoint, and whenever it may have been rotated. */
  #mustReopen = true;
  #isDropped = false;
  #remindedAt = -Infinity;

  constructor(flow: Flow, options: ChangeOptions, toast?: ToastStage) {
    const { mirror, progress, options: { log }, state } = flow;
    const { format } = options;
    const saved = progress.outputs.changes;
    this.#flow = flow;
    this.#options = options;
    this.#toast = toast;
    this.#database = mirror.database!;
    this.classifying = { database: this.#database, toleratesLoss: true };
    this.#decoder = new Decoder(mirror, {
      ...options,
      // The temporary folder is often in memory.
      spillDir: options.spillDir ?? state.path,
      windowStart: progress.doneLsn,
      select: (table) => format.selects(table),
      rewrites: format.wantsRewrites,
      keepsValues: toast !== undefined,
      render: toast?.renderer?.render,
      onWarning: log.warn,
    });
    this.#decoder.isMuted = !saved;
    this.#printer = new Printer(
      toast?.renderer ? { ...options, startThread: undefined } : options,
      saved?.lastCommitLsn,
    );
    if (saved && options.file !== undefined) this.#printer.file = LineFile.resume(saved, log.warn);
    warnOfUnknownTables(format, mirror, this.#database, log.warn);
  }

  get isReady(): boolean {
    return !this.#decoder.isMuted;
  }

  /** The file has been moved away, and lines are to go to a new one of its name. */
  reopen(): void {
    this.#mustReopen = true;
    this.#flow.wake();
  }

  take(batch: ClassifiedBatch): Promise<void> | undefined {
    const behind = this.#flow.serverLsn - endLsnOf(batch);
    if (behind >= MIN_THREADED_BYTES && this.isReady) this.#printer.useThread(batch.cluster.major);
    const batches = this.#decoder.decode(batch, this.#database);
    const print = (): Promise<void> | undefined => this.#print(batches, behind < BATCH_BYTES);
    if (!this.#toast) return print();
    // The resolver takes all the batches, and leaves only what follows them.
    return this.#toast.resolver.pass(this.#decoder, batches, {
      add: (changes) => this.#printer.add(changes),
      checkpointBefore: (lsn) => this.#flow.checkpointBefore(batch, lsn),
    }).then(print);
  }

  hold(): () => boolean {
    const haveEnded = this.#decoder.watchOpen();
    return () => this.isReady && haveEnded();
  }

  async settle({ kind }: Occasion): Promise<Settlement> {
    const printer = this.#printer;
    await printer.flush();
    const databases = this.#flow.mirror.view(0).databases();
    this.#isDropped = kind !== "commit" && !databases.some(({ oid }) => oid === this.#database);
    const wasMuted = this.#decoder.isMuted;
    const isReopened = await this.#reopenIfDue();
    if (wasMuted && !this.#mayStart()) return { outputs: {} };
    this.#decoder.isMuted = false;
    const { file, counts } = printer;
    const isFinal = kind === "last" && !file?.hasTail;
    return {
      outputs: { changes: { lastCommitLsn: counts.lastLsn, file: file?.mark(), isFinal } },
      sync: file && (() => file.sync()),
      isExclusive: wasMuted || isReopened,
    };
  }

  saved(): void {
    if (!this.#isDropped) return;
    throw new WalsieveError(
      "DATABASE_DROPPED",
      `Database ${this.#flow.progress.database} has been dropped`,
      "To follow a new one of that name, start afresh with `walsieve drop` and a new run",
    );
  }

  async hasDelivered(lsn: Lsn): Promise<boolean> {
    await this.#printer.flush();
    const { counts: { lastLsn }, file } = this.#printer;
    return (lastLsn !== undefined && lastLsn >= lsn) || (file?.hasLinesInTail ?? false);
  }

  describe(): Partial<Status> {
    const { transactions, bytes } = this.#printer.counts;
    const { openCount, store } = this.#decoder;
    return {
      changes: {
        transactions,
        bytes,
        open_transactions: openCount,
        spilled_bytes: store.spilledBytes,
      },
    };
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
    this.#decoder.close();
  }

  /** It makes no promise unless it has to wait, since most batches of a live stream are tiny. */
  #print(batches: Iterator<StoredBatch>, isCaughtUp: boolean): Promise<void> | undefined {
    const printer = this.#printer;
    for (let step; !(step = batches.next()).done;) {
      const room = printer.add(step.value);
      if (room) return room.then(() => this.#print(batches, isCaughtUp));
    }
    if (this.#decoder.isMuted && this.#decoder.olderOpen.size === 0 && !this.#toast) {
      this.#flow.wake();
    }
    if (!printer.isThreaded) return printer.flush();
    return isCaughtUp ? printer.stopThread() : undefined;
  }

  /** A transaction that was open at the seed may have changes in WAL that we never saw. */
  #mayStart(): boolean {
    const awaited = [...this.#decoder.olderOpen];
    if (awaited.length > 0 && performance.now() - this.#remindedAt > REMINDER_MILLISECONDS) {
      this.#remindedAt = performance.now();
      const list = awaited.slice(0, 10).join(", ") + (awaited.length > 10 ? " and more" : "");
      this.#flow.options.log.info("waiting", `Waiting for older transactions to end: ${list}`);
    }
    return awaited.length === 0 && (this.#toast?.isReady ?? true);
  }

  /** A file that has a tail gets the rest of those lines first, wherever it has been moved. */
  async #reopenIfDue(): Promise<boolean> {
    const printer = this.#printer;
    const { file: path } = this.#options;
    const old = printer.file;
    if (!this.#mustReopen || (old?.hasTail && !old.isAt(path!))) return false;
    this.#mustReopen = false;
    if (path === undefined || old?.isAt(path)) return false;
    await printer.stopThread();
    await old?.sync();
    const { log } = this.#flow.options;
    printer.file = await LineFile.open(path, log.warn);
    old?.close();
    if (old) log.info("reopened", `Reopened ${path}`);
    return true;
  }
}
