// The types and the names of the objects that an expression refers to, on the default search path.

import { remember } from "../base/remember.ts";
import { objectNames } from "../catalog/object_names.ts";
import type { Row } from "../catalog/row_page.ts";
import { nameAt, oidAt } from "../catalog/rows.ts";
import type { DataType } from "../catalog/shape.ts";
import { ShapeBuilder } from "../catalog/shape_builder.ts";
import { formatType, nameOfBytes, quoteName } from "../catalog/sql_names.ts";
import { CatalogOid } from "../catalog/system_catalogs.ts";
import type { CatalogView } from "../catalog/view.ts";
import { Unprintable } from "./node_tree.ts";

export const SEARCH_PATH: readonly string[] = ["pg_catalog", "public"];
/** Its `DataType` holds the name of every relation, which is too much to build for each `nextval`. */
export const REGCLASS = 2205;
/** Where the schema is in a row that starts with an OID and a name. */
const NAMESPACE_OFFSET = 68;

export class CatalogNames {
  readonly major: number;
  /** Whether the text must mean the same when psql reads it, rather than equal `pg_get_expr`'s. */
  readonly isForScript: boolean = false;
  readonly #types = new Map<number, DataType>();
  #collations: ReadonlyMap<number, Uint8Array> | undefined;

  /** @param dependencies Gets what was read, as `ShapeBuilder.dependencies` does. */
  constructor(readonly view: CatalogView, readonly dependencies: Set<number>) {
    this.major = view.layout.major;
  }

  quote(name: string): string {
    return quoteName(name, this.major);
  }

  row(catalog: number, oid: number): Row {
    const [row] = this.view.rows(catalog, oid);
    if (!row) throw new Unprintable(`It names OID ${oid}, which is not in catalog ${catalog}`);
    return row;
  }

  nameOf(row: Row): string {
    return nameOfBytes(nameAt(row, 4));
  }

  schemaOf(row: Row): string {
    return this.nameOf(this.row(CatalogOid.namespace, oidAt(row, NAMESPACE_OFFSET)));
  }

  type(oid: number): DataType {
    return remember(this.#types, oid, () => {
      const builder = new ShapeBuilder(this.view);
      try {
        return builder.type(oid);
      } finally {
        for (const dependency of builder.dependencies) this.dependencies.add(dependency);
      }
    });
  }

  /** As `format_type` gives it. */
  typeName(oid: number, modifier = -1): string {
    return oid === REGCLASS ? "regclass" : formatType(this.type(oid), modifier, this.major);
  }

  /** The type that a domain, or a domain over a domain, stands for. Any other type is its own. */
  baseType(oid: number): DataType {
    let type = this.type(oid);
    while (type.kind === "domain") type = type.base;
    return type;
  }

  /** The text of a `regclass` value. */
  relation(oid: number): string {
    this.dependencies.add(oid);
    const [row] = this.view.rows(CatalogOid.class, oid);
    if (!row) return oid === 0 ? "-" : `${oid}`;
    const [schema, name] = [this.schemaOf(row), this.nameOf(row)];
    const isVisible = schema === "pg_catalog" || (schema === "public" && !this.#isCatalog(name));
    return isVisible ? this.quote(name) : `${this.quote(schema)}.${this.quote(name)}`;
  }

  collation(oid: number): string {
    this.#collations ??= objectNames("regcollationout", this.view, this.dependencies)!;
    const name = this.#collations.get(oid);
    if (!name) throw new Unprintable(`It names collation ${oid}, which does not exist`);
    return nameOfBytes(name);
  }

  /** Whether `pg_catalog` has a relation of this name. All of its names start alike. */
  #isCatalog(name: string): boolean {
    return name.startsWith("pg_") && [...this.view.allRows(CatalogOid.class)]
      .some((row) => this.nameOf(row) === name && this.schemaOf(row) === "pg_catalog");
  }
}
