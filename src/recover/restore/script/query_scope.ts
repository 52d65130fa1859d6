// Prints the nodes of an expression that refer to tables: columns, and the subqueries that policies have.
//
// A subquery may select from tables and their joins, with WHERE and LIMIT. Any other clause is refused.

import { deparse, type Scope } from "../../../defaults/deparser.ts";
import { SubLink, typeOf } from "../../../defaults/expression_types.ts";
import { type TreeNode, Unprintable } from "../../../defaults/node_tree.ts";
import { operatorName } from "../../../defaults/overloads.ts";
import type { Source } from "./source.ts";

/** `TableOidAttributeNumber`. No other system column may be in a table's expressions. */
const TABLE_OID = -6;
const RTE_RELATION = 0;
const PARAM_EXTERN = 0;
/** By `JoinType`. */
const JOINS = ["JOIN", "LEFT JOIN", "FULL JOIN", "RIGHT JOIN"];
const OTHER_CLAUSES = [
  "cteList",
  "distinctClause",
  "groupClause",
  "groupingSets",
  "havingQual",
  "limitOffset",
  "rowMarks",
  "setOperations",
  "sortClause",
  "windowClause",
];

/** A table that an expression can name, and what it is called there. */
export interface RangeEntry {
  readonly oid: number;
  readonly alias: string;
}

export class QueryScope {
  /** The range table of each enclosing query, from the outermost on. A join has no entry. */
  readonly #levels: (RangeEntry | undefined)[][];

  constructor(private readonly source: Source, outermost: RangeEntry[]) {
    this.#levels = [outermost];
  }

  print(node: TreeNode): string {
    return deparse(this.source.names, node, this.#scope);
  }

  readonly #scope: Scope = (node, exact) => {
    if (node.tag === "VAR") return this.#column(node);
    if (node.tag === "SUBLINK") return this.#subLink(node, exact);
    if (node.number("paramkind") === PARAM_EXTERN) return `$${node.number("paramid")}`;
    throw tooComplex();
  };

  #column(node: TreeNode): string {
    const levels = this.#levels;
    const entry = levels.at(-1 - node.number("varlevelsup"))?.[node.number("varno") - 1];
    const number = node.number("varattno");
    if (!entry) throw tooComplex();
    if (number === 0) return `${entry.alias}.*`;
    if (number < 0 && number !== TABLE_OID) throw new Unprintable("It names a system column");
    const column = number < 0 ? "tableoid" : this.source.columnList(entry.oid, [number]);
    return levels.length === 1 && levels[0].length === 1 ? column : `${entry.alias}.${column}`;
  }

  #subLink(node: TreeNode, exact: (node: TreeNode) => string): string {
    const kind = node.number("subLinkType");
    const query = this.#query(node.node("subselect"));
    if (kind === SubLink.exists) return `(EXISTS (${query}))`;
    if (kind === SubLink.expression) return `(${query})`;
    // The test compares a value with a parameter that stands for each of the query's rows.
    const test = (kind === SubLink.any || kind === SubLink.all) && node.node("testexpr");
    if (!test || test.tag !== "OPEXPR") throw tooComplex();
    const args = test.nodes("args");
    const [target] = node.node("subselect").nodes("targetList");
    const types = [typeOf(args[0]), typeOf(target.node("expr"))];
    const operator = operatorName(this.source.names, test.number("opno"), types);
    return `(${exact(args[0])} ${operator} ${kind === SubLink.any ? "ANY" : "ALL"} (${query}))`;
  }

  #query(query: TreeNode): string {
    if (OTHER_CLAUSES.some((field) => query.has(field))) throw tooComplex();
    const range = query.nodes("rtable");
    const entries: (RangeEntry | undefined)[] = [];
    this.#levels.push(entries);
    for (const entry of range) entries.push(this.#entry(entry));
    const targets = query.nodes("targetList").map((target) => {
      const name = target.has("resname") ? target.word("resname") : "?column?";
      return ` ${this.print(target.node("expr"))} AS ${this.source.names.quote(name)}`;
    });
    const tree = query.node("jointree");
    const from = tree.nodes("fromlist").map((item) => this.#fromItem(item, range)).join(", ");
    const optional = (words: string, node: TreeNode, field: string): string =>
      node.has(field) ? ` ${words} ${this.print(node.node(field))}` : "";
    const text = `SELECT${targets.join(",")}${from && ` FROM ${from}`}` +
      optional("WHERE", tree, "quals") + optional("LIMIT", query, "limitCount");
    this.#levels.pop();
    return text;
  }

  /** No two tables in reach get the same name, so that each column keeps its meaning. */
  #entry(entry: TreeNode): RangeEntry | undefined {
    if (entry.number("rtekind") !== RTE_RELATION) return undefined;
    const { source } = this;
    const oid = entry.number("relid");
    const wanted = entry.has("alias")
      ? entry.node("alias").word("aliasname")
      : source.relation(oid).text("relname");
    const taken = this.#levels.flat().map((each) => each?.alias);
    let alias = source.names.quote(wanted);
    for (let count = 1; taken.includes(alias); count++) {
      alias = source.names.quote(wanted.length < 60 ? `${wanted}_${count}` : `t_${count}`);
    }
    return { oid, alias };
  }

  #fromItem(item: TreeNode, range: readonly TreeNode[]): string {
    const { source } = this;
    if (item.tag === "JOINEXPR") {
      if (item.flag("isNatural") || item.has("usingClause") || item.has("alias")) {
        throw tooComplex();
      }
      const [left, right] = ["larg", "rarg"].map((side) => this.#fromItem(item.node(side), range));
      if (!item.has("quals")) return `(${left} CROSS JOIN ${right})`;
      const condition = this.print(item.node("quals"));
      return `(${left} ${item.oneOf("jointype", JOINS)} ${right} ON ${condition})`;
    }
    const index = item.number("rtindex") - 1;
    const [entry, stored] = [this.#levels.at(-1)![index], range[index]];
    if (!entry || stored.has("tablesample")) throw tooComplex();
    const isRenamed = entry.alias !== source.name(source.relation(entry.oid), "relname");
    return (stored.flag("inh") ? "" : "ONLY ") + source.relationName(entry.oid) +
      (isRenamed || stored.has("alias") ? ` ${entry.alias}` : "");
  }
}

function tooComplex(): Unprintable {
  return new Unprintable("It has a subquery of a form that walsieve does not print");
}
