// Writes the psql script that brings the tables back. It is in the database's encoding, as a dump is.

import { usageError } from "../../base/errors.ts";
import { printable } from "../../base/wording.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import { withUsualMoney } from "../../catalog/monetary.ts";
import { readClassRow } from "../../catalog/rows.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { bytesOfName, nameOfBytes } from "../../catalog/sql_names.ts";
import { CatalogOid } from "../../catalog/system_catalogs.ts";
import { describeTarget } from "../../restore/target.ts";
import { SQL_ASCII, UTF8 } from "../../values/charsets.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { COPY_TEXT } from "../copy_text.ts";
import { beginScript, commentText, psqlCommand } from "../psql_text.ts";
import type { Write } from "../undo/lost_rows.ts";
import type { RestoredTables } from "./restored_tables.ts";
import { RowLines } from "./row_lines.ts";
import { RECOVERED_CATALOGS } from "./script/catalogs.ts";
import { planRows } from "./script/data_only.ts";
import { planCopies, planDefinitions } from "./script/definitions.ts";
import { COMMON } from "./script/procedures.ts";
import { Source } from "./script/source.ts";

export { RECOVERED_CATALOGS };

export interface ScriptOptions {
  /** Put the rows into the tables that exist. */
  readonly dataOnly?: boolean;
  /** Create copies in this schema. */
  readonly into?: string;
}

const MAX_NAME_BYTES = 63;
/** If a database has no more sequences than this, all are fetched with the tables. */
const FEW_SEQUENCES = 32;
/** PostgreSQL keeps at least so much of a table's name in that of its sequence. */
const KEPT_NAME_BYTES = 29;

const SETTINGS = `SET LOCAL default_tablespace = '';
SET LOCAL transform_null_equals = off;
SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = warning;
`;

/**
 * The relations that a script for these heaps will probably read besides: catalogs and sequences.
 * Fetching one later would mean going through a packed backup again.
 */
export function relationsForScript(
  mirror: Mirror,
  database: number,
  heaps: readonly number[],
): number[] {
  const view = mirror.view(database);
  const sequences = [];
  for (const row of view.allRows(CatalogOid.class)) {
    const relation = readClassRow(row, view.layout);
    if (relation.kind === "S" && relation.persistence === "p") sequences.push(relation);
  }
  const family = new Set(heaps);
  for (const oid of family) for (const parent of view.parentsOf(oid)) family.add(parent);
  const prefixes = Array.from(
    family,
    (oid) => `${nameOfBytes(view.relation(oid)!.name)}_`.slice(0, KEPT_NAME_BYTES),
  );
  const likely = sequences.length <= FEW_SEQUENCES ? sequences : sequences.filter(({ name }) => {
    const text = nameOfBytes(name);
    return prefixes.some((prefix) => text.startsWith(prefix));
  });
  return [...RECOVERED_CATALOGS, ...likely.map(({ oid }) => oid)];
}

/** A table whose values are printed as the script's settings read them. */
export function shapeForScript(table: TableShape): TableShape {
  const columns = table.columns.map((column) =>
    column.type ? { ...column, type: withUsualMoney(column.type) } : column
  );
  return { ...table, columns };
}

/**
 * Returns a sentence for each part of the tables that the script does not bring back.
 * {@link RECOVERED_CATALOGS} must have been recovered with the tables.
 */
export async function writeScript(
  restored: RestoredTables,
  write: Write,
  { dataOnly, into }: ScriptOptions,
): Promise<string[]> {
  const { recovery, tables } = restored;
  const { name, encoding } = recovery.database;
  const source = new Source(recovery);
  const plan = into !== undefined
    ? planCopies(source, tables, schemaName(into, encoding))
    : await (dataOnly ? planRows : planDefinitions)(source, tables);
  const omissions = Array.from(
    source.omissions,
    (text) => printable(nameForMessage(bytesOfName(text), encoding)),
  );
  const heading = [
    `Tables of database ${printable(name)} as they were ${describeTarget(recovery.search.target)}.`,
    "",
    `Run it with ${psqlCommand(name)}. It is one transaction.`,
    ...plan.purpose,
    ...omissions.length > 0 ? ["", "Not restored:", ...omissions.map((text) => `  ${text}.`)] : [],
  ];
  const lines = new RowLines(COPY_TEXT, write);
  const { out } = lines;
  const add = (statements: readonly string[]): void => {
    for (const statement of statements) out.ascii(`${statement}\n`);
  };
  add(heading.map((line) => `--${line && " "}${commentText(line, encoding)}`));
  add([
    "",
    "-- Without the \\endif at its end, psql reports that the script was cut short.",
    "\\if true",
    beginScript(source.major, encoding) + SETTINGS + COMMON + plan.procedures,
    "SET LOCAL search_path = pg_catalog, public, pg_temp;",
    "\\set SHOW_CONTEXT never",
    databaseCheck(recovery.database.oid, name),
  ]);
  add(plan.beforeRows);
  for (const table of restored.heaps) {
    const text = restored.textOf(table);
    const { name, computed } = plan.destinationOf(table);
    const columns = text.columns.filter((column) => !computed.includes(nameOfBytes(column.name)));
    const list = columns.map((column) => source.names.quote(nameOfBytes(column.name))).join(", ");
    add(["", `COPY ${name}${list && ` (${list})`} FROM stdin;`]);
    for await (const entries of restored.rows(table)) lines.add(entries, text, columns);
    add(["\\."]);
  }
  add(["", ...plan.afterRows, "", "CALL pg_temp.restore_finish();"]);
  add(["\\unset QUIET", "\\set SHOW_CONTEXT errors", "COMMIT;", "\\endif"]);
  lines.flush();
  return omissions;
}

/** The name that `--into` gives, with one character for each byte. */
function schemaName(name: string, encoding: number): string {
  const bytes = new TextEncoder().encode(name);
  if (bytes.length !== name.length && encoding !== UTF8 && encoding !== SQL_ASCII) {
    throw usageError(
      "The script is in the database's encoding, which is not UTF-8",
      "Give --into a name in ASCII",
    );
  }
  if (bytes.length === 0 || bytes.length > MAX_NAME_BYTES || name.startsWith("pg_")) {
    throw usageError(
      `No schema can have the name "${printable(name)}"`,
      `Give --into a name of 1 to ${MAX_NAME_BYTES} bytes that does not start with pg_`,
    );
  }
  return nameOfBytes(bytes);
}

/** Another database is a good place to rehearse, but it is also where psql lands without -d. */
function databaseCheck(oid: number, name: string): string {
  // A dropped database comes back under its name, with another OID. Only a plain name is safe here.
  const hasOtherName = /^[\w -]+$/.test(name) ? ` AND current_database() <> '${name}'` : "";
  return `DO $$ BEGIN
  IF (SELECT oid FROM pg_database WHERE datname = current_database()) <> ${oid}${hasOtherName} THEN
    RAISE WARNING 'This is database %, which is not the one that the tables came from', current_database();
  END IF;
END $$;`;
}
