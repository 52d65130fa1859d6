// Prints an expression's node tree as `pg_get_expr` does when it is not asked to be pretty.
//
// Every operator gets parentheses. An implicit cast is shown where it may have decided which function
// or operator was meant, as in an argument, and is hidden elsewhere.

import { viewOf } from "../base/bytes.ts";
import { nameOfBytes, TypeOid } from "../catalog/sql_names.ts";
import { CatalogOid, FIRST_UNPINNED_OID } from "../catalog/system_catalogs.ts";
import type { CatalogNames } from "./catalog_names.ts";
import { printConstant, valueOf } from "./constants.ts";
import { typeOf, unknownNode } from "./expression_types.ts";
import { formatClause, printJsonNode } from "./json_syntax.ts";
import { type TreeNode, Unprintable } from "./node_tree.ts";
import { functionName, operatorName } from "./overloads.ts";
import { inSqlSyntax, VALUE_FUNCTIONS } from "./sql_syntax.ts";

/** `CoercionForm`: how a call or a cast was written. */
const Form = { call: 0, explicitCast: 1, implicitCast: 2, sqlSyntax: 3 } as const;

/** By tag, the field that has the form of a cast which calls no function. */
const CAST_FORMS: ReadonlyMap<string, string> = new Map(Object.entries({
  RELABELTYPE: "relabelformat",
  COERCEVIAIO: "coerceformat",
  ARRAYCOERCEEXPR: "coerceformat",
  CONVERTROWTYPEEXPR: "convertformat",
  COERCETODOMAIN: "coercionformat",
}));

/** By `BoolTestType`. */
const BOOLEAN_TESTS = ["TRUE", "FALSE", "UNKNOWN"].flatMap((word) => [word, `NOT ${word}`]);
const TEXT = 25;
const CASE_INDENT = 4;
/** Beyond so many spaces, PostgreSQL indents by smaller steps and starts again from the margin. */
const INDENT_LIMIT = 40;

/** Prints a column, a parameter or a subquery. `exact` prints a node inside that. */
export type Scope = (node: TreeNode, exact: (node: TreeNode) => string) => string;

/** @param scope For an expression that may have such nodes, as a default may not. */
export function deparse(names: CatalogNames, tree: TreeNode, scope?: Scope): string {
  // A CASE starts a new line, and the spaces before it are dropped. No literal can have a NUL.
  return new Deparser(names, scope).plain(tree).replace(/ *\0/g, "\n");
}

class Deparser {
  #indent = 0;

  constructor(private readonly names: CatalogNames, private readonly scope?: Scope) {}

  /** Prints a node without its implicit cast, if it has one. */
  readonly plain = (node: TreeNode): string => this.#print(node, false);

  /** Prints a node with its implicit cast. */
  readonly exact = (node: TreeNode): string => this.#print(node, true);

  #print(node: TreeNode, showsImplicit: boolean): string {
    const { names, plain, exact } = this;
    const castForm = CAST_FORMS.get(node.tag);
    if (castForm) {
      const arg = node.node("arg");
      if (node.number(castForm) === Form.implicitCast && !showsImplicit) return plain(arg);
      const modifier = node.has("resulttypmod") ? node.number("resulttypmod") : -1;
      return this.#cast(arg, typeOf(node), modifier);
    }
    switch (node.tag) {
      case "CONST":
        return printConstant(names, node);
      case "VAR":
      case "PARAM":
      case "SUBLINK":
        if (!this.scope) throw unknownNode(node);
        return this.scope(node, exact);
      case "COERCETODOMAINVALUE":
        return "VALUE";
      case "FUNCEXPR":
        return this.#function(node, showsImplicit);
      case "NAMEDARGEXPR":
        return `${names.quote(node.word("name"))} => ${
          this.#print(node.node("arg"), showsImplicit)
        }`;
      case "SQLVALUEFUNCTION": {
        const precision = node.number("typmod");
        return node.oneOf("op", VALUE_FUNCTIONS) + (precision < 0 ? "" : `(${precision})`);
      }
      case "OPEXPR": {
        const args = node.nodes("args");
        const operator = operatorName(names, node.number("opno"), args.map(typeOf));
        return `(${args.length === 1 ? `${operator} ` : ""}${
          args.map(exact).join(` ${operator} `)
        })`;
      }
      case "SCALARARRAYOPEXPR":
        return this.#anyOrAll(node);
      case "DISTINCTEXPR":
        this.#requireImplied(node);
        return `(${node.nodes("args").map(exact).join(" IS DISTINCT FROM ")})`;
      case "BOOLEXPR": {
        const word = node.word("boolop").toUpperCase();
        return `(${word === "NOT" ? "NOT " : ""}${
          node.nodes("args").map(plain).join(` ${word} `)
        })`;
      }
      case "NULLTEST":
        return `(${exact(node.node("arg"))} IS ${node.oneOf("nulltesttype", ["", "NOT "])}NULL)`;
      case "BOOLEANTEST":
        return `(${plain(node.node("arg"))} IS ${node.oneOf("booltesttype", BOOLEAN_TESTS)})`;
      case "NULLIFEXPR":
        this.#requireImplied(node);
        return `NULLIF(${this.#list(node, "args")})`;
      case "COALESCEEXPR":
        return `COALESCE(${this.#list(node, "args")})`;
      case "MINMAXEXPR":
        return `${node.oneOf("op", ["GREATEST", "LEAST"])}(${this.#list(node, "args")})`;
      case "COLLATEEXPR": {
        const arg = this.#print(node.node("arg"), showsImplicit);
        // PostgreSQL 15 has another name for the field.
        const collation = node.number(node.has("collOid") ? "collOid" : "collation");
        return `(${arg} COLLATE ${names.collation(collation)})`;
      }
      case "CASEEXPR":
        return this.#case(node);
      case "ARRAYEXPR":
        if (node.has("elements")) return `ARRAY[${this.#list(node, "elements")}]`;
        return `ARRAY[]::${names.typeName(typeOf(node))}`;
      case "SUBSCRIPTINGREF":
        return this.#subscripts(node, showsImplicit);
      case "ROWEXPR":
        return this.#row(node);
      case "ROWCOMPAREEXPR": {
        const types = ["largs", "rargs"].map((side) => typeOf(node.nodes(side)[0]));
        const operator = operatorName(names, node.oids("opnos")[0], types);
        return `(ROW(${this.#list(node, "largs")}) ${operator} ROW(${this.#list(node, "rargs")}))`;
      }
      case "FIELDSELECT":
        return this.#field(node);
      case "JSONVALUEEXPR":
        return plain(node.node("raw_expr")) + formatClause(node.node("format"));
      default:
        return printJsonNode(names, node, exact);
    }
  }

  /** Some syntax implies `=`, and cannot name its schema. Another operator would then take its place. */
  #requireImplied(node: TreeNode): void {
    const { names } = this;
    if (!names.isForScript) return;
    if (operatorName(names, node.number("opno"), node.nodes("args").map(typeOf)) === "=") return;
    throw new Unprintable("It implies an operator that the default search path does not find");
  }

  #list(node: TreeNode, field: string): string {
    return node.nodes(field).map(this.exact).join(", ");
  }

  #cast(arg: TreeNode, type: number, modifier: number): string {
    // `'a'::varchar(3)` is stored as a cast of a varchar constant, whose own type need not be shown.
    const isLiteral = arg.tag === "CONST" && typeOf(arg) === type && arg.number("consttypmod") < 0;
    const operand = isLiteral ? printConstant(this.names, arg, true) : `(${this.plain(arg)})`;
    return `${operand}::${this.names.typeName(type, modifier)}`;
  }

  #function(node: TreeNode, showsImplicit: boolean): string {
    const [oid, form] = [node.number("funcid"), node.number("funcformat")];
    const args = node.nodes("args");
    if (form === Form.implicitCast && !showsImplicit) return this.plain(args[0]);
    if (form === Form.implicitCast || form === Form.explicitCast) {
      return this.#cast(args[0], typeOf(node), modifierIn(args));
    }
    const special = form === Form.sqlSyntax && this.#sqlSyntax(oid, args);
    if (special) return special;
    const passesArray = node.flag("funcvariadic");
    const name = functionName(this.names, oid, {
      argumentTypes: args.map(typeOf),
      passesArray,
      hasNames: args.some(({ tag }) => tag === "NAMEDARGEXPR"),
    });
    const printed = args.map((arg, index) =>
      (passesArray && index === args.length - 1 ? "VARIADIC " : "") + this.exact(arg)
    );
    return `${name}(${printed.join(", ")})`;
  }

  #sqlSyntax(oid: number, args: readonly TreeNode[]): string | undefined {
    const { names } = this;
    if (oid >= FIRST_UNPINNED_OID) return undefined;
    return inSqlSyntax(names.nameOf(names.row(CatalogOid.proc, oid)), {
      count: args.length,
      print: (index) => this.plain(args[index]),
      keyword: (index) => valueOf(names, args[index]),
      isText: (index) => typeOf(args[index]) === TEXT,
      quote: (name) => names.quote(name),
    });
  }

  #anyOrAll(node: TreeNode): string {
    const [left, right] = node.nodes("args");
    const array = this.names.baseType(typeOf(right));
    if (array.kind !== "array") throw new Unprintable("It has ANY or ALL of a vector type");
    const types = [typeOf(left), array.element.oid];
    const operator = operatorName(this.names, node.number("opno"), types);
    const word = node.flag("useOr") ? "ANY" : "ALL";
    // A written cast of ARRAY[] goes to each element. `varchar IN (...)` would then come back in
    // another form, and a partition's constraint would no longer equal its parent's.
    const hidesCast = this.names.isForScript && node.number("opno") < FIRST_UNPINNED_OID &&
      right.tag === "ARRAYCOERCEEXPR" && right.node("arg").tag === "ARRAYEXPR" &&
      array.element.oid === TEXT;
    return `(${this.exact(left)} ${operator} ${word} (${this.#print(right, !hidesCast)}))`;
  }

  #case(node: TreeNode): string {
    const hasSubject = node.has("arg");
    let text = `${this.#newLine()}CASE`;
    this.#indent += CASE_INDENT;
    if (hasSubject) text += ` ${this.exact(node.node("arg"))}`;
    for (const branch of node.nodes("args")) {
      const test = branch.node("expr");
      // With a subject, each test is stored as a comparison of a placeholder with the value.
      const isComparison = hasSubject && test.tag === "OPEXPR";
      if (isComparison) this.#requireImplied(test);
      text += `${this.#newLine()}WHEN ${this.plain(isComparison ? test.nodes("args")[1] : test)}`;
      text += ` THEN ${this.exact(branch.node("result"))}`;
    }
    text += `${this.#newLine()}ELSE ${this.exact(node.node("defresult"))}`;
    this.#indent -= CASE_INDENT;
    return `${text}${this.#newLine()}END`;
  }

  /** The NUL stands for a newline until {@link deparse} has dropped the spaces before it. */
  #newLine(): string {
    const beyond = this.#indent - INDENT_LIMIT;
    return `\0${" ".repeat(beyond < 0 ? this.#indent : beyond / CASE_INDENT % INDENT_LIMIT)}`;
  }

  #subscripts(node: TreeNode, showsImplicit: boolean): string {
    const container = node.node("refexpr");
    const text = this.#print(container, showsImplicit);
    const lower = node.optionalNodes("reflowerindexpr");
    const bound = (index: TreeNode | null): string => index ? this.plain(index) : "";
    // psql would take a name straight after the colon for one of its variables.
    const colon = this.names.isForScript ? ": " : ":";
    const subscripts = node.optionalNodes("refupperindexpr").map((upper, at) =>
      `[${at < lower.length ? bound(lower[at]) + colon : ""}${bound(upper)}]`
    );
    return (container.tag === "FIELDSELECT" ? text : `(${text})`) + subscripts.join("");
  }

  #row(node: TreeNode): string {
    const type = this.names.type(typeOf(node));
    const args = node.nodes("args");
    // A bare `t.*` would be spread into the fields.
    const field = (arg: TreeNode): string =>
      arg.tag === "VAR" && arg.number("varattno") === 0
        ? `${this.exact(arg)}::${this.names.typeName(typeOf(arg))}`
        : this.exact(arg);
    // The type may have lost or gained fields since the default was made.
    const fields = type.kind === "composite"
      ? type.columns.flatMap((column, at) =>
        !column.type ? [] : at < args.length ? field(args[at]) : "NULL"
      )
      : args.map(field);
    const isCast = node.number("row_format") === Form.explicitCast;
    return `ROW(${fields.join(", ")})${isCast ? `::${this.names.typeName(type.oid)}` : ""}`;
  }

  #field(node: TreeNode): string {
    const arg = node.node("arg");
    const index = node.number("fieldnum") - 1;
    const type = this.names.baseType(typeOf(arg));
    const column = type.kind === "composite" ? type.columns[index] : undefined;
    const name = arg.tag === "ROWEXPR" && arg.has("colnames")
      ? arg.strings("colnames")[index]
      : column && nameOfBytes(column.name);
    if (name === undefined) throw new Unprintable("It selects a field of an anonymous record");
    const isBare = arg.tag === "SUBSCRIPTINGREF" || arg.tag === "FIELDSELECT";
    return `${isBare ? this.exact(arg) : `(${this.exact(arg)})`}.${this.names.quote(name)}`;
  }
}

/** A cast's function that enforces a length or a precision gets that as its second argument. */
function modifierIn([, second, , fourth]: readonly TreeNode[]): number {
  const isModifier = second?.tag === "CONST" && !fourth && typeOf(second) === TypeOid.int4 &&
    !second.flag("constisnull");
  return isModifier ? viewOf(second.bytes("constvalue")).getInt32(0, true) : -1;
}
