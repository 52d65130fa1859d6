// Follows transactions through classified WAL, and hands out each one's changes at its commit.

import type { Mirror } from "../catalog/mirror.ts";
import { noSuchDatabase } from "../catalog/rows.ts";
import type { TableShape } from "../catalog/shape.ts";
import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import type { Definitions } from "../classify/definitions.ts";
import {
  type ClassifiedBatch,
  type Database,
  databaseAt,
  Note,
  RecordClass,
  Route,
} from "../classify/classified_batch.ts";
import { SpillFile } from "../fs/spill_file.ts";
import { schemaDifferences, type TableDifference } from "../schema/difference.ts";
import type { PrinterOptions } from "../values/printer.ts";
import { endLsnOf, firstRecordFrom } from "../wal/batch.ts";
import { writesTuples } from "../wal/records/heap.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { RecordReader } from "../wal/record.ts";
import { Heap2Op, Rmgr, StandbyOp, XactOp } from "../wal/rmgr.ts";
import { readLogicalMessage } from "../wal/records/message.ts";
import { readRunningXacts } from "../wal/records/standby.ts";
import {
  endsTransaction,
  readOriginTimestamp,
  readXactEnd,
  readXactTime,
  type XactEnd,
} from "../wal/records/xact.ts";
import { WalLevel, walLevelAfter } from "../wal/records/xlog.ts";
import { xidPrecedes } from "../wal/xid.ts";
import { type BatchHead, StoredBatch, Texts, type Transaction } from "./change_batch.ts";
import { Block, type ChangeLog, type LogOptions, LogStore } from "./change_log.ts";
import { Coverage } from "./coverage.ts";
import type { DecodedEvent, SchemaChange } from "./events.ts";
import { OpenTransaction } from "./open_transaction.ts";
import { type OpenState, OpenTransactions } from "./open_transactions.ts";
import { FollowedPages } from "./pages/followed_pages.ts";
import { PageNeeds } from "./pages/page_needs.ts";
import { PagePool } from "./pages/page_pool.ts";
import {
  chunksNotDeleted,
  type LiveRecording,
  Recorder,
  type RecorderOptions,
} from "./recorder.ts";
import type { TextOptions } from "./row_text.ts";
import { decodeUtf8 } from "../values/utf8.ts";

/** Which commits to give. Every limit is inclusive. */
export interface CommitRange {
  /** The LSN of the first commit record. */
  startLsn?: Lsn;
  /** The LSN of the last. */
  endLsn?: Lsn;
  /** The earliest commit time, in microseconds since 2000-01-01 UTC. */
  startTime?: bigint;
  /** The latest. */
  endTime?: bigint;
}

/** Options for decoding row changes. */
export interface DecodeOptions extends CommitRange, RecorderOptions, LogOptions, TextOptions {
  /** Leave out, with a warning, a transaction whose start is missing, instead of stopping at it. */
  skipIncomplete?: boolean;
  /** Told of what is left out. */
  onWarning?: WarningHandler;
}

/** The options that only walsieve's own runs give. */
export interface RunOptions extends LiveRecording, Pick<PrinterOptions, "render"> {
  /** Commits before this are not the user's concern, though the WAL has them. */
  windowStart?: Lsn;
  /** Set if the catalog's point is a restart point, to what {@link OpenTransactions.states} gave there. */
  resumes?: readonly OpenState[];
  /** Asked at each commit. While it is false, commits count as outside the range. */
  readonly hasStarted?: () => boolean;
  /** Narrows the range: a commit for which it is false counts as outside. */
  readonly chooses?: (transaction: Transaction) => boolean;
  /** The OID or name of the database that the classifier follows. */
  readonly database?: number | string;
  /** Messages with a prefix for which this is false are given with no content. */
  readonly wantsMessage?: (prefix: string) => boolean;
  /** Whether the caller replays earlier WAL when `pages.begin` asks for it. */
  readonly canReread?: boolean;
  /** Whether a row that the WAL lacks fails only its table, which the caller can load again. */
  readonly toleratesFaults?: boolean;
}

type DecoderOptions = DecodeOptions & RunOptions;
type Events = Generator<DecodedEvent, void>;

const NO_ENTRIES = new Block(0);
const ROW_MISSING: readonly string[] = ["PAGE_MISSING", "KEY_MISSING"];

/** Decodes one database. It does no I/O but to spill. A batch is valid only until its generator resumes. */
export class Decoder {
  /** Whether commits with changes came before the catalog's point, and so could not be read. */
  hasEarlyCommits = false;
  readonly open: OpenTransactions;
  readonly pages: FollowedPages;
  readonly store: LogStore;
  readonly texts: Texts;
  readonly #options: DecoderOptions;
  readonly #catalog: Mirror;
  readonly #coverage: Coverage;
  readonly #record = new RecordReader();
  readonly #recorder: Recorder;
  readonly #needs: PageNeeds;
  readonly #selects = (table: TableShape): boolean => this.#recorder.selects(table);
  readonly #olderOpen: Set<number>;
  /** The transaction of the last change, which is likely to be that of the next. */
  #lastXid = 0;
  #last: OpenTransaction | undefined;
  #endLsn = 0n;
  #walLevel: number;
  /** The followed database, as of the end of the last batch. Undefined until the catalog has it. */
  #database: Database | undefined;
  /** The last commit that was outside the range. */
  #lastOmittedLsn: Lsn = 0n;
  /** In this batch, the first record that the catalog is valid for. */
  #firstCovered = 0;

  /** The catalog must not have taken a record yet. */
  constructor(catalog: Mirror, options: DecoderOptions) {
    this.#options = options;
    this.#catalog = catalog;
    this.#walLevel = catalog.transactions.walLevel;
    this.#olderOpen = new Set(catalog.transactions.runningAtSnapshot?.openTops);
    this.#coverage = new Coverage(catalog, options);
    this.store = new LogStore(options);
    this.open = new OpenTransactions(this.store, !options.chunkRecorder);
    this.open.isLogical = catalog.transactions.isLogical;
    this.#needs = new PageNeeds(options, this.#selects);
    const makePool = (): PagePool =>
      new PagePool(new SpillFile(options.spillDir, "pages"), this.store.shareWithPages());
    this.pages = new FollowedPages(this.#needs, makePool, options.canReread ?? false);
    this.pages.redoLsn = catalog.redoLsn;
    this.#recorder = new Recorder(this.#record, this.pages, options);
    if (!options.canReread && this.mayNeedPages()) this.pages.start(catalog.database!);
    this.texts = new Texts(catalog.cluster.major, options);
    if (!options.resumes) return;
    for (const [subxid, top] of catalog.transactions.tops) this.open.tops.set(subxid, top);
    for (const [xid, skipped] of options.resumes) this.open.of(xid).skipped = new Set(skipped);
  }

  /** The transactions that were open at the catalog's point, and have not ended since. */
  get olderOpen(): ReadonlySet<number> {
    return this.#olderOpen;
  }

  /** How much has gone to disk, of changes and of pages. */
  get spilledBytes(): number {
    return this.store.spilledBytes + (this.pages.pool?.spilledBytes ?? 0);
  }

  *decode(batch: ClassifiedBatch): Events {
    const end = batch.offsets.length;
    this.#endLsn = endLsnOf(batch);
    this.#database = databaseAt(batch, end);
    const record = this.#record.load(batch);
    this.#recorder.load(batch);
    this.pages.begin(batch);
    this.#coverage.begin(batch.startLsn);
    this.#firstCovered = firstRecordFrom(batch, this.#coverage.catalogLsn);
    for (let index = 0; (index = this.#takeChanges(batch, index, end)) < end; index++) {
      if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) {
        yield* this.#end(databaseAt(batch, index), batch.definitions?.get(index));
      } else if (record.is(Rmgr.transaction, XactOp.assignment)) {
        this.open.assign(record);
        this.#last = undefined;
      } else if (record.rmid === Rmgr.logicalMessage) {
        yield* this.#message(databaseAt(batch, index));
      } else if (record.rmid === Rmgr.xlog || record.rmid === Rmgr.standby) this.#observe();
      else if (record.rmid === Rmgr.database && !this.#database) this.pages.observeCreation(record);
      else if (
        batch.classes[index] === RecordClass.catalog && writesTuples(record)
      ) {
        // As in logical decoding, DDL alone makes a transaction, though one with no changes.
        this.#transactionOf(record.xid);
      } else if (!this.open.isLogical && record.is(Rmgr.heap2, Heap2Op.newCid)) {
        this.#transactionOf(record.xid).isLogical = true;
      }
    }
    this.pages.advance(end);
  }

  /** Gives the warnings and errors that are due when the WAL has ended. Returns the database. */
  finish(wanted: number | string): Pick<Database, "oid"> {
    const { onWarning } = this.#options;
    const databases = this.#catalog.view(0).databases();
    const database = this.#database ??
      databases.find(({ oid, name }) => oid === wanted || name === wanted);
    if (!database) throw noSuchDatabase(databases, wanted);
    if (!databases.some(({ oid }) => oid === database.oid)) {
      const message = `Database ${database.oid} was dropped. A later one of the same name has ` +
        "another OID, and is not followed";
      onWarning?.({ code: "DATABASE_DROPPED", message });
    }
    for (const warning of this.#coverage.timesNotReached()) onWarning?.(warning);
    const { catalogLsn } = this.#coverage;
    if (!this.hasEarlyCommits || this.#endLsn >= catalogLsn) return database;
    throw new WalsieveError(
      "CATALOG_TOO_NEW",
      `The WAL ends before the catalog was taken at ${
        formatLsn(catalogLsn)
      }, so none of its commits can be read`,
      "Use a snapshot or base backup from before the changes",
    );
  }

  /** Makes the event for a commit that changes definitions. */
  schemaChange(commit: Omit<SchemaChange, "kind" | "differences">): SchemaChange {
    const { database, transaction, definitions } = commit;
    const decode = (name: Uint8Array): string =>
      decodeUtf8(this.texts.messageText(name, database.encoding), transaction.commitLsn);
    const differences = (): TableDifference[] =>
      schemaDifferences(definitions, { major: this.texts.major, decode }, this.#options.select);
    return { kind: "schema", ...commit, differences };
  }

  /** Whether a run that starts at the catalog's present point may need the WAL from its redo point on. */
  mayNeedPages(): boolean {
    const { database } = this.#catalog;
    return database !== undefined && this.#needs.hasAny(this.#catalog, database);
  }

  /** Whether it will read the content of a message that is yet to be decoded. */
  wantsMessage(dbId: number, prefix: Uint8Array): boolean {
    const { wantsMessage, database: wanted } = this.#options;
    const database = this.#database ??
      this.#catalog.view(0).databases().find(({ oid }) => oid === wanted);
    // Any database may yet prove to be the one that is followed.
    if (!database) return true;
    if (dbId !== database.oid) return false;
    // The conversion cannot fail here. If the prefix has no UTF-8, printing it will say so.
    const text = this.texts.messageContent(prefix, database.encoding);
    return wantsMessage?.(new TextDecoder().decode(text)) ?? true;
  }

  /** Frees what open transactions and pages hold. */
  close(): void {
    this.open.forget(() => true);
    this.pages.clear();
  }

  /** Stores changes from `from` on, and returns the index of the first other record of interest, read. */
  #takeChanges(batch: ClassifiedBatch, from: number, end: number): number {
    const { routes, classes, notes, shapes, truncated } = batch;
    const record = this.#record;
    for (let index = from; index < end; index++) {
      const isChange = routes[index] & Route.decoder;
      if (
        !isChange && classes[index] === RecordClass.user &&
        !(notes[index] & Note.linksSubtransaction)
      ) continue;
      record.read(index);
      if (record.topXid !== 0 && this.open.isLogical) this.open.tops.set(record.xid, record.topXid);
      if (!isChange) return index;
      const transaction = record.xid === this.#lastXid && this.#last
        ? this.#last
        : this.#transactionOf(record.xid);
      const shape = shapes[index];
      if (transaction.fault || (shape && transaction.failed?.has(tableOf(shape)))) continue;
      try {
        if (shape === undefined) this.#truncate(transaction, truncated.get(index) ?? [undefined]);
        else {
          this.#recorder.heapRecord(
            transaction,
            shape,
            this.open.isLogical || transaction.isLogical,
          );
          index = this.#recorder.similarRows(batch, transaction, shape) - 1;
        }
      } catch (error) {
        if (!(error instanceof WalsieveError) || error.code === "IO_FAILED") throw error;
        error.position.lsn ??= record.lsn;
        const isTolerated = this.#options.toleratesFaults && ROW_MISSING.includes(error.code);
        if (shape && isTolerated) transaction.fail(tableOf(shape), error);
        else transaction.fault ??= error;
      }
    }
    return end;
  }

  /** Takes a TRUNCATE's tables. A row whose table is not known counts as one such. */
  #truncate(transaction: OpenTransaction, shapes: readonly (TableShape | undefined)[]): void {
    for (const [ordinal, shape] of shapes.entries()) {
      if (shape) this.#recorder.truncate(transaction, shape, ordinal);
      else this.#noteUnread(transaction);
    }
  }

  /** The catalog has no shape for the current record's table. */
  #noteUnread(transaction: OpenTransaction): void {
    const isBeforeRestart = this.#options.resumes && this.#record.index < this.#firstCovered;
    if (!isBeforeRestart) transaction.hasUnreadRows = true;
  }

  #transactionOf(xid: number): OpenTransaction {
    this.#lastXid = xid;
    return this.#last = this.open.of(xid, this.#record);
  }

  *#end(database: Database | undefined, definitions: Definitions | undefined): Events {
    const record = this.#record;
    const end = readXactEnd(record);
    this.#last = undefined;
    this.#coverage.observeEnd(record);
    if (end.isCommit && (end.dbId === undefined || end.dbId === database?.oid)) {
      const transaction = this.#transactionEnding(end.xid, readXactTime(record));
      const isInRange = this.#isInRange(transaction);
      const open = isInRange ? this.open.gather(end, this.#selects) : undefined;
      if (!isInRange) this.#lastOmittedLsn = transaction.commitLsn;
      if (isInRange && this.#isPrintable(end, open) && open && database) {
        const commit = {
          definitions,
          changesCatalog: end.msgs.length > 0,
          skipped: open.skipped,
          failed: open.failed,
          lastOmittedLsn: this.#lastOmittedLsn,
          hasPointers: open.hasPointers,
          values: open.values,
          chunkEvents: open.chunkEvents,
        };
        const { tables, log } = open;
        const { texts } = this;
        yield* batchesOf({ kind: "rows", database, transaction, commit, tables, texts }, log);
      } else if (definitions && database) {
        yield this.schemaChange({ database, transaction, definitions, isInRange: false });
      }
    }
    this.open.end(record, end);
    if (end.xlocators.length > 0) this.pages.drop(record.index, end.xlocators);
    if (this.#olderOpen.size === 0) return;
    for (const xid of [end.xid, ...end.subxacts]) this.#olderOpen.delete(xid);
  }

  /** The transaction that the current record ends. */
  #transactionEnding(xid: number, time: bigint): Transaction {
    const record = this.#record;
    const { lsn: commitLsn, endLsn, origin } = record;
    const timeAtOrigin = xid && origin ? readOriginTimestamp(record) : undefined;
    return { xid, commitLsn, endLsn, time, origin, originTime: timeAtOrigin };
  }

  #isInRange(transaction: Transaction): boolean {
    const { commitLsn, time } = transaction;
    if (this.#options.chooses?.(transaction) === false) return false;
    const { hasStarted, windowStart, startLsn, endLsn, startTime, endTime } = this.#options;
    return (hasStarted?.() ?? true) && isWithin(commitLsn, windowStart, undefined) &&
      isWithin(commitLsn, startLsn, endLsn) && isWithin(time, startTime, endTime);
  }

  #isPrintable(end: XactEnd, open: OpenTransaction | undefined): boolean {
    const record = this.#record;
    const { startLsn, startTime, skipIncomplete, onWarning } = this.#options;
    if (record.index < this.#firstCovered) {
      if (startLsn === undefined && startTime === undefined) {
        if (open?.hasUnreadRows || open?.tables.length) this.hasEarlyCommits = true;
      } else if (
        open?.hasUnreadRows || open?.log.size || !this.#coverage.hasAllRecordsOf(end.xid)
      ) {
        // Its changes may all lie before the WAL that is read.
        throw this.#coverage.tooEarly(record, end.xid);
      }
      return false;
    }
    if (this.#walLevel === WalLevel.minimal) throw levelTooLow(record);
    const incomplete = this.#coverage.faultOf(record, end.xid, open);
    if (incomplete && !skipIncomplete) throw incomplete;
    if (incomplete) {
      onWarning?.({ code: incomplete.code, message: `${incomplete.message}. It is left out` });
    } else if (open?.fault) throw open.fault;
    else if (open?.pendingDelete) {
      throw Object.assign(chunksNotDeleted(), { position: { lsn: record.lsn } });
    }
    if (!incomplete && open?.hasChangesOutside(end.subxacts)) {
      throw record.malformed("a commit that leaves out a subtransaction which did not abort");
    }
    return !incomplete;
  }

  *#message(database: Database | undefined): Events {
    const record = this.#record;
    let message = readLogicalMessage(record);
    if (!database || message.dbId !== database.oid) return;
    const prefix = record.data.subarray(message.prefixStart, message.prefixEnd);
    if (!this.wantsMessage(message.dbId, prefix)) {
      message = { ...message, messageEnd: message.messageStart };
    }
    if (message.transactional) {
      return this.#recorder.message(this.#transactionOf(record.xid), message, database.encoding);
    }
    // One that is not transactional goes out at once. It has no time for a range to go by.
    const { startLsn, startTime, endTime } = this.#options;
    const transaction = this.#transactionEnding(0, 0n);
    if (startTime !== undefined || endTime !== undefined || !this.#isInRange(transaction)) return;
    if (record.index < this.#firstCovered && startLsn === undefined) return;
    const alone = new OpenTransaction(this.store);
    try {
      this.#recorder.message(alone, message, database.encoding);
      const { texts } = this;
      yield* batchesOf({ kind: "message", database, transaction, tables: [], texts }, alone.log);
    } finally {
      alone.close();
    }
  }

  #observe(): void {
    const record = this.#record;
    this.#coverage.observe(record);
    if (record.rmid === Rmgr.xlog) this.pages.observe(record);
    this.#walLevel = walLevelAfter(record) ?? this.#walLevel;
    this.open.isLogical = this.#walLevel === WalLevel.logical;
    if (!record.is(Rmgr.standby, StandbyOp.runningXacts)) return;
    const { oldestRunningXid } = readRunningXacts(record);
    // Whatever is older than every running transaction and has no end record died in a crash.
    const hasEnded = (xid: number): boolean => xidPrecedes(xid, oldestRunningXid);
    this.open.forget(hasEnded);
    for (const xid of this.#olderOpen) if (hasEnded(xid)) this.#olderOpen.delete(xid);
    this.#coverage.forget(hasEnded);
    this.#last = undefined;
  }
}

/** The OID of the table whose rows or values a relation holds. */
function tableOf(relation: TableShape): number {
  const heap = relation.owner ?? relation;
  return (heap.rewriteOf ?? heap).oid;
}

function levelTooLow(record: RecordReader): WalsieveError {
  return record.fault(
    "WAL_LEVEL_MINIMAL",
    "This WAL does not hold all row changes: the source had wal_level=minimal",
    "Set wal_level=replica and restart the source. Then take a new snapshot, and read the WAL " +
      "from there on. A stream must start afresh: run `walsieve drop`, and then a new stream with " +
      "--initial-load",
  );
}

/** A batch for each block of a log, or one empty batch. */
function* batchesOf(head: BatchHead, log: ChangeLog): Events {
  const count = log.blockCount;
  if (count === 0) return yield new StoredBatch(head, true, true, NO_ENTRIES);
  let index = 0;
  for (const block of log.blocks()) {
    yield new StoredBatch(head, index === 0, index === count - 1, block);
    index++;
  }
}

function isWithin(value: bigint, least: bigint | undefined, most: bigint | undefined): boolean {
  return (least === undefined || value >= least) && (most === undefined || value <= most);
}
