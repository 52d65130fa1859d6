// The simplest consumer of lines: rows by table name and `id`, and no knowledge of DDL.

import assert from "node:assert/strict";
import type { Cluster } from "../../tools/postgres/cluster.ts";

type Row = Record<string, string>;

export class Consumer {
  /** A row has no entry for NULL. */
  readonly tables = new Map<string, Map<string, Row>>();
  /** The row that the last `replace` line took out. */
  #replaced: Row | undefined;

  /** It fails on a row that comes twice, and on a change to one that never came. */
  constructor(format: string, text: string) {
    for (const line of text.split("\n").slice(0, -1)) {
      if (format === "wal2json") this.#json(line);
      else this.#deltaflood(line);
    }
  }

  /** Each table that has rows, as sorted lines. */
  get contents() {
    return contentsOf(
      [...this.tables].flatMap(([name, rows]) =>
        Array.from(rows.values(), (row) => [name, row] as const)
      ),
    );
  }

  #deltaflood(line: string) {
    const fields = line.split("\t");
    const pairs = fields.flatMap((name, at) => at % 2 ? [] : [[name, fields[at + 1]]]);
    const { _table, _qualified_table, _xid, _action, _unchanged, ...row } = Object.fromEntries(
      pairs,
    );
    const rows = this.#rowsOf(_qualified_table ?? _table);
    if (_action === "truncate") rows.clear();
    else if (_action === "insert") put(rows, row, line);
    else if (_action === "delete") take(rows, row.id, line);
    else if (_action === "replace") this.#replaced = take(rows, row.id, line);
    else {
      const old = this.#replaced ?? take(rows, row.id, line);
      this.#replaced = undefined;
      for (const name of _unchanged?.split(",") ?? []) row[name] = old[name];
      put(rows, row, line);
    }
  }

  #json(line: string) {
    const object = JSON.parse(line);
    for (const change of object.change?.map(inVersion2) ?? [object]) this.#change(change, line);
  }

  #change({ action, schema, table, columns, identity }, line: string) {
    if (!table) return;
    const rows = this.#rowsOf(`${schema}.${table}`);
    if (action === "T") return rows.clear();
    const id = identity?.find(({ name }: Row) => name === "id").value;
    const row = action === "I" ? {} : take(rows, `${id}`, line);
    if (action === "D") return;
    for (const { name, value } of columns) {
      if (value === null) delete row[name];
      else row[name] = `${value}`;
    }
    put(rows, row, line);
  }

  #rowsOf(name: string) {
    if (!this.tables.has(name)) this.tables.set(name, new Map());
    return this.tables.get(name)!;
  }
}

function inVersion2({ kind, schema, table, columnnames, columnvalues, oldkeys }) {
  const pairs = (names?: string[], values?: unknown[]) =>
    names?.map((name, index) => ({ name, value: values![index] }));
  const identity = pairs(oldkeys?.keynames, oldkeys?.keyvalues);
  const columns = pairs(columnnames, columnvalues);
  return { action: kind[0].toUpperCase(), schema, table, columns, identity };
}

function put(rows: Map<string, Row>, row: Row, line: string) {
  assert(!rows.has(row.id), `The row is there already: ${line.slice(0, 200)}`);
  rows.set(row.id, row);
}

function take(rows: Map<string, Row>, id: string, line: string) {
  const row = rows.get(id);
  assert(row, `There is no such row: ${line.slice(0, 200)}`);
  rows.delete(id);
  return row;
}

/** Long values are cut to their ends, so that a failure can be read. */
function contentsOf(rows: (readonly [string, Row])[]) {
  const short = (value: string) =>
    value.length > 40 ? `${value.slice(0, 12)}…${value.length}…${value.slice(-12)}` : value;
  const text = (row: Row) =>
    Object.entries(row).map(([name, value]) => `${name}=${short(value)}`).sort().join(" ");
  return rows.map(([table, row]) => `${table}: ${text(row)}`).sort();
}

/**
 * The rows that `SELECT` gives, each under the name of the table that stores it.
 *
 * @param names Names without a schema. Without them, every table.
 */
export async function selected(cluster: Cluster, hasSchemas: boolean, names?: string[]) {
  const name = hasSchemas ? "c.relnamespace::regnamespace || '.' || c.relname" : "c.relname";
  const text = await cluster.sql(`
    SELECT format($$SELECT json_build_array(${name}, (SELECT json_object_agg(key, value)
        FROM jsonb_each_text(to_jsonb(t)) WHERE value IS NOT NULL))
      FROM ONLY %s t JOIN pg_class c ON c.oid = t.tableoid$$, oid::regclass)
    FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'm') AND relpersistence = 'p' AND relispopulated
      AND ${
    names
      ? `oid IN (WITH RECURSIVE below AS (SELECT oid FROM pg_class WHERE relname = ANY ('{${names}}')
        UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = oid) TABLE below)`
      : "true"
  } \\gexec`);
  return contentsOf(text.split("\n").filter(Boolean).map((line) => JSON.parse(line)));
}
