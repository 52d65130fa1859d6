// Keeps the shapes of one database's tables until something that they were built from changes.

import { remember } from "../base/remember.ts";
import { xidPrecedes } from "../wal/xid.ts";
import type { Mirror } from "./mirror.ts";
import type { ClassRow } from "./rows.ts";
import { type DataType, MAX_SHAPES, type TableShape } from "./shape.ts";
import { ShapeBuilder } from "./shape_builder.ts";
import { buildUndecided, undecidedShape } from "./shape_choice.ts";
import { SharedParts } from "./shared_parts.ts";
import type { RelationFile } from "./storage.ts";
import { FIRST_USER_OID } from "./system_catalogs.ts";
import type { CatalogView } from "./view.ts";

/** A file, or a table's OID. */
type Subject = RelationFile | number;

export class ShapeCache {
  readonly #mirror: Mirror;
  readonly #database: number;
  /** The shapes that transactions see unless they have changed a mirrored catalog. */
  readonly #committed = new Map<Subject, TableShape>();
  /** By OID, the committed shapes that were built from it. For most tables that is one shape. */
  readonly #dependents = new Map<number, Subject | Set<Subject>>();
  /** The built-in objects that any shape was built from. They hardly ever change, so a change drops every shape. */
  readonly #builtInUsed = new Set<number>();
  /** By top xid, the shapes of transactions that see catalog changes of their own. */
  readonly #own = new Map<number, Map<Subject, TableShape>>();
  /** Below `wal_level=logical`, the shapes for all transactions while any has changed a catalog. */
  readonly #undecided = new Map<Subject, TableShape | undefined>();
  /** The committed built-in types by OID, kept apart because nearly every table uses some. */
  readonly #builtInTypes = new Map<number, DataType>();
  #parts = new SharedParts();
  #builtCount = 0;

  constructor(mirror: Mirror, database: number) {
    this.#mirror = mirror;
    this.#database = database;
    for (const xid of mirror.transactions.writers) this.noteOwnChange(xid);
  }

  /** Whether no transaction has shapes of its own. */
  get isIdle(): boolean {
    return this.#own.size === 0;
  }

  /**
   * The shape as the transaction sees it now, which may be undecided. Undefined if the catalogs have no
   * such table, or if a snapshot has missed which open changes to them the transaction sees.
   */
  shapeOf(subject: Subject, xid: number): TableShape | undefined {
    const { transactions } = this.#mirror;
    if (xid !== 0 && transactions.hasUncertainView(xid)) {
      return transactions.isLogical ? undefined : this.#undecidedShapeOf(subject);
    }
    const own = this.#own.size > 0 ? this.#own.get(transactions.topOf(xid)) : undefined;
    return (own ?? this.#committed).get(subject) ?? this.#build(subject, xid, own);
  }

  /**
   * The shape for a record from before the mirror's snapshot. It is known only if the transaction's
   * lock on the table lasted until the snapshot, and it had changed no catalog by then.
   */
  earlierShapeOf(subject: Subject, top: number): TableShape | undefined {
    const { transactions } = this.#mirror;
    // Below `wal_level=logical` it may be a subtransaction of any that is older. If it proves to end
    // before the snapshot, its rows are not given.
    const mayBeTop = (xid: number): boolean =>
      xid === top || (!transactions.isLogical && xidPrecedes(xid, top));
    if (!transactions.runningAtSnapshot?.openTops.some(mayBeTop) || this.#own.has(top)) {
      return undefined;
    }
    if (transactions.isLogical || this.#own.size === 0) return this.shapeOf(subject, top);
    return remember(this.#undecided, subject, () => {
      const ifOther = this.shapeOf(subject, 0);
      const writers = [...transactions.writers];
      return ifOther && undecidedShape({ writers, ifOwn: undefined, ifOther });
    });
  }

  /** The transaction has written a catalog, or rolled such a write back. */
  noteOwnChange(xid: number): void {
    this.#own.set(this.#mirror.transactions.topOf(xid), new Map());
    this.#undecided.clear();
  }

  /** A transaction or subtransaction ends. Call it while the mirror still knows its top. */
  noteEnd(xid: number, subxids: readonly number[]): void {
    if (this.#own.size === 0) return;
    this.#own.get(this.#mirror.transactions.topOf(xid))?.clear();
    for (const member of [xid, ...subxids]) {
      this.#own.delete(member);
      if (this.#mirror.transactions.isWriter(member)) this.#undecided.clear();
    }
  }

  /** Drops what transactions that a crash ended have left. */
  forgetOwn(isLost: (xid: number) => boolean): void {
    for (const xid of this.#own.keys()) if (isLost(xid)) this.#own.delete(xid);
    this.#undecided.clear();
  }

  /** A commit has changed this relation, type or catalog. */
  invalidate(oid: number): void {
    if (this.#builtInUsed.has(oid)) return this.invalidateAll();
    const known = this.#dependents.get(oid);
    if (known instanceof Set) known.forEach((subject) => this.#committed.delete(subject));
    else if (known !== undefined) this.#committed.delete(known);
    this.#dependents.delete(oid);
    this.#undecided.clear();
    for (const shapes of this.#own.values()) shapes.clear();
  }

  invalidateAll(): void {
    this.#committed.clear();
    this.#dependents.clear();
    this.#builtInUsed.clear();
    this.#builtInTypes.clear();
    this.#parts = new SharedParts();
    this.#builtCount = 0;
    this.#undecided.clear();
    for (const shapes of this.#own.values()) shapes.clear();
  }

  #undecidedShapeOf(subject: Subject): TableShape | undefined {
    const { transactions } = this.#mirror;
    return remember(this.#undecided, subject, () =>
      buildUndecided((isOwn) => {
        const view = this.#mirror.view(this.#database, (xid, object) =>
          isOwn(transactions.topOf(xid), object));
        const relation = relationOf(subject, view);
        if (++this.#builtCount > MAX_SHAPES) {
          this.invalidateAll();
        }
        return relation && this.#parts.table(new ShapeBuilder(view, this.#parts).table(relation));
      }));
  }

  #build(subject: Subject, xid: number, own?: Map<Subject, TableShape>): TableShape | undefined {
    const view = this.#mirror.view(this.#database, xid);
    const relation = relationOf(subject, view);
    if (!relation) return undefined;
    if (++this.#builtCount > MAX_SHAPES) this.invalidateAll();
    const builder = new ShapeBuilder(view, this.#parts, own ? undefined : this.#builtInTypes);
    const shape = this.#parts.table(builder.table(relation));
    (own ?? this.#committed).set(subject, shape);
    for (const oid of own ? [] : builder.dependencies) this.#noteDependent(oid, subject);
    return shape;
  }

  /** A negative OID stands for all rows of a catalog. */
  #noteDependent(oid: number, subject: Subject): void {
    if (oid > 0 && oid < FIRST_USER_OID) {
      this.#builtInUsed.add(oid);
      return;
    }
    const known = this.#dependents.get(oid) ?? subject;
    if (known instanceof Set) known.add(subject);
    else this.#dependents.set(oid, known === subject ? subject : new Set([known, subject]));
  }
}

function relationOf(subject: Subject, view: CatalogView): ClassRow | undefined {
  return typeof subject === "number"
    ? view.relation(subject)
    : view.relationInFile(subject.relNumber, subject.tablespace);
}
