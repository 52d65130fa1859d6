// The columns of one database that the user has left out.
//
// Once a pattern has matched a column, the column stays excluded whatever it or its table is renamed to.
// The marks that say so are part of the mirror: they advance with each commit and are saved with each
// restart point, so the same WAL always gives the same output.

import { isSameBytes } from "../base/bytes.ts";
import { remember } from "../base/remember.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type ColumnPattern, columnPattern } from "./name_pattern.ts";
import type { Row } from "./row_page.ts";
import { nameAt, oidAt, readClassRow, readDatabaseRow } from "./rows.ts";
import type { Column, TableShape } from "./shape.ts";
import { CatalogOid } from "./system_catalogs.ts";
import { isSystemRelation } from "./system_relations.ts";
import type { CatalogView } from "./view.ts";

/** Turns a name in a database's encoding into a string. */
export type ReadName = (name: Uint8Array, encoding: number) => string;

/** A pattern, and the `attnum` of each column that it has matched, by the OID of its table. */
export type SavedMarks = readonly [
  pattern: string,
  tables: readonly (readonly [oid: number, attnums: readonly number[]])[],
];

interface Rule {
  readonly pattern: ColumnPattern;
  readonly marks: Map<number, Set<number>>;
  /** The commit that gave it its first mark, or 0 if that came before this process's WAL. */
  matchedLsn?: Lsn;
}

export class ExcludedColumns {
  readonly #rules: readonly Rule[];
  readonly #readName: ReadName;

  constructor(saved: readonly SavedMarks[], readName: ReadName) {
    this.#readName = readName;
    this.#rules = saved.map(([text, tables]) => ({
      pattern: columnPattern(text),
      marks: new Map(tables.map(([oid, attnums]) => [oid, new Set(attnums)])),
      matchedLsn: tables.length > 0 ? 0n : undefined,
    }));
  }

  get saved(): SavedMarks[] {
    return this.#rules.map(({ pattern, marks }) => [
      pattern.text,
      Array.from(marks, ([oid, attnums]) => [oid, [...attnums]]),
    ]);
  }

  /** By table, the columns that one of the patterns has matched. */
  marksOf(pattern: string): ReadonlyMap<number, ReadonlySet<number>> {
    return this.#rules.find((rule) => rule.pattern.text === pattern)?.marks ?? new Map();
  }

  /** Whether a pattern has matched a column by this point, if only in a table that is gone since. */
  hasMatched(text: string, lsn?: Lsn): boolean {
    const { matchedLsn } = this.#rules.find(({ pattern }) => pattern.text === text) ?? {};
    return matchedLsn !== undefined && matchedLsn <= (lsn ?? matchedLsn);
  }

  /** Adds the marks that the same patterns have at a later point in the WAL. */
  adopt(later: ExcludedColumns, patterns: readonly string[]): void {
    for (const rule of this.#rules.filter(({ pattern }) => patterns.includes(pattern.text))) {
      for (const [oid, attnums] of later.marksOf(rule.pattern.text)) addMarks(rule, oid, attnums);
    }
  }

  /** The `attnum` of each excluded column of a table, as the viewer sees it. */
  of(view: CatalogView, table: number): Set<number> {
    return new Set(this.#rules.flatMap((rule) => this.#matches(rule, view, table)));
  }

  /** Marks what matches in the whole database. */
  markAll(view: CatalogView, lsn: Lsn = 0n): void {
    const oids = Array.from(view.allRows(CatalogOid.class), (row) => oidAt(row, 0));
    for (const oid of oids) this.#mark(view, oid, lsn);
  }

  /**
   * Marks what a transaction has brought under the patterns, as it commits.
   *
   * @param view The transaction's, before the mirror takes the commit.
   * @param written Gives the keys of the rows that it wrote in a catalog.
   */
  markCommit(view: CatalogView, lsn: Lsn, written: (catalog: number) => number[]): void {
    const catalogs = [CatalogOid.class, CatalogOid.attribute, CatalogOid.inherits];
    let needsAll = written(CatalogOid.namespace).length > 0;
    for (const oid of new Set(catalogs.flatMap(written))) {
      const hasNewMarks = this.#mark(view, oid, lsn);
      const { kind, isPartition } = view.relation(oid) ?? {};
      // The tables below it have the new marks too. A partition that holds rows has none below it.
      needsAll ||= hasNewMarks && !(kind === "r" && isPartition) && view.hasChildren(oid);
    }
    if (needsAll) this.markAll(view, lsn);
  }

  /** Returns whether the table has gained a mark. */
  #mark(view: CatalogView, oid: number, lsn: Lsn): boolean {
    const relation = view.relation(oid);
    if (!relation) { for (const { marks } of this.#rules) marks.delete(oid); }
    if (!relation || !"rmpf".includes(relation.kind) || relation.persistence === "t") return false;
    if (isSystemRelation(relation, view)) return false;
    const gainers = this.#rules.filter((rule) =>
      addMarks(rule, oid, this.#matches(rule, view, oid))
    );
    for (const rule of gainers) rule.matchedLsn ??= lsn;
    return gainers.length > 0;
  }

  /** A column is excluded with the one of the same name in any table above its own. */
  #matches(rule: Rule, view: CatalogView, table: number): number[] {
    const above = new Set(view.parentsOf(table));
    // A set's iterator also visits what is added meanwhile.
    for (const oid of above) for (const parent of view.parentsOf(oid)) above.add(parent);
    const inherited = [...above].flatMap((oid) => {
      const attnums = this.#ownMatches(rule, view, oid);
      const rows = attnums.length > 0 ? view.rows(CatalogOid.attribute, oid) : [];
      return rows.filter((row) => attnums.includes(attnumOf(row, view))).map(nameOf);
    });
    const rows = inherited.length > 0 ? view.rows(CatalogOid.attribute, table) : [];
    const heirs = rows.filter((row) => inherited.some((name) => isSameBytes(name, nameOf(row))));
    return [...this.#ownMatches(rule, view, table), ...heirs.map((row) => attnumOf(row, view))];
  }

  /** Names that were held only within the viewer's transaction count too. */
  #ownMatches({ pattern, marks }: Rule, view: CatalogView, table: number): number[] {
    const { encoding } = readDatabaseRow(view.rows(CatalogOid.database, view.database)[0]);
    const textOf = (row: Row): string => this.#readName(nameOf(row), encoding);
    const isNamed = view.history(CatalogOid.class, table).some((row) =>
      view.history(CatalogOid.namespace, readClassRow(row, view.layout).namespace)
        .some((schema) => pattern.matches(textOf(schema), textOf(row)))
    );
    const named = (isNamed ? view.history(CatalogOid.attribute, table) : [])
      .filter((row) => !isDropped(row, view) && pattern.matchesColumn(textOf(row)));
    return [...marks.get(table) ?? [], ...named.map((row) => attnumOf(row, view))];
  }
}

/**
 * A list of columns in which those with these numbers are excluded. Their defaults are values too. A
 * dropped column keeps its mark, since its values are still in old tuples and in the TOAST table.
 */
export function withExcluded(columns: readonly Column[], attnums: ReadonlySet<number>): Column[] {
  return columns.map((column, index) =>
    attnums.has(index + 1) ? { ...column, missingValue: undefined, isExcluded: true } : column
  );
}

/** The rest of a key is not unique, so a table has no key if a column of its key is excluded. */
export function withoutExcludedKeys(shape: TableShape): TableShape {
  const isBroken = (key: readonly number[]): boolean =>
    key.some((index) => shape.columns[index].isExcluded);
  if (isBroken(shape.primaryKey)) shape = { ...shape, primaryKey: [], isKeyDeferrable: false };
  if (!isBroken(shape.identityColumns)) return shape;
  return { ...shape, identityColumns: [], replicaIdentity: "nothing" };
}

/** Returns whether any of them is new. */
function addMarks({ marks }: Rule, table: number, attnums: Iterable<number>): boolean {
  const count = marks.get(table)?.size;
  for (const attnum of attnums) remember(marks, table, () => new Set<number>()).add(attnum);
  return marks.get(table)?.size !== count;
}

/** The name is the second column of `pg_class`, `pg_namespace` and `pg_attribute` alike. */
function nameOf(row: Row): Uint8Array {
  return nameAt(row, 4);
}

function isDropped({ data }: Row, { layout }: CatalogView): boolean {
  return data.getUint8(layout.pgAttribute.attnotnull + 5) !== 0;
}

function attnumOf({ data }: Row, { layout }: CatalogView): number {
  return data.getInt16(layout.pgAttribute.attlen + 2, true);
}
