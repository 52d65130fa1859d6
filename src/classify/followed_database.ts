// The part of classifying that concerns only the followed database: its boundaries and shapes.

import type { MirrorHeap } from "../catalog/heap.ts";
import type { ClassWrite, Mirror } from "../catalog/mirror.ts";
import { readDatabaseRow } from "../catalog/rows.ts";
import type { TableShape } from "../catalog/shape.ts";
import { ShapeCache } from "../catalog/shape_cache.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { CatalogOid, DATA_CATALOGS } from "../catalog/system_catalogs.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import { readRelmapUpdate } from "../wal/records/relmap.ts";
import { readRunningXacts } from "../wal/records/standby.ts";
import { readXactAssignment, type XactEnd } from "../wal/records/xact.ts";
import { Rmgr, StandbyOp, XactOp } from "../wal/rmgr.ts";
import { topOfAborted, xidPrecedes } from "../wal/xid.ts";
import { type Boundary, BoundaryTracker } from "./boundaries.ts";
import {
  type Definitions,
  definitionsAfter,
  definitionsBefore,
  type PendingDefinitions,
} from "./definitions.ts";
import type { Database } from "./classified_batch.ts";

/** A change to these need not invalidate any relation, so the mirror reports it itself. */
const CATALOGS_WITHOUT_INVALIDATION: ReadonlySet<number> = new Set([
  CatalogOid.type,
  CatalogOid.enum,
  CatalogOid.inherits,
]);

export class Follower {
  /** The boundaries found since the classifier last took them. */
  boundaries: Boundary[] = [];
  /** Its name and encoding, as last seen in the catalogs. They outlast a DROP DATABASE. */
  identity: Database | undefined;
  readonly #tracker: BoundaryTracker;
  #shapes: ShapeCache | undefined;
  /** Until the WAL reaches the snapshot that has the shapes, the mirror that takes the records. */
  #standIn: Mirror | undefined;
  /** Set between the moment before the mirror takes a commit and the moment after. */
  #pending: PendingDefinitions | undefined;

  constructor(readonly database: number, startLsn: Lsn, readonly wantsDefinitions = false) {
    this.#tracker = new BoundaryTracker(database, startLsn);
  }

  /** Takes shapes from this mirror from now on, if it holds them. `current` takes the records. */
  useShapesOf(mirror: Mirror, current = mirror): void {
    const { runningAtSnapshot: seam } = mirror.transactions;
    if (seam) this.#tracker.horizon.noteNextXid(seam.nextXid, seam.lsn);
    this.#standIn = current === mirror ? undefined : current;
    const hasShapes = mirror.isComplete && mirror.holds(CatalogOid.attribute, this.database);
    this.#shapes = hasShapes ? new ShapeCache(mirror, this.database) : undefined;
    this.refreshIdentity(mirror);
  }

  /** Reads the database's row again. The identity stays the same object unless it has changed. */
  refreshIdentity(mirror: Mirror): void {
    const [row] = mirror.view(0).rows(CatalogOid.database, this.database);
    if (!row) return;
    const { oid, name, encoding } = readDatabaseRow(row);
    if (name === this.identity?.name && encoding === this.identity.encoding) return;
    this.identity = { oid, name, encoding };
  }

  shapeOf(subject: RelationFile | number, xid: number): TableShape | undefined {
    if (!this.#standIn) return this.#shapes?.shapeOf(subject, xid);
    if (this.isDirty(this.#standIn, xid)) return undefined;
    return this.#shapes?.earlierShapeOf(subject, this.#standIn.transactions.topOf(xid));
  }

  /** Whether the transaction, or any other in its tree, has changed the catalogs. */
  isDirty(mirror: Mirror, xid: number): boolean {
    const { tree } = this.#tracker;
    return !tree.isClean && tree.isDirty(mirror.transactions.topOf(xid));
  }

  link(subxid: number, top: number): void {
    this.#tracker.tree.link(subxid, top);
  }

  /** A record has written rows of a catalog, or announced that it will. */
  catalogWritten(
    mirror: Mirror,
    record: RecordReader,
    file: RelationFile,
    write?: ClassWrite,
  ): void {
    if (DATA_CATALOGS.has(file.catalogOid)) return;
    this.#tracker.touch(
      mirror,
      record,
      file.database,
      write?.outcome === "decoded" ? write.oid : 0,
    );
    if (file.heap && !this.#standIn && this.#tracker.isTargetOrShared(file.database)) {
      this.#shapes?.noteOwnChange(record.xid);
    }
  }

  /** Takes a special record that ends no transaction. */
  observe(mirror: Mirror, record: RecordReader): void {
    this.#tracker.horizon.observe(record);
    if (record.rmid === Rmgr.relMap) {
      this.#tracker.touch(mirror, record, readRelmapUpdate(record).dbid);
    } else if (record.is(Rmgr.transaction, XactOp.assignment)) {
      const { xtop, xsub } = readXactAssignment(record);
      for (const subxid of xsub) this.link(subxid, xtop);
    } else if (record.is(Rmgr.transaction, XactOp.invalidations)) {
      this.#add(this.#tracker.command(mirror, record));
    } else if (record.is(Rmgr.standby, StandbyOp.runningXacts)) {
      const { oldestRunningXid } = readRunningXacts(record);
      const isLost = (xid: number): boolean => xidPrecedes(xid, oldestRunningXid);
      this.#tracker.tree.drain(this.#tracker.tree.dirtyXids.filter(isLost));
      this.#shapes?.forgetOwn(isLost);
    }
  }

  /** Takes a commit or abort, before the mirror does. */
  end(mirror: Mirror, record: RecordReader, end: XactEnd): void {
    const top = end.isCommit ? undefined : topOfAborted(end, mirror.transactions.tops);
    if (top !== undefined) mirror.transactions.tops.set(end.xid, top);
    if (!this.#standIn) this.#shapes?.noteEnd(end.xid, end.subxacts);
    if (end.subxacts.length > 0) {
      // Below wal_level=logical this is the first news of who belongs together.
      const { transactions } = mirror;
      for (const subxid of end.subxacts) transactions.tops.set(subxid, transactions.topOf(end.xid));
    }
    const boundary = this.#tracker.end(mirror, record, end);
    this.#add(boundary);
    const shapes = this.#shapes;
    if (!end.isCommit || !shapes) return;
    // A change to an enum is no boundary, since it names no relation.
    const mayDefine = boundary || (end.msgs.length > 0 && end.dbId === this.database);
    if (!mayDefine) return;
    const affected = boundary?.affected ?? [];
    if (this.wantsDefinitions && !this.#standIn) {
      this.#pending = definitionsBefore(mirror, this.database, shapes, end, affected);
    }
    if (boundary?.captureAll) shapes.invalidateAll();
    for (const { oid } of affected) shapes.invalidate(oid);
  }

  /** What the last commit has made of tables' definitions, once the mirror has taken it. */
  takeDefinitions(mirror: Mirror): Definitions | undefined {
    const pending = this.#pending;
    this.#pending = undefined;
    return pending && definitionsAfter(mirror, this.database, this.#shapes!, pending);
  }

  /** A commit has made or removed a mirrored row with this key. */
  rowCommitted({ catalog }: MirrorHeap, key: number): void {
    if (CATALOGS_WITHOUT_INVALIDATION.has(catalog.oid)) this.#shapes?.invalidate(key);
    // Shapes with reg* columns hold the names of a whole catalog.
    this.#shapes?.invalidate(-catalog.oid);
  }

  #add(boundary: Boundary | undefined): void {
    if (boundary) this.boundaries.push(boundary);
  }
}
