// The database as it was at the target: its catalogs, the SQL names of its objects and its expressions.
// It also lists what the script has to leave out.

import { WalsieveError } from "../../../base/errors.ts";
import { remember } from "../../../base/remember.ts";
import { inconsistent } from "../../../catalog/heap.ts";
import { withUsualMoney } from "../../../catalog/monetary.ts";
import type { DataType } from "../../../catalog/shape.ts";
import { CatalogOid } from "../../../catalog/system_catalogs.ts";
import { CatalogNames } from "../../../defaults/catalog_names.ts";
import { parseNodeTree, type TreeNode, Unprintable } from "../../../defaults/node_tree.ts";
import type { Recovery } from "../../../restore/recovery.ts";
import { literal } from "../../psql_text.ts";
import { CATALOG_OIDS, type CatalogName, type CatalogRow, Catalogs } from "./catalogs.ts";
import { QueryScope } from "./query_scope.ts";

/** Names whose constants are right under the script's settings. */
class ScriptNames extends CatalogNames {
  override readonly isForScript = true;

  override type(oid: number): DataType {
    return withUsualMoney(super.type(oid));
  }
}

export class Source {
  readonly major: number;
  readonly catalogs: Catalogs;
  readonly names: CatalogNames;
  /** A sentence for each thing that the script does not bring back. */
  readonly omissions = new Set<string>();
  readonly #relations = new Map<number, CatalogRow>();
  readonly #columns = new Map<number, CatalogRow[]>();

  constructor(readonly recovery: Recovery) {
    this.catalogs = new Catalogs(recovery);
    this.names = new ScriptNames(recovery.view, new Set());
    this.major = this.names.major;
  }

  /** The one row of a recovered catalog with this OID. */
  row(catalog: Parameters<Catalogs["where"]>[0], oid: number, column = "oid"): CatalogRow {
    return this.catalogs.where(catalog, column, oid)[0] ?? lacks(catalog, oid);
  }

  relation(oid: number): CatalogRow {
    const read = (): CatalogRow =>
      this.catalogs.keyed("pg_class", oid)[0] ?? lacks("pg_class", oid);
    return remember(this.#relations, oid, read);
  }

  /** In their order, without the dropped ones. */
  columnsOf(relation: number): CatalogRow[] {
    return remember(this.#columns, relation, () =>
      this.catalogs.keyed("pg_attribute", relation)
        .filter((column) => !column.flag("attisdropped"))
        .sort((a, b) => a.number("attnum") - b.number("attnum")));
  }

  column(relation: number, number: number): CatalogRow {
    return this.columnsOf(relation).find((column) => column.number("attnum") === number) ??
      lacks("pg_attribute", relation);
  }

  /** In the order of `INHERITS`. A partition has one. */
  parentsOf(relation: number): number[] {
    return this.catalogs.keyed("pg_inherits", relation)
      .sort((a, b) => a.number("inhseqno") - b.number("inhseqno"))
      .map((link) => link.number("inhparent"));
  }

  /** The rows of `pg_depend` that say what an object needs. */
  needsOf(catalog: CatalogName, oid: number): CatalogRow[] {
    return this.catalogs.where("pg_depend", "objid", oid)
      .filter((link) => link.number("classid") === CATALOG_OIDS[catalog]);
  }

  /** Those that say what needs it. */
  dependentsOf(catalog: CatalogName, oid: number): CatalogRow[] {
    return this.catalogs.where("pg_depend", "refobjid", oid)
      .filter((link) => link.number("refclassid") === CATALOG_OIDS[catalog]);
  }

  /** A row's name, quoted. */
  name(row: CatalogRow, column: string): string {
    return this.names.quote(row.text(column));
  }

  /** @param prefix That of the row's columns, as in `relname` and `relnamespace`. */
  qualifiedName(row: CatalogRow, prefix: string): string {
    const schema = this.schemaName(row.number(`${prefix}namespace`));
    return `${schema}.${this.name(row, `${prefix}name`)}`;
  }

  relationName(oid: number): string {
    return this.qualifiedName(this.relation(oid), "rel");
  }

  /** The qualified name of a row in the mirror, such as a function's. */
  mirroredName(catalog: number, oid: number): string {
    const { names } = this;
    const row = names.row(catalog, oid);
    return `${names.quote(names.schemaOf(row))}.${names.quote(names.nameOf(row))}`;
  }

  schemaName(oid: number): string {
    return this.names.quote(this.names.nameOf(this.names.row(CatalogOid.namespace, oid)));
  }

  /** It is not quoted. */
  roleName(oid: number): string {
    return this.names.nameOf(this.names.row(CatalogOid.authid, oid));
  }

  columnList(relation: number, numbers: readonly number[]): string {
    return numbers.map((number) => this.name(this.column(relation, number), "attname")).join(", ");
  }

  /** A column's type, and its collation unless that is the type's own. */
  typeOf(column: CatalogRow): string {
    const [type, collation] = [column.number("atttypid"), column.number("attcollation")];
    const name = this.names.typeName(type, column.number("atttypmod"));
    const isUsual = collation === 0 ||
      collation === this.row("pg_type", type).number("typcollation");
    return isUsual ? name : name + this.collate(collation);
  }

  collate(collation: number): string {
    return ` COLLATE ${this.mirroredName(CatalogOid.collation, collation)}`;
  }

  /**
   * Prints a stored expression, or throws {@link Unprintable}.
   *
   * @param relation The table whose columns it may name.
   * @param aliases For a trigger's condition, the names of the old and the new row.
   */
  expression(tree: string | TreeNode, relation = 0, aliases?: readonly string[]): string {
    const names = aliases ?? (relation ? [this.name(this.relation(relation), "relname")] : []);
    const scope = new QueryScope(this, names.map((alias) => ({ oid: relation, alias })));
    return scope.print(typeof tree === "string" ? parseNodeTree(tree) : tree);
  }

  /** What `print` returns. If it cannot be exact, `what` is listed as left out instead. */
  orOmit<Result>(what: string, print: () => Result): Result | undefined {
    try {
      return print();
    } catch (error) {
      const hasNoCodec = error instanceof WalsieveError && error.code === "VALUE_NO_CODEC";
      if (!(error instanceof Unprintable || hasNoCodec)) throw error;
      this.omissions.add(`${what}. ${error.message}`);
      return undefined;
    }
  }

  /** @param object As `COMMENT ON` names it. */
  comment(object: string, catalog: CatalogName, oid: number, column = 0): string[] {
    return this.#about("pg_description", catalog, oid, column)
      .map((row) => `COMMENT ON ${object} IS ${literal(row.text("description"))};`);
  }

  securityLabels(object: string, catalog: CatalogName, oid: number, column = 0): string[] {
    return this.#about("pg_seclabel", catalog, oid, column).map((row) =>
      `SECURITY LABEL FOR ${this.name(row, "provider")} ON ${object} IS ${
        literal(row.text("label"))
      };`
    );
  }

  #about(
    notes: "pg_description" | "pg_seclabel",
    catalog: CatalogName,
    oid: number,
    column: number,
  ): CatalogRow[] {
    return this.catalogs.where(notes, "objoid", oid).filter((row) =>
      row.number("classoid") === CATALOG_OIDS[catalog] && row.number("objsubid") === column
    );
  }
}

function lacks(catalog: string, oid: number): never {
  throw inconsistent(`${catalog} has no row for OID ${oid}`);
}
