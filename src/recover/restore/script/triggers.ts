// Triggers and row security. Both come after the rows, so that neither acts on those.

import { Buffer } from "node:buffer";
import { CatalogOid } from "../../../catalog/system_catalogs.ts";
import { literal } from "../../psql_text.ts";
import type { CatalogRow } from "./catalogs.ts";
import { deferral } from "./indexes.ts";
import type { Prerequisites } from "./prerequisites.ts";
import type { Source } from "./source.ts";
import { attempt, attemptUnless } from "./statements.ts";
import type { Table } from "./table.ts";

/** Bits of `tgtype`. */
const Type = { row: 1, before: 2, insert: 4, delete: 8, update: 16, truncate: 32 } as const;
const STATES: Readonly<Record<string, string>> = {
  O: "ENABLE",
  D: "DISABLE",
  R: "ENABLE REPLICA",
  A: "ENABLE ALWAYS",
};
const COMMANDS: Readonly<Record<string, string>> = {
  "*": "ALL",
  r: "SELECT",
  a: "INSERT",
  w: "UPDATE",
  d: "DELETE",
};

/** A partition gets its parent's triggers from the server. */
export function createTriggers(
  source: Source,
  table: Table,
  prerequisites: Prerequisites,
): string[] {
  return triggersOf(source, table).filter((row) => row.number("tgparentid") === 0).flatMap(
    (row) => {
      const object = `${source.name(row, "tgname")} ON ${table.name}`;
      return source.orOmit(`Trigger ${source.name(row, "tgname")} of ${table.name}`, () => {
        const statements = [
          definitionOf(source, table, row),
          ...source.comment(`TRIGGER ${object}`, "pg_trigger", row.oid),
        ];
        const isCertain = prerequisites.provideFor("pg_trigger", row.oid);
        return attemptUnless(isCertain && table.lostColumns.size === 0, statements);
      }) ?? [];
    },
  );
}

/** Enables or disables triggers, once every partition has those of its parent. */
export function triggerStates(source: Source, table: Table): string[] {
  return triggersOf(source, table).flatMap((row) => {
    const [state, parent] = [row.text("tgenabled"), row.number("tgparentid")];
    const isUsual = state === "O" &&
      (parent === 0 || source.row("pg_trigger", parent).text("tgenabled") === "O");
    const name = source.name(row, "tgname");
    return isUsual
      ? []
      : attempt([`ALTER TABLE ONLY ${table.name} ${STATES[state]} TRIGGER ${name};`]);
  });
}

/** A policy that is left out must never let anyone see more than before. */
export function rowSecurity(source: Source, table: Table, prerequisites: Prerequisites): string[] {
  const rows = source.catalogs.where("pg_policy", "polrelid", table.oid);
  const policies = rows.map((row) => {
    const what = `Policy ${source.name(row, "polname")} of ${table.name}`;
    const statements = source.orOmit(what, () => createPolicy(source, table, row));
    if (statements) prerequisites.provideFor("pg_policy", row.oid);
    return { isRestrictive: !row.flag("polpermissive"), statements };
  });
  const switches = [
    table.row.flag("relrowsecurity") && "ENABLE",
    table.row.flag("relforcerowsecurity") && "FORCE",
  ].flatMap((word) => word ? `ALTER TABLE ${table.name} ${word} ROW LEVEL SECURITY;` : []);
  const restrictive = policies.filter(({ isRestrictive }) => isRestrictive);
  if (restrictive.some(({ statements }) => !statements)) {
    source.omissions.add(
      `All other policies of ${table.name}. Without the restrictive one they would allow too much`,
    );
    return switches;
  }
  const printed = policies.map(({ statements }) => statements ?? []);
  return [
    ...switches,
    ...restrictive.length > 0 ? attempt(printed.flat()) : printed.flatMap(attempt),
  ];
}

function triggersOf(source: Source, { oid }: Table): CatalogRow[] {
  return source.catalogs.where("pg_trigger", "tgrelid", oid)
    .filter((row) => !row.flag("tgisinternal"));
}

function definitionOf(source: Source, table: Table, row: CatalogRow): string {
  const type = row.number("tgtype");
  const columns = source.columnList(table.oid, row.numbers("tgattr"));
  const events = [
    type & Type.insert && "INSERT",
    type & Type.delete && "DELETE",
    type & Type.update && `UPDATE${columns && ` OF ${columns}`}`,
    type & Type.truncate && "TRUNCATE",
  ];
  const transitions = [
    row.has("tgoldtable") ? ` OLD TABLE AS ${source.name(row, "tgoldtable")}` : "",
    row.has("tgnewtable") ? ` NEW TABLE AS ${source.name(row, "tgnewtable")}` : "",
  ].join("");
  const other = row.number("tgconstrrelid");
  const condition = row.has("tgqual")
    ? ` WHEN (${source.expression(row.text("tgqual"), table.oid, ["old", "new"])})`
    : "";
  // Each argument ends with a zero byte.
  const args = Buffer.from(row.text("tgargs").slice(2), "hex").toString("latin1").split("\0")
    .slice(0, -1).map(literal);
  return `CREATE ${row.number("tgconstraint") ? "CONSTRAINT " : ""}TRIGGER ` +
    `${source.name(row, "tgname")} ${type & Type.before ? "BEFORE" : "AFTER"} ` +
    `${events.filter(Boolean).join(" OR ")} ON ${table.name}` +
    (other ? ` FROM ${source.relationName(other)}` : "") + deferral(row, "tg") +
    (transitions && ` REFERENCING${transitions}`) +
    `\n  FOR EACH ${type & Type.row ? "ROW" : "STATEMENT"}${condition} EXECUTE FUNCTION ` +
    `${source.mirroredName(CatalogOid.proc, row.number("tgfoid"))}(${args.join(", ")});`;
}

function createPolicy(source: Source, table: Table, row: CatalogRow): string[] {
  const object = `POLICY ${source.name(row, "polname")} ON ${table.name}`;
  const roles = row.numbers("polroles")
    .map((oid) => oid === 0 ? "PUBLIC" : source.names.quote(source.roleName(oid)));
  const condition = (words: string, column: string): string =>
    row.has(column) ? `\n  ${words} (${source.expression(row.text(column), table.oid)})` : "";
  return [
    `CREATE ${object}${row.flag("polpermissive") ? "" : " AS RESTRICTIVE"} ` +
    `FOR ${COMMANDS[row.text("polcmd")]} TO ${roles.join(", ")}` +
    `${condition("USING", "polqual")}${condition("WITH CHECK", "polwithcheck")};`,
    ...source.comment(object, "pg_policy", row.oid),
  ];
}
