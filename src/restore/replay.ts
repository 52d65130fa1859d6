// Redoes the WAL on some files of a backup, and keeps the outcome of every transaction.
//
// The first pass follows the files that are known beforehand. A table may turn out to have other files
// at the end, as after a rewrite, and only those take a second pass.

import type { Backup } from "../backup/backup.ts";
import { assert, WalsieveError } from "../base/errors.ts";
import { PagePool } from "../decode/pages/page_pool.ts";
import type { Room } from "../fs/paged_array.ts";
import { SpillFile } from "../fs/spill_file.ts";
import type { WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import { Fork, type Locator, RecordReader } from "../wal/record.ts";
import { rmidOf } from "../wal/record_header.ts";
import { type DbaseCreateFileCopy, readDbaseCreateFileCopy } from "../wal/records/database.ts";
import type { SequenceValue } from "../wal/records/sequence.ts";
import { readSmgrCreate, readSmgrTruncate, SMGR_TRUNCATE_HEAP } from "../wal/records/storage.ts";
import { endsTransaction, readXactEnd } from "../wal/records/xact.ts";
import { WalLevel, walLevelAfter } from "../wal/records/xlog.ts";
import { DatabaseOp, Rmgr, StorageOp } from "../wal/rmgr.ts";
import { BackupFile } from "./backup_file.ts";
import { startOf } from "./backup_wal.ts";
import { LocatorMap } from "./locator_map.ts";
import { RecoveredTable } from "./recovered_table.ts";
import { RelationPages } from "./relation_pages.ts";
import { LoggedSequences, valueInBackup } from "./sequences.ts";
import { Visibility } from "./visibility.ts";

/** Gives `take` the WAL from an LSN to where the recovery stops. */
export type ReadWal = (from: Lsn, take: (batch: WalBatch) => void) => Promise<void>;

/** A copy of a database's folder, by CREATE DATABASE or ALTER DATABASE. It is not in the WAL. */
interface FolderCopy extends DbaseCreateFileCopy {
  readonly lsn: Lsn;
}

/** By resource manager, whether its records can bear on a heap, a sequence or visibility. */
const IS_READ = new Uint8Array(256);
const { xlog, transaction, storage, clog, database, multiXact, heap2, heap, sequence } = Rmgr;
for (const id of [xlog, transaction, storage, clog, database, multiXact, heap2, heap, sequence]) {
  IS_READ[id] = 1;
}

export class Replay {
  readonly visibility: Visibility;
  readonly #backup: Backup;
  readonly #startLsn: Lsn;
  readonly #pool: PagePool;
  readonly #toastRoom: Room;
  readonly #record = new RecordReader();
  /** The files that are as of the recovery's end. */
  readonly #done = new LocatorMap<RelationPages>();
  /** Those of the present pass. */
  #followed = new LocatorMap<RelationPages>();
  /** For each of those, the copies that lead to the file that is wanted. */
  readonly #lineages = new Map<RelationPages, readonly FolderCopy[]>();
  readonly #copies: FolderCopy[] = [];
  /** Where the WAL created each file that it has not dropped again. */
  readonly #created = new LocatorMap<Lsn>();
  readonly #sequences = new LoggedSequences();
  #isFirstPass = true;

  constructor(backup: Backup, { memoryBytes, spillDir }: Room) {
    const { folder } = this.#backup = backup;
    this.#startLsn = startOf(backup);
    this.#pool = new PagePool(new SpillFile(spillDir, "pages"), memoryBytes * 3 / 4, 0);
    this.#toastRoom = { memoryBytes: memoryBytes * 3 / 16, spillDir };
    this.visibility = new Visibility(folder, { memoryBytes: memoryBytes / 16, spillDir });
  }

  /** Brings these files to the recovery's end. The first call always reads all of the WAL. */
  async recover(files: readonly Locator[], readWal: ReadWal): Promise<void> {
    const missing = files.filter((file) => !this.#done.get(file));
    if (missing.length === 0 && !this.#isFirstPass) return;
    const old = missing.filter((file) => this.#created.get(file) === undefined);
    const from = this.#isFirstPass || old.length > 0
      ? this.#startLsn
      : missing.map((file) => this.#created.get(file)!).reduce((a, b) => a < b ? a : b);
    const origins = missing.map((file) => this.#follow(file));
    await this.#backup.fetch(origins.filter((file) => this.#created.get(file) === undefined));
    await readWal(from, (batch) => this.#take(batch));
    for (const [file, pages] of this.#followed.entries()) this.#done.set(file, pages);
    this.#followed = new LocatorMap();
    this.#lineages.clear();
    this.#isFirstPass = false;
  }

  /**
   * Throws if the backup lacks a part of the table.
   *
   * @param files As `filesOf` gives them. They must have been recovered.
   */
  tableIn(files: readonly Locator[]): RecoveredTable {
    const [heap, toast] = files.map((file) => this.#done.get(file));
    assert(heap, `file ${files[0].relNumber} has not been recovered`);
    heap.requireWhole();
    toast?.requireWhole();
    return new RecoveredTable(heap, toast, this.visibility, this.#toastRoom);
  }

  /** The values of the logged sequences in these files, at the recovery's end. */
  async sequenceValues(files: readonly Locator[]): Promise<SequenceValue[]> {
    const originOf = (file: Locator): Locator => this.#lineageOf(file).origin;
    const unfetched = files.filter((file) => !this.#sequences.get(file) && !this.#done.get(file));
    if (unfetched.length > 0) await this.#backup.fetch(unfetched.map(originOf));
    return files.map((file) =>
      this.#sequences.get(file) ??
        valueInBackup(new BackupFile(this.#backup.folder, originOf(file)))
    );
  }

  close(): void {
    for (const [, pages] of [...this.#done.entries(), ...this.#followed.entries()]) {
      pages.truncate(0);
    }
    this.visibility.close();
  }

  /** Where a file was in the backup, and the copies that lead from there. */
  #lineageOf(file: Locator): { origin: Locator; lineage: FolderCopy[] } {
    const lineage = [];
    let origin = file;
    for (const copy of this.#copies.toReversed()) {
      if (this.#created.get(file) !== undefined || !isTargetOf(copy, origin)) continue;
      lineage.push(copy);
      origin = { ...origin, tablespace: copy.srcTablespaceId, database: copy.srcDbId };
    }
    return { origin, lineage };
  }

  /** Follows a file from where it was in the backup, and returns that place. */
  #follow(file: Locator): Locator {
    const { origin, lineage } = this.#lineageOf(file);
    const pages = new RelationPages(new BackupFile(this.#backup.folder, origin), this.#pool);
    this.#followed.set(origin, pages);
    this.#lineages.set(pages, lineage);
    return origin;
  }

  #take(batch: WalBatch): void {
    const record = this.#record.load(batch);
    try {
      for (let index = 0; index < batch.offsets.length; index++) {
        if (!IS_READ[rmidOf(batch, index)]) continue;
        if (record.read(index).blockCount === 0) this.#takeWithoutPages(record);
        else this.#takePages(record);
      }
    } catch (error) {
      if (error instanceof WalsieveError) error.position.lsn ??= record.lsn;
      throw error;
    }
  }

  #takePages(record: RecordReader): void {
    const file = record.blocks[0];
    if (this.#isFirstPass) this.#sequences.observe(record);
    if (record.rmid === Rmgr.sequence) return;
    const pages = this.#followed.get(file);
    if (!pages) return;
    // A second pass knows which records are those of an earlier file with the same number.
    if (this.#isFirstPass || record.lsn >= (this.#created.get(file) ?? 0n)) pages.redo(record);
  }

  #takeWithoutPages(record: RecordReader): void {
    if (record.rmid === Rmgr.storage) this.#redoStorage(record);
    else if (record.is(Rmgr.database, DatabaseOp.createFileCopy)) this.#redoFolderCopy(record);
    else if (!this.#isFirstPass) return;
    else if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) {
      const end = readXactEnd(record);
      this.visibility.end(end);
      for (const file of end.xlocators) {
        this.#followed.get(file)?.truncate(0);
        this.#created.delete(file);
        this.#sequences.delete(file);
      }
    } else if (walLevelAfter(record) === WalLevel.minimal) {
      throw record.fault(
        "WAL_LEVEL_MINIMAL",
        "This WAL does not hold all changes to tables: the source had wal_level=minimal",
        "Choose a target before this LSN, or a backup that was taken after wal_level was raised",
      );
    } else this.visibility.observe(record);
  }

  #redoStorage(record: RecordReader): void {
    if (record.op === StorageOp.truncate) {
      const { rlocator, blkno, flags } = readSmgrTruncate(record);
      if (flags & SMGR_TRUNCATE_HEAP) this.#followed.get(rlocator)?.truncate(blkno);
      return;
    }
    const { rlocator, forkNum } = readSmgrCreate(record);
    if (forkNum !== Fork.main) return;
    this.#followed.get(rlocator)?.truncate(0);
    if (this.#isFirstPass) this.#created.set(rlocator, record.lsn);
  }

  #redoFolderCopy(record: RecordReader): void {
    const copy = { ...readDbaseCreateFileCopy(record), lsn: record.lsn };
    if (this.#isFirstPass) {
      // What was known of the files that it replaces is void.
      this.#copies.push(copy);
      for (const [file, pages] of this.#followed.entries()) {
        if (!isTargetOf(copy, file)) continue;
        this.#followed.delete(file);
        pages.truncate(0);
      }
      for (const [file] of this.#created.entries()) {
        if (isTargetOf(copy, file)) this.#created.delete(file);
      }
      this.#sequences.copyFolder(copy);
    }
    for (const [file, pages] of this.#followed.entries()) {
      if (!this.#lineages.get(pages)!.some(({ lsn }) => lsn === copy.lsn)) continue;
      this.#followed.delete(file);
      this.#followed.set({ ...file, tablespace: copy.tablespaceId, database: copy.dbId }, pages);
    }
  }
}

function isTargetOf(copy: FolderCopy, { tablespace, database }: Locator): boolean {
  return tablespace === copy.tablespaceId && database === copy.dbId;
}
