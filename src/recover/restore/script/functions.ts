// The functions that triggers, defaults, constraints and indexes call.

import { parseNodeList, parseNodeTree, Unprintable } from "../../../defaults/node_tree.ts";
import { literal } from "../../psql_text.ts";
import type { CatalogRow } from "./catalogs.ts";
import { ownerAndGrants } from "./privileges.ts";
import type { Source } from "./source.ts";
import { dollarQuoted, splitOption } from "./statements.ts";

const MODES: Readonly<Record<string, string>> = { i: "", o: "OUT ", b: "INOUT ", v: "VARIADIC " };
const VOLATILITY: Readonly<Record<string, string>> = { i: "IMMUTABLE", s: "STABLE", v: "VOLATILE" };
const PARALLEL: Readonly<Record<string, string>> = { s: "SAFE", r: "RESTRICTED", u: "UNSAFE" };
/** The settings that are stored as a list of quoted names: `GUC_LIST_QUOTE`. */
const LIST_SETTINGS = /^(search_path|temp_tablespaces|\w+_preload_libraries)$/i;

/** Its qualified name with the types of its arguments. */
export function signatureOf(source: Source, row: CatalogRow): string {
  const types = row.numbers("proargtypes").map((type) => source.names.typeName(type));
  return `${source.qualifiedName(row, "pro")}(${types.join(", ")})`;
}

/** Throws {@link Unprintable} for a body in BEGIN ATOMIC, and for the rarer kinds of function. */
export function createFunction(source: Source, row: CatalogRow): string[] {
  const isPlain = row.text("prokind") === "f" && row.number("prosupport") === 0 &&
    !row.has("protrftypes") && !row.flag("proretset");
  if (!isPlain) throw new Unprintable("It is not a plain function with one result");
  const signature = signatureOf(source, row);
  const language = source.name(source.row("pg_language", row.number("prolang")), "lanname");
  const traits = [
    `LANGUAGE ${language}`,
    VOLATILITY[row.text("provolatile")],
    row.flag("proisstrict") && "STRICT",
    row.flag("prosecdef") && "SECURITY DEFINER",
    row.flag("proleakproof") && "LEAKPROOF",
    `PARALLEL ${PARALLEL[row.text("proparallel")]}`,
    `COST ${row.text("procost")}`,
  ];
  const lines = [
    `CREATE FUNCTION ${source.qualifiedName(row, "pro")}(${parametersOf(source, row).join(", ")})`,
    `RETURNS ${source.names.typeName(row.number("prorettype"))}`,
    traits.filter(Boolean).join(" "),
    ...row.texts("proconfig").map((setting) => setClause(source, setting)),
    `${bodyOf(source, row)};`,
  ];
  const owner = source.names.quote(source.roleName(row.number("proowner")));
  return [
    lines.join("\n  "),
    // With any other owner it would run with the wrong rights, so it must fail without its own.
    ...row.flag("prosecdef") ? [`ALTER FUNCTION ${signature} OWNER TO ${owner};`] : [],
    ...ownerAndGrants(source, "FUNCTION", signature, row),
    ...source.comment(`FUNCTION ${signature}`, "pg_proc", row.oid),
  ];
}

function bodyOf(source: Source, row: CatalogRow): string {
  const library = row.has("probin") ? `${literal(row.text("probin"))}, ` : "";
  if (!row.has("prosqlbody")) return `AS ${library}${dollarQuoted(row.text("prosrc"))}`;
  // RETURN is stored as one query, and BEGIN ATOMIC as a list.
  const stored = row.text("prosqlbody");
  if (!stored.startsWith("{")) throw new Unprintable("Its body is in BEGIN ATOMIC");
  return `RETURN ${source.expression(parseNodeTree(stored).nodes("targetList")[0].node("expr"))}`;
}

function parametersOf(source: Source, row: CatalogRow): string[] {
  const types = row.numbers(row.has("proallargtypes") ? "proallargtypes" : "proargtypes");
  const [modes, names] = [row.texts("proargmodes"), row.texts("proargnames")];
  const defaults = parseNodeList(row.text("proargdefaults"));
  // The defaults are those of the last input parameters.
  let position = defaults.length - row.number("pronargs");
  return types.map((type, index) => {
    const mode = modes[index] ?? "i";
    const value = mode === "o" ? undefined : defaults[position++];
    const name = names[index] ? `${source.names.quote(names[index])} ` : "";
    return MODES[mode] + name + source.names.typeName(type) +
      (value ? ` DEFAULT ${source.expression(value)}` : "");
  });
}

function setClause(source: Source, setting: string): string {
  const [name, value] = splitOption(setting);
  const items = !LIST_SETTINGS.test(name) ? [value] : Array.from(
    value.matchAll(/"((?:[^"]|"")*)"|[^,\s]+/g),
    ([bare, quoted]) =>
      quoted?.replaceAll('""', '"') ?? bare.replace(/[A-Z]/g, (letter) => letter.toLowerCase()),
  );
  return `SET ${source.names.quote(name)} TO ${items.map(literal).join(", ") || "''"}`;
}
