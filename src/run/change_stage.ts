// The stage of `changes`, `stream` and `follow`: decodes commits, and hands them to a destination.

import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { loggedTable, loggedTables } from "../catalog/tables.ts";
import type { StoredBatch } from "../decode/change_batch.ts";
import { DdlFollower, rowsMissing } from "../decode/ddl_follower.ts";
import { type CommitRange, type DecodeOptions, Decoder } from "../decode/decoder.ts";
import { Namesakes } from "../decode/namesakes.ts";
import type { OpenState } from "../decode/open_transactions.ts";
import type { ChunkRecorder } from "../decode/recorder.ts";
import { labelOf } from "../decode/row_text.ts";
import { clock } from "../base/clock.ts";
import { WalsieveError } from "../base/errors.ts";
import type { ClassifiedBatch, Verdicts } from "../classify/classified_batch.ts";
import { Reminder } from "../base/waiting.ts";
import type { Ledger } from "../load/ledger.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import type { Connection } from "../pg/connection.ts";
import type { Delivered, Destination, Load, Selection } from "./destination.ts";
import type { Renderer } from "../destinations/shadow/toast/renderer.ts";
import type { Resolver } from "../toast/resolver.ts";
import { endLsnOf } from "../wal/batch.ts";
import { isSameBytes } from "../base/bytes.ts";
import type { Lsn } from "../wal/lsn.ts";
import { requireChosenRows } from "./choice_guard.ts";
import { Loader, type LoadOptions } from "./loader.ts";
import { SAVED_CHANGES, SAVED_LOAD } from "./saved_changes.ts";
import type {
  Checkpoint,
  Prepared,
  Readiness,
  Run,
  Stage,
  StageNeeds,
  StageReport,
} from "./stage.ts";
import { requireAllWereChosen } from "./unsaved_choice.ts";

export interface ChangeOptions
  extends Pick<DecodeOptions, "memoryBytes" | "spillDir" | "unknownAsHex" | "rawEncoding"> {
  readonly selection: Selection;
  /** With this, the destination gets no change to a table before that table has been loaded. */
  readonly initialLoad?: boolean;
  readonly loadLimits?: LoadOptions["limits"];
  /** The first commit to deliver, if that lies before the cursor. */
  readonly rewindLsn?: Lsn;
  /** Whether the state does not know which tables its earlier runs chose. */
  readonly isChoiceUnknown?: boolean;
  /** For a run over files, which gives every commit after the catalog or else fails. */
  readonly files?: FileOptions;
}

export interface FileOptions extends CommitRange, Pick<DecodeOptions, "skipIncomplete"> {
  /** By OID, or by a name that the catalog has or that the WAL goes on to create. */
  readonly database: number | string;
  /** Commits before this are not the user's concern, though the WAL has them. */
  readonly windowStart?: Lsn;
}

/** What a run over files has met. */
export interface ChangeSummary extends Delivered {
  /** Transactions with changes whose end is not in the WAL that was read. */
  readonly unfinished: number;
  readonly spilledBytes: number;
  /** Whether commits with changes came before the catalog's point, and so could not be read. */
  readonly hasEarlyCommits: boolean;
}

/** Supplies the values that updates leave unchanged. */
export interface ToastSource {
  readonly resolver: Resolver;
  readonly renderer?: Renderer;
  readonly chunkRecorder?: ChunkRecorder;
  /** No commit is delivered before it is. */
  readonly isReady: boolean;
  /** If it has this, every table is seeded under a load's snapshot before its first change. */
  seed?(connection: Connection, load: Load): Promise<void>;
  /** The change stage sets this, if tables are loaded or seeded. */
  ledger?: Ledger;
}

/** Within one huge transaction, timers and sockets are served after this many batches. */
const BATCHES_PER_YIELD = 32;

export class ChangeStage implements Stage {
  readonly needs: StageNeeds;
  readonly #options: ChangeOptions;
  readonly #run: Run;
  readonly #selection: Selection;
  readonly #destination: Destination;
  readonly #toast: ToastSource | undefined;
  readonly #decoder: Decoder;
  readonly #loader: Loader | undefined;
  readonly #choice: ChoiceCheck;
  readonly #namesakes: Namesakes | undefined;
  readonly #ddl: DdlFollower | undefined;
  readonly #reminder = new Reminder(0);
  #batchCount = 0;
  #unfinished = 0;

  constructor(run: Run, options: ChangeOptions, destination: Destination, toast?: ToastSource) {
    const { mirror, progress, log, state } = run;
    const { files } = options;
    const selection = this.#selection = options.selection;
    this.#run = run;
    this.#options = options;
    this.#destination = destination;
    this.#toast = toast;
    // Once a state has loaded rows it goes on doing so, or a run without the option would leave a gap.
    const copiesRows = Boolean(options.initialLoad || SAVED_LOAD.in(progress)?.copiesRows);
    const { followsDdl = false } = selection;
    const loader = this.#loader = copiesRows || toast?.seed
      ? new Loader(run, selection, destination, {
        copiesRows,
        limits: options.loadLimits!,
        truncatesFirst: selection.printsTruncates,
        check: (tables, ahead) => this.#requireDistinctNames(tables, ahead),
        seed: toast?.seed?.bind(toast),
      })
      : undefined;
    if (toast && loader) toast.ledger = loader.ledger;
    this.#choice = new ChoiceCheck(selection, log.warn);
    if (followsDdl) {
      const namesakes = this.#namesakes = Namesakes.of(mirror, selection);
      if (loader) loader.ledger.byName = { omitsSchemas: namesakes !== undefined };
      this.#ddl = new DdlFollower({
        selects: (table) => selection.selects(table),
        namesakes,
        onIncomplete: (table) =>
          loader ? loader.ledger.noteIncomplete(table.shape.oid) : log.warn(rowsMissing(table)),
      });
    }
    const wantsDefinitions = selection.wantsDefinitions || followsDdl || loader !== undefined;
    this.needs = { database: files?.database ?? mirror.database, wantsDefinitions };
    const resumes = progress.points.find(({ lsn }) => lsn === mirror.lsn)?.open ?? [];
    this.#decoder = new Decoder(mirror, {
      ...files ?? { windowStart: options.rewindLsn ?? progress.doneLsn, resumes },
      memoryBytes: options.memoryBytes,
      // The temporary folder is often in memory.
      spillDir: options.spillDir ?? state?.path,
      unknownAsHex: options.unknownAsHex,
      rawEncoding: options.rawEncoding,
      select: (table) =>
        loader ? loader.ledger.placeOf(table) !== undefined : selection.selects(table),
      notesSkipped: !files || wantsDefinitions,
      rewrites: selection.wantsRewrites,
      keepsValues: toast !== undefined,
      chunkRecorder: toast?.chunkRecorder,
      render: toast?.renderer?.render,
      onWarning: log.warn,
    });
    this.#decoder.isMuted = !files && !SAVED_CHANGES.in(progress);
    if (!loader) this.#warnOfPartialTransactions(resumes);
  }

  async open(): Promise<void> {
    const run = this.#run;
    const selection = this.#selection;
    if (this.#options.files) this.#choice.reportAtStart(run.mirror);
    else await requireChosenRows(run, selection);
    if (this.#options.isChoiceUnknown) await requireAllWereChosen(run, selection);
    const { database } = run.mirror;
    await this.#destination.start?.(() =>
      database === undefined
        ? []
        : [...loggedTables(run.mirror, database)].filter((table) => selection.selects(table))
    );
  }

  get ledger(): Ledger | undefined {
    return this.#loader?.ledger;
  }

  get readiness(): Readiness {
    if (this.#decoder.isMuted) return "setting up";
    return this.#loader?.ledger.isSettled === false ? "starting" : "ready";
  }

  /** For a run over files that has ended well. */
  get summary(): ChangeSummary {
    const { store: { spilledBytes }, hasEarlyCommits } = this.#decoder;
    const unfinished = this.#unfinished;
    return { ...this.#destination.delivered, unfinished, spilledBytes, hasEarlyCommits };
  }

  write(batch: Verdicts): Promise<void> | undefined {
    const ledger = this.#loader?.ledger;
    batch.definitions?.forEach((definitions) => this.#choice.reportCommit(definitions));
    const batches = this.#ddl?.decode(this.#decoder, batch, this.#database) ??
      this.#decoder.decode(batch, this.#database);
    if (!ledger) {
      const keepsCopies = this.#destination.wholeTables !== undefined;
      return this.#pass(
        batch,
        keepsCopies ? batches.map((each) => this.#warnOfStrays(each)) : batches,
      );
    }
    const sifted = ledger.sift(this.#decoder, batches);
    const wake = (): undefined => void (ledger.due.size > 0 && this.#run.requestCheckpoint());
    const wanted = this.#selection.wantsDefinitions
      ? sifted
      : sifted.filter(({ transaction }) => !transaction.isPassedOver);
    return this.#pass(batch, wanted)?.then(wake) ?? wake();
  }

  async prepare(checkpoint: Checkpoint): Promise<Prepared> {
    const { reason, doneLsn } = checkpoint;
    const { outputs, sync, isExclusive } = await this.#destination.prepare(checkpoint);
    if (this.#options.files) {
      await sync?.();
      this.#finishFiles(this.#options.files);
      return {};
    }
    const { open } = this.#decoder;
    const databases = this.#run.mirror.view(0).databases();
    const isDropped = reason !== "commit" && !databases.some(({ oid }) => oid === this.#database);
    const always: Prepared = {
      hold: () => {
        const haveEnded = open.watch();
        return { isFree: () => !this.#decoder.isMuted && haveEnded(), open: open.states() };
      },
      saved: isDropped ? () => Promise.reject(this.#databaseDropped()) : undefined,
    };
    const wasMuted = this.#decoder.isMuted;
    if (wasMuted && !this.#mayStart()) return always;
    this.#decoder.isMuted = false;
    const loader = this.#loader;
    if (reason !== "commit" && this.#run.readLsn === doneLsn) loader?.survey(doneLsn);
    const { lastLsn: lastCommitLsn } = this.#destination.delivered;
    const changes = { lastCommitLsn, accepted: this.#selection.named?.entries ?? [] };
    return {
      ...always,
      outputs: { ...SAVED_CHANGES.of(changes), ...loader?.state(doneLsn), ...outputs },
      sync,
      isExclusive: wasMuted || isExclusive,
      maintenance: loader?.ledger.due.size ? () => this.#load(loader) : undefined,
    };
  }

  async hasDelivered(lsn: Lsn, timeline: number): Promise<boolean> {
    // A load can be ahead of the stream, and on a timeline that the stream has yet to enter.
    const loaded = this.#loader?.ledger.loaded;
    if (loaded && loaded.lsn > lsn && loaded.timeline < timeline) return true;
    return await this.#destination.hasDelivered(lsn);
  }

  describe(): StageReport {
    const { transactions, bytes } = this.#destination.delivered;
    const { open, store } = this.#decoder;
    const load = this.#loader?.progress;
    const status = {
      ...this.#destination.status,
      ...load && { phase: "loading", load },
      changes: {
        transactions,
        bytes,
        open_transactions: open.countWithChanges,
        spilled_bytes: store.spilledBytes,
      },
    };
    return { status, deliveredCount: bytes + (load?.rows ?? 0) };
  }

  async close(): Promise<void> {
    await this.#destination.close().finally(() => this.#decoder.close());
  }

  /** The followed database's OID. In a run over files it is unknown until the WAL has created it. */
  get #database(): number {
    return this.#run.mirror.database ?? this.#run.classifier.followed!;
  }

  #load(loader: Loader): Promise<void> {
    // A chunk store is seeded with more than the due tables, so it waits for every transaction.
    const unrelated = this.#toast?.chunkRecorder
      ? []
      : this.#decoder.open.unrelatedTo(loader.ledger.due);
    return loader.load(this.#decoder.texts, unrelated);
  }

  #finishFiles({ database }: FileOptions): void {
    const { followed } = this.#run.classifier;
    this.#unfinished = this.#decoder.open.countWithChanges;
    this.#decoder.finish(followed ?? database);
    // Only now is it known that the WAL does not create such a table either.
    this.#choice.reportUnknown(this.#run.mirror, followed!);
  }

  #databaseDropped(): WalsieveError {
    return new WalsieveError(
      "DATABASE_DROPPED",
      `Database ${this.#run.progress.database} has been dropped`,
      "To follow a new one of that name, start afresh with `walsieve drop` and a new run",
    );
  }

  #pass(batch: ClassifiedBatch, batches: IterableIterator<StoredBatch>): Promise<void> | undefined {
    const behindBytes = Math.max(0, Number(this.#run.source.endLsn - endLsnOf(batch)));
    if (!this.#toast) return this.#deliver(batches, behindBytes);
    return this.#toast.resolver.pass(this.#decoder, batches, {
      add: (changes) => this.#add(changes),
      checkpointBefore: (lsn) => this.#run.checkpointBefore(batch, lsn),
    }).then(() => this.#destination.pace(behindBytes));
  }

  /** A load prints tables under the names that they have at its snapshot, which is ahead of the stream. */
  #requireDistinctNames(tables: readonly TableShape[], ahead: Mirror): void {
    if (!this.#namesakes) return;
    const namesakes = Namesakes.of(ahead, this.#selection)!;
    for (const table of tables) {
      const present = loggedTable(this.#run.mirror, this.#database, table.oid);
      if (present && isSameBytes(present.name, table.name)) namesakes.require(table.oid);
      else namesakes.requireAlone(table);
    }
  }

  /** The options may choose a table that a transaction had begun to change before the restart point. */
  #warnOfPartialTransactions(open: readonly OpenState[]): void {
    const { mirror, log } = this.#run;
    for (const [xid, skipped] of open) {
      for (
        const table of skipped.flatMap((oid) => loggedTable(mirror, this.#database, oid) ?? [])
      ) {
        if (!this.#selection.selects(table)) continue;
        log.warn({
          code: "ROWS_MISSING",
          message: `Table ${labelOf(table)} was not chosen when transaction ${xid} began to ` +
            "change it, so those changes are left out. --initial-load copies such a table",
        });
      }
    }
  }

  /** With no loads, nothing makes up for what a table got under a name that is not chosen. */
  #warnOfStrays(batch: StoredBatch): StoredBatch {
    const tables = batch.isFirst ? batch.transaction.definitions?.tables : undefined;
    for (const oid of tables && this.#decoder.committing!.skipped || []) {
      const shape = tables!.get(oid)?.shape;
      if (!shape || !this.#selection.selects(shape)) continue;
      this.#run.log.warn({
        code: "CLICKHOUSE_ROWS_MISSING",
        message: `Table ${labelOf(shape)} was changed while it was not chosen, and ClickHouse ` +
          "lacks those changes. --initial-load copies it",
      });
    }
    return batch;
  }

  /** It makes no promise unless it has to wait, since most batches of a live stream are tiny. */
  #deliver(batches: Iterator<StoredBatch>, behindBytes: number): Promise<void> | undefined {
    for (let step; !(step = batches.next()).done;) {
      const room = this.#add(step.value);
      if (room) return room.then(() => this.#deliver(batches, behindBytes));
    }
    return this.#destination.pace(behindBytes);
  }

  /** A file takes every batch at once, and the source would hear nothing from us meanwhile. */
  #add(batch: StoredBatch): Promise<void> | undefined {
    const room = this.#destination.add(batch);
    if (batch.isFirst) return room;
    // The second thread's counts stand still until a long transaction is over.
    this.#run.noteProgress();
    if (++this.#batchCount % BATCHES_PER_YIELD !== 0) return room;
    return room ?? clock.yield();
  }

  /** A transaction that was open at the seed may have changes in WAL that we never saw. */
  #mayStart(): boolean {
    const awaited = [...this.#decoder.olderOpen];
    if (awaited.length > 0 && this.#reminder.take()) {
      const list = awaited.slice(0, 10).join(", ") + (awaited.length > 10 ? " and more" : "");
      this.#run.log.info("waiting", `Waiting for older transactions to end: ${list}`);
    }
    return awaited.length === 0 && (this.#toast?.isReady ?? true);
  }
}
