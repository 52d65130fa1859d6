// Builds a mirror from a data directory or base backup.
//
// Files copied from a running server are of different ages, and their pages may be torn. But the
// backup's WAL has an image of every page that changed meanwhile, so only the others are read from
// disk. That WAL is read several times: first for maps and outcomes, then for pg_database, for
// pg_class and the other mapped catalogs, and for the catalogs that pg_class names. Each round uses
// only the state at the backup's end, so catalogs may be rewritten while the backup runs.

import { loadPage, redo } from "../catalog/heap_redo.ts";
import type { MirrorHeap } from "../catalog/heap.ts";
import { Mirror } from "../catalog/mirror.ts";
import { readClassRow } from "../catalog/rows.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { CatalogOid, FIRST_USER_OID, SYSTEM_CATALOGS } from "../catalog/system_catalogs.ts";
import { EVERYONE } from "../catalog/view.ts";
import { WalsieveError } from "../base/errors.ts";
import { writesTuples } from "../wal/records/heap.ts";
import { Fork, type Locator, type RecordReader } from "../wal/record.ts";
import { DatabaseOp, INIT_PAGE, Rmgr, StandbyOp, StorageOp } from "../wal/rmgr.ts";
import { readRunningXacts, readStandbyLocks } from "../wal/records/standby.ts";
import { readSmgrTruncate, SMGR_TRUNCATE_HEAP } from "../wal/records/storage.ts";
import { endsTransaction, readXactEnd } from "../wal/records/xact.ts";
import { CommitLog } from "./commit_log.ts";
import { DataFolder } from "./data_folder.ts";
import { hasRightChecksum } from "./page_checksum.ts";
import { RunningTransactions } from "./running_transactions.ts";
import type { Narrow } from "./snapshot.ts";
import { type ArchiveLine, BackupWal, type WalOrigin } from "./backup_wal.ts";

/** A catalog file that is being loaded. */
interface Restoring {
  readonly heap: MirrorHeap;
  /** The blocks whose contents come from the WAL. */
  readonly logged: Set<number>;
  /** Blocks from here on were truncated during the backup. */
  limit: number;
}

export async function restoreMirror(
  path: string,
  wal: WalOrigin,
  narrow?: Narrow,
): Promise<Mirror> {
  const folder = new DataFolder(path);
  return await new Restore(folder, await BackupWal.of(folder, wal)).run(narrow);
}

/** For files that were copied with no backup in progress, before the WAL in `archive` was. */
export async function restoreSinceCheckpoint(path: string, archive: ArchiveLine): Promise<Mirror> {
  const folder = new DataFolder(path);
  return await new Restore(folder, await BackupWal.sinceCheckpoint(folder, archive)).run();
}

class Restore {
  readonly #folder: DataFolder;
  readonly #wal: BackupWal | undefined;
  readonly #mirror: Mirror;
  readonly #log: CommitLog;
  readonly #running: RunningTransactions;
  /** The relation maps as a standby had them on disk. */
  readonly #standbyMaps = new Set<ReadonlyMap<number, number> | undefined>();
  /** The latest xid to lock each mirrored catalog exclusively, by `database/catalog`. */
  readonly #lockers = new Map<string, number>();

  constructor(folder: DataFolder, wal: BackupWal | undefined) {
    const { cluster, checkpointLsn, redoLsn, walLevel, nextXid } = folder.control;
    this.#folder = folder;
    this.#wal = wal;
    this.#mirror = new Mirror({ cluster, lsn: checkpointLsn, isComplete: true, scope: "all" });
    this.#log = new CommitLog(folder);
    this.#mirror.transactions.history = this.#log;
    this.#mirror.transactions.walLevel = walLevel;
    // A backup's WAL has a checkpoint of its own.
    this.#mirror.redoLsn = redoLsn;
    this.#running = new RunningTransactions(nextXid, folder.preparedXids());
  }

  async run(narrow?: Narrow): Promise<Mirror> {
    const mirror = this.#mirror;
    for (const place of this.#folder.databaseFolders()) {
      const map = this.#folder.readMap(place);
      mirror.storage.directory(place.tablespace, place.database).map = map;
      if (map && this.#wal?.stopLsn !== undefined) this.#standbyMaps.add(map);
    }
    await this.#wal?.replay(this.#folder, (record) => this.#observe(record));
    await this.#restore(this.#adoptFiles(0));
    this.#dropInvalidDatabases();
    mirror.scope = narrow?.(mirror) ?? "all";
    for (;;) {
      const files = [...mirror.storage.databases].flatMap((database) => this.#adoptFiles(database));
      if (files.length === 0) break;
      await this.#restore(files);
    }
    mirror.transactions.endSeeding(this.#log);
    mirror.lsn = this.#wal?.endLsn ?? mirror.lsn;
    mirror.previousLsn = this.#wal?.lastLsn;
    mirror.timeline = this.#wal?.timeline ?? this.#folder.control.timeline;
    mirror.transactions.runningAtSnapshot = this.#running.runningAt(mirror.lsn, this.#log);
    mirror.seededFiles = this.#countCatalogFiles();
    return mirror;
  }

  #observe(record: RecordReader): void {
    const mirror = this.#mirror;
    if (record.topXid !== 0) mirror.transactions.tops.set(record.xid, record.topXid);
    this.#running.observe(record, mirror.transactions.topOf(record.xid));
    if (record.blockCount > 0) return;
    if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) {
      const end = readXactEnd(record);
      this.#running.end(end);
      return mirror.end(end);
    }
    if (record.is(Rmgr.database, DatabaseOp.createFileCopy)) {
      throw this.#unstable("copied or moved");
    }
    if (record.is(Rmgr.standby, StandbyOp.runningXacts)) {
      this.#log.oldestRunning = readRunningXacts(record).oldestRunningXid;
    }
    if (record.is(Rmgr.standby, StandbyOp.lock)) {
      for (const { xid, dbOid, relOid } of readStandbyLocks(record)) {
        if (SYSTEM_CATALOGS.has(relOid)) this.#lockers.set(`${dbOid}/${relOid}`, xid);
      }
    }
    mirror.observe(record);
  }

  /** Forgets the folders of databases that are half dropped, or were never finished. */
  #dropInvalidDatabases(): void {
    const { storage } = this.#mirror;
    const committed = this.#mirror.view(0).databases();
    const valid = new Set(committed.filter(({ isInvalid }) => !isInvalid).map(({ oid }) => oid));
    const isNew = ({ oid }: { oid: number }): boolean => !committed.some((row) => row.oid === oid);
    if (this.#wal && this.#mirror.view(0, EVERYONE).databases().some(isNew)) {
      throw this.#unstable("being created");
    }
    for (const { tablespace, database } of storage.directories()) {
      if (database !== 0 && !valid.has(database)) storage.dropDirectory(tablespace, database);
    }
    for (const { oid, name, tablespace } of committed) {
      if (valid.has(oid) && !storage.directory(tablespace, oid).map) {
        throw this.#folder.invalid(
          this.#folder.pathOf({ tablespace, database: oid }, ""),
          `the files of database ${name}`,
        );
      }
    }
  }

  /** Starts to mirror the files of a database that its map and `pg_class` name so far. */
  #adoptFiles(database: number): RelationFile[] {
    const mirror = this.#mirror;
    const view = mirror.view(database);
    const directory = view.defaultDirectory;
    const adopted: RelationFile[] = [];
    const adopt = (locator: Locator, catalogOid: number, rewriter = 0): void => {
      const file = mirror.holds(catalogOid, locator.database) && mirror.storage.file(locator);
      if (!file || file.heap) return;
      mirror.assign(file, { kind: "catalog", certainty: "known", catalogOid, rewriter });
      adopted.push(file);
    };
    for (const [oid, relNumber] of directory?.map ?? []) adopt({ ...directory!, relNumber }, oid);
    const rows = this.#classHeaps(database)
      .flatMap((heap) => [...heap.select((oid, xmin) => xmin !== 0 || SYSTEM_CATALOGS.has(oid))])
      .map((row) => readClassRow(row, mirror.layout))
      .sort((a, b) => a.oid - b.oid);
    for (const row of rows) {
      const locator = view.locatorOf(row);
      if (row.rewriteOf) {
        adopt({ ...locator, relNumber: row.fileNumber || row.oid }, row.rewriteOf, row.xmin);
      } else if (row.fileNumber) adopt(locator, row.oid);
    }
    return adopted;
  }

  #classHeaps(database: number): MirrorHeap[] {
    const directory = this.#mirror.view(database).defaultDirectory;
    const files = directory
      ? [directory.files.get(directory.mappedNumber(CatalogOid.class)), ...directory.rewrites]
      : [];
    return files.flatMap((file) => file?.catalogOid === CatalogOid.class ? file.heap ?? [] : []);
  }

  async #restore(files: readonly RelationFile[]): Promise<void> {
    const { transactions } = this.#mirror;
    const restoring = new Map<RelationFile | undefined, Restoring>();
    for (const file of files) {
      const limit = file.createdLsn ? 0 : Infinity;
      restoring.set(file, { heap: file.heap!, logged: new Set(), limit });
    }
    await this.#wal?.replay(this.#folder, (record) => this.#redo(record, restoring));
    for (const file of files) {
      const { heap, logged, limit } = restoring.get(file)!;
      const path = this.#folder.pathOf(file, file.relNumber);
      if (limit > 0 && !this.#folder.has(path)) {
        throw this.#folder.invalid(
          path,
          `the file of catalog ${file.catalogOid}, but it is missing`,
        );
      }
      try {
        for (const [block, page] of this.#folder.pages(file)) {
          if (block >= limit || logged.has(block)) continue;
          if (this.#folder.control.hasChecksums && !hasRightChecksum(page, block)) {
            throw this.#folder.invalid(
              path,
              `a right checksum on block ${block}, found a wrong one`,
            );
          }
          loadPage(heap, block, page, transactions);
        }
      } catch (error) {
        if (error instanceof WalsieveError) error.position.file ??= `${this.#folder.path}/${path}`;
        throw error;
      }
      this.#refuseForgottenWriters();
      transactions.settleByHistory(this.#log);
    }
    this.#refuseEarlyMaps();
  }

  #refuseForgottenWriters(): void {
    for (const xid of this.#mirror.transactions.writers) {
      if (!this.#log.hasForgotten(xid)) continue;
      throw new WalsieveError(
        "CATALOG_UNSTABLE",
        `The commit log lacks transaction ${xid}, as it does if vacuum cut it while the backup ran`,
        "Take the backup again",
        { file: `${this.#folder.path}/pg_xact` },
      );
    }
  }

  /**
   * A standby writes a new map without moving the point to which a copy must be replayed. Then the map
   * names a file that the backup's WAL never finishes: one that it creates, one with no rows yet, or
   * one that was begun before it, in which case the rewrite still has its lock at the backup's end.
   */
  #refuseEarlyMaps(): void {
    for (const { database, map, files } of this.#mirror.storage.directories()) {
      if (!this.#standbyMaps.has(map)) continue;
      for (const [oid, number] of map!) {
        const file = files.get(number);
        const locker = number === oid ? undefined : this.#lockers.get(`${database}/${oid}`);
        const isLocked = locker !== undefined && this.#log.outcomeOf(locker) === "open";
        // pg_db_role_setting has no rows until something is set.
        const isUnfilled = oid !== CatalogOid.dbRoleSetting &&
          file?.heap?.select(() => true).next().done;
        if (!isLocked && !file?.createdLsn && !isUnfilled) continue;
        throw new WalsieveError(
          "CATALOG_UNSTABLE",
          "The standby had replayed only part of a catalog's rewrite when it was copied",
          "Try again once its replay is past that VACUUM FULL, CLUSTER or REINDEX",
          { file: this.#folder.path },
        );
      }
    }
  }

  #redo(record: RecordReader, restoring: ReadonlyMap<RelationFile | undefined, Restoring>): void {
    const truncation = record.is(Rmgr.storage, StorageOp.truncate) && readSmgrTruncate(record);
    if (record.blockCount === 0 && !truncation) return;
    const file = this.#mirror.storage.find(truncation ? truncation.rlocator : record.blocks[0]);
    const target = restoring.get(file);
    // Records from before the file was created are those of an earlier file with its number.
    if (!file || !target || record.lsn < (file.createdLsn ?? 0n)) return;
    if (truncation) {
      this.#mirror.observe(record);
      if (truncation.flags & SMGR_TRUNCATE_HEAP) {
        target.limit = Math.min(target.limit, truncation.blkno);
      }
      return;
    }
    for (const block of redo(file, target.heap, record, this.#mirror.transactions).imaged) {
      target.logged.add(block);
    }
    if (!writesTuples(record)) return;
    if (record.info & INIT_PAGE) target.logged.add(record.blocks[0].block);
    const blocks = record.blocks.slice(0, record.blockCount);
    if (blocks.some(({ fork, block }) => fork === Fork.main && !target.logged.has(block))) {
      const remedy = "Set full_page_writes=on on the primary, or take the backup there";
      throw record.fault(
        "CATALOG_INVALID",
        "Expected an image with a page's first change, found none",
        remedy,
      );
    }
  }

  #countCatalogFiles(): number {
    const { layout, storage } = this.#mirror;
    return [...storage.databases].flatMap((database) => this.#classHeaps(database))
      .flatMap((heap) => [...heap.select((oid) => oid < FIRST_USER_OID)])
      .filter((row) => "rti".includes(readClassRow(row, layout).kind)).length;
  }

  #unstable(what: string): WalsieveError {
    return new WalsieveError(
      "CATALOG_UNSTABLE",
      `A database was ${what} while the backup ran`,
      "Try again once CREATE DATABASE or ALTER DATABASE has finished",
      { file: this.#folder.path },
    );
  }
}
