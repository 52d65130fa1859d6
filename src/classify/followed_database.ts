// The part of classifying that belongs to one database: its name, boundaries and shapes.
//
// OIDs repeat in every database, so all that the classifier keys by a bare OID is in here. An instance
// is shown the records of the whole cluster and picks out its own. It only reads the mirror, so any
// number of instances can share one.

import type { MirrorHeap } from "../catalog/heap.ts";
import type { ClassWrite, Mirror } from "../catalog/mirror.ts";
import { readDatabaseRow } from "../catalog/rows.ts";
import type { TableShape } from "../catalog/shape.ts";
import { ShapeCache } from "../catalog/shape_cache.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { CatalogOid, DATA_CATALOGS } from "../catalog/system_catalogs.ts";
import type { CommitListener } from "../catalog/transactions.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import { readRelmapUpdate } from "../wal/records/relmap.ts";
import { readRunningXacts } from "../wal/records/standby.ts";
import { readXactAssignment, type XactEnd } from "../wal/records/xact.ts";
import { Rmgr, StandbyOp, XactOp } from "../wal/rmgr.ts";
import { xidPrecedes } from "../wal/xid.ts";
import { type Boundary, BoundaryTracker } from "./boundaries.ts";
import {
  type Definitions,
  definitionsAfter,
  definitionsBefore,
  type PendingDefinitions,
} from "./definitions.ts";
import type { Database } from "./classified_batch.ts";

/** PostgreSQL may invalidate no relation for a change to these, so shapes go by their changed rows. */
const CATALOGS_WITHOUT_INVALIDATION: ReadonlySet<number> = new Set([
  CatalogOid.type,
  CatalogOid.enum,
  CatalogOid.inherits,
]);

/** The members of a `ClassifiedBatch` that are about one database. */
export interface Findings {
  readonly boundaries: Boundary[];
  readonly database?: Database;
  definitions?: Map<number, Definitions>;
  databaseChanges?: Map<number, Database>;
}

export class FollowedDatabase implements CommitListener {
  /** What the current batch has shown of this database. */
  findings: Findings = { boundaries: [] };
  /** Its name and encoding, as last seen in the catalogs. They outlast a DROP DATABASE. */
  identity: Database | undefined;
  readonly #tracker: BoundaryTracker;
  #shapes: ShapeCache | undefined;
  /** Until the WAL reaches the snapshot that has the shapes, the mirror that takes the records. */
  #standIn: Mirror | undefined;
  /** What {@link end} has read for {@link takeDefinitions}, before the mirror took the commit. */
  #pending: PendingDefinitions | undefined;

  constructor(readonly oid: number, startLsn: Lsn, readonly wantsDefinitions = false) {
    this.#tracker = new BoundaryTracker(oid, startLsn);
  }

  /** Takes shapes from this mirror from now on, if it holds them. `current` takes the records. */
  useShapesOf(mirror: Mirror, current = mirror): void {
    const running = mirror.transactions.runningAtSnapshot;
    if (running) this.#tracker.horizon.noteNextXid(running.nextXid, running.lsn);
    this.#standIn = current === mirror ? undefined : current;
    const hasShapes = mirror.isComplete && mirror.holds(CatalogOid.attribute, this.oid);
    this.#shapes = hasShapes ? new ShapeCache(mirror, this.oid) : undefined;
    this.refreshIdentity(mirror);
  }

  /** Whether no open transaction has changed the catalogs, so that all of them see the same shapes. */
  get isIdle(): boolean {
    return this.#tracker.tree.isClean && !this.#standIn && this.#shapes?.isIdle !== false;
  }

  beginBatch(): void {
    this.findings = { boundaries: [], database: this.identity };
  }

  /** The batch's record at `index` has created or renamed the database. */
  noteIdentity(index: number): void {
    if (this.identity) (this.findings.databaseChanges ??= new Map()).set(index, this.identity);
  }

  /** Reads the database's row again. The identity stays the same object unless it has changed. */
  refreshIdentity(mirror: Mirror): void {
    const [row] = mirror.view(0).rows(CatalogOid.database, this.oid);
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
    const relation = write?.outcome === "decoded" ? write.oid : 0;
    this.#tracker.touch(mirror, record, file.database, relation);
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

  /** Takes a commit or abort, after `Transactions.linkMembers` and before `Mirror.end`. */
  end(mirror: Mirror, record: RecordReader, end: XactEnd): void {
    if (!this.#standIn) this.#shapes?.noteEnd(end.xid, end.subxacts);
    const boundary = this.#tracker.end(mirror, record, end);
    this.#add(boundary);
    const shapes = this.#shapes;
    if (!end.isCommit || !shapes) return;
    // A change to an enum is no boundary, since it names no relation.
    const mayDefine = boundary || (end.msgs.length > 0 && end.dbId === this.oid);
    if (!mayDefine) return;
    const affected = boundary?.affected ?? [];
    if (this.wantsDefinitions && !this.#standIn) {
      this.#pending = definitionsBefore(mirror, this.oid, shapes, end, affected);
    }
    if (boundary?.captureAll) shapes.invalidateAll();
    for (const { oid } of affected) shapes.invalidate(oid);
  }

  /** Notes what the commit at `index` has made of tables' definitions, once the mirror has taken it. */
  takeDefinitions(mirror: Mirror, index: number): void {
    const pending = this.#pending;
    this.#pending = undefined;
    const definitions = pending && definitionsAfter(mirror, this.oid, this.#shapes!, pending);
    if (definitions) (this.findings.definitions ??= new Map()).set(index, definitions);
  }

  rowCommitted({ catalog }: MirrorHeap, key: number, { dbId = this.oid }: XactEnd): void {
    if (dbId !== this.oid && !catalog.isShared) return;
    if (CATALOGS_WITHOUT_INVALIDATION.has(catalog.oid)) this.#shapes?.invalidate(key);
    // Shapes with reg* columns hold the names of a whole catalog.
    this.#shapes?.invalidate(-catalog.oid);
  }

  #add(boundary: Boundary | undefined): void {
    if (boundary) this.findings.boundaries.push(boundary);
  }
}
