// Writes the psql script. The rows go into temporary tables, and then one call checks and applies them.
//
// Text here has one character for each byte, and the script is in the database's encoding, as a dump is.
// So no value depends on a conversion.

import { ByteWriter } from "../../base/byte_writer.ts";
import { printable } from "../../base/wording.ts";
import type { Column, DataType } from "../../catalog/shape.ts";
import { formatType, nameOfBytes } from "../../catalog/sql_names.ts";
import type { Database } from "../../classify/classified_batch.ts";
import { nameForMessage } from "../../values/encoding.ts";
import type { ClusterInfo } from "../../wal/page.ts";
import { beginScript, commentText, CONTROL, escaped, literal, psqlCommand } from "../psql_text.ts";
import { flushIfFull, type Write } from "./lost_rows.ts";
import type { Plan } from "./plan.ts";
import {
  fieldsOf,
  isUnknown,
  NULL_FIELD,
  REMEDIES,
  type Remedy,
  remedyOf,
  type RowChange,
} from "./row_log.ts";
import { LINES } from "./row_places.ts";
import type { TableRows } from "./table_rows.ts";
import { APPLY } from "./sql/apply.ts";
import { CONSTRAINTS } from "./sql/constraints.ts";
import { FINDING } from "./sql/finding.ts";
import { QUERIES } from "./sql/queries.ts";

export interface ScriptOptions {
  readonly cluster: ClusterInfo;
  readonly database: Database;
  /** The last transaction that is undone, and the youngest xid in any of them. */
  readonly commitXid: number;
  readonly lastXid: number;
  readonly skipsConflicts: boolean;
  /** Lines for the comment at the top, with no control characters. */
  readonly summary: readonly string[];
}

const MAX_NAMED_CONFLICTS = 100;

const INTRODUCTION = `-- It is one transaction, and does all of its work or none.
-- First come the rows, which are copied into temporary tables. Then come the procedures, which are the
-- same in every such script. The last statement locks the tables against writers, checks that the rows
-- are as the mistake left them, and takes the changes back with the tables' triggers and rules off.
`;

const SETTINGS = `SET LOCAL default_statistics_target = 10;
SET LOCAL work_mem = '64MB';
`;

const TABLES = `
-- For each table: where its rows are staged, its OID and name, the first transaction that changed it,
-- whether the WAL lacks long values, and how many rows are to be inserted, updated and deleted.
CREATE TEMP TABLE undo_tables (stage text, rel regclass, schema_name text, table_name text, first_xid xid,
  lacks_long_values bool, inserts bigint, updates bigint, deletes bigint, key_numbers int2[]) ON COMMIT DROP;
CREATE TEMP TABLE undo_columns (stage text, number int2, name text, type oid, modifier int,
  is_always_known bool) ON COMMIT DROP;

-- In a staged row, old_N is what column N had before the mistake, and new_N is what the mistake left.
-- "unknown" lists the columns that keep their present value, or get their default in an insert.
-- Each line of data starts like a comment, so that psql ignores it if its COPY could not start.
SET LOCAL search_path = pg_catalog, public, pg_temp;
`;

export function writeScript({ tables }: Plan, options: ScriptOptions, write: Write): void {
  const { cluster, database, lastXid, skipsConflicts, summary } = options;
  const out = new ByteWriter();
  for (const line of summary) {
    out.ascii(`--${line && " "}${commentText(line, database.encoding)}\n`);
  }
  if (tables.length === 0) return write(out.written());
  out.ascii(`--
-- Run it with ${psqlCommand(database.name)}
${INTRODUCTION}
${beginScript(cluster.major, database.encoding)}${SETTINGS}${serverCheck(options)}${TABLES}`);
  for (const [index, table] of tables.entries()) {
    const stage = `pg_temp.undo_${index + 1}`;
    out.ascii(declaration(table, stage, cluster.major));
    for (const remedy of REMEDIES) writeRows(table, stage, remedy, out, write);
  }
  out.ascii(`
SET LOCAL search_path = pg_catalog, pg_temp;
${QUERIES}${FINDING}${CONSTRAINTS}${APPLY}
\\unset QUIET
\\set SHOW_CONTEXT never
CALL pg_temp.undo(last_xid => '${lastXid}', skip_conflicts => ${skipsConflicts}, \
name_at_most => ${MAX_NAMED_CONFLICTS},
  lock_patience => '1 min');
COMMIT;
`);
  write(out.written());
}

/** A copy of the cluster passes, if it was restored to a point after the mistake. */
function serverCheck({ cluster, database, commitXid }: ScriptOptions): string {
  return `
DO $$
DECLARE
  own_xid bigint := pg_current_xact_id()::text;
  distance int := age('${commitXid}'::xid);
BEGIN
  IF (SELECT system_identifier FROM pg_control_system()) <> ${
    BigInt.asIntN(64, cluster.systemId)
  } THEN
    RAISE 'This script is for another cluster'
      USING HINT = 'Run it on the cluster whose system identifier is ${cluster.systemId}, or on a physical copy.';
  END IF;
  IF (SELECT oid FROM pg_database WHERE datname = current_database()) <> ${database.oid} THEN
    RAISE 'This script is for database %, not %',
      coalesce((SELECT datname::text FROM pg_database WHERE oid = ${database.oid}), '${database.oid}'), current_database();
  END IF;
  IF distance <= 0 OR pg_xact_status((own_xid - distance)::text::xid8) <> 'committed' THEN
    RAISE 'Transaction ${commitXid} has not committed on this server'
      USING HINT = 'A copy to rehearse on must be from after the mistake.';
  END IF;
END $$;
`;
}

function declaration(table: TableRows, stage: string, major: number): string {
  const { target: { table: { oid, schema, name, encoding }, columns }, rows, firstXid } = table;
  const { counts, unknownColumns } = rows;
  const shown = (bytes: Uint8Array): string => nameInComment(bytes, encoding);
  const pairs = columns.map((column) => {
    const type = stagedType(column, major);
    return `  old_${column.id} ${type}, new_${column.id} ${type}, -- ${shown(column.name)}\n`;
  });
  const described = columns.map(({ id, name, type, typeModifier }, index) =>
    `  ('${stage}', ${id}, ${literal(nameOfBytes(name))}, ${type!.oid}, ${typeModifier}, ` +
    `${!unknownColumns.has(index)})`
  );
  return `
-- Table ${shown(schema)}.${shown(name)}
INSERT INTO pg_temp.undo_tables VALUES ('${stage}', ${oid}, ${literal(nameOfBytes(schema))}, ${
    literal(nameOfBytes(name))
  }, \
'${firstXid}', ${table.lacksLongValues}, ${counts.insert}, ${counts.update}, ${counts.delete});
${columns.length > 0 ? `INSERT INTO pg_temp.undo_columns VALUES\n${described.join(",\n")};` : ""}
CREATE TEMP TABLE ${stage} (
${pairs.join("")}  action text, unknown int2[], file oid, at tid
) ON COMMIT DROP;
`;
}

function writeRows(
  { target, rows, needsCtids }: TableRows,
  stage: string,
  remedy: Remedy,
  out: ByteWriter,
  write: Write,
): void {
  if (rows.counts[remedy] === 0) return;
  const namesOf = (side: string): string[] => target.columns.map(({ id }) => `${side}_${id}`);
  const hasUnknown = rows.unknownColumns.size > 0;
  const hasCtids = needsCtids && remedy === "update";
  const names = [
    "action",
    ...remedy === "delete" ? [] : namesOf("old"),
    ...remedy === "insert" ? [] : namesOf("new"),
    ...hasUnknown ? ["unknown"] : [],
    ...hasCtids ? ["file", "at"] : [],
  ];
  const action = `--${remedy}`;
  out.ascii(`COPY ${stage} (${names.join(", ")}) FROM stdin;\n`);
  rows.forEach((change) => {
    if (remedyOf(change) !== remedy) return;
    out.ascii(action);
    if (change.hasUnknown) writeWithUnknown(change, target.columns, out);
    else {
      if (change.old) out.append(change.old);
      if (change.new) out.append(change.new);
      if (hasUnknown) out.ascii(`\t${NULL_FIELD}`);
    }
    if (hasCtids) {
      const { file, newCtid } = change.place;
      const ctid = `(${Math.floor(newCtid / LINES)},${newCtid % LINES})`;
      out.ascii(`\t${file}\t${change.hasUnknown && newCtid !== 0 ? ctid : NULL_FIELD}`);
    }
    out.ascii("\n");
    flushIfFull(out, write);
  });
  out.ascii("\\.\n");
}

function writeWithUnknown(
  change: RowChange,
  columns: readonly { id: number }[],
  out: ByteWriter,
): void {
  const unknown = new Set<number>();
  for (const row of [change.old, change.new]) {
    for (const [index, field] of row ? fieldsOf(row).entries() : []) {
      out.ascii("\t");
      if (isUnknown(field)) {
        out.ascii(NULL_FIELD);
        unknown.add(columns[index].id);
      } else out.append(field);
    }
  }
  out.ascii(`\t{${[...unknown].join(",")}}`);
}

/** A domain's constraints would refuse the NULL of a side that a row does not have. */
function stagedType({ type, typeModifier }: Column, major: number): string {
  const baseOf = (each: DataType): DataType => each.kind === "domain" ? baseOf(each.base) : each;
  // A quoted name keeps to its line.
  return formatType(baseOf(type!), typeModifier, major).replace(
    /"(?:[^"]|"")*"/g,
    (name) => CONTROL.test(name) ? `U&${escaped(name, (code) => `\\00${code}`)}` : name,
  );
}

function nameInComment(name: Uint8Array, encoding: number): string {
  return commentText(printable(nameForMessage(name, encoding)), encoding);
}
