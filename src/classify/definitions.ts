// How a commit has changed the definitions of one database's tables.

import type { Mirror } from "../catalog/mirror.ts";
import type { Row } from "../catalog/row_page.ts";
import { type ClassRow, nameAt, oidAt } from "../catalog/rows.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { ShapeCache } from "../catalog/shape_cache.ts";
import { CatalogOid } from "../catalog/system_catalogs.ts";
import {
  loggedTable,
  loggedTables,
  obstacleOf,
  type Relation,
  userRelation,
} from "../catalog/tables.ts";
import type { CatalogView } from "../catalog/view.ts";
import { isSameBytes } from "../base/bytes.ts";
import type { XactEnd } from "../wal/records/xact.ts";
import type { Boundary } from "./boundaries.ts";

/** A table as a commit leaves it. It may be just as it was. */
export interface Definition {
  /** Its new shape. */
  readonly shape: TableShape;
  /** Whether the transaction created it. */
  readonly isNew: boolean;
  /** Whether the transaction gave it a file, as creating, truncating, rewriting and moving it do. */
  readonly hasNewFile: boolean;
  /** Whether no page of that file has been written. */
  readonly isEmpty: boolean;
  /** The `relNumber` of that file. */
  readonly newFile?: number;
}

/** The changes of definition that one transaction commits. */
export interface Definitions {
  /** By OID, tables that have storage and write WAL. */
  readonly tables: ReadonlyMap<number, Definition>;
  /** By OID, the shapes that those and the tables below had before the commit, if they wrote WAL. */
  readonly before: ReadonlyMap<number, TableShape>;
  /** Relations of any kind that no longer exist. */
  readonly dropped: readonly number[];
  /** The dropped relations that the same transaction created. */
  readonly transient: readonly number[];
  /** The relations that it names and that are now unlogged. */
  readonly unlogged: readonly number[];
  /** The tables whose rows the WAL does not show from now on, foreign ones too. */
  readonly withoutWal: readonly Relation[];
}

/** What must be read of a commit's changes before the mirror takes them. */
export interface PendingDefinitions {
  /** The relations that the commit names. */
  readonly affected: Boundary["affected"];
  /** Whether it concerns tables that it does not name. */
  readonly reachesOthers: boolean;
  readonly before: Definitions["before"];
}

/** Reads the shapes that a commit replaces. Neither the mirror nor the cache may have taken it yet. */
export function definitionsBefore(
  mirror: Mirror,
  database: number,
  cache: ShapeCache,
  end: XactEnd,
  affected: Boundary["affected"],
): PendingDefinitions | undefined {
  const written = mirror.transactions.catalogsWrittenBy([end.xid, ...end.subxacts]);
  const [old, current] = [mirror.view(database), mirror.view(database, end.xid)];
  const reachesOthers = (written.has(CatalogOid.namespace) && renamesSchema(old, current)) ||
    (written.has(CatalogOid.enum) && altersEnum(old, current)) ||
    affected.some(({ oid }) => altersDependents(oid, old, current));
  if (!reachesOthers && affected.length === 0) return undefined;
  const shapes = reachesOthers
    ? [...loggedTables(mirror, database, cache)]
    : affected.flatMap(({ oid }) => loggedTable(mirror, database, oid, cache) ?? []);
  return { affected, reachesOthers, before: new Map(shapes.map((shape) => [shape.oid, shape])) };
}

/** Reads the shapes that a commit leaves. The mirror must have just taken it. */
export function definitionsAfter(
  mirror: Mirror,
  database: number,
  cache: ShapeCache,
  { affected, reachesOthers, before }: PendingDefinitions,
): Definitions | undefined {
  const view = mirror.view(database);
  const tables = new Map<number, Definition>();
  const dropped: number[] = [];
  const unlogged: number[] = [];
  const withoutWal: Relation[] = [];
  for (const shape of reachesOthers ? loggedTables(mirror, database, cache) : []) {
    tables.set(shape.oid, { shape, isNew: false, hasNewFile: false, isEmpty: false });
  }
  for (const { oid, change } of affected) {
    const row = view.relation(oid);
    const shape = loggedTable(mirror, database, oid, cache);
    const relation = row && obstacleOf(row) && userRelation(view, row);
    if (relation) withoutWal.push(relation);
    if (!row) dropped.push(oid);
    else if (row.persistence === "u") unlogged.push(oid);
    else if (shape) {
      const hasNewFile = change === "created" || change === "rewritten";
      const locator = view.locatorOf(row);
      const file = mirror.storage.find(locator);
      tables.set(oid, {
        shape,
        isNew: change === "created",
        hasNewFile,
        // A file gets its kind from the first record for one of its pages.
        isEmpty: hasNewFile && file?.createdLsn !== undefined && file.kind === undefined,
        ...hasNewFile && { newFile: locator.relNumber },
      });
    }
  }
  if (tables.size + dropped.length + unlogged.length + withoutWal.length === 0) return undefined;
  const transient = affected.filter(({ change }) => change === "transient").map(({ oid }) => oid);
  return { tables, before, dropped, transient, unlogged, withoutWal };
}

/** Whether a schema that was there has had another name, if only for a while. */
function renamesSchema(old: CatalogView, current: CatalogView): boolean {
  return [...old.allRows(CatalogOid.namespace)].some((row) =>
    row.xmax !== 0 &&
    current.versions(CatalogOid.namespace, oidAt(row, 0))
      .some((version) => !isSameBytes(nameAt(version, 4), nameAt(row, 4)))
  );
}

/** Whether an enum that was there has a label that is new or renamed. */
function altersEnum(old: CatalogView, current: CatalogView): boolean {
  const typeOf = (label: Row): number => oidAt(label, 4);
  return [...current.allRows(CatalogOid.enum)].some((label) =>
    label.xmin !== 0 && old.rows(CatalogOid.type, typeOf(label)).length > 0
  );
}

/**
 * Whether a change to this relation bears on other tables: on those that use it as a composite type,
 * or on those below it if it gets another name or other parents.
 */
function altersDependents(oid: number, old: CatalogView, current: CatalogView): boolean {
  const [was, is] = [old.relation(oid), current.relation(oid)];
  if (!was || !is) return false;
  if (was.kind === "c") return true;
  const isInPlace = isSameName(was, is) && `${old.parentsOf(oid)}` === `${current.parentsOf(oid)}`;
  return !isInPlace && "rpf".includes(was.kind) && current.hasChildren(oid);
}

function isSameName(a: ClassRow, b: ClassRow): boolean {
  return a.namespace === b.namespace && isSameBytes(a.name, b.name);
}
