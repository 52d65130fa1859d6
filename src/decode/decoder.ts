// Follows transactions through classified WAL, and hands out each one's changes at its commit.

import type { Mirror } from "../catalog/mirror.ts";
import { noSuchDatabase } from "../catalog/rows.ts";
import type { TableShape } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import {
  type ClassifiedBatch,
  type Database,
  databaseAt,
  RecordClass,
} from "../classify/classified_batch.ts";
import { SpillFile } from "../fs/spill_file.ts";
import { schemaDifferences, type TableDifference } from "../schema/difference.ts";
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
import { Block, type ChangeLog, LogStore } from "./change_log.ts";
import { CommitGate } from "./commit_gate.ts";
import { Coverage } from "./coverage.ts";
import type { DecoderOptions } from "./decode_options.ts";
import type { DecodedEvent, SchemaChange } from "./events.ts";
import { RowIntake } from "./intake.ts";
import { OpenTransaction } from "./open_transaction.ts";
import { OpenTransactions } from "./open_transactions.ts";
import { FollowedPages } from "./pages/followed_pages.ts";
import { PageNeeds } from "./pages/page_needs.ts";
import { PagePool } from "./pages/page_pool.ts";
import { Recorder } from "./recorder.ts";
import { decodeUtf8 } from "../values/utf8.ts";

type Events = Generator<DecodedEvent, void>;

/** The head of some batches, with the log that has their changes. */
interface LoggedHead extends BatchHead {
  readonly log: ChangeLog;
}

const NO_ENTRIES = new Block(0);

/** Decodes one database. It does no I/O but to spill. A batch is valid only until its generator resumes. */
export class Decoder {
  readonly open: OpenTransactions;
  readonly pages: FollowedPages;
  readonly store: LogStore;
  readonly texts: Texts;
  readonly #options: DecoderOptions;
  readonly #catalog: Mirror;
  readonly #coverage: Coverage;
  readonly #record = new RecordReader();
  readonly #recorder: Recorder;
  readonly #intake: RowIntake;
  readonly #gate: CommitGate;
  readonly #needs: PageNeeds;
  readonly #selects = (table: TableShape): boolean => this.#recorder.selects(table);
  readonly #olderOpen: Set<number>;
  #endLsn = 0n;
  /** The followed database, as of the end of the last batch. Undefined until the catalog has it. */
  #database: Database | undefined;
  /** The last commit that was outside the range. */
  #lastOmittedLsn: Lsn = 0n;

  /** The catalog must not have taken a record yet. */
  constructor(catalog: Mirror, options: DecoderOptions) {
    this.#options = options;
    this.#catalog = catalog;
    this.#olderOpen = new Set(catalog.transactions.runningAtSnapshot?.openTops);
    this.#coverage = new Coverage(catalog, options);
    this.#gate = new CommitGate(this.#coverage, catalog.transactions.walLevel, options);
    this.store = new LogStore(options);
    this.open = new OpenTransactions(this.store, !options.chunkRecorder);
    this.open.isLogical = catalog.transactions.isLogical;
    this.#needs = new PageNeeds(options, this.#selects);
    const makePool = (): PagePool =>
      new PagePool(new SpillFile(options.spillDir, "pages"), this.store.shareWithPages());
    this.pages = new FollowedPages(this.#needs, makePool, options.canReread ?? false);
    this.pages.redoLsn = catalog.redoLsn;
    const record = this.#record;
    const recorder = this.#recorder = new Recorder(record, this.pages, options);
    this.#intake = new RowIntake(record, recorder, this.open, options);
    if (!options.canReread && this.mayNeedPages()) this.pages.start(catalog.database!);
    this.texts = new Texts(catalog.cluster.major, options);
    if (!options.resumes) return;
    for (const [subxid, top] of catalog.transactions.tops) this.open.tops.set(subxid, top);
    for (const [xid, skipped] of options.resumes) this.open.of(xid).skipped = new Set(skipped);
  }

  /** Whether commits with changes came before the catalog's point, and so could not be read. */
  get hasEarlyCommits(): boolean {
    return this.#gate.hasEarlyCommits;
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
    const count = batch.offsets.length;
    const record = this.#record;
    this.#begin(batch);
    for (let index = 0; (index = this.#intake.takeFrom(index)) < count; index++) {
      if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) {
        const end = readXactEnd(record);
        this.#coverage.observeEnd(record);
        const result = end.isCommit ? this.#commit(batch, end) : undefined;
        if (result?.kind === "schema") yield result;
        else if (result) {
          // Most transactions fit in one block, and a generator for each would be much of their cost.
          const block = result.log.onlyBlock;
          if (block) yield new StoredBatch(result, true, true, block);
          else yield* batchesOf(result);
        }
        this.#end(end);
      } else if (record.rmid === Rmgr.logicalMessage) {
        yield* this.#message(databaseAt(batch, index));
      } else this.#takeOther(batch);
    }
    this.pages.advance(count);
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

  #begin(batch: ClassifiedBatch): void {
    this.#endLsn = endLsnOf(batch);
    this.#database = databaseAt(batch, batch.offsets.length);
    this.#record.load(batch);
    this.pages.begin(batch);
    this.#coverage.begin(batch.startLsn);
    this.#gate.firstCovered = firstRecordFrom(batch, this.#coverage.catalogLsn);
    this.#intake.load(batch, this.#gate.firstCovered);
  }

  /** Takes a record that gives no event. */
  #takeOther({ classes }: ClassifiedBatch): void {
    const record = this.#record;
    if (record.is(Rmgr.transaction, XactOp.assignment)) this.open.assign(record);
    else if (record.rmid === Rmgr.xlog || record.rmid === Rmgr.standby) this.#observe();
    else if (record.rmid === Rmgr.database && !this.#database) this.pages.observeCreation(record);
    else if (classes[record.index] === RecordClass.catalog && writesTuples(record)) {
      // As in logical decoding, DDL alone makes a transaction, though one with no changes.
      this.open.of(record.xid, record);
    } else if (!this.open.isLogical && record.is(Rmgr.heap2, Heap2Op.newCid)) {
      this.open.of(record.xid, record).isLogical = true;
    }
  }

  /** What the current commit gives: its changes, or else its definitions alone, or nothing. */
  #commit(batch: ClassifiedBatch, end: XactEnd): LoggedHead | SchemaChange | undefined {
    const record = this.#record;
    const database = databaseAt(batch, record.index);
    if (end.dbId !== undefined && end.dbId !== database?.oid) return undefined;
    const definitions = batch.definitions?.get(record.index);
    const transaction = this.#transactionEnding(end.xid, readXactTime(record));
    const isInRange = this.#gate.isInRange(transaction);
    const open = isInRange ? this.open.gather(end, this.#selects) : undefined;
    if (!isInRange) this.#lastOmittedLsn = transaction.commitLsn;
    if (isInRange && this.#gate.admits(record, end, open) && open && database) {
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
      return { kind: "rows", database, transaction, commit, tables, texts: this.texts, log };
    }
    if (!definitions || !database) return undefined;
    return this.schemaChange({ database, transaction, definitions, isInRange: false });
  }

  /** Forgets a transaction that has committed or aborted, and the files that it drops. */
  #end(end: XactEnd): void {
    const record = this.#record;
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

  *#message(database: Database | undefined): Events {
    const record = this.#record;
    let message = readLogicalMessage(record);
    if (!database || message.dbId !== database.oid) return;
    const prefix = record.data.subarray(message.prefixStart, message.prefixEnd);
    if (!this.wantsMessage(message.dbId, prefix)) {
      message = { ...message, messageEnd: message.messageStart };
    }
    if (message.transactional) {
      return this.#recorder.message(this.open.of(record.xid, record), message, database.encoding);
    }
    // One that is not transactional goes out at once.
    const transaction = this.#transactionEnding(0, 0n);
    if (!this.#gate.admitsMessage(record, transaction)) return;
    const alone = new OpenTransaction(this.store);
    try {
      this.#recorder.message(alone, message, database.encoding);
      const { texts } = this;
      yield* batchesOf({
        kind: "message",
        database,
        transaction,
        tables: [],
        texts,
        log: alone.log,
      });
    } finally {
      alone.close();
    }
  }

  #observe(): void {
    const record = this.#record;
    this.#coverage.observe(record);
    if (record.rmid === Rmgr.xlog) this.pages.observe(record);
    const gate = this.#gate;
    gate.walLevel = walLevelAfter(record) ?? gate.walLevel;
    this.open.isLogical = gate.walLevel === WalLevel.logical;
    if (!record.is(Rmgr.standby, StandbyOp.runningXacts)) return;
    const { oldestRunningXid } = readRunningXacts(record);
    // Whatever is older than every running transaction and has no end record died in a crash.
    const hasEnded = (xid: number): boolean => xidPrecedes(xid, oldestRunningXid);
    this.open.forget(hasEnded);
    for (const xid of this.#olderOpen) if (hasEnded(xid)) this.#olderOpen.delete(xid);
    this.#coverage.forget(hasEnded);
  }
}

/** A batch for each block of a log, or one empty batch. */
function* batchesOf(head: LoggedHead): Events {
  const { log } = head;
  const count = log.blockCount;
  if (count === 0) return yield new StoredBatch(head, true, true, NO_ENTRIES);
  let index = 0;
  for (const block of log.blocks()) {
    yield new StoredBatch(head, index === 0, index === count - 1, block);
    index++;
  }
}
