// Finds the records at which the followed database's schema changes.
//
// WAL is cluster-wide, but OIDs repeat in every database. So a tracker belongs to one database, and
// ignores the records and invalidations of all others.

import type { Mirror } from "../catalog/mirror.ts";
import { CatalogOid } from "../catalog/system_catalogs.ts";
import { isSystemOid } from "../catalog/system_relations.ts";
import { Horizon } from "../wal/horizon.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import {
  type Invalidation,
  InvalidationKind,
  readXactInvals,
  readXactTime,
  type XactEnd,
} from "../wal/records/xact.ts";
import {
  type CatalogChanges,
  DirtyTree,
  mergeChanges,
  newChanges,
  touchRelation,
} from "./dirty_tree.ts";

/** A user relation whose definition a boundary may change. */
export interface AffectedRelation {
  /** Its OID in the followed database. */
  readonly oid: number;
  /** The first record known to concern it. Its old shape holds at least until then. */
  readonly firstTouch: Lsn;
  /** If it has a new file, the record that created that file. */
  readonly fileCreated?: Lsn;
  /** `schema.name`, where the catalog has it. */
  readonly name?: string;
  /**
   * What the transaction has done to it so far. A `transient` relation was both created and dropped,
   * as a rewrite's heap is. It needs a catalog.
   */
  readonly change?: "created" | "dropped" | "rewritten" | "altered" | "transient";
}

/**
 * A record at which schema changes take effect or are given up.
 *
 * @example List the schema changes in a segment
 * ```ts
 * import { type Boundary, ClassifyStream, openCatalog, WalkStream } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * const batches = wal.pipeThrough(new WalkStream()).pipeThrough(new ClassifyStream({ catalog }));
 * const show = ({ kind, affected }: Boundary) => console.log(kind, affected.map((r) => r.name));
 * for await (const { boundaries } of batches) boundaries.forEach(show);
 * ```
 */
export interface Boundary {
  /** A `command` makes changes visible to the rest of their own transaction. */
  readonly kind: "commit" | "command" | "abort";
  /** The record's LSN. */
  readonly lsn: Lsn;
  /** When a commit or abort happened, in microseconds since 2000-01-01 UTC. */
  readonly time?: bigint;
  /** The transaction that ends, or for a command the root of its tree as known so far. */
  readonly drainXid: number;
  /** The xids that end with it, itself included. Empty for a command. */
  readonly members: readonly number[];
  /** The first catalog change of the transaction, as far as the WAL read shows. */
  readonly firstTouch: Lsn;
  /** Whether any relation may have changed, as when a schema is renamed. */
  readonly captureAll: boolean;
  /** The relations that it names. */
  readonly affected: readonly AffectedRelation[];
}

export class BoundaryTracker {
  readonly tree: DirtyTree = new DirtyTree();
  readonly horizon: Horizon;

  constructor(readonly database: number, startLsn: Lsn) {
    this.horizon = new Horizon(startLsn);
  }

  /** For relations and catalog writes, which belong to exactly one database. */
  isTarget(database: number): boolean {
    return database === this.database;
  }

  /** For invalidations, where database 0 means a shared relation or all of them. */
  isTargetOrShared(database: number): boolean {
    return database === this.database || database === 0;
  }

  /** A record has written a catalog of `database`: `relation`'s row, if it was in `pg_class`. */
  touch(mirror: Mirror, record: RecordReader, database: number, relation = 0): void {
    if (!this.isTarget(database) || record.xid === 0) return;
    const { xid, lsn } = record;
    // A database gets its first relation map from a transaction in another one.
    if (mirror.rule.activity.get(xid)?.newDatabase === database) return;
    const changes = this.tree.touch(xid, mirror.transactions.topOf(xid), lsn);
    changes.isProven = true;
    if (!isSystemOid(relation, mirror.view(database))) touchRelation(changes, relation, lsn);
  }

  /** Takes the invalidations that end a command, which only `wal_level=logical` logs. */
  command(mirror: Mirror, record: RecordReader): Boundary | undefined {
    // VACUUM and ANALYZE update statistics in place, which takes no xid and has no commit.
    if (record.xid === 0) return undefined;
    const root = mirror.transactions.topOf(record.xid);
    const messages = readXactInvals(record);
    const found = this.#classify(mirror, messages, record.lsn, root, this.tree.isDirty(root));
    if (!found) return undefined;
    const changes = mergeChanges(this.tree.touch(record.xid, root, record.lsn), found);
    const relations = [...found.relations.keys()].map((oid) =>
      [oid, changes.relations.get(oid)!] as const
    );
    const scoped = { ...changes, captureAll: found.captureAll, relations: new Map(relations) };
    return this.#boundary(mirror, "command", record.lsn, root, [], scoped);
  }

  /** Takes a commit or abort, before the mirror does. */
  end(mirror: Mirror, record: RecordReader, end: XactEnd): Boundary | undefined {
    if (this.tree.isClean && end.msgs.length === 0) return undefined;
    const members = [end.xid, ...end.subxacts];
    let changes = this.tree.drain(members);
    if (end.isCommit) {
      if (changes?.isProven && end.dbId !== undefined && !this.isTarget(end.dbId)) {
        throw record.fault(
          "FOREIGN_SCOPE",
          `Transaction ${end.xid} wrote the catalogs of database ${this.database}, ` +
            `but its commit names database ${end.dbId}`,
          "Check that the segments come from one line of history",
        );
      }
      // A commit repeats all its tree's invalidations, so it suffices even after a restart.
      const found = this.#classify(
        mirror,
        end.msgs,
        record.lsn,
        end.xid,
        changes !== undefined,
      );
      changes = changes && found ? mergeChanges(changes, found) : changes ?? found;
    }
    if (!changes) return undefined;
    const kind = end.isCommit ? "commit" : "abort";
    const boundary = this.#boundary(mirror, kind, record.lsn, end.xid, members, changes);
    return { ...boundary, time: readXactTime(record) };
  }

  /** The changes that invalidations show, if any. A syscache message names no row, only a cache. */
  #classify(
    mirror: Mirror,
    messages: readonly Invalidation[],
    lsn: Lsn,
    root: number,
    isDirty: boolean,
  ): CatalogChanges | undefined {
    const { layout } = mirror;
    const view = mirror.view(this.database);
    const changes = newChanges(lsn);
    // ANALYZE and VACUUM invalidate a relation for its statistics alone. A transaction that we
    // have seen from its start, and that wrote no definition, did no more than that.
    const mayDefine = isDirty || !this.horizon.beganAfterStart(root);
    for (const { id, dbId, relId: oid } of messages) {
      if (!this.isTargetOrShared(dbId)) continue;
      const isRelation = id === InvalidationKind.relation;
      changes.captureAll ||= (isRelation && oid === 0) || layout.namespaceCaches.includes(id) ||
        (id === InvalidationKind.catalog && oid === CatalogOid.namespace);
      if (isRelation && mayDefine && !isSystemOid(oid, view)) touchRelation(changes, oid, lsn);
    }
    return changes.captureAll || changes.relations.size > 0 ? changes : undefined;
  }

  #boundary(
    mirror: Mirror,
    kind: Boundary["kind"],
    lsn: Lsn,
    drainXid: number,
    members: readonly number[],
    { firstTouch, captureAll, relations }: CatalogChanges,
  ): Boundary {
    const before = mirror.view(this.database);
    const after = mirror.view(this.database, drainXid);
    const affected = Array.from(relations, ([oid, firstTouch]): AffectedRelation => {
      const [old, current] = [before.relation(oid), after.relation(oid)];
      const name = current ? after.qualifiedName(current) : old && before.qualifiedName(old);
      const isMoved = current && current.fileNumber !== old?.fileNumber;
      const fileCreated = isMoved
        ? mirror.storage.find(after.locatorOf(current))?.createdLsn
        : undefined;
      const kept = !old ? "created" : isMoved ? "rewritten" : "altered";
      const change = current ? kept : old ? "dropped" : "transient";
      return { oid, firstTouch, fileCreated, name, change: mirror.isComplete ? change : undefined };
    });
    return { kind, lsn, drainXid, members, firstTouch, captureAll, affected };
  }
}
