// The type of an expression's result.

import { TypeOid } from "../catalog/sql_names.ts";
import { type TreeNode, Unprintable } from "./node_tree.ts";

/** By a node's tag, the field that has its type. */
const TYPE_FIELDS: ReadonlyMap<string, string> = new Map(Object.entries({
  CONST: "consttype",
  VAR: "vartype",
  PARAM: "paramtype",
  COERCETODOMAINVALUE: "typeId",
  FUNCEXPR: "funcresulttype",
  OPEXPR: "opresulttype",
  DISTINCTEXPR: "opresulttype",
  NULLIFEXPR: "opresulttype",
  RELABELTYPE: "resulttype",
  COERCEVIAIO: "resulttype",
  ARRAYCOERCEEXPR: "resulttype",
  CONVERTROWTYPEEXPR: "resulttype",
  COERCETODOMAIN: "resulttype",
  FIELDSELECT: "resulttype",
  CASEEXPR: "casetype",
  CASETESTEXPR: "typeId",
  ARRAYEXPR: "array_typeid",
  ROWEXPR: "row_typeid",
  COALESCEEXPR: "coalescetype",
  MINMAXEXPR: "minmaxtype",
  SQLVALUEFUNCTION: "type",
  SUBSCRIPTINGREF: "refrestype",
}));

const PREDICATES: readonly string[] = [
  "BOOLEXPR",
  "SCALARARRAYOPEXPR",
  "ROWCOMPAREEXPR",
  "NULLTEST",
  "BOOLEANTEST",
  "JSONISPREDICATE",
];

/** Of `SubLinkType`. */
export const SubLink = { exists: 0, all: 1, any: 2, expression: 4 } as const;

export function typeOf(node: TreeNode): number {
  const { tag } = node;
  if (tag === "COLLATEEXPR" || tag === "NAMEDARGEXPR") return typeOf(node.node("arg"));
  if (tag === "JSONCONSTRUCTOREXPR") return node.node("returning").number("typid");
  if (tag === "SUBLINK" && node.number("subLinkType") <= SubLink.expression) {
    if (node.number("subLinkType") !== SubLink.expression) return TypeOid.bool;
    return typeOf(node.node("subselect").nodes("targetList")[0].node("expr"));
  }
  if (PREDICATES.includes(tag)) return TypeOid.bool;
  const field = TYPE_FIELDS.get(tag);
  if (!field) throw unknownNode(node);
  return node.number(field);
}

export function unknownNode({ tag }: TreeNode): Unprintable {
  return new Unprintable(`It has an expression of the kind ${tag}, which walsieve does not print`);
}
