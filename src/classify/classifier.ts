// Gives each record a class and a route, and keeps the mirror in step with the WAL.

import type { ClassWrite, Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { RelationFile } from "../catalog/storage.ts";
import type { CommitListener } from "../catalog/transactions.ts";
import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { firstRecordFrom, type WalBatch } from "../wal/batch.ts";
import { readBtreeReusePage } from "../wal/records/btree.ts";
import { readHeapNewCid, readHeapTruncate, writesTuples } from "../wal/records/heap.ts";
import { readSmgrCreate, readSmgrTruncate } from "../wal/records/storage.ts";
import { endsTransaction, readXactEnd } from "../wal/records/xact.ts";
import { type Kernel, KernelFinder, PLAIN_COMMIT } from "../wal/kernel/kernel.ts";
import { xidOf } from "../wal/record_header.ts";
import { Fork, type Locator, RecordReader } from "../wal/record.ts";
import { BtreeOp, Heap2Op, HeapOp, Rmgr, StorageOp } from "../wal/rmgr.ts";
import { databasePart } from "./database_part.ts";
import { indexesToEmpty } from "./emptied_indexes.ts";
import { FollowedDatabase } from "./followed_database.ts";
import { isKept, isSievedCatalog, type KeptFiles } from "./kept_files.ts";
import { MirrorSequence } from "./mirror_sequence.ts";
import { RoutingReports } from "./misrouted_files.ts";
import { tableEmptiedInPlace, tableGivenEmptyFile } from "./truncates.ts";
import { RecordRole, recordRoles, unknownRecord } from "./record_roles.ts";
import { type ClassifiedBatch, Note, RecordClass, Route } from "./classified_batch.ts";

export interface ClassifierOptions extends KeptFiles {
  /** What is known already, oldest first: a snapshot, or what {@link Classifier.mirrors} gave. */
  mirrors?: readonly Mirror[];
  /** The database to follow, by OID or by a name that the catalog has or will have. */
  database?: number | string;
  /** In place of that, the OIDs of several. {@link Classifier.partOf} then gives each its batch. */
  databases?: readonly number[];
  /** Go on with a warning when pages that a standby needs turn out to have been dropped. */
  toleratesLoss?: boolean;
  /** Give the new shapes at each commit that changes definitions. */
  wantsDefinitions?: boolean;
  onWarning?: WarningHandler;
  /** Told the first file of each record that has one, while the mirror is as of that record. */
  onFile?: (index: number, file: RelationFile) => void;
}

const CLASS_WRITE_NOTES = {
  decoded: Note.classDecoded,
  undecoded: Note.classUndecoded,
  oidInPrefix: Note.classOidInPrefix,
} as const;

/** Later than the index of any record. */
const NOT_IDLE = 0x3fffffff;

/** Classifies batches, with no I/O. A result is valid until the next call. */
export class Classifier {
  readonly #options: ClassifierOptions;
  readonly #sequence: MirrorSequence;
  readonly #record = new RecordReader();
  /** Both are set by the first batch. */
  #mirror!: Mirror;
  #roles!: Uint8Array;
  #followed: readonly FollowedDatabase[] = [];
  readonly #commitListener: CommitListener = {
    rowCommitted: (heap, key, end) => {
      for (const followed of this.#followed) followed.rowCommitted(heap, key, end);
    },
  };
  readonly #kernels = new KernelFinder();
  /** The file of each record that was read and routed to the decoder. */
  #files: (RelationFile | undefined)[] = [];
  #classes = new Uint8Array();
  #routes = new Uint8Array();
  #notes = new Uint8Array();
  /** Longer than a batch, with stale entries after its end. */
  #shapes: (TableShape | undefined)[] = [];
  /**
   * The record since which no DDL has been open or has committed, or {@link NOT_IDLE}. Until that
   * changes, a plain commit has no effect, and a file has one shape for all transactions.
   */
  #idleFrom = NOT_IDLE;
  #distinctRows: number[] = [];
  #isLogical = true;
  #truncated = new Map<number, (TableShape | undefined)[]>();
  /** The database of each of those records. */
  readonly #truncatedIn = new Map<number, number>();
  #emptiedIndexes: Map<number, Locator[]> | undefined;
  readonly #reports: RoutingReports;

  constructor(options: ClassifierOptions = {}) {
    this.#options = options;
    this.#reports = new RoutingReports(options);
    this.#sequence = new MirrorSequence(options.mirrors ?? []);
    if (options.keepToast && !options.mirrors?.at(-1)?.isComplete) {
      throw new WalsieveError(
        "USAGE",
        "TOAST tables cannot be told from other tables without a catalog",
        "Pass --catalog with a snapshot, a base backup or a stopped data directory",
      );
    }
  }

  /** Everything learnt so far, from which another classifier can go on. */
  get mirrors(): readonly Mirror[] {
    return this.#sequence.mirrors;
  }

  /** The OID of the followed database, once it has been found. */
  get followed(): number | undefined {
    return this.#followed.at(0)?.oid;
  }

  /** Whether the database to follow has been found. */
  get isFollowing(): boolean {
    return this.#followed.length > 0;
  }

  classify(batch: WalBatch): ClassifiedBatch {
    const count = batch.offsets.length;
    const kernel = this.#options.onFile ? undefined : this.#kernels.find(batch);
    this.#prepare(batch, count, kernel);
    for (const followed of this.#followed) followed.beginBatch();
    const record = this.#record.load(batch);
    try {
      for (let from = 0; from < count;) {
        const { upcoming } = this.#sequence;
        const to = upcoming ? Math.max(from, firstRecordFrom(batch, upcoming.lsn)) : count;
        this.#classifyRange(from, to, kernel);
        if (to < count) this.#use(this.#sequence.handOver(record.read(to)));
        from = to;
      }
    } catch (error) {
      if (error instanceof WalsieveError) error.position.lsn ??= record.lsn;
      throw error;
    }
    this.#sequence.passed(batch);
    return {
      ...batch,
      classes: this.#classes.subarray(0, count),
      routes: this.#routes.subarray(0, count),
      notes: this.#notes.subarray(0, count),
      shapes: this.#shapes,
      distinctRows: this.#distinctRows,
      isLogical: this.#isLogical,
      truncated: this.#truncated,
      emptiedIndexes: this.#emptiedIndexes,
      ...this.#followed.at(0)?.findings ?? { boundaries: [] },
    };
  }

  /** The last batch, as it would be if only this one of `databases` were followed. */
  partOf(batch: ClassifiedBatch, database: number): ClassifiedBatch {
    return databasePart(batch, this.#followedWith(database)!, this.#truncatedIn);
  }

  #prepare(batch: WalBatch, count: number, kernel: Kernel | undefined): void {
    if (this.#roles === undefined) {
      this.#roles = recordRoles(batch.cluster.major);
      this.#use(this.#sequence.begin(batch));
    }
    if (this.#classes.length < count) {
      this.#classes = new Uint8Array(count * 2);
      this.#routes = new Uint8Array(count * 2);
      this.#notes = new Uint8Array(count * 2);
      if (this.#options.database !== undefined || this.#options.databases) {
        this.#files = new Array(count * 2).fill(undefined);
        this.#shapes = new Array(count * 2).fill(undefined);
      }
    }
    this.#isLogical = this.#mirror.transactions.isLogical;
    if (this.#truncated.size > 0) this.#truncated = new Map();
    this.#truncatedIn.clear();
    this.#distinctRows = [];
    this.#emptiedIndexes = undefined;
    kernel?.presumeRoutes(count, this.#classes, this.#routes);
    this.#notes.fill(0, 0, count);
    this.#shapes.fill(undefined, 0, count);
  }

  #use(mirror: Mirror): void {
    this.#mirror = mirror;
    this.#isLogical &&= mirror.transactions.isLogical;
    mirror.onCorrection = (file, inferred) => this.#reports.correction(file, inferred);
    for (const followed of this.#followed) followed.useShapesOf(this.#sequence.newest, mirror);
    if (!this.isFollowing) this.#findFollowed();
  }

  #findFollowed(): void {
    const { database, databases, wantsDefinitions } = this.#options;
    const { newest, startLsn } = this.#sequence;
    const oid = typeof database === "string"
      ? newest.view(0).databases().find(({ name }) => name === database)?.oid
      : database;
    const oids = databases ?? (oid === undefined ? [] : [oid]);
    this.#followed = oids.map((each) => new FollowedDatabase(each, startLsn, wantsDefinitions));
    for (const followed of this.#followed) followed.useShapesOf(newest, this.#mirror);
  }

  #classifyRange(from: number, to: number, kernel: Kernel | undefined): void {
    const record = this.#record;
    const mirror = this.#mirror;
    const { onFile } = this.#options;
    let { version } = mirror.storage;
    // The routes of records before this one may be out of date, as a file has changed its kind since.
    let validFrom = from;
    // Whether every page record so far is a dropped user record, as #prepare has marked them all.
    let isQuiet = from === 0;
    this.#idleFrom = NOT_IDLE;
    for (let index = from; index < to; index++) {
      if (kernel) {
        const isIdle = this.#isIdle;
        this.#idleFrom = isIdle ? Math.min(this.#idleFrom, index) : NOT_IDLE;
        index = isQuiet
          ? kernel.loops.nextWithoutTwin(index, to, isIdle)
          : this.#copyRoutes(kernel.twins, validFrom, index, to);
      }
      if (index === to) break;
      record.read(index);
      const role = this.#roles[record.rmid << 4 | record.info >> 4];
      if (role === RecordRole.unknown) throw unknownRecord(record);
      if (record.topXid !== 0) {
        mirror.transactions.tops.set(record.xid, record.topXid);
        this.#notes[record.index] |= Note.linksSubtransaction;
        for (const followed of this.#followed) followed.link(record.xid, record.topXid);
      }
      if (record.blockCount === 0) this.#classifyWithoutPages(role);
      else {
        this.#classifyPages(role);
        isQuiet &&= this.#classes[index] === RecordClass.user && this.#routes[index] === Route.none;
      }
      if (onFile && record.blockCount > 0) onFile(index, mirror.storage.file(record.blocks[0]));
      if (version !== mirror.storage.version) {
        version = mirror.storage.version;
        validFrom = index + 1;
        isQuiet = false;
      }
    }
  }

  get #isIdle(): boolean {
    for (const followed of this.#followed) if (!followed.isIdle) return false;
    return this.#mirror.isIdle;
  }

  /**
   * Most records have a twin: an earlier record of the same type and file, which the kernel has found.
   * This gives them their twin's route unread, and returns the index of the first that must be read.
   */
  #copyRoutes(twins: Int32Array, validFrom: number, from: number, to: number): number {
    const classes = this.#classes;
    const routes = this.#routes;
    const shapes = this.#shapes;
    const idleFrom = this.#idleFrom;
    const { batch } = this.#record;
    const user = RecordClass.user | 0;
    // These records change nothing, so one transaction sees one shape of a file among them.
    let last = -1;
    let lastXid = 0;
    let lastFile: RelationFile | undefined;
    for (let index = from; index < to; index++) {
      const twin = twins[index];
      if (twin === PLAIN_COMMIT && idleFrom !== NOT_IDLE) continue;
      if (twin < validFrom || classes[twin] !== user) return index;
      const route = routes[twin];
      if (route === 0) continue;
      routes[index] = route;
      if (!(route & Route.decoder)) continue;
      if (twin >= idleFrom) {
        shapes[index] = shapes[twin];
        continue;
      }
      const xid = xidOf(batch, index);
      const file = this.#files[twin]!;
      if (last >= 0 && xid === lastXid && file === lastFile) {
        shapes[index] = shapes[last];
        this.#notes[index] = this.#notes[last];
        if (twin !== twins[last]) this.#distinctRows.push(index);
      } else this.#routeToDecoder(this.#followedWith(file.database)!, index, xid, file);
      last = index;
      lastXid = xid;
      lastFile = file;
    }
    return to;
  }

  /** If a record touches several files, the one that a standby needs most decides. */
  #classifyPages(role: number): void {
    const record = this.#record;
    let chosen: RelationFile | undefined;
    for (let i = 0; i < record.blockCount; i++) {
      // An init fork only resets an unlogged relation, and no catalog is unlogged.
      if (record.blocks[i].fork === Fork.init) continue;
      const file = this.#mirror.fileOf(record, record.blocks[i]);
      if (!chosen || file.kind === "catalog" || chosen.kind === "user") chosen = file;
    }
    if (!chosen || role === RecordRole.custom) this.#set(RecordClass.user, Route.none);
    else if (chosen.kind === "catalog") this.#routeCatalogPages(chosen);
    else this.#routeUserPages(chosen, role);
  }

  #routeUserPages(file: RelationFile, role: number): void {
    const { index, xid } = this.#record;
    this.#set(RecordClass.user, this.#keeps(file) ? Route.shadow : Route.none);
    const followed = role === RecordRole.rowChange && this.#followedWith(file.database);
    if (followed) this.#routeToDecoder(followed, index, xid, file);
  }

  /** The holder of a database's shapes, if that database is followed. */
  #followedWith(oid: number): FollowedDatabase | undefined {
    for (const followed of this.#followed) if (followed.oid === oid) return followed;
    return undefined;
  }

  #routeToDecoder(
    followed: FollowedDatabase,
    index: number,
    xid: number,
    file?: RelationFile,
  ): void {
    this.#routes[index] |= Route.decoder;
    this.#distinctRows.push(index);
    this.#files[index] = file;
    if (file) this.#shapes[index] = followed.shapeOf(file, xid);
    if (followed.isDirty(this.#mirror, xid)) this.#notes[index] |= Note.deferred;
  }

  #routeCatalogPages(file: RelationFile): void {
    const record = this.#record;
    this.#set(RecordClass.catalog, Route.shadow);
    if (isSievedCatalog(file, this.#options)) this.#sieve(file);
    else if (file.certainty === "guessed") this.#routeGuess(file);
    const write: ClassWrite | undefined = file.heap && this.#mirror.redo(file, file.heap, record);
    if (write) this.#notes[record.index] |= CLASS_WRITE_NOTES[write.outcome];
    if (writesTuples(record)) this.#noteCatalogWrite(file, write);
    if (write && this.#infersTruncates(file.database)) {
      this.#noteTruncate(file.database, tableGivenEmptyFile(this.#mirror, file, record));
    }
  }

  #noteCatalogWrite(file: RelationFile, write?: ClassWrite): void {
    for (const each of this.#followed) each.catalogWritten(this.#mirror, this.#record, file, write);
  }

  /** Whether truncates in this database must be told by what they do to files. */
  #infersTruncates(database: number): boolean {
    return !this.#mirror.transactions.isLogical && this.#followedWith(database) !== undefined;
  }

  #noteTruncate(database: number, table: number | undefined): void {
    if (table !== undefined) this.#routeTruncate(database, [table]);
  }

  /** @param tables Their OIDs, or undefined for one that is not known. */
  #routeTruncate(database: number, tables: readonly (number | undefined)[]): void {
    const { index, xid } = this.#record;
    const followed = this.#followedWith(database);
    if (!followed) return;
    const shapes = tables.map((oid) => oid === undefined ? undefined : followed.shapeOf(oid, xid));
    this.#truncated.set(index, shapes);
    this.#truncatedIn.set(index, database);
    this.#routeToDecoder(followed, index, xid);
  }

  /** Drops a record of statistics or large objects. */
  #sieve(file: RelationFile): void {
    const record = this.#record;
    this.#set(RecordClass.catalog, Route.none);
    this.#notes[record.index] |= Note.sieved;
    const indexes = indexesToEmpty(this.#mirror, record, file);
    if (indexes.length === 0) return;
    this.#emptiedIndexes ??= new Map();
    this.#emptiedIndexes.set(record.index, indexes);
  }

  #classifyWithoutPages(role: number): void {
    const record = this.#record;
    if (role === RecordRole.special) return this.#classifySpecial();
    this.#set(RecordClass.empty, Route.none);
    if (record.is(Rmgr.btree, BtreeOp.reusePage)) {
      // It cancels a standby's queries that could still reach the page.
      const file = this.#mirror.peek(readBtreeReusePage(record).locator);
      const recordClass = file.kind === "catalog" ? RecordClass.catalog : RecordClass.user;
      this.#set(recordClass, this.#keeps(file) ? Route.shadow : Route.none);
      if (isSievedCatalog(file, this.#options)) this.#sieve(file);
    } else if (!this.isFollowing) return;
    else if (record.is(Rmgr.heap2, Heap2Op.newCid)) {
      const file = this.#mirror.peek(readHeapNewCid(record).targetLocator);
      if (file.kind === "catalog") this.#noteCatalogWrite(file);
    } else if (record.is(Rmgr.heap, HeapOp.truncate)) {
      const { dbId, relids } = readHeapTruncate(record);
      // From 19 on, a logical slot brings these records at `wal_level=replica` too, for as long as it
      // lasts. The truncate has then been inferred already.
      if (!this.#infersTruncates(dbId)) this.#routeTruncate(dbId, relids);
    }
  }

  #classifySpecial(): void {
    const record = this.#record;
    const mirror = this.#mirror;
    this.#set(RecordClass.special, Route.shadow);
    if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) {
      return this.#endTransaction();
    }
    if (record.rmid === Rmgr.relMap) this.#notes[record.index] |= Note.relmapUpdate;
    mirror.observe(record);
    for (const followed of this.#followed) followed.observe(mirror, record);
    this.#isLogical &&= mirror.transactions.isLogical;
    if (record.is(Rmgr.storage, StorageOp.truncate)) {
      // A standby from a full backup may still have an index that points at the pages to be cut.
      const file = mirror.peek(readSmgrTruncate(record).rlocator);
      if (isSievedCatalog(file, this.#options)) this.#sieve(file);
      if (this.#infersTruncates(file.database)) {
        this.#noteTruncate(file.database, tableEmptiedInPlace(mirror, record));
      }
    } else if (
      record.is(Rmgr.storage, StorageOp.create) && !mirror.isComplete && record.xid !== 0
    ) {
      // Before the catalog's point, any new file may be that of a TRUNCATE.
      const { database } = readSmgrCreate(record).rlocator;
      if (this.#infersTruncates(database) && this.#sequence.upcoming) {
        this.#routeTruncate(database, [undefined]);
      }
    }
  }

  #endTransaction(): void {
    const record = this.#record;
    const mirror = this.#mirror;
    const { isFollowing } = this;
    const end = readXactEnd(record);
    const moved = mirror.rule.databaseWithMovedCatalog(end);
    if (moved !== undefined) this.#reports.movedCatalog(moved);
    if (isFollowing) mirror.transactions.linkMembers(end);
    for (const followed of this.#followed) followed.end(mirror, record, end);
    mirror.end(end, isFollowing ? this.#commitListener : undefined, record.lsn);
    for (const followed of this.#followed) followed.takeDefinitions(mirror, record.index);
    if (end.msgs.length === 0) return;
    // Invalidations can change shapes, and come with a database that is created or renamed.
    this.#idleFrom = NOT_IDLE;
    this.#noteDatabaseChange();
  }

  /** Reports each followed database that the current commit has created or renamed. */
  #noteDatabaseChange(): void {
    const before = this.#followed.map(({ identity }) => identity);
    if (!this.isFollowing) this.#findFollowed();
    for (const [ordinal, followed] of this.#followed.entries()) {
      followed.refreshIdentity(this.#sequence.newest);
      if (followed.identity !== before[ordinal]) followed.noteIdentity(this.#record.index);
    }
  }

  #keeps(file: RelationFile): boolean {
    return isKept(file, file.database, this.#options);
  }

  #set(recordClass: number, route: number): void {
    this.#classes[this.#record.index] = recordClass;
    this.#routes[this.#record.index] = route;
  }

  /** Routes a file that may be a catalog. It is dropped if there is no snapshot at all, and else kept. */
  #routeGuess(file: RelationFile): void {
    const isDropped = this.#mirror.rule.hasNoSnapshot;
    if (isDropped) this.#set(RecordClass.catalog, Route.none);
    else this.#notes[this.#record.index] |= Note.guessed;
    this.#reports.guess(file, isDropped, this.#record.lsn);
  }
}
