// Indexes, the constraints that are built on one, and extended statistics.

import { TypeOid } from "../../../catalog/sql_names.ts";
import { CatalogOid } from "../../../catalog/system_catalogs.ts";
import { parseNodeList, TreeNode } from "../../../defaults/node_tree.ts";
import type { CatalogRow } from "./catalogs.ts";
import type { Prerequisites } from "./prerequisites.ts";
import type { Source } from "./source.ts";
import { attempt, attemptUnless, clause, inTablespace, optionList } from "./statements.ts";
import type { Table } from "./table.ts";

const DEFAULT_COLLATION = 100;
const TEXT = 25;
/** By the bits of `indoption`: DESC, and NULLS FIRST. */
const ORDERS = ["", " DESC NULLS LAST", " NULLS FIRST", " DESC"];
const STATISTICS_KINDS: Readonly<Record<string, string>> = {
  d: "ndistinct",
  f: "dependencies",
  m: "mcv",
};

/** The key of an index or of a partitioned table. */
interface Key {
  /** A 0 stands for the next of the expressions. */
  readonly columns: readonly number[];
  readonly expressions: readonly TreeNode[];
  readonly classes: readonly number[];
  readonly collations: readonly number[];
  /** For each column, the options of its operator class. */
  readonly options?: readonly string[][];
}

/** Each with its collation and its operator class, unless it is plain that those are the default. */
export function keyElements(source: Source, table: number, key: Key): string[] {
  const expressions = [...key.expressions];
  return key.columns.map((number, at) => {
    const column = number === 0 ? undefined : source.column(table, number);
    const tree = column ? undefined : expressions.shift()!;
    const collation = key.collations[at];
    const isUsualCollation = collation === 0 ||
      (column
        ? collation === column.number("attcollation")
        : collation === DEFAULT_COLLATION && !hasOtherCollation(tree));
    const operatorClass = source.row("pg_opclass", key.classes[at]);
    const options = clause("", optionList(source, key.options?.[at] ?? []));
    const type = column?.number("atttypid");
    const isUsualClass = operatorClass.flag("opcdefault") && !options &&
      operatorClass.number("opcintype") === (type === TypeOid.varchar ? TEXT : type);
    return (column ? source.name(column, "attname") : `(${source.expression(tree!, table)})`) +
      (isUsualCollation ? "" : source.collate(collation)) +
      (isUsualClass ? "" : ` ${source.qualifiedName(operatorClass, "opc")}${options}`);
  });
}

function hasOtherCollation(value: unknown): boolean {
  if (Array.isArray(value)) return value.some(hasOtherCollation);
  return value instanceof TreeNode &&
    [...value.fields].some(([field, inner]) =>
      /coll(id|oid|ation)$/i.test(field)
        ? ![0, DEFAULT_COLLATION].includes(Number(inner))
        : hasOtherCollation(inner)
    );
}

export class Indexes {
  /** The qualified names of those that the script creates, by OID. */
  readonly names = new Map<number, string>();
  /** What can be said only once each partitioned index has all of its partitions. */
  readonly marks: string[] = [];

  constructor(private readonly source: Source, private readonly prerequisites: Prerequisites) {}

  /** A partitioned table must come before its partitions. */
  create(table: Table): string[] {
    const { source } = this;
    return source.catalogs.where("pg_index", "indrelid", table.oid)
      .sort((a, b) => a.number("indexrelid") - b.number("indexrelid"))
      .flatMap((index) => {
        const oid = index.number("indexrelid");
        const what = `Index ${source.relationName(oid)}`;
        if (index.flag("indisvalid") || source.relation(oid).text("relkind") === "I") {
          return source.orOmit(what, () => this.#create(table, index)) ?? [];
        }
        source.omissions.add(`${what}. It was not valid`);
        return [];
      });
  }

  #create(table: Table, index: CatalogRow): string[] {
    const { source, prerequisites } = this;
    const oid = index.number("indexrelid");
    const row = source.relation(oid);
    const [name, bareName] = [source.relationName(oid), source.name(row, "relname")];
    const constraint = table.constraints.find((each) =>
      each.number("conindid") === oid && "pux".includes(each.text("contype"))
    );
    const only = row.text("relkind") === "I" ? "ONLY " : "";
    const statements = constraint
      ? [
        `ALTER TABLE ONLY ${table.name} ADD CONSTRAINT ${bareName} ${keyRule(source, constraint)};`,
        ...source.comment(
          `CONSTRAINT ${bareName} ON ${table.name}`,
          "pg_constraint",
          constraint.oid,
        ),
      ]
      : [
        `CREATE ${index.flag("indisunique") ? "UNIQUE " : ""}INDEX ${bareName} ` +
        `ON ${only}${table.name} ${indexBody(source, index, [])};`,
      ];
    statements.push(...source.comment(`INDEX ${name}`, "pg_class", oid));
    for (const column of source.columnsOf(oid)) {
      if (!column.has("attstattarget") || column.number("attstattarget") < 0) continue;
      const [number, target] = [column.text("attnum"), column.text("attstattarget")];
      statements.push(`ALTER INDEX ${name} ALTER ${number} SET STATISTICS ${target};`);
    }
    const parent = this.names.get(source.parentsOf(oid)[0]);
    const isCertain = prerequisites.provideAll([
      ...source.needsOf("pg_class", oid),
      ...constraint ? source.needsOf("pg_constraint", constraint.oid) : [],
    ].filter((link) => link.text("deptype") === "n")) && table.lostColumns.size === 0;
    this.names.set(oid, name);
    const marks = [
      index.flag("indisclustered") && `CLUSTER ON ${bareName}`,
      index.flag("indisreplident") && `REPLICA IDENTITY USING INDEX ${bareName}`,
    ].flatMap((mark) => mark ? `ALTER TABLE ONLY ${table.name} ${mark};` : []);
    this.marks.push(...attemptUnless(isCertain, marks));
    return [
      ...inTablespace(source, row.number("reltablespace"), attemptUnless(isCertain, statements)),
      ...parent ? attempt([`ALTER INDEX ${parent} ATTACH PARTITION ${name};`]) : [],
    ];
  }
}

/** A primary key, a unique constraint or an exclusion constraint, as it follows its name. */
export function keyRule(source: Source, constraint: CatalogRow): string {
  const index = source.row("pg_index", constraint.number("conindid"), "indexrelid");
  if (constraint.text("contype") === "x") {
    const operators = constraint.numbers("conexclop").map((oid) => {
      const { names } = source;
      const row = names.row(CatalogOid.operator, oid);
      return ` WITH OPERATOR(${names.quote(names.schemaOf(row))}.${names.nameOf(row)})`;
    });
    return `EXCLUDE ${indexBody(source, index, operators)}${deferral(constraint)}`;
  }
  const kind = constraint.text("contype") === "p" ? "PRIMARY KEY" : `UNIQUE${nullsOf(index)}`;
  const columns = source.columnList(index.number("indrelid"), constraint.numbers("conkey"));
  return `${kind} (${columns}${constraint.flag("conperiod") ? " WITHOUT OVERLAPS" : ""})` +
    includeOf(source, index) + optionsOf(source, index) + deferral(constraint);
}

/** @param prefix That of the row's columns: `con` for a constraint, `tg` for a trigger. */
export function deferral(row: CatalogRow, prefix = "con"): string {
  const isDeferred = row.flag(prefix === "con" ? "condeferred" : "tginitdeferred");
  return (row.flag(`${prefix}deferrable`) ? " DEFERRABLE" : "") +
    (isDeferred ? " INITIALLY DEFERRED" : "");
}

export function createStatistics(
  source: Source,
  table: Table,
  prerequisites: Prerequisites,
): string[] {
  return source.catalogs.where("pg_statistic_ext", "stxrelid", table.oid).flatMap((row) => {
    const name = source.qualifiedName(row, "stx");
    return source.orOmit(`Statistics ${name}`, () => {
      const items = [
        ...row.numbers("stxkeys").map((number) => source.columnList(table.oid, [number])),
        ...parseNodeList(row.text("stxexprs")).map((e) => `(${source.expression(e, table.oid)})`),
      ];
      const kinds = clause(
        "",
        row.texts("stxkind").flatMap((kind) => STATISTICS_KINDS[kind] ?? []),
      );
      const target = row.has("stxstattarget") ? row.number("stxstattarget") : -1;
      const owner = source.names.quote(source.roleName(row.number("stxowner")));
      prerequisites.provideFor("pg_statistic_ext", row.oid);
      return attempt([
        `CREATE STATISTICS ${name}${kinds} ON ${items.join(", ")} FROM ${table.name};`,
        ...target < 0 ? [] : [`ALTER STATISTICS ${name} SET STATISTICS ${target};`],
        ...source.comment(`STATISTICS ${name}`, "pg_statistic_ext", row.oid),
        ...attempt([`ALTER STATISTICS ${name} OWNER TO ${owner};`]),
      ]);
    }) ?? [];
  });
}

/** From `USING` on. An exclusion constraint has an operator after each element. */
function indexBody(source: Source, index: CatalogRow, operators: readonly string[]): string {
  const [oid, table] = [index.number("indexrelid"), index.number("indrelid")];
  const method = source.name(source.row("pg_am", source.relation(oid).number("relam")), "amname");
  const orders = index.numbers("indoption");
  const elements = keyElements(source, table, {
    columns: index.numbers("indkey").slice(0, index.number("indnkeyatts")),
    expressions: parseNodeList(index.text("indexprs")),
    classes: index.numbers("indclass"),
    collations: index.numbers("indcollation"),
    options: source.columnsOf(oid).map((column) => column.texts("attoptions")),
  }).map((element, at) => element + ORDERS[orders[at]] + (operators[at] ?? ""));
  const predicate = index.has("indpred") ? [source.expression(index.text("indpred"), table)] : [];
  return clause(`USING ${method}`, elements) + includeOf(source, index) + nullsOf(index) +
    optionsOf(source, index) + clause(" WHERE", predicate);
}

function includeOf(source: Source, index: CatalogRow): string {
  const included = index.numbers("indkey").slice(index.number("indnkeyatts"));
  const list = source.columnList(index.number("indrelid"), included);
  return list && ` INCLUDE (${list})`;
}

function nullsOf(index: CatalogRow): string {
  return index.flag("indnullsnotdistinct") ? " NULLS NOT DISTINCT" : "";
}

function optionsOf(source: Source, index: CatalogRow): string {
  const stored = source.relation(index.number("indexrelid")).texts("reloptions");
  return clause(" WITH", optionList(source, stored));
}
