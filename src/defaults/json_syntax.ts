// The SQL/JSON constructors and `IS JSON`, which PostgreSQL has from version 16 on.

import type { CatalogNames } from "./catalog_names.ts";
import { unknownNode } from "./expression_types.ts";
import type { TreeNode } from "./node_tree.ts";

type Print = (node: TreeNode) => string;

/** By `JsonConstructorType`. The gap has aggregates, and from PostgreSQL 19 on a subquery too. */
function constructorsOf(major: number): (string | undefined)[] {
  const gap = Array(major < 19 ? 2 : 3).fill(undefined);
  return [undefined, "JSON_OBJECT", "JSON_ARRAY", ...gap, "JSON", "JSON_SCALAR", "JSON_SERIALIZE"];
}

/** By `JsonValueType` and by `JsonEncoding`. */
const ITEM_TYPES = ["", " OBJECT", " ARRAY", " SCALAR"];
const ENCODINGS = ["", " ENCODING UTF8", " ENCODING UTF16", " ENCODING UTF32"];
/** Of `JsonFormatType`. */
const Format = { default: 0, json: 1, jsonb: 2 } as const;
const JSONB = 3802;

/** Prints a node whose tag starts with `JSON`. */
export function printJsonNode(names: CatalogNames, node: TreeNode, print: Print): string {
  switch (node.tag) {
    case "JSONCONSTRUCTOREXPR":
      return printConstructor(names, node, print);
    case "JSONISPREDICATE":
      return `(${print(node.node("expr"))} IS JSON${node.oneOf("item_type", ITEM_TYPES)}` +
        `${node.flag("unique_keys") ? " WITH UNIQUE KEYS" : ""})`;
    default:
      throw unknownNode(node);
  }
}

export function formatClause(format: TreeNode): string {
  const type = format.number("format_type");
  if (type === Format.default) return "";
  return ` FORMAT ${type === Format.jsonb ? "JSONB" : "JSON"}${
    format.oneOf("encoding", ENCODINGS)
  }`;
}

function printConstructor(names: CatalogNames, node: TreeNode, print: Print): string {
  const name = constructorsOf(names.major)[node.number("type")];
  if (!name) throw unknownNode(node);
  const isObject = name === "JSON_OBJECT";
  const args = node.nodes("args").map((arg, index) =>
    (index === 0 ? "" : isObject && index % 2 === 1 ? " : " : ", ") + print(arg)
  );
  const clauses = [
    isObject && node.flag("absent_on_null") && " ABSENT ON NULL",
    name === "JSON_ARRAY" && !node.flag("absent_on_null") && " NULL ON NULL",
    node.flag("unique") && " WITH UNIQUE KEYS",
    name !== "JSON" && name !== "JSON_SCALAR" && returningClause(names, node.node("returning")),
  ];
  return `${name}(${[...args, ...clauses.filter(Boolean)].join("")})`;
}

function returningClause(names: CatalogNames, returning: TreeNode): string {
  const type = returning.number("typid");
  const format = returning.node("format");
  const isUsual = format.number("format_type") === (type === JSONB ? Format.jsonb : Format.json);
  const typeName = names.typeName(type, returning.number("typmod"));
  return ` RETURNING ${typeName}${isUsual ? "" : formatClause(format)}`;
}
