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
import { schemaDifferences, type TableDifference } from "../schema/difference.ts";
import type { PrinterOptions } from "../values/printer.ts";
import { endLsnOf, firstRecordFrom } from "../wal/batch.ts";
import { writesTuples } from "../wal/records/heap.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { RecordReader } from "../wal/record.ts";
import { Rmgr, StandbyOp } from "../wal/rmgr.ts";
import { readLogicalMessage } from "../wal/records/message.ts";
import { readRunningXacts } from "../wal/records/standby.ts";
import {
  endsTransaction,
  readOriginTimestamp,
  readXactEnd,
  readXactTime,
  type XactEnd,
} from "../wal/records/xact.ts";
import { isNowLogical } from "../wal/records/xlog.ts";
import { topOfAborted, xidPrecedes } from "../wal/xid.ts";
import { type BatchHead, StoredBatch, Texts, type Transaction } from "./change_batch.ts";
import { Block, type ChangeLog, type LogOptions, LogStore } from "./change_log.ts";
import { Coverage } from "./coverage.ts";
import type { DecodedEvent, SchemaChange } from "./events.ts";
import { OpenTransaction } from "./open_transaction.ts";
import { type OpenState, OpenTransactions } from "./open_transactions.ts";
import { type LiveRecording, notLogical, Recorder, type RecorderOptions } from "./recorder.ts";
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
}

type DecoderOptions = DecodeOptions & RunOptions;
type Events = Generator<DecodedEvent, void>;

const NO_ENTRIES = new Block(0);

/** Decodes one database. It does no I/O but to spill. A batch is valid only until its generator resumes. */
export class Decoder {
  /** Whether commits with changes came before the catalog's point, and so could not be read. */
  hasEarlyCommits = false;
  readonly open: OpenTransactions;
  readonly store: LogStore;
  readonly texts: Texts;
  readonly #options: DecoderOptions;
  readonly #catalog: Mirror;
  readonly #coverage: Coverage;
  readonly #record = new RecordReader();
  readonly #recorder: Recorder;
  /** The top of each open subtransaction. */
  readonly #tops: Map<number, number>;
  readonly #olderOpen: Set<number>;
  /** The transaction of the last change, which is likely to be that of the next. */
  #lastXid = 0;
  #last: OpenTransaction | undefined;
  #endLsn = 0n;
  #isLogical: boolean;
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
    this.#isLogical = catalog.transactions.isLogical;
    this.#olderOpen = new Set(catalog.transactions.runningAtSnapshot?.openTops);
    this.#tops = new Map(options.resumes && catalog.transactions.tops);
    this.#coverage = new Coverage(catalog, options);
    this.#recorder = new Recorder(this.#record, options);
    this.open = new OpenTransactions(!options.chunkRecorder);
    this.store = new LogStore(options);
    this.texts = new Texts(catalog.cluster.major, options);
    for (const [xid, skipped] of options.resumes ?? []) {
      this.#transactionOf(xid).skipped = new Set(skipped);
    }
  }

  /** The transactions that were open at the catalog's point, and have not ended since. */
  get olderOpen(): ReadonlySet<number> {
    return this.#olderOpen;
  }

  *decode(batch: ClassifiedBatch): Events {
    const end = batch.offsets.length;
    this.#endLsn = endLsnOf(batch);
    this.#database = databaseAt(batch, end);
    const record = this.#record.load(batch);
    this.#recorder.load(batch);
    this.#coverage.begin(batch.startLsn);
    this.#firstCovered = firstRecordFrom(batch, this.#coverage.catalogLsn);
    for (let index = 0; (index = this.#takeChanges(batch, index, end)) < end; index++) {
      if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) {
        yield* this.#end(databaseAt(batch, index), batch.definitions?.get(index));
      } else if (record.rmid === Rmgr.logicalMessage) {
        yield* this.#message(databaseAt(batch, index));
      } else if (record.rmid === Rmgr.xlog || record.rmid === Rmgr.standby) this.#observe();
      else if (
        batch.classes[index] === RecordClass.catalog && writesTuples(record)
      ) {
        // As in logical decoding, DDL alone makes a transaction, though one with no changes.
        this.#transactionOf(record.xid);
      }
    }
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

  /** Frees what open transactions hold. */
  close(): void {
    for (const xid of this.open.keys()) this.#drop(xid);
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
      if (record.topXid !== 0) this.#tops.set(record.xid, record.topXid);
      if (!isChange) return index;
      const transaction = record.xid === this.#lastXid && this.#last
        ? this.#last
        : this.#transactionOf(record.xid);
      if (transaction.fault) continue;
      try {
        const shape = shapes[index];
        if (record.blockCount === 0) this.#truncate(transaction, truncated.get(index) ?? []);
        else if (shape === undefined) this.#noteUnread(transaction);
        else {
          this.#recorder.heapRecord(transaction, shape);
          index = this.#recorder.similarRows(batch, transaction, shape) - 1;
        }
      } catch (error) {
        if (!(error instanceof WalsieveError) || error.code === "IO_FAILED") throw error;
        error.position.lsn ??= record.lsn;
        transaction.fault ??= error;
      }
    }
    return end;
  }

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
    const top = this.#tops.get(xid) ?? xid;
    let transaction = this.open.get(top);
    if (!transaction) this.open.add(top, transaction = new OpenTransaction(this.store));
    if (top !== xid) transaction.mark(xid);
    this.#lastXid = xid;
    return this.#last = transaction;
  }

  *#end(database: Database | undefined, definitions: Definitions | undefined): Events {
    const record = this.#record;
    const end = readXactEnd(record);
    const { xid, subxacts: subxids } = end;
    const top = end.isCommit ? undefined : topOfAborted(end, this.#tops);
    this.#last = undefined;
    this.#coverage.observeEnd(record);
    if (top !== undefined) this.#rollBack(top, [xid, ...subxids]);
    else if (end.isCommit && (end.dbId === undefined || end.dbId === database?.oid)) {
      const transaction = this.#transactionEnding(xid, readXactTime(record));
      const isInRange = this.#isInRange(transaction);
      const open = this.open.get(xid);
      if (!isInRange) this.#lastOmittedLsn = transaction.commitLsn;
      if (isInRange && this.#isPrintable(end, open) && open && database) {
        const commit = {
          definitions,
          changesCatalog: end.msgs.length > 0,
          skipped: open.skipped,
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
    this.#drop(xid);
    for (const subxid of subxids) this.#drop(subxid);
  }

  #rollBack(top: number, subxids: readonly number[]): void {
    const open = this.open.get(top);
    if (!open || open.rollBack(subxids)) return;
    open.fault = this.#record.malformed("an abort that leaves out a later subtransaction");
  }

  /** The transaction that the current record ends. */
  #transactionEnding(xid: number, time: bigint): Transaction {
    const record = this.#record;
    const { lsn: commitLsn, endLsn, origin } = record;
    const timeAtOrigin = xid && origin ? readOriginTimestamp(record) : undefined;
    return { xid, commitLsn, endLsn, time, origin, originTime: timeAtOrigin };
  }

  #isInRange({ commitLsn, time }: Transaction): boolean {
    const { hasStarted, windowStart, startLsn, endLsn, startTime, endTime } = this.#options;
    return (hasStarted?.() ?? true) && isWithin(commitLsn, windowStart, undefined) &&
      isWithin(commitLsn, startLsn, endLsn) && isWithin(time, startTime, endTime);
  }

  #isPrintable(end: XactEnd, open: OpenTransaction | undefined): boolean {
    const record = this.#record;
    const { startLsn, startTime, skipIncomplete, onWarning } = this.#options;
    if (record.index < this.#firstCovered) {
      if (startLsn === undefined && startTime === undefined) {
        if (open?.hasUnreadRows) this.hasEarlyCommits = true;
      } else if (
        open?.hasUnreadRows || open?.log.size || !this.#coverage.hasAllRecordsOf(end.xid)
      ) {
        // Its changes may all lie before the WAL that is read.
        throw this.#coverage.tooEarly(record, end.xid);
      }
      return false;
    }
    // At wal_level=logical every commit names its database.
    if (end.dbId === undefined || !this.#isLogical) {
      throw Object.assign(notLogical(), { position: { lsn: record.lsn } });
    }
    const incomplete = this.#coverage.faultOf(record, end.xid, open);
    if (incomplete && !skipIncomplete) throw incomplete;
    if (incomplete) {
      onWarning?.({ code: incomplete.code, message: `${incomplete.message}. It is left out` });
    } else if (open?.fault) throw open.fault;
    if (!incomplete && open?.hasChangesOutside(end.subxacts)) {
      throw record.malformed("a commit that leaves out a subtransaction which did not abort");
    }
    return !incomplete;
  }

  *#message(database: Database | undefined): Events {
    const record = this.#record;
    const message = readLogicalMessage(record);
    if (!database || message.dbId !== database.oid) return;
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
    if (record.index >= this.#firstCovered) {
      this.#isLogical = isNowLogical(record) ?? this.#isLogical;
    }
    if (!record.is(Rmgr.standby, StandbyOp.runningXacts)) return;
    const { oldestRunningXid } = readRunningXacts(record);
    // Whatever is older than every running transaction and has no end record died in a crash.
    const hasEnded = (xid: number): boolean => xidPrecedes(xid, oldestRunningXid);
    for (
      const xid of [...this.open.keys(), ...this.#tops.keys(), ...this.#olderOpen].filter(hasEnded)
    ) {
      this.#drop(xid);
    }
    this.#coverage.forget(hasEnded);
    this.#last = undefined;
  }

  #drop(xid: number): void {
    this.open.get(xid)?.close();
    this.open.delete(xid);
    if (this.#tops.size > 0) this.#tops.delete(xid);
    if (this.#olderOpen.size > 0) this.#olderOpen.delete(xid);
  }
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
