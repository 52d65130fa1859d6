// What one transaction committed, put together from its row counts and its changes of definition.

import { remember } from "../../base/remember.ts";
import type { NamedTable } from "../../catalog/shape.ts";
import type { AffectedRelation } from "../../classify/boundaries.ts";
import type { Definitions } from "../../classify/definitions.ts";
import { labelOf } from "../../decode/row_text.ts";
import type { TableList } from "../../decode/table_list.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import { nameToRestore } from "../restore_advice.ts";
import { UNKNOWN_OID } from "./file_tables.ts";
import { addCounts, type Counts, noCounts, type TableCounts } from "./row_counter.ts";

/** `changed` is DDL from before the catalog's point, of which no more is known. */
export type Ddl = NonNullable<AffectedRelation["change"]> | "changed";

/** What a transaction did to one relation. */
export interface RelationChanges extends Counts {
  /** `schema.name` as of the commit, or the numbers of a file that the catalog does not name. */
  name: string;
  /** False for a relation whose rows the WAL cannot show, such as an index or a view. */
  isTable: boolean;
  /** Whether the user's list of tables has it. With no list, every relation is chosen. */
  isChosen: boolean;
  ddl?: Ddl;
  /** For a dropped table whose definition is known, the name by which `restore` brings it back. */
  restoreAs?: string;
  isMaterializedView?: boolean;
}

export interface DroppedDatabase {
  readonly oid: number;
  readonly name: string;
  /** Whether it is the one whose commits are listed. The DROP itself ran in another. */
  readonly isListed: boolean;
}

export interface Commit {
  readonly xid: number;
  /** The LSN of the commit record. */
  readonly lsn: Lsn;
  /** The LSN of its first record in the WAL that was read. */
  readonly firstLsn: Lsn;
  /** In microseconds since 2000-01-01 UTC. */
  readonly time: bigint;
  /** The length of all its records. */
  readonly bytes: number;
  /** Whether it may have done more than is counted. */
  readonly isPartial: boolean;
  readonly relations: readonly RelationChanges[];
  /** The relation that has the most of its WAL, with its database. It may be an index or a catalog. */
  readonly largestRelation: string | undefined;
  readonly droppedDatabase: DroppedDatabase | undefined;
}

/** The changes of definition that a commit makes. */
export interface CommitDdl {
  readonly affected: readonly AffectedRelation[];
  readonly definitions: Definitions | undefined;
}

/** TOAST tables change with their owners, and temporary tables concern one session. */
const HIDDEN_SCHEMA = /^pg_(toast|(toast_)?temp_\d+)\./;
const UTF8 = 6;

const encoder = new TextEncoder();

/** Gathers a commit's changes by relation. */
export class RelationGatherer {
  readonly #tables: TableList | undefined;
  readonly #descriptions = new WeakMap<NamedTable, { name: string; isChosen: boolean }>();

  constructor(tables: TableList | undefined) {
    this.#tables = tables;
  }

  gather(counted: Iterable<TableCounts>, ddl: CommitDdl | undefined): RelationChanges[] {
    // A table that the transaction renamed has counts under each of its names.
    const byOid = new Map<number | string, RelationChanges>();
    for (const counts of counted) {
      const { name, isChosen } = this.#describe(counts.table);
      const key = counts.table.oid === UNKNOWN_OID ? name : counts.table.oid;
      let changes = byOid.get(key);
      if (!changes) byOid.set(key, changes = noChanges(name, true));
      changes.isChosen ||= isChosen;
      addCounts(changes, counts);
    }
    for (const relation of ddl?.affected ?? []) this.#addDdl(byOid, relation, ddl!.definitions);
    return [...byOid.values()];
  }

  #addDdl(
    byOid: Map<number | string, RelationChanges>,
    { oid, name, change }: AffectedRelation,
    definitions: Definitions | undefined,
  ): void {
    const counted = byOid.get(oid);
    if (!counted && (change === "transient" || HIDDEN_SCHEMA.test(name ?? ""))) return;
    const shapes = [definitions?.before.get(oid), definitions?.tables.get(oid)?.shape]
      .filter((shape) => shape !== undefined);
    const changes = counted ?? noChanges(name ?? `OID ${oid}`, shapes.length > 0);
    if (shapes.length > 0) changes.name = this.#describe(shapes.at(-1)!).name;
    for (const table of shapes.length > 0 ? shapes : [tableNamed(oid, changes.name)]) {
      changes.isChosen ||= this.#describe(table).isChosen;
    }
    if (change === "dropped" && shapes.length > 0) {
      changes.restoreAs = nameToRestore(shapes[0], definitions!.dropped);
      changes.isMaterializedView = shapes[0].kind === "m";
    }
    // TRUNCATE gives a table a new file, as a rewrite does.
    const isTruncate = change === "rewritten" && changes.truncates > 0;
    if (!isTruncate) changes.ddl = change ?? "changed";
    // Without the catalog of that time, the rows that a rewrite copied cannot be told from new ones.
    if (change === undefined) changes.inserts = 0;
    byOid.set(oid, changes);
  }

  #describe(table: NamedTable): { name: string; isChosen: boolean } {
    return remember(this.#descriptions, table, () => ({
      name: table.oid === UNKNOWN_OID ? labelOf(table).slice(1) : labelOf(table),
      isChosen: this.#tables?.has(table) ?? true,
    }));
  }
}

/** The sum of a commit's counts, over the relations that pass a test. */
export function totalOf(
  { relations }: Pick<Commit, "relations">,
  counts: (relation: RelationChanges) => boolean = () => true,
): Counts {
  const total = noCounts();
  for (const relation of relations) if (counts(relation)) addCounts(total, relation);
  return total;
}

/**
 * The setting that stops a recovery just before a commit takes effect, with
 * `recovery_target_inclusive = off`. DROP DATABASE removes its files before it commits.
 */
export function recoveryTargetOf(
  { xid, firstLsn, droppedDatabase }: Commit,
): [setting: string, value: string | number] {
  return droppedDatabase
    ? ["recovery_target_lsn", formatLsn(firstLsn)]
    : ["recovery_target_xid", xid];
}

function noChanges(name: string, isTable: boolean): RelationChanges {
  return { name, isTable, isChosen: false, ddl: undefined, ...noCounts() };
}

/** Lets a list of tables match a relation of which only `schema.name` is known. */
function tableNamed(oid: number, label: string): NamedTable {
  const dot = label.indexOf(".");
  const [schema, name] = [label.slice(0, Math.max(0, dot)), label.slice(dot + 1)]
    .map((part) => encoder.encode(part));
  return { oid, schema, name, ancestors: [], encoding: UTF8 };
}
