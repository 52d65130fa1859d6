// A source, an engine and a stream between them, and a comparison of the two ends that shares no code
// with the sink: PostgreSQL reads ClickHouse's values into a table like the source, and compares.

import assert from "node:assert/strict";
import type { Warning } from "../../src/base/errors.ts";
import { makeDaemon } from "../../src/commands/daemon.ts";
import { StreamJob } from "../../src/commands/stream.ts";
import { configureTables } from "../../src/destinations/clickhouse/output.ts";
import type { ChoiceOptions } from "../../src/destinations/clickhouse/choices.ts";
import { quoteName, quoteText } from "../../src/destinations/clickhouse/quote.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";
import { rotated } from "../../tools/rotation.ts";
import { withLevel } from "../destinations/levels.ts";
import { Running } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { majors } from "../support/majors.ts";
import { Engine } from "./support.ts";

/** Lets `-o tables=` name tables that are yet to be made. */
export const ANY_NAME = ["-o", "strict-names=off"];

const META =
  "_version|_is_deleted|_partition_oid|_walsieve_hash|_walsieve_id|_exact_.*|committed.*";

/** The commit chooses the major. Tests with different offsets get different ones. */
export function majorFor(offset: number) {
  return rotated("major", majors, offset);
}

export class Replica implements AsyncDisposable {
  state: string;
  database = "copy";
  /** The options of every run. */
  options: string[] = [];
  /** By their usual names, the names that rules give tables in ClickHouse. */
  names: Record<string, string> = {};
  /** The names of the columns that ClickHouse must not have. */
  excluded: string[] = [];

  constructor(readonly cluster: Cluster, readonly engine: Engine) {
    this.state = `${cluster.folder}/state`;
  }

  static async create(major: number, options: ClusterOptions = {}) {
    const cluster = Cluster.create(major, withLevel(major, options));
    return new Replica(...await Promise.all([cluster, Engine.create()]));
  }

  sql(script: string) {
    return this.cluster.sql(script);
  }

  args(...more: string[]) {
    const ends = [
      "--source",
      this.cluster.conninfo(),
      "--clickhouse",
      this.engine.url(this.database),
    ];
    return ["stream", ...ends, "--state", this.state, ...this.options, ...more];
  }

  start(...more: string[]) {
    return new Running(this.args(...more));
  }

  attempt(...more: string[]) {
    return walsieve(this.args("--endpos", "now", ...more));
  }

  /** Returns the log. */
  async catchUp(...more: string[]) {
    const { code, stderr } = await this.attempt(...more);
    assert.equal(code, 0, stderr);
    return stderr;
  }

  /**
   * Streams up to now in this process, which is quicker than starting one, with `--toast disabled`.
   * Returns the warnings, and throws a fault.
   */
  async streamHere(choices: Partial<ChoiceOptions> = {}, copiesRows = false) {
    const { tables, hasStrictNames = false, appendOnly, asText, oldRows } = choices;
    let warnings = "";
    const log = {
      info() {},
      warn: ({ code, message }: Warning) => void (warnings += `${code}: ${message}\n`),
    };
    const output = configureTables(
      {
        clickhouse: this.engine.url(this.database),
        appendOnly,
        asText,
        batchRows: 1000,
        tables: choices.rules,
        commitTimeColumn: choices.commitTimeColumn,
      },
      {
        formatOptions: { "strict-names": hasStrictNames, ...tables && { tables } },
        hasToast: false,
        oldRows,
        hasState: true,
        isCursorFinal: false,
        log,
      },
    );
    const job = new StreamJob({ output, decoding: { initialLoad: copiesRows, oldRows } });
    const daemon = await makeDaemon(job, {
      conninfo: this.cluster.conninfo(),
      stateDir: this.state,
      endLsn: "now",
      log,
      signal: new AbortController().signal,
    });
    await daemon.run();
    return warnings;
  }

  async fails(expected: RegExp, ...more: string[]) {
    const { code, stderr } = await this.attempt(...more);
    assert.match(stderr, expected);
    assert.equal(code, 1, stderr);
  }

  /** The live rows, with commas between values and spaces between rows. */
  async live(table: string, columns = `* EXCEPT '^(${META})$'`) {
    const text = await this.engine.sql(
      `SELECT ${columns} FROM ${this.database}.${table} FINAL WHERE NOT _is_deleted ORDER BY ALL`,
    );
    return text.replaceAll("\t", ",").replaceAll("\n", " ");
  }

  async tableNames() {
    const text = await this.engine.sql(`SHOW TABLES FROM ${this.database}`);
    return text.split("\n").filter((name) =>
      !/^_walsieve_(journal|chunks_|tombstones_)/.test(name)
    );
  }

  /** Each table of the source, or each of these, has the same columns and rows in ClickHouse. */
  async assertEqual(only?: string[]) {
    const tables: SourceTable[] = JSON.parse(await this.sql(SOURCE_TABLES));
    const chosen = tables.filter(({ target }) => only?.includes(target) ?? true);
    assert.equal(chosen.length, only?.length ?? Math.max(1, tables.length));
    for (const table of chosen) {
      table.target = this.names[table.target] ?? table.target;
      table.columns = table.columns.filter(({ name }) => !this.excluded.includes(name));
    }
    const scripts = await Promise.all(chosen.map((table) => this.#comparison(table)));
    assert.equal(await this.sql(`SET TimeZone = 'UTC';\n${scripts.join("\n")}`), "");
  }

  async [Symbol.asyncDispose]() {
    await Promise.all([this.cluster[Symbol.asyncDispose](), this.engine[Symbol.asyncDispose]()]);
  }

  async #comparison({ name, target, columns, isPopulated }: SourceTable) {
    const stored: string[][] = JSON.parse(
      await this.engine.sql(
        `SELECT name, type FROM system.columns WHERE database = '${this.database}' AND table = ${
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
      const count = await this.live(quoteName(target), "count()");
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
    const rows = await this.engine.sql(
      `SELECT ${values} FROM ${this.database}.${quoteName(target)} FINAL WHERE NOT _is_deleted`,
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
      isPopulated
        ? `SELECT ${label}, 'lacks', * FROM (${source} EXCEPT ALL ${copy}) d LIMIT 5;`
        : ""
    }
      ROLLBACK;`;
  }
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
