// Gives one record its class and route, and keeps the mirror and the followed databases in step with it.

import type { ClassWrite, Mirror } from "../catalog/mirror.ts";
import type { RelationFile } from "../catalog/storage.ts";
import type { CommitListener } from "../catalog/transactions.ts";
import type { WarningHandler } from "../base/errors.ts";
import type { WalBatch } from "../wal/batch.ts";
import { readBtreeReusePage } from "../wal/records/btree.ts";
import { readHeapNewCid, readHeapTruncate, writesTuples } from "../wal/records/heap.ts";
import { readSmgrCreate, readSmgrTruncate } from "../wal/records/storage.ts";
import { endsTransaction, readXactEnd } from "../wal/records/xact.ts";
import { Fork, type RecordReader } from "../wal/record.ts";
import { BtreeOp, Heap2Op, HeapOp, Rmgr, StorageOp } from "../wal/rmgr.ts";
import { indexesToEmpty } from "./emptied_indexes.ts";
import { FollowedDatabase } from "./followed_database.ts";
import { isKept, isSievedCatalog, type KeptFiles } from "./kept_files.ts";
import type { MirrorSequence } from "./mirror_sequence.ts";
import { RoutingReports } from "./misrouted_files.ts";
import { tableEmptiedInPlace, tableGivenEmptyFile } from "./truncates.ts";
import { RecordRole, recordRoles, unknownRecord } from "./record_roles.ts";
import { Note, RecordClass, Route } from "./classified_batch.ts";
import type { Verdicts } from "./verdicts.ts";

export interface RoutingOptions extends KeptFiles {
  /** The database to follow, by OID or by a name that the catalog has or will have. */
  database?: number | string;
  /** In place of that, the OIDs of several. `Classifier.partOf` then gives each its batch. */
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

/** After a record, what may differ between an earlier record and a later one of the same type and file. */
export const Outdated = {
  nothing: 0,
  shapes: 1,
  /** And so their shapes too. */
  routes: 2,
} as const;

export class RecordClassifier {
  followed: readonly FollowedDatabase[] = [];
  readonly #options: RoutingOptions;
  readonly #record: RecordReader;
  readonly #sequence: MirrorSequence;
  readonly #verdicts: Verdicts;
  readonly #reports: RoutingReports;
  /** Both are set by the first batch. */
  #mirror!: Mirror;
  #roles!: Uint8Array;
  readonly #commitListener: CommitListener = {
    rowCommitted: (heap, key, end) => {
      for (const followed of this.followed) followed.rowCommitted(heap, key, end);
    },
  };
  /** What the current record has outdated so far. */
  #outdated: number = Outdated.nothing;

  /** @param record The reader that holds the current batch. */
  constructor(
    record: RecordReader,
    sequence: MirrorSequence,
    verdicts: Verdicts,
    options: RoutingOptions,
  ) {
    this.#record = record;
    this.#sequence = sequence;
    this.#verdicts = verdicts;
    this.#options = options;
    this.#reports = new RoutingReports(options);
  }

  get isFollowing(): boolean {
    return this.followed.length > 0;
  }

  /** Whether no open transaction has left anything that its commit would have to settle. */
  get isIdle(): boolean {
    for (const followed of this.followed) if (!followed.isIdle) return false;
    return this.#mirror.isIdle;
  }

  beginBatch(batch: WalBatch): void {
    if (this.#roles === undefined) {
      this.#roles = recordRoles(batch.cluster.major);
      this.use(this.#sequence.begin(batch));
    }
    this.#verdicts.begin(batch.offsets.length, this.#mirror.transactions.isLogical);
    for (const followed of this.followed) followed.beginBatch();
  }

  /** Gives this mirror the records from now on. */
  use(mirror: Mirror): void {
    this.#mirror = mirror;
    this.#verdicts.isLogical &&= mirror.transactions.isLogical;
    mirror.onCorrection = (file, inferred) => this.#reports.correction(file, inferred);
    for (const followed of this.followed) followed.useShapesOf(this.#sequence.newest, mirror);
    if (!this.isFollowing) this.#findFollowed();
  }

  /** Reads and classifies the batch's record at `index`. Returns a value of {@link Outdated}. */
  take(index: number): number {
    const record = this.#record.read(index);
    const { storage, transactions } = this.#mirror;
    const { version } = storage;
    const role = this.#roles[record.rmid << 4 | record.info >> 4];
    if (role === RecordRole.unknown) throw unknownRecord(record);
    this.#outdated = Outdated.nothing;
    if (record.topXid !== 0) {
      transactions.tops.set(record.xid, record.topXid);
      this.#verdicts.notes[index] |= Note.linksSubtransaction;
      for (const followed of this.followed) followed.link(record.xid, record.topXid);
    }
    if (record.blockCount === 0) this.#classifyWithoutPages(role);
    else {
      this.#classifyPages(role);
      this.#options.onFile?.(index, storage.file(record.blocks[0]));
    }
    // The version changes when a file is forgotten, or turns out to be of another kind.
    return version === storage.version ? this.#outdated : Outdated.routes;
  }

  #findFollowed(): void {
    const { database, databases, wantsDefinitions } = this.#options;
    const { newest, startLsn } = this.#sequence;
    const oid = typeof database === "string"
      ? newest.view(0).databases().find(({ name }) => name === database)?.oid
      : database;
    const oids = databases ?? (oid === undefined ? [] : [oid]);
    this.followed = oids.map((each) => new FollowedDatabase(each, startLsn, wantsDefinitions));
    for (const followed of this.followed) followed.useShapesOf(newest, this.#mirror);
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
    const followed = role === RecordRole.rowChange && this.followedWith(file.database);
    if (followed) this.routeToDecoder(followed, index, xid, file);
  }

  /** The holder of a database's shapes, if that database is followed. */
  followedWith(oid: number): FollowedDatabase | undefined {
    for (const followed of this.followed) if (followed.oid === oid) return followed;
    return undefined;
  }

  /** Routes a record to the decoder, with the shape that its transaction sees of the file. */
  routeToDecoder(
    followed: FollowedDatabase,
    index: number,
    xid: number,
    file?: RelationFile,
  ): void {
    this.#verdicts.routes[index] |= Route.decoder;
    this.#verdicts.distinctRows.push(index);
    this.#verdicts.files[index] = file;
    if (file) this.#verdicts.shapes[index] = followed.shapeOf(file, xid);
    if (followed.isDirty(this.#mirror, xid)) this.#verdicts.notes[index] |= Note.deferred;
  }

  #routeCatalogPages(file: RelationFile): void {
    const record = this.#record;
    this.#set(RecordClass.catalog, Route.shadow);
    if (isSievedCatalog(file, this.#options)) this.#sieve(file);
    else if (file.certainty === "guessed") this.#routeGuess(file);
    const write: ClassWrite | undefined = file.heap && this.#mirror.redo(file, file.heap, record);
    if (write) this.#verdicts.notes[record.index] |= CLASS_WRITE_NOTES[write.outcome];
    if (writesTuples(record)) this.#noteCatalogWrite(file, write);
    if (write && this.#infersTruncates(file.database)) {
      this.#noteTruncate(file.database, tableGivenEmptyFile(this.#mirror, file, record));
    }
  }

  #noteCatalogWrite(file: RelationFile, write?: ClassWrite): void {
    for (const each of this.followed) each.catalogWritten(this.#mirror, this.#record, file, write);
  }

  /** Whether truncates in this database must be told by what they do to files. */
  #infersTruncates(database: number): boolean {
    return !this.#mirror.transactions.isLogical && this.followedWith(database) !== undefined;
  }

  #noteTruncate(database: number, table: number | undefined): void {
    if (table !== undefined) this.#routeTruncate(database, [table]);
  }

  /** @param tables Their OIDs, or undefined for one that is not known. */
  #routeTruncate(database: number, tables: readonly (number | undefined)[]): void {
    const { index, xid } = this.#record;
    const followed = this.followedWith(database);
    if (!followed) return;
    const shapes = tables.map((oid) => oid === undefined ? undefined : followed.shapeOf(oid, xid));
    this.#verdicts.truncated.set(index, shapes);
    this.#verdicts.truncatedIn.set(index, database);
    this.routeToDecoder(followed, index, xid);
  }

  /** Drops a record of statistics or large objects. */
  #sieve(file: RelationFile): void {
    const record = this.#record;
    this.#set(RecordClass.catalog, Route.none);
    this.#verdicts.notes[record.index] |= Note.sieved;
    const indexes = indexesToEmpty(this.#mirror, record, file);
    if (indexes.length === 0) return;
    this.#verdicts.emptiedIndexes ??= new Map();
    this.#verdicts.emptiedIndexes.set(record.index, indexes);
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
    if (record.rmid === Rmgr.relMap) this.#verdicts.notes[record.index] |= Note.relmapUpdate;
    mirror.observe(record);
    for (const followed of this.followed) followed.observe(mirror, record);
    this.#verdicts.isLogical &&= mirror.transactions.isLogical;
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
    for (const followed of this.followed) followed.end(mirror, record, end);
    mirror.end(end, isFollowing ? this.#commitListener : undefined, record.lsn);
    for (const followed of this.followed) followed.takeDefinitions(mirror, record.index);
    if (end.msgs.length === 0) return;
    // Invalidations can change shapes, and come with a database that is created or renamed.
    this.#outdated = Outdated.shapes;
    this.#noteDatabaseChange();
  }

  /** Reports each followed database that the current commit has created or renamed. */
  #noteDatabaseChange(): void {
    const before = this.followed.map(({ identity }) => identity);
    if (!this.isFollowing) {
      this.#findFollowed();
      // A database that has just got the wanted name has had its rows routed to nobody so far.
      if (this.isFollowing) this.#outdated = Outdated.routes;
    }
    for (const [ordinal, followed] of this.followed.entries()) {
      followed.refreshIdentity(this.#sequence.newest);
      if (followed.identity !== before[ordinal]) followed.noteIdentity(this.#record.index);
    }
  }

  #keeps(file: RelationFile): boolean {
    return isKept(file, file.database, this.#options);
  }

  #set(recordClass: number, route: number): void {
    this.#verdicts.classes[this.#record.index] = recordClass;
    this.#verdicts.routes[this.#record.index] = route;
  }

  /** Routes a file that may be a catalog. It is dropped if there is no snapshot at all, and else kept. */
  #routeGuess(file: RelationFile): void {
    const isDropped = this.#mirror.rule.hasNoSnapshot;
    if (isDropped) this.#set(RecordClass.catalog, Route.none);
    else this.#verdicts.notes[this.#record.index] |= Note.guessed;
    this.#reports.guess(file, isDropped, this.#record.lsn);
  }
}
