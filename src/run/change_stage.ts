// The stage of `changes`, `stream` and `follow`: pipes the classified WAL through a DecodeStream, and
// hands one database's events to a destination.

import { clock } from "../base/clock.ts";
import { WalsieveError } from "../base/errors.ts";
import { Reminder } from "../base/waiting.ts";
import { loggedTable, loggedTables } from "../catalog/tables.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import type { StoredBatch } from "../decode/change_batch.ts";
import { entriesOf } from "../decode/choice_check.ts";
import { DecodeStream } from "../decode/decode_stream.ts";
import type { CommitRange, DecodeOptions, RunOptions } from "../decode/decode_options.ts";
import type { Decoder } from "../decode/decoder.ts";
import type { DecodedEvent } from "../decode/events.ts";
import type { OpenState } from "../decode/open_transactions.ts";
import type { ChunkRecorder } from "../decode/recorder.ts";
import { labelOf } from "../decode/row_text.ts";
import type { Ledger } from "../load/ledger.ts";
import type { LoadLimits } from "../load/watchdog.ts";
import type { Resolver } from "../toast/resolver.ts";
import { endLsnOf } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { BackupOptions } from "./backup_tables.ts";
import { Branch } from "./branch.ts";
import type { Progress } from "./cursor.ts";
import type { Delivered, Destination, Selection } from "./destination.ts";
import type { Loader } from "./loader.ts";
import { replayPages } from "./page_replay.ts";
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

export interface ChangeOptions extends
  Pick<
    DecodeOptions,
    "memoryBytes" | "spillDir" | "unknownAsHex" | "rawEncoding" | "skipIncomplete" | "oldRows"
  > {
  readonly selection: Selection;
  /** With this, the destination gets no change to a table before that table has been loaded. */
  readonly initialLoad?: boolean;
  /** Where loads read the tables, in place of the source. */
  readonly backup?: BackupOptions;
  readonly loadLimits?: LoadLimits;
  /** The first commit to deliver, if that lies before the cursor. */
  readonly rewindLsn?: Lsn;
  /** Whether the state does not know which tables its earlier runs chose. */
  readonly isChoiceUnknown?: boolean;
  /** For a database that joins a running stream: it starts once this set of xids has emptied. */
  readonly awaited?: ReadonlySet<number>;
  /** Its part of the memory, if the run follows several databases. */
  readonly memoryShare?: number;
  /** For a run over files, which gives every commit after the catalog or else fails. */
  readonly files?: FileOptions;
}

export interface FileOptions
  extends CommitRange, Pick<DecodeOptions, "skipIncomplete">, Pick<RunOptions, "chooses"> {
  /** By OID, or by a name that the catalog has or that the WAL goes on to create. */
  readonly database: number | string;
  /** Commits before this are not the user's concern, though the WAL has them. */
  readonly windowStart?: Lsn;
  /** The last timeline of the input, unless that is a pipe. */
  readonly timeline?: number;
}

/** The totals of a run over files. */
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
  readonly renderer?: ValueRenderer;
  readonly chunkRecorder?: ChunkRecorder;
  /** No commit is delivered while this is false. */
  readonly isReady: boolean;
}

/** Has a server print the values of types that have no codec. Their texts last only for one batch. */
export interface ValueRenderer extends Pick<RunOptions, "render"> {
  /** For a destination that prints a batch later: a copy that has its own texts, and their size. */
  keep(batch: StoredBatch): { copy: StoredBatch; textBytes: number };
}

/** Within one huge transaction, timers and sockets are served after this many batches. */
const BATCHES_PER_YIELD = 32;

/** Once a state has loaded rows it goes on doing so, or a run without the option would leave a gap. */
export function isLoading(
  { progress }: { readonly progress: Progress | undefined },
  options: Pick<ChangeOptions, "initialLoad">,
): boolean {
  return Boolean(options.initialLoad || SAVED_LOAD.in(progress)?.copiesRows);
}

export class ChangeStage implements Stage {
  readonly needs: StageNeeds;
  readonly #options: ChangeOptions;
  readonly #run: Run;
  readonly #destination: Destination;
  readonly #toast: ToastSource | undefined;
  readonly #decoder: Decoder;
  readonly #loadsTables: boolean;
  readonly #branch: Branch<Iterable<DecodedEvent>>;
  readonly #reminder = new Reminder(0);
  /** Whether commits are delivered. A first run that can load omits them until `#mayStart`. */
  #hasStarted: boolean;
  /** Made by `open`, if tables are loaded. */
  #loader: Loader | undefined;
  #batchCount = 0;
  #unfinished = 0;

  constructor(run: Run, options: ChangeOptions, destination: Destination, toast?: ToastSource) {
    const { mirror, progress, log, state } = run;
    const { files, selection } = options;
    this.#run = run;
    this.#options = options;
    this.#destination = destination;
    this.#toast = toast;
    const startsAtOnce = !run.source.server && !options.awaited && !options.backup;
    this.#hasStarted = startsAtOnce || SAVED_CHANGES.in(progress) !== undefined;
    const { loads } = destination;
    const loadsTables = this.#loadsTables = !loads && isLoading(run, options);
    const point = progress.points.find(({ lsn }) => lsn === mirror.lsn);
    // An archive's first point is the user's catalog, of which no run has noted what was open.
    const isAtCatalog = !run.source.server && point?.serial === 0;
    const resumes = isAtCatalog ? undefined : point?.open ?? [];
    const start = files
      ? { windowStart: files.windowStart, chooses: files.chooses }
      : { windowStart: options.rewindLsn ?? progress.doneLsn, resumes };
    const stream = new DecodeStream({
      skipIncomplete: options.skipIncomplete,
      ...files,
      catalog: mirror,
      memoryBytes: options.memoryBytes,
      // The temporary folder is often in memory.
      spillDir: options.spillDir ?? state?.path,
      unknownAsHex: options.unknownAsHex,
      rawEncoding: options.rawEncoding,
      oldRows: options.oldRows,
      select: (table) => !(loadsTables && table.isUnlogged),
      lendsBuffers: true,
      onWarning: log.warn,
    }, {
      ...start,
      selection,
      loadsTables,
      isLive: !files,
      memoryShare: options.memoryShare,
      canReread: run.source.reread !== undefined,
      hasStarted: () => this.#hasStarted,
      keepsValues: toast !== undefined,
      needsTids: loads?.needsTids,
      toleratesFaults: loads !== undefined,
      chunkRecorder: toast?.chunkRecorder,
      render: toast?.renderer?.render,
    });
    this.#decoder = stream.decoder;
    run.source.messageReaders?.add((oid, prefix) => stream.decoder.wantsMessage(oid, prefix));
    this.#branch = new Branch(stream, (events, batch) => this.#take(events, batch));
    const wantsDefinitions = selection.wantsDefinitions || stream.needsDefinitions || loadsTables;
    this.needs = { database: files?.database ?? mirror.database, wantsDefinitions };
    if (!loadsTables && !loads) this.#warnOfPartialTransactions(resumes ?? []);
  }

  async open(): Promise<void> {
    const run = this.#run;
    const { selection, files, isChoiceUnknown } = this.#options;
    // These two files need the PostgreSQL client, which a run over files is spared loading.
    if (!files) {
      const { requireAllWereChosen, requireChosenRows } = await import("./choice_guard.ts");
      await requireChosenRows(run, selection);
      if (isChoiceUnknown) await requireAllWereChosen(run, selection);
    }
    if (this.#loadsTables) this.#loader = await this.#openLoader();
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
    if (!this.#hasStarted) return "setting up";
    const { loads } = this.#destination;
    if (loads?.isBusy) return "loading";
    // Whoever waits for `ready` takes every table to be whole.
    return loads?.fault || this.#loader?.ledger.hasAllTables === false ? "starting" : "ready";
  }

  /** The same WAL gives the same events again only while this stays the same. */
  loadState(doneLsn: Lsn): object {
    return this.ledger?.state(doneLsn) ?? {};
  }

  /** For a run over files that has ended well. */
  get summary(): ChangeSummary {
    const { spilledBytes, hasEarlyCommits } = this.#decoder;
    const unfinished = this.#unfinished;
    return { ...this.#destination.delivered, unfinished, spilledBytes, hasEarlyCommits };
  }

  async write(batch: ClassifiedBatch): Promise<void> {
    const { pages } = this.#decoder;
    const rowLsn = pages.begin(batch);
    if (rowLsn !== undefined && this.#run.source.reread) {
      await replayPages(this.#run, pages, batch, rowLsn);
    }
    await this.#branch.write(batch);
  }

  async prepare(checkpoint: Checkpoint): Promise<Prepared> {
    const { reason, doneLsn } = checkpoint;
    const { loads } = this.#destination;
    const { open } = this.#decoder;
    const isStarting = !this.#hasStarted;
    const mayDeliver = !isStarting || this.#mayStart();
    if (mayDeliver && reason === "periodic") await loads?.maintain((xid) => open.has(xid));
    const { outputs, sync, isExclusive, saved } = await this.#destination.prepare(checkpoint);
    if (this.#options.files) {
      await sync?.();
      this.#unfinished = this.#decoder.open.countWithChanges;
      await this.#branch.end();
      return {};
    }
    const { mirror } = this.#run;
    const databases = mirror.view(0).databases();
    const isDropped = reason !== "commit" && !databases.some(({ oid }) => oid === mirror.database);
    const always: Prepared = {
      hold: () => {
        const haveEnded = open.watch();
        // From an archive, the transactions that were open at the catalog are delivered too, and only
        // a run that starts at the catalog can tell whether it has all their records.
        const mayLeaveCatalog = (): boolean =>
          this.#run.source.server ? this.#hasStarted : this.#decoder.olderOpen.size === 0;
        const redoLsn = this.#decoder.mayNeedPages() ? this.#decoder.pages.redoLsn : undefined;
        return { isFree: () => mayLeaveCatalog() && haveEnded(), open: open.states(), redoLsn };
      },
      saved: async (progress) => {
        if (isDropped) throw this.#databaseDropped();
        await saved?.(progress);
        const isOver = reason === "last" && !this.#run.stopped.aborted && !loads?.isBusy;
        if (isOver && loads?.fault) throw loads.fault;
      },
    };
    if (!mayDeliver) return always;
    this.#hasStarted = true;
    const loader = this.#loader;
    if (reason !== "commit" && this.#run.readLsn === doneLsn) loader?.survey(doneLsn);
    const { lastLsn: lastCommitLsn } = this.#destination.delivered;
    const changes = { lastCommitLsn, accepted: entriesOf(this.#options.selection) };
    return {
      ...always,
      outputs: { ...SAVED_CHANGES.of(changes), ...loader?.state(doneLsn), ...outputs },
      sync,
      isExclusive: isStarting || isExclusive,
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
    const { open, spilledBytes } = this.#decoder;
    const load = this.#loader?.progress;
    const status = {
      ...this.#destination.status,
      ...load && { phase: "loading", load },
      changes: {
        transactions,
        bytes,
        open_transactions: open.countWithChanges,
        spilled_bytes: spilledBytes,
      },
    };
    return { status, deliveredCount: bytes + (load?.rows ?? 0) };
  }

  async close(): Promise<void> {
    await this.#destination.close().finally(() => this.#decoder.close());
  }

  async #openLoader(): Promise<Loader> {
    const { Loader } = await import("./loader.ts");
    return new Loader(
      this.#run,
      this.#options.selection,
      this.#destination,
      this.#options.loadLimits!,
    );
  }

  #load(loader: Loader): Promise<void> {
    const { texts, open } = this.#decoder;
    return loader.load(texts, open.unrelatedTo(loader.ledger.due), this.#options.backup);
  }

  #databaseDropped(): WalsieveError {
    return new WalsieveError(
      "DATABASE_DROPPED",
      `Database ${this.#run.progress.database} has been dropped`,
      "To follow a new one of that name, start afresh with `walsieve drop` and a new run",
    );
  }

  /** Takes the events of one batch of WAL through the ledger and the resolver to the destination. */
  async #take(decoded: Iterable<DecodedEvent>, batch: ClassifiedBatch): Promise<void> {
    const { ledger } = this;
    const run = this.#run;
    const behindBytes = Math.max(0, Number(run.source.endLsn - endLsnOf(batch)));
    const events = ledger?.filter(decoded) ?? decoded;
    if (this.#toast) {
      await this.#toast.resolver.pass(events, {
        write: (event) => this.#write(event),
        checkpointBefore: (lsn) => run.checkpointBefore(batch, lsn),
      });
    } else {
      for (const event of events) {
        // An `await` for each transaction would cost more than printing it.
        const room = this.#write(event);
        if (room) await room;
      }
    }
    await this.#destination.pace?.(behindBytes);
    if (ledger?.due.size) run.requestCheckpoint();
  }

  /** The options may choose a table that a transaction had begun to change before the restart point. */
  #warnOfPartialTransactions(open: readonly OpenState[]): void {
    const { mirror, log } = this.#run;
    for (const [xid, skipped] of open) {
      for (const oid of skipped) {
        const table = loggedTable(mirror, mirror.database!, oid);
        if (!table || !this.#options.selection.selects(table)) continue;
        log.warn({
          code: "ROWS_MISSING",
          message: `Table ${labelOf(table)} was not chosen when transaction ${xid} began to ` +
            "change it, so those changes are left out. --initial-load copies such a table",
        });
      }
    }
  }

  /** Yields now and then within a huge transaction, or the source would get no reply meanwhile. */
  #write(event: DecodedEvent): Promise<void> | undefined {
    const room = this.#destination.write(event);
    if (event.kind === "schema" || event.isFirst) return room;
    // The second thread's counts stand still until a long transaction is over.
    this.#run.noteProgress();
    if (++this.#batchCount % BATCHES_PER_YIELD !== 0) return room;
    return room ?? clock.yield();
  }

  /** A transaction that was open at the seed may have changes in WAL that we never saw. */
  #mayStart(): boolean {
    const awaited = [...this.#options.awaited ?? this.#decoder.olderOpen];
    if (awaited.length > 0 && this.#reminder.take()) {
      const list = awaited.slice(0, 10).join(", ") + (awaited.length > 10 ? " and more" : "");
      this.#run.log.info("waiting", `Waiting for older transactions to end: ${list}`);
    }
    return awaited.length === 0 && (this.#toast?.isReady ?? true);
  }
}
