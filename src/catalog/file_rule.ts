// Decides what a relation file holds, at the first record for one of its pages. That is the last
// moment: a standby that has missed one page of a file cannot replay the rest.
//
// Nearly always a pg_class row or the relation map names the file by then, if only in an open
// transaction. Three statements write pages first, and are told apart by what else the WAL shows:
//
//   CREATE DATABASE ... wal_log   copies its template under the template's file numbers
//   SET TABLESPACE                starts with block 0, as an image with no hole
//   REINDEX of a mapped catalog   holds a lock on a catalog, and is named only by the later map

import { type BlockReference, ImageFlag, type Locator, type RecordReader } from "../wal/record.ts";
import { Rmgr } from "../wal/rmgr.ts";
import type { XactEnd } from "../wal/records/xact.ts";
import { xidPrecedes } from "../wal/xid.ts";
import { dataCatalogOf, isDataIndex } from "./data_catalogs.ts";
import { type ClassRow, oidAt, toastOwnerOf } from "./rows.ts";
import type { Certainty, FileKind, RelationFile } from "./storage.ts";
import {
  CatalogOid,
  FIRST_UNPINNED_OID,
  GLOBAL_TABLESPACE,
  TOAST_NAMESPACE,
} from "./system_catalogs.ts";
import { isSystemOid, isSystemRelation } from "./system_relations.ts";
import { CatalogView, EVERYONE, type MirrorState } from "./view.ts";

export interface Classification {
  readonly kind: FileKind;
  readonly certainty: Certainty;
  /** Which catalog the file is, or will be once a rewrite ends. */
  readonly catalogOid?: number;
  /** For a transient heap, the xid that is rewriting. */
  readonly rewriter?: number;
}

/** What an open transaction has done that bears on the files it goes on to write. */
export interface Activity {
  /** The databases in which it has locked a catalog exclusively. */
  catalogLocks: number[];
  /** Whether its latest exclusive lock is on a catalog. */
  lastLockIsCatalog: boolean;
  /** The catalog that it locked last, until its `pg_class` row is written. It can be moving no other. */
  pendingCatalog?: number;
  /**
   * The index on statistics or large objects that it locked last, and so may be rebuilding. A lock
   * on a catalog of definitions clears this.
   */
  dataIndex?: number;
  /** The last table with a TOAST table whose `pg_class` row it wrote, or 0. */
  lastTable: number;
  /** The database that it is copying from a template through the WAL, or 0. */
  newDatabase: number;
  /** The database in which it has created a file. It is noted only when there is no snapshot. */
  newFileIn?: number;
  /** The database in which it has created a table, which need not have a file that the WAL shows. */
  newTableIn?: number;
  /** Whether it has updated a `pg_class` row whose old version the WAL has not shown. */
  hasUnreadClassRow?: boolean;
}

const INFERRED_USER: Classification = { kind: "user", certainty: "inferred" };

/** What every CREATE TABLE writes after its `pg_class` row: that row's indexes, and `pg_attribute`. */
const TABLE_CATALOGS = [2662, 2663, 3455, CatalogOid.attribute, 2658, 2659];

export class FileRule {
  /** By xid. */
  readonly activity: Map<number, Activity> = new Map();
  /** The rule of a later snapshot, which is asked about the files that this mirror cannot name. */
  fallback: FileRule | undefined;
  readonly #state: MirrorState;
  readonly #isComplete: boolean;

  constructor(state: MirrorState, isComplete: boolean) {
    this.#state = state;
    this.#isComplete = isComplete;
  }

  /** Whether the WAL is all that is known: there is no snapshot from before it or after it. */
  get hasNoSnapshot(): boolean {
    return !this.#isComplete && !this.fallback;
  }

  /** @param isReminder Whether a checkpoint has logged the lock again. */
  noteLock(xid: number, database: number, relation: number, isReminder: boolean): void {
    const isCatalog = isSystemOid(relation, new CatalogView(this.#state, database));
    const activity = isCatalog ? this.#activityOf(xid) : this.activity.get(xid);
    if (!activity) return;
    if (isCatalog && !activity.catalogLocks.includes(database)) {
      activity.catalogLocks.push(database);
    }
    // A checkpoint logs every held lock again, in no order.
    if (isReminder) return;
    activity.lastLockIsCatalog = isCatalog;
    activity.pendingCatalog = isCatalog ? relation : undefined;
    if (isDataIndex(relation)) activity.dataIndex = relation;
    else if (isCatalog && !dataCatalogOf(relation)) activity.dataIndex = undefined;
  }

  noteClassRow(xid: number, row: ClassRow): void {
    const activity = this.activity.get(xid);
    if (activity) activity.pendingCatalog = undefined;
    if (row.toast !== 0) this.#activityOf(xid).lastTable = row.oid;
  }

  noteUnreadClassRow(xid: number): void {
    this.#activityOf(xid).hasUnreadClassRow = true;
  }

  noteNewDatabase(xid: number, database: number): void {
    this.#activityOf(xid).newDatabase = database;
  }

  noteNewFile(xid: number, database: number): void {
    const isShared = database === 0;
    if (this.hasNoSnapshot && xid !== 0 && !isShared) this.#activityOf(xid).newFileIn = database;
  }

  noteNewTable(xid: number, database: number): void {
    if (this.hasNoSnapshot) this.#activityOf(xid).newTableIn = database;
  }

  /**
   * The database in which this commit proves that a catalog was rewritten before the WAL's start.
   * The proof is a catalog write that must have happened and was not seen, since it went to a file
   * that was taken for a user's.
   */
  databaseWithMovedCatalog({ isCommit, xid, subxacts }: XactEnd): number | undefined {
    if (!isCommit || this.activity.size === 0 || !this.hasNoSnapshot) return undefined;
    for (const member of [xid, ...subxacts]) {
      const { newFileIn, newTableIn } = this.activity.get(member) ?? {};
      // A new file's number goes to pg_class or to the relation map. A write to either would
      // have shown the database's default directory.
      if (newFileIn && !new CatalogView(this.#state, newFileIn).defaultDirectory) return newFileIn;
      if (newTableIn && !this.#hasSeenTableCatalogs(newTableIn)) return newTableIn;
    }
    return undefined;
  }

  forgetOlderThan(oldestRunning: number): void {
    for (const xid of this.activity.keys()) {
      if (xidPrecedes(xid, oldestRunning)) this.activity.delete(xid);
    }
  }

  /** What the catalogs say of a file, if they name it. */
  lookUp(file: RelationFile): Classification | undefined {
    const { tablespace, database, relNumber } = file;
    if (relNumber < FIRST_UNPINNED_OID) {
      return { kind: "catalog", certainty: "known", catalogOid: relNumber };
    }
    if (tablespace !== GLOBAL_TABLESPACE) {
      return this.#lookUpIn(database, relNumber, tablespace) ?? this.fallback?.lookUp(file);
    }
    // A shared catalog's transient row is in whichever database runs the rewrite.
    for (const other of this.#state.storage.databases) {
      const found = this.#lookUpIn(other, relNumber, tablespace);
      if (found) return { ...found, kind: "catalog" };
    }
    return { kind: "catalog", certainty: "known" };
  }

  /** The file of a relation as it is committed, if the catalogs say. */
  fileOfRelation(database: number, oid: number): Locator | undefined {
    const view = new CatalogView(this.#state, database);
    const row = view.relation(oid);
    return row ? view.locatorOf(row) : this.fallback?.fileOfRelation(database, oid);
  }

  /** Decides for a file that the catalogs do not name, from its first page record. */
  infer(file: RelationFile, record: RecordReader, block: BlockReference): Classification {
    const activity = this.activity.get(record.xid);
    if (activity?.newDatabase === file.database) return this.#asInTemplate(file);
    // A file that is older than our WAL can be a catalog only if that was rewritten earlier still.
    // But if a snapshot does not name it, its statement was under way, and may be past block 0.
    const isOld = file.createdLsn === undefined;
    if (isOld && !this.#isComplete) return INFERRED_USER;
    const isCopy = (isOld ? record.rmid === Rmgr.xlog : block.block === 0) &&
      block.imageBytes > 0 &&
      !(block.imageFlags & ImageFlag.hole);
    if (isCopy) return this.#asMoved(file, activity);
    const isCatalogLocked = [...this.activity.values()]
      .some(({ catalogLocks }) => catalogLocks.includes(file.database));
    if (!isCatalogLocked) return INFERRED_USER;
    if (this.#isComplete) return { kind: "catalog", certainty: "inferred" };
    // REINDEX and VACUUM FULL start a catalog's new file with a page image (XLOG_FPI). A file that
    // starts with any other record is being filled row by row, as after TRUNCATE.
    if (record.rmid !== Rmgr.xlog) return INFERRED_USER;
    // Without a snapshot there is a fourth cause: the file's pg_class row could not be read. So the
    // file may be a user's that is written while some catalog happens to be locked. That cause is
    // ruled out if pg_class has been seen, and the writer's updates of it were read.
    const directory = new CatalogView(this.#state, file.database).defaultDirectory;
    const hasReadEveryRow = directory && record.xid !== 0 && !activity?.hasUnreadClassRow;
    if (hasReadEveryRow) return { kind: "catalog", certainty: "inferred" };
    const certainty = activity?.lastLockIsCatalog ? "inferred" : "guessed";
    return { kind: "catalog", certainty, catalogOid: activity && lockedDataRelation(activity) };
  }

  /** Classifies the file that a `pg_class` row names. */
  classify(row: ClassRow, view: CatalogView): Classification {
    const certainty = "known";
    if (isSystemRelation(row, view)) return { kind: "catalog", certainty, catalogOid: row.oid };
    if (isCatalogRewrite(row, view)) {
      return { kind: "catalog", certainty, catalogOid: row.rewriteOf, rewriter: row.xmin };
    }
    if (row.namespace !== TOAST_NAMESPACE) return { kind: "user", certainty };
    // The TOAST index of a transient heap has no relrewrite. Its name is the only link.
    const owner = toastOwnerOf(row);
    const table = view.relation(owner);
    if (isSystemOid(owner, view) || (table && isCatalogRewrite(table, view))) {
      const data = dataCatalogOf(table?.rewriteOf || owner);
      const catalogOid = row.kind === "i" ? data?.toastIndex : data?.toast;
      return { kind: "catalog", certainty, catalogOid };
    }
    return { kind: row.kind === "i" ? "toastIndex" : "toastHeap", certainty };
  }

  #hasSeenTableCatalogs(database: number): boolean {
    const directory = new CatalogView(this.#state, database).defaultDirectory;
    return TABLE_CATALOGS.every((oid) => directory?.files.get(directory.mappedNumber(oid))?.kind);
  }

  #lookUpIn(database: number, number: number, tablespace?: number): Classification | undefined {
    const view = new CatalogView(this.#state, database, EVERYONE);
    const directory = view.defaultDirectory;
    if (directory?.map && (tablespace ?? directory.tablespace) === directory.tablespace) {
      for (const [catalogOid, mapped] of directory.map) {
        if (mapped === number) return { kind: "catalog", certainty: "known", catalogOid };
      }
    }
    // Others go on using a file whose row an open transaction has deleted or changed.
    const row = view.relationInFile(number, tablespace) ??
      new CatalogView(this.#state, database).relationInFile(number, tablespace);
    return row && this.classify(row, view);
  }

  #lookUpAnywhere(number: number): Classification[] {
    const { databases } = this.#state.storage;
    return [...databases].flatMap((database) => this.#lookUpIn(database, number) ?? []);
  }

  /**
   * Classifies a file that CREATE DATABASE copies. The WAL does not name the template, so this asks each
   * database that has the same relation map. They agree until OIDs wrap round.
   */
  #asInTemplate({ database, relNumber }: RelationFile): Classification {
    const { storage } = this.#state;
    const mapOf = (oid: number): string =>
      `${[...new CatalogView(this.#state, oid).defaultDirectory?.map ?? []]}`;
    const isLikeCopy = (other: number): boolean => [mapOf(database), ""].includes(mapOf(other));
    const candidates: Classification[] = [];
    let guess: Classification | undefined;
    for (const other of storage.databases) {
      if (other === database || other === 0) continue;
      const named = this.#lookUpIn(other, relNumber);
      const seen = storage.directories(other).flatMap(({ files }) => files.get(relNumber) ?? []);
      if ((!named && seen.length === 0) || !isLikeCopy(other)) continue;
      if (named) candidates.push(named);
      for (const { kind, certainty, catalogOid } of named ? [] : seen) {
        if (!kind) continue;
        if (certainty === "guessed") guess = { kind, certainty, catalogOid };
        else candidates.push({ kind, certainty, catalogOid });
      }
    }
    const { fallback } = this;
    if (fallback && candidates.length === 0) {
      candidates.push(...fallback.#lookUpAnywhere(relNumber));
    }
    const safest = candidates.find(({ kind }) => kind === "catalog") ??
      candidates.find(({ kind }) => kind !== "user") ?? candidates[0];
    // Without a snapshot, a template's file that the WAL never named is taken for a user's, as
    // `infer` would take it. The same goes for its copy.
    if (!safest && !this.#isComplete) return guess ?? INFERRED_USER;
    if (!safest) return { kind: "catalog", certainty: "guessed" };
    const { kind, catalogOid } = safest;
    const isDisputed = kind === "catalog" && candidates.some((other) => other.kind !== kind);
    return { kind, certainty: isDisputed ? "guessed" : "inferred", catalogOid };
  }

  /** Classifies a file that SET TABLESPACE copies: a table, then its TOAST table, then TOAST indexes. */
  #asMoved({ database, tablespace }: RelationFile, activity: Activity | undefined): Classification {
    const view = new CatalogView(this.#state, database, EVERYONE);
    const hasArrived = (row: ClassRow): boolean => view.locatorOf(row).tablespace === tablespace;
    const table = activity?.lastTable ? view.relation(activity.lastTable) : undefined;
    const toast = table && hasArrived(table) ? view.relation(table.toast) : undefined;
    const indexes = toast ? view.rows(CatalogOid.index, toast.oid) : [];
    const moving = [toast, ...indexes.map((index) => view.relation(oidAt(index, 0)))]
      .find((row) => row && !hasArrived(row));
    if (moving) return { ...this.classify(moving, view), certainty: "inferred" };
    // A lock that is held already is not logged again, so the latest may be an earlier statement's.
    if (!activity?.pendingCatalog) return INFERRED_USER;
    const locked = view.relation(activity.pendingCatalog);
    // A table's TOAST table is locked after it, and before either is copied.
    const catalog = locked?.kind === "t" ? view.relation(toastOwnerOf(locked)) : locked;
    if (!catalog) {
      const catalogOid = dataCatalogOf(activity.pendingCatalog) && activity.pendingCatalog;
      return { kind: "catalog", certainty: "guessed", catalogOid };
    }
    if (catalog.fileNumber === 0 || hasArrived(catalog)) return INFERRED_USER;
    return { kind: "catalog", certainty: "inferred", catalogOid: catalog.oid };
  }

  #activityOf(xid: number): Activity {
    const activity = this.activity.get(xid) ??
      { catalogLocks: [], lastLockIsCatalog: false, lastTable: 0, newDatabase: 0 };
    this.activity.set(xid, activity);
    return activity;
  }
}

/** The relation of statistics or large objects that a transaction's locks say it is rewriting. */
function lockedDataRelation({ dataIndex, pendingCatalog }: Activity): number | undefined {
  return dataIndex ?? (dataCatalogOf(pendingCatalog) && pendingCatalog);
}

function isCatalogRewrite({ rewriteOf }: ClassRow, view: CatalogView): boolean {
  return rewriteOf > 0 && isSystemOid(rewriteOf, view);
}
