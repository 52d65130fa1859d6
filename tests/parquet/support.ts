// Reads a lake with DuckDB, by the very queries of docs/reference/parquet.md.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { duckdb, duckdbResults } from "../../tools/duckdb.ts";
import { read } from "../support/sources.ts";

const [, LOG, KEYED, KEYLESS, LAST_BY_ID] = Array.from(
  read("docs/reference/parquet.md").matchAll(/```sql\n([^`]*);\n```/g),
  ([, sql]) => sql,
);

export const QUERIES = { keyed: KEYED, keyless: KEYLESS, lastById: LAST_BY_ID };

/** A table's folder and time, and the query for its state. */
export interface Question {
  readonly folder: string;
  readonly query: keyof typeof QUERIES;
  readonly moment?: string;
  /** What to select from the state. The default is each column as text. */
  readonly select?: string;
}

export type Row = Record<string, string | null>;

export function literal(text: string) {
  return `'${text.replaceAll("'", "''")}'`;
}

export function tableFolder(lake: string, table: string, database = "postgres") {
  return `${lake}/pg_database=${database}/pg_schema=public/pg_table=${table}`;
}

export function statesOf(questions: readonly Question[]) {
  const script = questions.map(({ folder, query, moment = "infinity", select }) => `
    SET VARIABLE folder = ${literal(folder)};
    SET VARIABLE moment = TIMESTAMPTZ ${literal(moment)};
    ${LOG};
    SELECT ${select ?? "COLUMNS(*)::VARCHAR"} FROM (${QUERIES[query]})`);
  return duckdbResults<Row>(`SET TimeZone = 'UTC'; ${script.join(";")}`);
}

/** The rows of a table `(id, body)` in order, each as `id body`. */
export async function rowsOf(folder: string) {
  const [rows] = await statesOf([{ folder, query: "keyed" }]);
  return rows.sort((a, b) => Number(a.id) - Number(b.id)).map(({ id, body }) => `${id} ${body}`);
}

/** All files under a folder, hidden ones too, by their paths within it. */
export function filesIn(folder: string) {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => `${parentPath}/${name}`.slice(folder.length + 1)).sort();
}

/** The source of a query over all rows under a folder. Only the log's own columns may be read. */
export function allIn(folder: string) {
  const files = literal(`${folder}/**/*.parquet`);
  return `read_parquet(${files}, hive_partitioning = false, filename = '_file')`;
}

/** No change is there twice, and each file is named after its last row. */
export async function assertEachOnce(lake: string) {
  const [found] = await duckdb(`SELECT
    (SELECT count(*) - count(DISTINCT (_position, _op)) FROM ${allIn(lake)}) AS repeats,
    (SELECT count(*) FROM (SELECT _file FROM ${allIn(lake)} GROUP BY _file
      HAVING parse_filename(_file, true) <> max(_position))) AS misnamed`);
  assert.deepEqual(found, { repeats: 0, misnamed: 0 });
}
