// The type of an expression's result.

import { TypeOid } from "../catalog/sql_names.ts";
import { type TreeNode, Unprintable } from "./node_tree.ts";

/** By a node's tag, the field that has its type. */
const TYPE_FIELDS: ReadonlyMap<string, string> = new Map(Object.entries({
  CONST: "consttype",
  VAR: "vartype",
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

export function typeOf(node: TreeNode): number {
  const { tag } = node;
  if (tag === "COLLATEEXPR" || tag === "NAMEDARGEXPR") return typeOf(node.node("arg"));
  if (tag === "JSONCONSTRUCTOREXPR") return node.node("returning").number("typid");
  if (PREDICATES.includes(tag)) return TypeOid.bool;
  const field = TYPE_FIELDS.get(tag);
  if (!field) throw unknownNode(node);
  return node.number(field);
}

export function unknownNode({ tag }: TreeNode): Unprintable {
  if (tag === "SUBLINK") return new Unprintable("It has a subquery, which walsieve does not print");
  return new Unprintable(`It has an expression of the kind ${tag}, which walsieve does not print`);
}
