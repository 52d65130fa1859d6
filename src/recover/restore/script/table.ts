// CREATE TABLE, with columns, partitioning and inheritance.

import { valueOf } from "../../../defaults/constants.ts";
import { parseNodeList, parseNodeTree, type TreeNode } from "../../../defaults/node_tree.ts";
import { literal } from "../../psql_text.ts";
import type { CatalogRow } from "./catalogs.ts";
import { keyElements } from "./indexes.ts";
import type { Source } from "./source.ts";
import { arrayOf, clause, inTablespace, optionList } from "./statements.ts";

const STRATEGIES: Readonly<Record<string, string>> = { h: "HASH", l: "LIST", r: "RANGE" };

/** One table of the script. */
export class Table {
  readonly row: CatalogRow;
  readonly columns: readonly CatalogRow[];
  readonly parents: readonly number[];
  readonly constraints: readonly CatalogRow[];
  /** By column number, the rows of `pg_attrdef`, which also has the expressions of generated columns. */
  readonly defaults: ReadonlyMap<number, CatalogRow>;
  /** By column number, the expressions of the columns that the new table computes. */
  readonly generated = new Map<number, string>();
  /** The virtual columns whose expressions cannot be printed. They are left out. */
  readonly lostColumns = new Set<CatalogRow>();
  /**
   * Whether it is created on its own and joins its parents later. That is so for a partition, and for a
   * child whose columns `INHERITS` would put in another order.
   */
  readonly joinsLater: boolean;
  readonly #partitioning: string;

  /**
   * Throws `Unprintable` if its partition key is.
   *
   * @param name Its qualified name in the script.
   * @param isCopy Whether it is only to hold the rows, for `--into`.
   */
  constructor(
    private readonly source: Source,
    readonly oid: number,
    readonly name: string,
    private readonly isCopy: boolean,
  ) {
    const { catalogs } = source;
    this.row = source.relation(oid);
    this.columns = source.columnsOf(oid);
    this.parents = source.parentsOf(oid);
    this.constraints = catalogs.where("pg_constraint", "conrelid", oid);
    const defaults = catalogs.where("pg_attrdef", "adrelid", oid);
    this.defaults = new Map(defaults.map((row) => [row.number("adnum"), row]));
    this.#partitioning = this.row.text("relkind") === "p" ? this.#partitionKey() : "";
    for (const column of this.columns) this.#readGenerated(column);
    this.joinsLater = this.isPartition || !this.#hasInheritedOrder();
  }

  get isPartition(): boolean {
    return this.row.flag("relispartition");
  }

  get isHashed(): boolean {
    return this.#partitioning.startsWith(" PARTITION BY HASH");
  }

  /**
   * @param nameOf The name of a table in the script, or undefined if the script does not create it.
   */
  create(nameOf: (oid: number) => string | undefined): string[] {
    const { source, parents } = this;
    const outsiders = parents.filter((oid) => !nameOf(oid)).map((oid) => source.relationName(oid));
    if (this.joinsLater || (this.isCopy && outsiders.length > 0)) return this.#create([]);
    const asChild = this.#create(parents.map((oid) => nameOf(oid) ?? source.relationName(oid)));
    if (outsiders.length === 0) return asChild;
    return [
      `SELECT pg_temp.restore_can_inherit(${literal(this.name)}, ${arrayOf(outsiders)}) ` +
      "AS can_inherit \\gset",
      "\\if :can_inherit",
      ...asChild,
      "\\else",
      ...this.#create([]),
      "\\endif",
    ];
  }

  /** For a table that {@link joinsLater}: makes it a partition or a child again. */
  join(parents: readonly string[]): string[] {
    if (!this.isPartition) {
      if (!this.isCopy && this.columns.some((column) => !column.flag("attislocal"))) {
        this.source.omissions.add(
          `That ${this.name} has some columns only by inheritance. To keep their order, ` +
            "it gets them as its own, so DROP COLUMN on a parent will leave them",
        );
      }
      return parents.map((parent) => `ALTER TABLE ${this.name} INHERIT ${parent};`);
    }
    return this.source.orOmit(`The bounds of ${this.name}, which is not attached`, () => {
      const bounds = this.#bounds(parseNodeTree(this.row.text("relpartbound")));
      return [`ALTER TABLE ${parents[0]} ATTACH PARTITION ${this.name} ${bounds};`];
    }) ?? [];
  }

  #hasInheritedOrder(): boolean {
    const own = this.columns.map((column) => column.text("attname"));
    const inherited = this.parents.flatMap((parent) => this.source.columnsOf(parent));
    const names = new Set(inherited.map((column) => column.text("attname")));
    return [...names].every((name, at) => name === own[at]);
  }

  #readGenerated(column: CatalogRow): void {
    const { source } = this;
    const [number, kind] = [column.number("attnum"), column.text("attgenerated")];
    if (!kind || (kind === "s" && this.isCopy)) return;
    const name = `${this.name}.${source.name(column, "attname")}`;
    const expression = source.orOmit(
      kind === "s"
        ? `The expression of generated column ${name}, which comes back as a plain column`
        : `Virtual column ${name}`,
      () => source.expression(this.defaults.get(number)!.text("adbin"), this.oid),
    );
    if (expression) this.generated.set(number, expression);
    else if (kind === "v") this.lostColumns.add(column);
  }

  #create(parents: readonly string[]): string[] {
    const { source, row } = this;
    const isOwn = (item: CatalogRow, flag: string): boolean => !parents.length || item.flag(flag);
    // From PostgreSQL 18 on, NOT NULL is a constraint with a name.
    const notNulls = this.isCopy
      ? []
      : this.constraints.filter((each) =>
        each.text("contype") === "n" && each.flag("convalidated") && isOwn(each, "conislocal") &&
        !this.lostColumns.has(source.column(this.oid, each.numbers("conkey")[0]))
      );
    const items = [
      ...this.columns.filter((each) => isOwn(each, "attislocal") && !this.lostColumns.has(each))
        .map((column) => this.#column(column, parents.length > 0)),
      ...notNulls.map((each) =>
        `CONSTRAINT ${source.name(each, "conname")} ${notNullRule(source, each)}`
      ),
    ];
    const [toast, method] = [row.number("reltoastrelid"), row.number("relam")];
    const options = this.isCopy ? [] : [
      ...optionList(source, row.texts("reloptions")),
      ...toast ? optionList(source, source.relation(toast).texts("reloptions"), "toast.") : [],
    ];
    const using = this.#partitioning && method
      ? ` USING ${source.name(source.row("pg_am", method), "amname")}`
      : "";
    const kind = row.text("relpersistence") === "u" ? "UNLOGGED TABLE" : "TABLE";
    return inTablespace(source, row.number("reltablespace"), [
      `CREATE ${kind} ${this.name} (${items.map((item) => `\n  ${item}`).join(",")}\n)` +
      `${clause(" INHERITS", parents)}${this.#partitioning}${using}${clause(" WITH", options)};`,
    ]);
  }

  #column(column: CatalogRow, inherits: boolean): string {
    const { source } = this;
    // In PostgreSQL 15, a child may not repeat its parent's expression.
    const isImplied = source.major < 16 && inherits &&
      this.parents.some((parent) =>
        source.columnsOf(parent).some((each) =>
          each.text("attname") === column.text("attname") && each.text("attgenerated")
        )
      );
    const expression = !isImplied && this.generated.get(column.number("attnum"));
    const storage = column.text("attgenerated") === "s" ? "STORED" : "VIRTUAL";
    const isNotNull = source.major < 18 && column.flag("attnotnull") && !this.isCopy;
    return `${source.name(column, "attname")} ${source.typeOf(column)}` +
      (expression ? ` GENERATED ALWAYS AS (${expression}) ${storage}` : "") +
      (isNotNull ? " NOT NULL" : "");
  }

  #partitionKey(): string {
    const row = this.source.row("pg_partitioned_table", this.oid, "partrelid");
    const elements = keyElements(this.source, this.oid, {
      columns: row.numbers("partattrs"),
      classes: row.numbers("partclass"),
      collations: row.numbers("partcollation"),
      expressions: parseNodeList(row.text("partexprs")),
    });
    return clause(` PARTITION BY ${STRATEGIES[row.text("partstrat")]}`, elements);
  }

  #bounds(spec: TreeNode): string {
    if (spec.flag("is_default")) return "DEFAULT";
    const value = (constant: TreeNode): string =>
      constant.flag("constisnull") ? "NULL" : literal(valueOf(this.source.names, constant));
    const limits = (field: string): string[] =>
      spec.nodes(field).map((datum) => {
        const kind = datum.number("kind");
        return kind === 0 ? value(datum.node("value")) : kind < 0 ? "MINVALUE" : "MAXVALUE";
      });
    switch (STRATEGIES[spec.word("strategy")]) {
      case "HASH":
        return `FOR VALUES WITH (MODULUS ${spec.number("modulus")}, ` +
          `REMAINDER ${spec.number("remainder")})`;
      case "LIST":
        return clause("FOR VALUES IN", spec.nodes("listdatums").map(value));
      default:
        return clause("FOR VALUES FROM", limits("lowerdatums")) +
          clause(" TO", limits("upperdatums"));
    }
  }
}

export function notNullRule(source: Source, constraint: CatalogRow): string {
  const column = source.columnList(constraint.number("conrelid"), constraint.numbers("conkey"));
  return `NOT NULL ${column}${constraint.flag("connoinherit") ? " NO INHERIT" : ""}`;
}
