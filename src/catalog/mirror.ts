// The source's catalogs, kept in this process and redone from its WAL.
//
// A mirror that starts from a snapshot is complete. One that starts empty learns what the WAL
// happens to show, and says when it has to guess.

import { assert, WalsieveError } from "../base/errors.ts";
import { type Layout, layoutOfMajor } from "../wal/layouts.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { type BlockReference, Fork, type Locator, type RecordReader } from "../wal/record.ts";
import {
  readDbaseCreateFileCopy,
  readDbaseCreateWalLog,
  readDbaseDrop,
} from "../wal/records/database.ts";
import { readMultiXactCreate, STATUS_FOR_UPDATE } from "../wal/records/multixact.ts";
import { readXactPrepare } from "../wal/records/prepare.ts";
import { readRelmapUpdate } from "../wal/records/relmap.ts";
import { readRunningXacts, readStandbyLocks } from "../wal/records/standby.ts";
import { readSmgrCreate, readSmgrTruncate, SMGR_TRUNCATE_HEAP } from "../wal/records/storage.ts";
import { readXactAssignment, type XactEnd } from "../wal/records/xact.ts";
import { isCheckpoint, readCheckPoint, walLevelAfter } from "../wal/records/xlog.ts";
import { readRelationMap } from "../wal/relmap.ts";
import {
  DatabaseOp,
  HeapOp,
  MultiXactOp,
  Rmgr,
  StandbyOp,
  StorageOp,
  XactOp,
  XlogOp,
} from "../wal/rmgr.ts";
import type { ExcludedColumns } from "./excluded_columns.ts";
import { type Classification, FileRule } from "./file_rule.ts";
import { inconsistent, MirrorHeap } from "./heap.ts";
import { redo, type RedoResult } from "./heap_redo.ts";
import type { Monetary } from "./monetary.ts";
import type { Row } from "./row_page.ts";
import { readClassRow } from "./rows.ts";
import { type Directory, type RelationFile, Storage } from "./storage.ts";
import {
  CatalogOid,
  FIRST_UNPINNED_OID,
  GLOBAL_TABLESPACE,
  SYSTEM_CATALOGS,
} from "./system_catalogs.ts";
import { type CommitListener, Transactions } from "./transactions.ts";
import { CatalogView, EVERYONE, type MirrorDefaults, type Viewer } from "./view.ts";

/** Whose table shapes a mirror holds: no database's, one's by OID, or every one's. */
export type ShapeScope = "none" | number | "all";

export interface MirrorOptions {
  readonly cluster: ClusterInfo;
  readonly lsn: Lsn;
  readonly isComplete: boolean;
  readonly scope: ShapeScope;
}

/** What a write to `pg_class` told us. */
export type ClassWrite =
  | { readonly outcome: "decoded"; readonly oid: number }
  | { readonly outcome: "undecoded" | "oidInPrefix" };

export class Mirror {
  readonly cluster: ClusterInfo;
  readonly layout: Layout;
  readonly isComplete: boolean;
  scope: ShapeScope;
  readonly storage: Storage = new Storage();
  readonly transactions: Transactions = new Transactions();
  readonly rule: FileRule;
  /** The mirror holds the effect of every record before this. The caller advances it. */
  lsn: Lsn;
  /** The last of those records, where known. The next record must link back to it. */
  previousLsn: Lsn | undefined;
  /** The redo point of the last checkpoint among them. Snapshots of version 0.1.0 do not say. */
  redoLsn: Lsn | undefined;
  /** The timeline that the last of those records is on. Snapshots of version 0.1.0 do not say. */
  timeline: number | undefined;
  /** What is known of the source's `lc_monetary`. Snapshots of version 0.1.0 do not say. */
  monetary: Monetary | undefined;
  /** How many catalog files its snapshot named. */
  seededFiles = 0;
  /** The database to follow when the user names none. */
  database: number | undefined;
  /** Databases whose catalogs could not be taken back with the rest. Their rows are not held. */
  readonly unknownDatabases: Set<number> = new Set();
  /** By database, the columns that the user has left out. Every shape has them marked. */
  readonly excludedColumns: Map<number, ExcludedColumns> = new Map();
  readonly defaults: MirrorDefaults = { areHeld: true };
  /** Called when a file turns out to have another kind, or to be another catalog, than was inferred. */
  onCorrection: ((file: RelationFile, inferred: Classification) => void) | undefined;

  constructor({ cluster, lsn, isComplete, scope }: MirrorOptions) {
    const layout = layoutOfMajor(cluster.major);
    assert(layout, `no layout for PostgreSQL ${cluster.major}`);
    this.cluster = cluster;
    this.layout = layout;
    this.lsn = lsn;
    this.isComplete = isComplete;
    this.scope = scope;
    this.rule = new FileRule(this, isComplete);
    // Made first so that it is saved first: pg_database decides which other catalogs are loaded.
    this.storage.directory(GLOBAL_TABLESPACE, 0);
  }

  /** Whether it remembers no open transaction, so that a plain commit changes nothing. */
  get isIdle(): boolean {
    return this.transactions.isIdle && this.rule.activity.size === 0;
  }

  view(database: number, viewer: Viewer = 0): CatalogView {
    return new CatalogView(this, database, viewer);
  }

  /** The file of a block, with its kind decided. */
  fileOf(record: RecordReader, block: BlockReference): RelationFile {
    const file = this.storage.file(block);
    if (file.kind === undefined) {
      this.assign(file, this.rule.lookUp(file) ?? this.rule.infer(file, record, block));
    }
    return file;
  }

  /** A file that a record names without writing it. Its kind stays undefined if it is not known. */
  peek(locator: Locator): RelationFile {
    const file = this.storage.file(locator);
    const found = file.kind === undefined ? this.rule.lookUp(file) : undefined;
    if (found) this.assign(file, found);
    return file;
  }

  /**
   * Looks again at the catalog files of a saved mirror. Version 0.1.0 took every file with a number
   * below 16384 for a catalog, and did not always note which catalog a file was.
   */
  reviewCatalogFiles(): void {
    for (const { files } of this.storage.directories()) {
      for (const file of files.values()) {
        const isSettled = file.catalogOid > 0 && file.catalogOid < FIRST_UNPINNED_OID;
        if (file.kind !== "catalog" || isSettled) continue;
        const found = this.rule.lookUp(file);
        if (found) this.assign(file, found);
      }
    }
  }

  /** Whether the rows of this catalog are held for this database. */
  holds(catalogOid: number, database: number): boolean {
    const catalog = SYSTEM_CATALOGS.get(catalogOid);
    if (!catalog || Boolean(catalog.isShared) !== (database === 0)) return false;
    if (this.unknownDatabases.has(database)) return false;
    if (catalog.isForDefaults && !this.defaults.areHeld) return false;
    // walsieve logs in to the shadow as the first superuser, so it needs that name in any scope.
    if (catalogOid === CatalogOid.authid && this.isComplete) return true;
    if (catalog.isForRouting || this.scope === "all") return true;
    return this.scope === database || (database === 0 && this.scope !== "none");
  }

  /** Gives a file its kind, and starts to mirror it if it is one of our catalogs. */
  assign(
    file: RelationFile,
    { kind, certainty, catalogOid = 0, rewriter = 0 }: Classification,
  ): void {
    const inferred = file.kind &&
      { kind: file.kind, certainty: file.certainty, catalogOid: file.catalogOid };
    Object.assign(file, { kind, certainty, catalogOid });
    const catalog = this.holds(catalogOid, file.database) && SYSTEM_CATALOGS.get(catalogOid);
    if (!catalog) file.heap = undefined;
    else if (file.heap?.catalog !== catalog) {
      if (inferred !== undefined && this.isComplete) {
        throw inconsistent(
          `file ${file.relNumber} is catalog ${catalogOid}, but its rows have passed`,
        );
      }
      file.heap = new MirrorHeap(catalog, this.layout);
      const directory = this.storage.directory(file.tablespace, file.database);
      if (catalogOid === CatalogOid.class) directory.map ??= new Map();
      if (catalog.isMapped) file.rewriter = rewriter;
      if (catalog.isMapped && rewriter) directory.rewrites.push(file);
    }
    if (!inferred || (inferred.kind === kind && inferred.catalogOid === catalogOid)) return;
    this.storage.version++;
    this.onCorrection?.(file, inferred);
  }

  /** Redoes a record on a mirrored catalog. */
  redo(file: RelationFile, heap: MirrorHeap, record: RecordReader): ClassWrite | undefined {
    let result: RedoResult;
    try {
      result = redo(file, heap, record, this.transactions);
    } catch (error) {
      const isMisfit = error instanceof WalsieveError && error.code === "CATALOG_INCONSISTENT";
      if (!isMisfit || file.certainty !== "guessed") throw error;
      // It is not the catalog that it was taken for. Its pg_class row will say what it is.
      this.assign(file, { kind: "catalog", certainty: "guessed" });
      return undefined;
    }
    const { imaged, written, unknownPrefixBytes } = result;
    if (unknownPrefixBytes !== undefined && this.#hasEveryRow(heap)) {
      throw inconsistent(
        `an update changes a row of catalog ${heap.catalog.oid} that is not there`,
      );
    }
    if (heap.catalog.oid !== CatalogOid.class) return undefined;
    if (unknownPrefixBytes !== undefined) {
      this.rule.noteUnreadClassRow(record.xid);
      return { outcome: unknownPrefixBytes > 0 ? "oidInPrefix" : "undecoded" };
    }
    for (const block of imaged) for (const row of heap.rows(block)) this.#checkNamedFile(file, row);
    const row = written && heap.rowAt(written.block, written.line);
    if (!row) return undefined;
    this.#checkNamedFile(file, row);
    const relation = readClassRow(row, this.layout);
    this.rule.noteClassRow(record.xid, relation);
    const isInsert = record.is(Rmgr.heap, HeapOp.insert);
    if (isInsert && relation.kind === "r") this.rule.noteNewTable(record.xid, file.database);
    return { outcome: "decoded", oid: relation.oid };
  }

  /** Takes a commit or an abort, whose record is at `lsn`. */
  end(end: XactEnd, listener?: CommitListener, lsn: Lsn = this.lsn): void {
    if (end.isCommit && end.msgs.length > 0) this.#markExcludedColumns(end, lsn);
    this.transactions.end(end, listener);
    for (const locator of end.xlocators) this.storage.forget(locator);
    if (this.rule.activity.size === 0) return;
    for (const xid of [end.xid, ...end.subxacts]) this.rule.activity.delete(xid);
  }

  /** Takes any other record that has no block reference. */
  observe(record: RecordReader): void {
    switch (record.rmid) {
      case Rmgr.xlog:
        return this.#observeXlog(record);
      case Rmgr.transaction:
        return this.#observeTransaction(record);
      case Rmgr.storage:
        return this.#observeStorage(record);
      case Rmgr.database:
        return this.#observeDatabase(record);
      case Rmgr.multiXact:
        return this.#observeMultiXact(record);
      case Rmgr.relMap:
        return this.#observeRelationMap(record);
      case Rmgr.standby:
        return this.#observeStandby(record);
    }
  }

  /** Whether an update of a row that the heap lacks proves that the WAL does not fit the mirror. */
  #hasEveryRow({ catalog }: MirrorHeap): boolean {
    // Version 0.1.0 saved a mirror of this scope without its roles.
    if (catalog.oid === CatalogOid.authid && this.scope === "none") return false;
    return this.isComplete && !catalog.ignores;
  }

  #markExcludedColumns({ dbId = 0, xid, subxacts }: XactEnd, lsn: Lsn): void {
    const excluded = this.excludedColumns.get(dbId);
    if (!excluded) return;
    const members = new Set([xid, ...subxacts]);
    const view = this.view(dbId, (writer) => members.has(writer));
    excluded.markCommit(view, lsn, (catalog) => this.transactions.keysWrittenBy(members, catalog));
  }

  #observeXlog(record: RecordReader): void {
    const { transactions } = this;
    if (record.op === XlogOp.checkpointShutdown || record.op === XlogOp.endOfRecovery) {
      transactions.abortUnprepared();
    }
    transactions.walLevel = walLevelAfter(record) ?? transactions.walLevel;
    if (!isCheckpoint(record)) return;
    const { oldestXid, redo } = readCheckPoint(record);
    transactions.forgetOlderThan(oldestXid);
    this.redoLsn = redo;
  }

  #observeTransaction(record: RecordReader): void {
    if (record.op === XactOp.prepare) {
      const { xid, subxacts } = readXactPrepare(record);
      for (const member of [xid, ...subxacts]) this.transactions.prepared.add(member);
    }
    if (record.op !== XactOp.assignment) return;
    const { xtop, xsub } = readXactAssignment(record);
    for (const subxid of xsub) this.transactions.tops.set(subxid, xtop);
  }

  #observeMultiXact(record: RecordReader): void {
    if (record.op !== MultiXactOp.createId) return;
    const { mid, members } = readMultiXactCreate(record);
    for (const { xid, status } of members) {
      if (status > STATUS_FOR_UPDATE) this.transactions.noteUpdater(mid, xid);
    }
  }

  #observeStorage(record: RecordReader): void {
    if (record.op === StorageOp.create) {
      const { rlocator, forkNum } = readSmgrCreate(record);
      if (forkNum !== Fork.main) return;
      // File numbers are reused, so whatever we knew of this one is void.
      this.storage.forget(rlocator);
      this.storage.file(rlocator).createdLsn = record.lsn;
      this.rule.noteNewFile(record.xid, rlocator.database);
    } else if (record.op === StorageOp.truncate) {
      const { blkno, rlocator, flags } = readSmgrTruncate(record);
      if (flags & SMGR_TRUNCATE_HEAP) this.storage.find(rlocator)?.heap?.truncate(blkno);
    }
  }

  #observeDatabase(record: RecordReader): void {
    if (record.op === DatabaseOp.drop) {
      const { dbId, tablespaceIds } = readDbaseDrop(record);
      for (const tablespace of tablespaceIds) this.storage.dropDirectory(tablespace, dbId);
    } else if (record.op === DatabaseOp.createWalLog) {
      const { dbId, tablespaceId } = readDbaseCreateWalLog(record);
      this.storage.dropDirectory(tablespaceId, dbId);
      this.rule.noteNewDatabase(record.xid, dbId);
    } else {
      const { dbId, tablespaceId, srcDbId, srcTablespaceId } = readDbaseCreateFileCopy(record);
      const source = this.storage.directory(srcTablespaceId, srcDbId);
      this.storage.copyDirectory(source, tablespaceId, dbId);
    }
  }

  #observeRelationMap(record: RecordReader): void {
    const { dbid, tsid, data } = readRelmapUpdate(record);
    const map = readRelationMap(data, this.layout);
    if (!map) throw record.malformed("a relation map with a wrong size, magic or checksum");
    this.#setMap(this.storage.directory(dbid ? tsid : GLOBAL_TABLESPACE, dbid), map);
  }

  #setMap(directory: Directory, map: ReadonlyMap<number, number>): void {
    directory.map = map;
    for (const [catalogOid, number] of map) {
      const file = directory.files.get(number);
      if (file?.kind === undefined) continue;
      // One transaction can rewrite a catalog twice, and the map names only the last file.
      for (const other of file.rewriter ? directory.rewrites : []) {
        if (other.catalogOid === catalogOid) other.rewriter = 0;
      }
      this.assign(file, { kind: "catalog", certainty: "known", catalogOid });
    }
    directory.rewrites = directory.rewrites.filter(({ rewriter }) => rewriter !== 0);
  }

  #observeStandby(record: RecordReader): void {
    if (record.op === StandbyOp.lock) {
      for (const { xid, dbOid, relOid } of readStandbyLocks(record)) {
        this.rule.noteLock(xid, dbOid, relOid, record.xid === 0);
      }
    } else if (record.op === StandbyOp.runningXacts) {
      const { oldestRunningXid } = readRunningXacts(record);
      this.transactions.abortOlderThan(oldestRunningXid);
      this.rule.forgetOlderThan(oldestRunningXid);
    }
  }

  /** Checks what was inferred of a file against a `pg_class` row that names it. */
  #checkNamedFile(pgClass: RelationFile, row: Row): void {
    const relation = readClassRow(row, this.layout);
    if (relation.persistence === "t") return;
    const file = this.storage.find({
      tablespace: relation.tablespace || pgClass.tablespace,
      database: pgClass.database,
      relNumber: relation.fileNumber,
    });
    if (file?.kind === undefined || file.certainty === "known") return;
    const found = this.rule.classify(relation, this.view(pgClass.database, EVERYONE));
    // Without a snapshot, a table of information_schema looks like a user's. A standby does not
    // need it, and could not replay the rest of a file whose first records were dropped.
    const isInformationSchema = (found.catalogOid ?? 0) >= FIRST_UNPINNED_OID;
    if (isInformationSchema && file.kind === "user" && !this.isComplete) return;
    this.assign(file, found);
  }
}
