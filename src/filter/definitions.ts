// What a commit has made of tables' definitions, for a destination that keeps copies of tables.

import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { loggedTable, loggedTables } from "../catalog/tables.ts";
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
}

/** The changes of definition that one transaction commits. */
export interface Definitions {
  /** By OID, tables that have storage and write WAL. */
  readonly tables: ReadonlyMap<number, Definition>;
  /** Relations of any kind that no longer exist. */
  readonly dropped: readonly number[];
  /** Those of them that the transaction created too. */
  readonly transient: readonly number[];
  /** Those that exist and write no WAL. */
  readonly unlogged: readonly number[];
}

/**
 * Whether the commit concerns tables that it does not name: the partitions of one that gets another
 * name or parent, or those that use a composite type. The mirror must not have taken it yet.
 */
export function reachesOthers(mirror: Mirror, database: number, boundary: Boundary): boolean {
  const [before, after] = [mirror.view(database), mirror.view(database, boundary.drainXid)];
  return boundary.affected.some(({ oid }) => {
    const [old, current] = [before.relation(oid), after.relation(oid)];
    if (old?.kind === "c") return true;
    return old?.kind === "p" && current !== undefined &&
      (old.isPartition !== current.isPartition ||
        before.qualifiedName(old) !== after.qualifiedName(current));
  });
}

/** The mirror must have just taken the commit. With `isWide`, any table may have changed. */
export function definitionsAfter(
  mirror: Mirror,
  database: number,
  affected: Boundary["affected"],
  isWide: boolean,
): Definitions | undefined {
  const view = mirror.view(database);
  const tables = new Map<number, Definition>();
  const dropped: number[] = [];
  const unlogged: number[] = [];
  for (const shape of isWide ? loggedTables(mirror, database) : []) {
    tables.set(shape.oid, { shape, isNew: false, hasNewFile: false, isEmpty: false });
  }
  for (const { oid, change } of affected) {
    const relation = view.relation(oid);
    const shape = loggedTable(mirror, database, oid);
    if (!relation) dropped.push(oid);
    else if (relation.persistence === "u") unlogged.push(oid);
    else if (shape) {
      const hasNewFile = change === "created" || change === "rewritten";
      const file = mirror.storage.find(view.locatorOf(relation));
      tables.set(oid, {
        shape,
        isNew: change === "created",
        hasNewFile,
        // A file gets its kind from the first record for one of its pages.
        isEmpty: hasNewFile && file?.createdLsn !== undefined && file.kind === undefined,
      });
    }
  }
  const count = tables.size + dropped.length + unlogged.length;
  const transient = affected.filter(({ change }) => change === "transient").map(({ oid }) => oid);
  return count > 0 ? { tables, dropped, transient, unlogged } : undefined;
}
