// Compares a source with its copy in ClickHouse, and shares no code with the sink: PostgreSQL reads
// ClickHouse's values into a table like the source's, and takes the differences.

import assert from "node:assert/strict";
import { quoteName, quoteText } from "../../src/destinations/clickhouse/quote.ts";
import type { Cluster } from "../postgres/cluster.ts";
import type { Engine } from "./engine.ts";

/** A pattern for the columns that walsieve adds. */
export const META =
  "_version|_is_deleted|_partition_oid|_walsieve_hash|_walsieve_id|_exact_.*|committed.*";

export interface Ends {
  readonly cluster: Cluster;
  readonly engine: Engine;
  readonly database: string;
  /** By a table's usual name in ClickHouse, the one that a rule gives it. */
  readonly names?: Readonly<Record<string, string>>;
  /** The names of the columns that are left out. */
  readonly excluded?: readonly string[];
}

/** Each table of the source, or each of these, has the same columns and rows in ClickHouse. */
export async function assertCopied(ends: Ends, only?: string[]): Promise<void> {
  const { cluster, names = {}, excluded = [] } = ends;
  const tables: SourceTable[] = JSON.parse(await cluster.sql(SOURCE_TABLES));
  const chosen = tables.filter(({ target }) => only?.includes(target) ?? true);
  assert.equal(chosen.length, only?.length ?? Math.max(1, tables.length));
  for (const table of chosen) {
    table.target = names[table.target] ?? table.target;
    table.columns = table.columns.filter(({ name }) => !excluded.includes(name));
  }
  const scripts = await Promise.all(chosen.map((table) => comparisonOf(ends, table)));
  assert.equal(await cluster.sql(`SET TimeZone = 'UTC';\n${scripts.join("\n")}`), "");
}

/** A script that prints what differs in one table. */
async function comparisonOf(
  { engine, database }: Ends,
  { name, target, columns, isPopulated }: SourceTable,
): Promise<string> {
  const stored: string[][] = JSON.parse(
    await engine.sql(
      `SELECT name, type FROM system.columns WHERE database = '${database}' AND table = ${
        quoteText(target)
      }`,
      "JSONCompact",
    ),
  ).data;
  const types = new Map(stored.map(([name, type]) => [name, type]));
  assert.deepEqual(
    [...types.keys()].filter((name) => !new RegExp(`^(${META})$|_is_null$`).test(name)),
    columns.map(({ name }) => name),
    `the columns of ${target}`,
  );
  if (columns.length === 0) {
    const count = await engine.sql(
      `SELECT count() FROM ${database}.${quoteName(target)} FINAL WHERE NOT _is_deleted`,
    );
    return `SELECT '${target}', count(*), 'not', ${count} FROM ${name} HAVING count(*) <> ${count};`;
  }
  for (const column of columns) {
    // An array that is kept as text has hex in it already.
    if (column.type === "bytea[]") column.isBytes = types.get(column.name)!.startsWith("Array");
  }
  const values = columns.map(({ name, isBytes }) => {
    const value = quoteName(name);
    const text = (value: string) =>
      isBytes ? `concat('\\\\x', hex(${value}))` : `toString(${value})`;
    const exact = types.has(`_exact_${name}`) ? quoteName(`_exact_${name}`) : "''";
    const orExact = (held: string) => `hex(if(${exact} = '', ${held}, ${exact}))`;
    if (!types.get(name)!.startsWith("Array")) return orExact(text(value));
    const quoted = `concat('"', replaceRegexpAll(${
      text("e")
    }, '["\\\\\\\\]', '\\\\\\\\\\\\0'), '"')`;
    const list = orExact(
      `concat('{', arrayStringConcat(arrayMap(e -> ifNull(${quoted}, 'NULL'), ${value}), ','), '}')`,
    );
    return types.has(`${name}_is_null`)
      ? `if(${quoteName(`${name}_is_null`)}, NULL, ${list})`
      : list;
  });
  const rows = await engine.sql(
    `SELECT ${values} FROM ${database}.${quoteName(target)} FINAL WHERE NOT _is_deleted`,
  );
  // Text must be PostgreSQL's own. A native value must read back as the same value.
  const isText = ({ name, isBytes }: SourceColumn) =>
    !isBytes && /^(LowCardinality\()?(Nullable\()?String/.test(types.get(name)!);
  // A number type does not keep how many zeros end a fraction.
  const printed = (column: SourceColumn, value: string) =>
    !isText(column) && column.isNumeric
      ? `regexp_replace(format('%s', ${value}), '(\\.\\d*[1-9])0+\\M|\\.0+\\M', '\\1', 'g')`
      : `format('%s', ${value})`;
  const theirs = columns.map((column, index) => {
    const text = `convert_from(decode(c${index}, 'hex'), 'UTF8')`;
    const value = isText(column) ? text : `${text}::${column.type}`;
    return `c${index} IS NULL, ${printed(column, value)}`;
  });
  const ours = columns.map((each) =>
    `num_nulls(${each.quoted}) = 1, ${printed(each, each.quoted)}`
  );
  const [copy, source] = [`SELECT ${theirs} FROM pg_temp.copy`, `SELECT ${ours} FROM ${name}`];
  const label = `'${target.replaceAll("'", "''")}'`;
  return `BEGIN; CREATE TEMP TABLE copy (${columns.map((_, index) => `c${index} text`)});
      COPY copy FROM stdin;\n${rows}${rows ? "\n" : ""}\\.
      SELECT ${label}, 'has too', * FROM (${copy} ${
    isPopulated ? `EXCEPT ALL ${source}` : ""
  }) d LIMIT 5;
      ${
    isPopulated ? `SELECT ${label}, 'lacks', * FROM (${source} EXCEPT ALL ${copy}) d LIMIT 5;` : ""
  }
      ROLLBACK;`;
}

interface SourceTable {
  name: string;
  target: string;
  isPopulated: boolean;
  columns: SourceColumn[];
}

interface SourceColumn {
  name: string;
  quoted: string;
  type: string;
  isBytes: boolean;
  /** Whether it is made of `numeric`, through any domains and arrays. */
  isNumeric: boolean;
}

const SOURCE_TABLES = `
  SELECT json_agg(json_build_object(
    'name', c.oid::regclass::text,
    'target', CASE nspname WHEN 'public' THEN relname::text ELSE nspname || '_' || relname END,
    'isPopulated', relispopulated,
    'columns', (
      SELECT coalesce(json_agg(json_build_object('name', attname, 'quoted', quote_ident(attname),
        'type', format_type(atttypid, atttypmod), 'isBytes', atttypid = 17,
        'isNumeric', (WITH RECURSIVE parts(id) AS (SELECT atttypid UNION
          SELECT greatest(typbasetype, typelem) FROM pg_type JOIN parts ON oid = id)
          SELECT bool_or(id = 1700) FROM parts)) ORDER BY attnum), '[]')
      FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v')))
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'm') AND NOT relispartition AND relpersistence = 'p'`;
