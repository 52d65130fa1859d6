// Reading lines of the json format, as docs/reference/json.md tells a consumer to.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { ensureProgram } from "../../tools/ensure_program.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";

// deno-lint-ignore no-explicit-any
export type Row = Record<string, any>;

export interface Line {
  op: string;
  database: string;
  schema: string;
  table: string;
  partition_schema?: string;
  partition?: string;
  xid: number | null;
  lsn: string;
  time: string;
  position: string;
  key: Row | null;
  before: Row | null;
  after: Row | null;
  unchanged: string[];
  message?: Row;
  exact?: Row;
}

/** Fails unless the output is UTF-8, every line is JSON, and the positions rise. */
export function linesOf(output: Uint8Array | string): Line[] {
  const text = typeof output === "string"
    ? output
    : new TextDecoder("utf-8", { fatal: true }).decode(output);
  assert(text === "" || text.endsWith("\n"));
  const lines: Line[] = text.split("\n").slice(0, -1).map((line) => JSON.parse(line));
  for (const [index, { position }] of lines.entries()) {
    assert.match(position, /^[\dA-F]{16}-[\dA-F]{16}-[\dA-F]{10}$/);
    const last = lines[index - 1]?.position ?? "";
    assert(last < position, `Position ${position} comes after ${last}`);
  }
  return lines;
}

export async function jq(...args: string[]) {
  return (await run(await ensureProgram("jq"), args)).stdout;
}

/** The rows that a consumer holds. It fails on a row that comes twice, or never came. */
export function tablesAfter(lines: readonly Line[]): Map<string, Row[]> {
  const tables = new Map<string, Row[]>();
  for (const line of lines) {
    const { op, schema, table, partition_schema, partition, key, before, after, unchanged } = line;
    if (op === "schema" || op === "message") continue;
    const name = `${schema}.${table}${partition ? `/${partition_schema}.${partition}` : ""}`;
    if (op === "truncate" || !tables.has(name)) tables.set(name, []);
    const rows = tables.get(name)!;
    const indexOf = (wanted: Row) =>
      rows.findIndex((row) =>
        Object.entries(wanted).every(([column, value]) =>
          isDeepStrictEqual(row[column] ?? null, value)
        )
      );
    let old: Row = {};
    if (op === "update" || op === "delete") {
      const index = indexOf((key ?? before)!);
      assert(index >= 0, `There is no such row: ${line.position}`);
      [old] = rows.splice(index, 1);
    } else if (key) assert(indexOf(key) < 0, `The row is there already: ${line.position}`);
    if (after) {
      rows.push({ ...after, ...Object.fromEntries(unchanged.map((name) => [name, old[name]])) });
    }
  }
  return tables;
}

/** The same as sorted lines. */
export function applied(lines: readonly Line[]): string[] {
  return [...tablesAfter(lines)].flatMap(([name, rows]) => rows.map((row) => rowText(name, row)))
    .sort();
}

/** What {@link applied} should give: every table's rows, as `to_jsonb` has them. */
export async function selected(cluster: Cluster): Promise<string[]> {
  const text = await cluster.sql(`
    SELECT format('SELECT jsonb_build_array(%L, to_jsonb(whole_row)) FROM ONLY %s whole_row',
      concat(root.relnamespace::regnamespace || '.' || root.relname || '/',
        c.relnamespace::regnamespace, '.', c.relname), c.oid::regclass)
    FROM pg_class c LEFT JOIN pg_class root ON root.oid = pg_partition_root(c.oid)
    WHERE c.oid >= 16384 AND c.relkind IN ('r', 'm') AND c.relpersistence = 'p' AND c.relispopulated \\gexec`);
  return text.split("\n").filter(Boolean).map((line) =>
    rowText(...JSON.parse(line) as [string, Row])
  ).sort();
}

/** A column that was added after a row was printed counts as NULL. Long values are hashed. */
function rowText(table: string, row: Row) {
  const short = (json: string) =>
    json.length > 40 ? createHash("md5").update(json).digest("hex") : json;
  const values = Object.entries(row).filter(([, value]) => value !== null)
    .map(([name, value]) => `${name}=${short(JSON.stringify(value))}`);
  return `${table}: ${values.sort().join(" ")}`;
}
