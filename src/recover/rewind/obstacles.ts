// Finds the records between a redo point and a later mirror that the mirror cannot be taken back past.

import { endOf } from "../../archive/timeline_scan.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { RelationFile } from "../../catalog/storage.ts";
import { Horizon } from "../../wal/horizon.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { Fork, type RecordReader } from "../../wal/record.ts";
import {
  readDbaseCreateFileCopy,
  readDbaseCreateWalLog,
  readDbaseDrop,
} from "../../wal/records/database.ts";
import { readRelmapUpdate } from "../../wal/records/relmap.ts";
import { readSmgrCreate } from "../../wal/records/storage.ts";
import type { XactEnd } from "../../wal/records/xact.ts";
import type { CheckPoint } from "../../wal/records/xlog.ts";
import { DatabaseOp, Rmgr, StorageOp } from "../../wal/rmgr.ts";
import { changesCatalogs } from "./redo_point.ts";

/**
 * - `created`: the database did not exist before.
 * - `rewritten`, `moved`: a catalog's earlier file is gone, and with it the pages that have no record.
 * - `open`: a transaction may have changed the catalogs before the redo point, on such pages.
 * - `noImage`: a catalog's page was changed with `full_page_writes=off`.
 */
export type ObstacleKind = "created" | "rewritten" | "moved" | "open" | "noImage";

export interface Obstacle {
  readonly kind: ObstacleKind;
  readonly xid: number;
  /** The end of the last record that the mirror cannot be without. */
  readonly lsn: Lsn;
}

/** Takes every record from the redo point to the mirror's point. */
export class Obstacles {
  /** Where each mirrored file was last made anew. */
  readonly createdLsns: Map<RelationFile, Lsn> = new Map();
  readonly horizon: Horizon;
  readonly #later: Mirror;
  /** By database, the last obstacle. The shared catalogs are database 0. */
  readonly #last = new Map<number, Obstacle>();
  /** By database, where its first obstacle starts, if that is its creation. */
  readonly #createdAt = new Map<number, Lsn | undefined>();
  /** By open xid, the databases in which its end is an obstacle. */
  readonly #pending = new Map<number, Map<number, ObstacleKind>>();

  constructor(later: Mirror, { redo, nextXid }: CheckPoint) {
    this.#later = later;
    this.horizon = new Horizon(redo);
    this.horizon.noteNextXid(nextXid, redo);
  }

  /** The last obstacle in the followed database or the shared catalogs. */
  get last(): Obstacle | undefined {
    const [own, shared] = [this.#later.database!, 0].map((database) => this.#last.get(database));
    return !own || (shared && shared.lsn > own.lsn) ? shared : own;
  }

  /** The other databases whose catalogs are not known at `lsn`, and those that are made later. */
  databasesAt(lsn: Lsn): { unknown: number[]; future: number[] } {
    const unsettled = [...this.#last].filter(([, last]) => last.lsn > lsn).map(([oid]) => oid);
    const isFuture = (oid: number): boolean => (this.#createdAt.get(oid) ?? -1n) >= lsn;
    // A future database may be a copy of an unknown one.
    if (unsettled.every(isFuture)) return { unknown: [], future: unsettled };
    return { unknown: unsettled, future: [] };
  }

  /** Takes a record with no block. Returns the mirrored files that it makes anew. */
  observe(record: RecordReader): RelationFile[] {
    this.horizon.observe(record);
    if (record.rmid === Rmgr.relMap) this.#observeRelationMap(record);
    const files = record.rmid === Rmgr.database
      ? this.#observeDatabase(record)
      : record.is(Rmgr.storage, StorageOp.create)
      ? this.#observeCreate(record)
      : [];
    for (const file of files) this.createdLsns.set(file, record.lsn);
    return files;
  }

  end(record: RecordReader, end: XactEnd): void {
    const database = this.#later.database!;
    if (!this.horizon.beganAfterStart(end.xid) && changesCatalogs(end, database)) {
      this.note(database, "open", record, end.xid);
    }
    if (this.#pending.size === 0) return;
    for (const member of [end.xid, ...end.subxacts]) {
      for (const [oid, kind] of this.#pending.get(member) ?? []) {
        this.note(oid, kind, record, end.xid);
      }
      this.#pending.delete(member);
    }
  }

  note(database: number, kind: ObstacleKind, record: RecordReader, xid = record.xid): void {
    if (!this.#createdAt.has(database)) {
      this.#createdAt.set(database, kind === "created" ? record.lsn : undefined);
    }
    this.#last.set(database, { kind, xid, lsn: endOf(record) });
  }

  #noteAtEnd(database: number, kind: ObstacleKind, xid: number): void {
    const databases = this.#pending.get(xid) ?? new Map<number, ObstacleKind>();
    if (!databases.has(database)) databases.set(database, kind);
    this.#pending.set(xid, databases);
  }

  #observeCreate(record: RecordReader): RelationFile[] {
    const { rlocator, forkNum } = readSmgrCreate(record);
    const file = forkNum === Fork.main ? this.#later.storage.find(rlocator) : undefined;
    if (!file?.heap) return [];
    this.#noteAtEnd(file.database, "rewritten", record.xid);
    return [file];
  }

  /** A rewrite's map takes effect before its commit, which may lie beyond the mirror. */
  #observeRelationMap(record: RecordReader): void {
    const { dbid } = readRelmapUpdate(record);
    const isOld = record.xid !== 0 && !this.horizon.beganAfterStart(record.xid);
    const kind = this.#pending.get(record.xid)?.get(dbid) ?? (isOld ? "open" : undefined);
    if (kind) this.note(dbid, kind, record);
  }

  #observeDatabase(record: RecordReader): RelationFile[] {
    if (record.op === DatabaseOp.drop) {
      // ALTER DATABASE SET TABLESPACE ends by dropping the old folder.
      this.note(readDbaseDrop(record).dbId, "moved", record);
      return [];
    }
    const copy = record.op === DatabaseOp.createFileCopy
      ? readDbaseCreateFileCopy(record)
      : undefined;
    const { dbId, tablespaceId } = copy ?? readDbaseCreateWalLog(record);
    const kind = copy?.srcDbId === dbId ? "moved" : "created";
    this.note(dbId, kind, record);
    if (kind === "created") this.#noteAtEnd(dbId, kind, record.xid);
    return this.#later.storage.directories(dbId)
      .filter(({ tablespace }) => tablespace === tablespaceId)
      .flatMap(({ files }) => [...files.values()].filter(({ heap }) => heap));
  }
}
