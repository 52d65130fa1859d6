// Builds a table's shape from the catalogs as one transaction sees them.

import { alignmentAt, readColumns } from "./columns.ts";
import { withExcluded, withoutExcludedKeys } from "./excluded_columns.ts";
import { inconsistent } from "./heap.ts";
import { moneyDigits } from "./monetary.ts";
import { isTypeOnSearchPath, objectNames } from "./object_names.ts";
import { builtInBehind } from "./procedures.ts";
import type { Row } from "./row_page.ts";
import {
  charAt,
  type ClassRow,
  displayName,
  nameAt,
  oidAt,
  readClassRow,
  readDatabaseRow,
} from "./rows.ts";
import type { Column, DataType, NamedTable, TableName, TableShape } from "./shape.ts";
import { CatalogOid, FIRST_USER_OID } from "./system_catalogs.ts";
import type { CatalogView } from "./view.ts";

/** Offsets in `pg_type`. */
const Type = {
  namespace: 68,
  length: 76,
  kind: 79,
  delimiter: 83,
  relation: 84,
  element: 92,
  output: 104,
  alignment: 128,
  base: 132,
  modifier: 136,
} as const;

/** Offsets in `pg_index`. `keys` is where the elements of `indkey` start. */
const Index = {
  keyCount: 10,
  primary: 14,
  immediate: 16,
  valid: 18,
  identity: 22,
  keys: 48,
} as const;

const IDENTITIES: Readonly<Record<string, TableShape["replicaIdentity"]>> = {
  n: "nothing",
  f: "full",
  i: "index",
};

/** Shapes are built, compared, cloned and printed by recursion, and this depth fits the stack. */
const MAX_DEPTH = 200;

const NONE: readonly never[] = Object.freeze([]);

/** The positions of an index's key columns in a table that has this many. */
function keyColumnsOf(index: Row, columnCount: number): number[] {
  const { data } = index;
  return Array.from({ length: data.getUint16(Index.keyCount, true) }, (_, i) => {
    const at = Index.keys + i * 2;
    const number = at + 2 <= data.byteLength ? data.getInt16(at, true) : 0;
    if (number >= 1 && number <= columnCount) return number - 1;
    throw inconsistent(`the key of index ${oidAt(index, 0)} has a column that its table lacks`);
  });
}

/** Each method returns an equal part that other shapes already use, or else its argument. */
export interface Sharing {
  type(type: DataType): DataType;
  columns(columns: Column[]): Column[];
  key(positions: number[]): number[];
  ancestors(names: TableName[]): TableName[];
  schema(oid: number, name: Uint8Array): Uint8Array;
  name(oid: number, name: Uint8Array): Uint8Array;
}

export class ShapeBuilder {
  /** The OIDs of every relation and type that was read, and of each catalog read as a whole. */
  readonly dependencies = new Set<number>();
  readonly #view: CatalogView;
  readonly #types = new Map<number, DataType>();
  readonly #sharing: Sharing | undefined;
  readonly #builtIn: Map<number, DataType> | undefined;
  #depth = 0;
  #encoding: number | undefined;

  /** @param builtIn A cache of the built-in types that depend on nothing else. The builder adds to it. */
  constructor(view: CatalogView, sharing?: Sharing, builtIn?: Map<number, DataType>) {
    this.#builtIn = builtIn;
    this.#view = view;
    this.#sharing = sharing;
  }

  table(relation: ClassRow): TableShape {
    return withoutExcludedKeys(this.tableWithAllKeys(relation));
  }

  /** Like {@link table}, but it keeps a key that has an excluded column. */
  tableWithAllKeys(relation: ClassRow): TableShape {
    const replicaIdentity = IDENTITIES[relation.replicaIdentity] ?? "default";
    const indexes = this.#view.rows(CatalogOid.index, relation.oid);
    const columns = this.#tableColumns(relation.oid);
    const keyOf = (...flags: number[]): readonly number[] => {
      const index = indexes.find(({ data }) => flags.every((flag) => data.getUint8(flag) !== 0));
      const key = index && keyColumnsOf(index, columns.length);
      return key ? this.#sharing?.key(key) ?? key : NONE;
    };
    const marker = replicaIdentity === "index" ? Index.identity : Index.primary;
    const hasKey = replicaIdentity === "default" || replicaIdentity === "index";
    const primaryKey = keyOf(Index.primary);
    const { oid, schema, name, ancestors, inheritsFrom, encoding } = this.names(relation);
    // With a spread, V8 would keep most of these fields in an array of their own.
    return {
      database: this.#view.database,
      oid,
      schema,
      name,
      kind: relation.kind,
      columns,
      replicaIdentity,
      identityColumns: hasKey ? keyOf(marker, Index.immediate, Index.valid) : NONE,
      primaryKey,
      isKeyDeferrable: keyOf(Index.primary, Index.immediate).length < primaryKey.length,
      isUnlogged: relation.persistence === "u",
      toast: relation.toast,
      ancestors,
      inheritsFrom,
      rootColumns: ancestors.length > 0 ? this.#tableColumns(ancestors.at(-1)!.oid) : undefined,
      rewriteOf: relation.rewriteOf
        ? this.#nested(() => this.table(this.#relation(relation.rewriteOf)))
        : undefined,
      owner: relation.kind === "t" ? this.#owner(relation) : undefined,
      encoding,
    };
  }

  /** The part of a shape that takes no columns or types to build. */
  names(relation: ClassRow): NamedTable {
    const { oid, schema, name } = this.#nameOf(relation);
    const ancestors = this.#ancestors(relation);
    const inheritsFrom = relation.isPartition ? undefined : this.#inheritsFrom(oid);
    this.#encoding ??=
      readDatabaseRow(this.#row(CatalogOid.database, this.#view.database)).encoding;
    const { database } = this.#view;
    return { database, oid, schema, name, ancestors, inheritsFrom, encoding: this.#encoding };
  }

  /** A TOAST table is named after its owner's OID, unless someone has renamed it. */
  #owner({ oid, name }: ClassRow): TableShape | undefined {
    const view = this.#view;
    const named = view.relation(Number(/\d+$/.exec(displayName(name))?.[0] ?? 0));
    const owner = named?.toast === oid
      ? named
      : Array.from(view.allRows(CatalogOid.class), (row) => readClassRow(row, view.layout))
        .find(({ toast }) => toast === oid);
    return owner && this.#nested(() => this.table(owner));
  }

  #nameOf({ oid, namespace, name }: ClassRow): TableName {
    this.dependencies.add(oid);
    return { oid, schema: this.#schema(namespace), name: this.#sharing?.name(oid, name) ?? name };
  }

  #ancestors(relation: ClassRow): readonly TableName[] {
    const [oid] = relation.isPartition ? this.#view.parentsOf(relation.oid) : [];
    if (!oid) return NONE;
    const parent = this.#relation(oid);
    const names = [this.#nameOf(parent), ...this.#nested(() => this.#ancestors(parent))];
    return this.#sharing?.ancestors(names) ?? names;
  }

  #inheritsFrom(child: number): TableName[] | undefined {
    const found = new Set(this.#view.parentsOf(child));
    // A set's iterator also visits what is added meanwhile.
    for (const oid of found) for (const parent of this.#view.parentsOf(oid)) found.add(parent);
    if (found.size === 0) return undefined;
    return Array.from(found, (oid) => this.#nameOf(this.#relation(oid)));
  }

  /** Every shape gets its excluded columns marked here, and its defaults if those are wanted. */
  #tableColumns(table: number): Column[] {
    const view = this.#view;
    const excluded = view.excludedColumns?.of(view, table);
    const all = this.#columns(table);
    const marked = excluded?.size ? withExcluded(all, excluded) : all;
    return this.#shared(view.defaults?.add?.(marked, table, view, this.dependencies) ?? marked);
  }

  #columns(relation: number): Column[] {
    this.dependencies.add(relation);
    const rows = this.#view.rows(CatalogOid.attribute, relation);
    return readColumns(rows, this.#view.layout, (oid) => this.type(oid));
  }

  #shared(columns: Column[]): Column[] {
    return this.#sharing?.columns(columns) ?? columns;
  }

  type(oid: number): DataType {
    let type = this.#types.get(oid) ?? this.#builtIn?.get(oid);
    if (!type) {
      const built = this.#nested(() => this.#buildType(oid));
      type = this.#sharing?.type(built) ?? built;
      this.#types.set(oid, type);
      const isFixed = type.kind === "base" && !type.names && type.outputFunction !== "cash_out";
      if (oid < FIRST_USER_OID && isFixed) this.#builtIn?.set(oid, type);
    }
    this.dependencies.add(oid);
    return type;
  }

  #buildType(oid: number): DataType {
    const view = this.#view;
    const row = this.#row(CatalogOid.type, oid);
    const [schema, name] = [this.#schema(oidAt(row, Type.namespace)), nameAt(row, 4)];
    const common = {
      oid,
      schema,
      name,
      isOnSearchPath: isTypeOnSearchPath(schema, name, view),
      length: row.data.getInt16(Type.length, true),
      alignment: alignmentAt(row, Type.alignment),
      delimiter: row.data.getUint8(Type.delimiter),
    };
    switch (charAt(row, Type.kind)) {
      case "d": {
        const base = this.type(oidAt(row, Type.base));
        const modifier = row.data.getInt32(Type.modifier, true);
        return { ...common, kind: "domain", base, ...modifier >= 0 && { modifier } };
      }
      case "c": {
        const columns = this.#shared(this.#columns(oidAt(row, Type.relation)));
        return { ...common, kind: "composite", columns };
      }
      case "e": {
        const labels = view.rows(CatalogOid.enum, oid).map((l) =>
          [oidAt(l, 0), nameAt(l, 12)] as const
        );
        return { ...common, kind: "enum", labels: new Map(labels) };
      }
      case "r":
        return {
          ...common,
          kind: "range",
          subtype: this.type(oidAt(this.#row(CatalogOid.range, oid), 4)),
        };
      case "m": {
        const [range] = view.rowsBySecondKey(CatalogOid.range, oid);
        const type = range && this.type(oidAt(range, 0));
        if (type?.kind !== "range") throw inconsistent(`multirange type ${oid} has no range`);
        return { ...common, kind: "multirange", range: type };
      }
    }
    const output = this.#row(CatalogOid.proc, oidAt(row, Type.output));
    const outputFunction = builtInBehind(output.data)?.name ?? displayName(nameAt(output, 4));
    if (outputFunction === "array_out" && oidAt(row, Type.element) !== 0) {
      return { ...common, kind: "array", element: this.type(oidAt(row, Type.element)) };
    }
    if (outputFunction === "cash_out") {
      this.dependencies.add(-CatalogOid.dbRoleSetting);
      const fractionDigits = moneyDigits(view, view.monetary);
      return { ...common, kind: "base", outputFunction, fractionDigits };
    }
    const names = objectNames(outputFunction, view, this.dependencies);
    return { ...common, kind: "base", outputFunction, names };
  }

  #schema(oid: number): Uint8Array {
    const name = nameAt(this.#row(CatalogOid.namespace, oid), 4);
    return this.#sharing?.schema(oid, name) ?? name;
  }

  #relation(oid: number): ClassRow {
    const relation = this.#view.relation(oid);
    if (!relation) throw inconsistent(`relation ${oid} is not in pg_class`);
    return relation;
  }

  #row(catalog: number, key: number): Row {
    const [row] = this.#view.rows(catalog, key);
    if (!row) throw inconsistent(`catalog ${catalog} has no row for OID ${key}`);
    return row;
  }

  #nested<Result>(build: () => Result): Result {
    if (++this.#depth > MAX_DEPTH) throw inconsistent(`definitions nest over ${MAX_DEPTH} deep`);
    const result = build();
    this.#depth--;
    return result;
  }
}
