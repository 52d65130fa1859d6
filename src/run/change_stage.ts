// The stage of `stream`: decodes commits, and hands them to a destination.

import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { loggedTable, loggedTables } from "../catalog/tables.ts";
import type { StoredBatch } from "../decode/change_batch.ts";
import { DdlFollower, rowsMissing } from "../decode/ddl_follower.ts";
import { type DecodeOptions, Decoder } from "../decode/decoder.ts";
import { Namesakes } from "../decode/namesakes.ts";
import type { OpenState } from "../decode/open_transactions.ts";
import type { ChunkRecorder } from "../decode/recorder.ts";
import { labelOf } from "../decode/row_text.ts";
import { WalsieveError } from "../base/errors.ts";
import type { ClassifiedBatch, Verdicts } from "../classify/classified_batch.ts";
import { Reminder } from "../base/waiting.ts";
import type { Ledger } from "../load/ledger.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import type { Destination, Selection } from "./destination.ts";
import type { Renderer } from "../destinations/shadow/toast/renderer.ts";
import type { Resolver } from "../toast/resolver.ts";
import { endLsnOf } from "../wal/batch.ts";
import { isSameBytes } from "../base/bytes.ts";
import type { Lsn } from "../wal/lsn.ts";
import { requireChosenRows } from "./choice_guard.ts";
import type { Flow, Occasion, Settlement, Stage } from "./job.ts";
import { Loader, type LoadOptions } from "./loader.ts";
import type { Status } from "./status.ts";

export interface ChangeOptions
  extends Pick<DecodeOptions, "memoryBytes" | "spillDir" | "unknownAsHex" | "rawEncoding"> {
  readonly selection: Selection;
  /** With this, the destination gets no change to a table before that table has been loaded. */
  readonly load?: LoadOptions;
  /** The first commit to deliver, if that lies before the cursor. */
  readonly rewindLsn?: Lsn;
}

/** Supplies the values that updates leave unchanged. */
export interface ToastSource {
  readonly resolver: Resolver;
  readonly renderer?: Renderer;
  readonly chunkRecorder?: ChunkRecorder;
  /** No commit is delivered before it is. */
  readonly isReady: boolean;
}

/** Within one huge transaction, timers and sockets get a turn after this many batches. */
const BATCHES_PER_TURN = 32;

export class ChangeStage implements Stage {
  readonly classifying: Stage["classifying"];
  readonly #flow: Flow;
  readonly #selection: Selection;
  readonly #destination: Destination;
  readonly #toast: ToastSource | undefined;
  readonly #database: number;
  readonly #decoder: Decoder;
  readonly #loader: Loader | undefined;
  readonly #choice: ChoiceCheck;
  readonly #namesakes: Namesakes | undefined;
  readonly #ddl: DdlFollower | undefined;
  readonly #reminder = new Reminder(0);
  #batchCount = 0;
  #isDropped = false;

  constructor(flow: Flow, options: ChangeOptions, destination: Destination, toast?: ToastSource) {
    const { mirror, progress, options: { log }, state } = flow;
    const selection = this.#selection = options.selection;
    this.#flow = flow;
    this.#destination = destination;
    this.#toast = toast;
    this.#database = mirror.database!;
    // Once a state has loaded rows it goes on doing so, or a run without the option would leave a gap.
    const load = progress.outputs.load?.copiesRows
      ? { ...options.load, copiesRows: true }
      : options.load;
    const { followsDdl = false } = selection;
    const loader = this.#loader = load &&
      new Loader(flow, selection, destination, {
        ...load,
        truncatesFirst: selection.printsTruncates,
        check: (tables, ahead) => this.#requireDistinctNames(tables, ahead),
      });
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
    this.classifying = { database: this.#database, toleratesLoss: true, wantsDefinitions };
    const resumes = progress.points.find(({ lsn }) => lsn === mirror.lsn)?.open ?? [];
    this.#decoder = new Decoder(mirror, {
      ...options,
      // The temporary folder is often in memory.
      spillDir: options.spillDir ?? state.path,
      windowStart: options.rewindLsn ?? progress.doneLsn,
      resumes,
      select: (table) =>
        loader ? loader.ledger.placeOf(table) !== undefined : selection.selects(table),
      notesSkipped: true,
      rewrites: selection.wantsRewrites,
      keepsValues: toast !== undefined,
      chunkRecorder: toast?.chunkRecorder,
      render: toast?.renderer?.render,
      onWarning: log.warn,
    });
    this.#decoder.isMuted = !progress.outputs.changes;
    if (!loader) this.#warnOfPartialTransactions(resumes);
  }

  async open(): Promise<void> {
    await requireChosenRows(this.#flow, this.#selection);
    if (!this.#destination.start) return;
    const tables = loggedTables(this.#flow.mirror, this.#database).filter((table) =>
      this.#selection.selects(table)
    );
    await this.#destination.start([...tables]);
  }

  get ledger(): Ledger | undefined {
    return this.#loader?.ledger;
  }

  get mayBlock(): boolean | undefined {
    return this.#destination.mayBlock;
  }

  get isReady(): boolean {
    return this.isSetUp && (this.#loader?.ledger.isSettled ?? true);
  }

  get isSetUp(): boolean {
    return !this.#decoder.isMuted;
  }

  take(batch: Verdicts): Promise<void> | undefined {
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
    const wake = (): undefined => void (ledger.due.size > 0 && this.#flow.wake());
    const wanted = this.#selection.wantsDefinitions
      ? sifted
      : sifted.filter(({ transaction }) => !transaction.isPassedOver);
    return this.#pass(batch, wanted)?.then(wake) ?? wake();
  }

  chore(): (() => Promise<void>) | undefined {
    const loader = this.#loader;
    if (!loader?.ledger.due.size) return undefined;
    return () => {
      // A chunk store is seeded with more than the due tables, so it waits for every transaction.
      const unrelated = this.#toast?.chunkRecorder
        ? []
        : this.#decoder.open.unrelatedTo(loader.ledger.due);
      return loader.load(this.#decoder.texts, unrelated);
    };
  }

  hold(): () => boolean {
    const haveEnded = this.#decoder.open.watch();
    return () => this.isSetUp && haveEnded();
  }

  openStates(): OpenState[] {
    return this.#decoder.open.states();
  }

  async settle({ kind, doneLsn }: Occasion): Promise<Settlement> {
    const { mark, sync, isExclusive } = await this.#destination.settle(kind === "last");
    const databases = this.#flow.mirror.view(0).databases();
    this.#isDropped = kind !== "commit" && !databases.some(({ oid }) => oid === this.#database);
    const wasMuted = this.#decoder.isMuted;
    if (wasMuted && !this.#mayStart()) return { outputs: {} };
    this.#decoder.isMuted = false;
    if (kind !== "commit" && this.#flow.readLsn === doneLsn) {
      this.#loader?.survey(doneLsn);
    }
    const { lastLsn: lastCommitLsn } = this.#destination.delivered;
    const changes = { lastCommitLsn, mark, accepted: this.#selection.named?.entries ?? [] };
    return {
      outputs: { changes, load: this.#loader?.state(doneLsn) },
      sync,
      isExclusive: wasMuted || isExclusive,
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

  async hasDelivered(lsn: Lsn, timeline: number): Promise<boolean> {
    // A load can be ahead of the stream, and on a timeline that the stream has yet to enter.
    const loaded = this.#loader?.ledger.loaded;
    if (loaded && loaded.lsn > lsn && loaded.timeline < timeline) return true;
    return await this.#destination.hasDelivered(lsn);
  }

  describe(): Partial<Status> {
    const { transactions, bytes } = this.#destination.delivered;
    const { open, store } = this.#decoder;
    const load = this.#loader?.progress;
    return {
      ...this.#destination.status,
      ...load && { phase: "loading", load },
      changes: {
        transactions,
        bytes,
        open_transactions: open.countWithChanges,
        spilled_bytes: store.spilledBytes,
      },
    };
  }

  async close(): Promise<void> {
    await this.#destination.close();
    this.#decoder.close();
  }

  #pass(batch: ClassifiedBatch, batches: IterableIterator<StoredBatch>): Promise<void> | undefined {
    const behindBytes = Math.max(0, Number(this.#flow.serverLsn - endLsnOf(batch)));
    if (!this.#toast) return this.#deliver(batches, behindBytes);
    return this.#toast.resolver.pass(this.#decoder, batches, {
      add: (changes) => this.#add(changes),
      checkpointBefore: (lsn) => this.#flow.checkpointBefore(batch, lsn),
    }).then(() => this.#destination.pace(behindBytes));
  }

  /** A load prints tables under the names that they have at its snapshot, which is ahead of the stream. */
  #requireDistinctNames(tables: readonly TableShape[], ahead: Mirror): void {
    if (!this.#namesakes) return;
    const namesakes = Namesakes.of(ahead, this.#selection)!;
    for (const table of tables) {
      const present = loggedTable(this.#flow.mirror, this.#database, table.oid);
      if (present && isSameBytes(present.name, table.name)) namesakes.require(table.oid);
      else namesakes.requireAlone(table);
    }
  }

  /** The options may choose a table that a transaction had begun to change before the restart point. */
  #warnOfPartialTransactions(open: readonly OpenState[]): void {
    const { mirror, options: { log } } = this.#flow;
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
      this.#flow.options.log.warn({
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
    this.#flow.noteProgress();
    if (++this.#batchCount % BATCHES_PER_TURN !== 0) return room;
    return room ?? new Promise((resolve) => setImmediate(resolve));
  }

  /** A transaction that was open at the seed may have changes in WAL that we never saw. */
  #mayStart(): boolean {
    const awaited = [...this.#decoder.olderOpen];
    if (awaited.length > 0 && this.#reminder.take()) {
      const list = awaited.slice(0, 10).join(", ") + (awaited.length > 10 ? " and more" : "");
      this.#flow.options.log.info("waiting", `Waiting for older transactions to end: ${list}`);
    }
    return awaited.length === 0 && (this.#toast?.isReady ?? true);
  }
}
