// Values and names, as DuckDB and ClickHouse read them. Each row is there as loaded and as streamed.

import assert from "node:assert/strict";
import { Engine } from "../../tools/clickhouse/engine.ts";
import { duckdb } from "../../tools/duckdb.ts";
import { Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { filesIn, literal, statesOf, tableFolder } from "./support.ts";

/** A value's text on the source. Then DuckDB's text if that differs, and `true` if it does not fit. */
type Case = string | [source: string, read: string | null, isUnfit?: true];

const NINES = "9".repeat(20) + "." + "9".repeat(18);
const UUID = "00112233-4455-6677-8899-aabbccddeeff";

/** By PostgreSQL's type: DuckDB's, and values. */
const TYPES: Record<string, [string, ...Case[]]> = {
  bool: ["BOOLEAN", "true", "false"],
  int2: ["SMALLINT", "-32768", "32767"],
  int4: ["INTEGER", "-2147483648", "2147483647", "0"],
  int8: ["BIGINT", "-9223372036854775808", "9223372036854775807", "4294967295", "-1"],
  oid: ["BIGINT", "4294967295"],
  xid8: ["UBIGINT", "18446744073709551615", "3"],
  float4: ["FLOAT", ["-0", "-0.0"], ["NaN", "nan"], ["-Infinity", "-inf"], "1.5"],
  float8: ["DOUBLE", ["-0", "-0.0"], ["0", "0.0"], ["NaN", "nan"], "5e-324"],
  "numeric(5,2)": ["DECIMAL(5,2)", "-999.99", "0.01", ["NaN", null, true]],
  "numeric(18,0)": ["DECIMAL(18,0)", "-999999999999999999", "5"],
  "numeric(38,18)": ["DECIMAL(38,18)", NINES, `-${NINES}`],
  "numeric(50,0)": ["DECIMAL(38,0)", "7", ["1" + "0".repeat(45), "9".repeat(38), true]],
  "numeric(2,-3)": ["DECIMAL(38,0)", "-12000"],
  numeric: [
    "DECIMAL(38,18)",
    ["1.5", "1.500000000000000000"],
    ["0.25000000000000000000", "0.250000000000000000"],
    ["-0.66666666666666666667", "-0.666666666666666667", true],
    ["-Infinity", `-${NINES}`, true],
  ],
  date: [
    "DATE",
    "1900-01-01",
    "2299-12-31",
    ["1899-12-31", "1900-01-01", true],
    ["0044-03-15 BC", "1900-01-01", true],
    ["infinity", "2299-12-31", true],
  ],
  time: ["TIME", "00:00:00.000001", "23:59:59.999999", "24:00:00"],
  timestamp: [
    "TIMESTAMP",
    "0001-01-01 00:00:00",
    "1969-12-31 23:59:59.999999",
    ["infinity", "9999-12-31 23:59:59.999999", true],
  ],
  timestamptz: [
    "TIMESTAMP WITH TIME ZONE",
    "2026-03-01 12:00:00.5+00",
    ["4000-01-01 00:00:00+00 BC", "0001-01-01 00:00:00+00", true],
  ],
  uuid: ["UUID", UUID],
  bytea: ["BLOB", ["\\x00ff41", "\\x00\\xFFA"], ["\\x", ""]],
  text: ["VARCHAR", "", "Café \t\n 🦊", "long ".repeat(5000)],
  jsonb: ["VARCHAR", '{"a": [1, 2.50]}', '"text"'],
  interval: ["VARCHAR", "1 year -2 days"],
  money: ["VARCHAR", "-1234.50"],
  "int4[]": [
    "INTEGER[]",
    ["{}", "[]"],
    ["{1,NULL,-3}", "[1, NULL, -3]"],
    ["{{1,2},{3,4}}", "[1, 2, 3, 4]", true],
    ["[0:0]={9}", "[9]", true],
  ],
  "bool[]": ["BOOLEAN[]", ["{t,NULL,f}", "[true, NULL, false]"]],
  "text[]": ["VARCHAR[]", ['{a,"b c",NULL}', "[a, b c, NULL]"]],
  "uuid[]": ["UUID[]", [`{${UUID}}`, `[${UUID}]`]],
  "date[]": ["DATE[]", ["{2020-01-01,-infinity}", "[2020-01-01, 1900-01-01]", true]],
  "numeric(4,1)[]": ["DECIMAL(4,1)[]", ["{1.5,NaN,NULL,-2.0}", "[1.5, NULL, NULL, -2.0]", true]],
};

const COLUMNS = Object.entries(TYPES).map(([type, [readType, ...cases]], index) => ({
  name: `c${index}`,
  type,
  readType,
  cases: cases.map((each) => typeof each === "string" ? [each, each] as const : each),
}));
/** The last row is all NULL. */
const ROW_COUNT = Math.max(...COLUMNS.map(({ cases }) => cases.length)) + 1;

function insertAll(table: string) {
  const rows = Array.from({ length: ROW_COUNT }, (_, id) => {
    const values = COLUMNS.map(({ cases }) => cases[id] ? literal(cases[id][0]) : "NULL");
    return `(${id}, ${values})`;
  });
  return `INSERT INTO ${table} VALUES ${rows};`;
}

const ODD_NAMES = { "../a/b=c": "%2E%2E%2Fa%2Fb%3Dc", "T": "%54", "*?% é": "%2A%3F%25%20%C3%A9" };

testOnOneMajor(2, "Values and names reach a reader whole", async (major, test) => {
  await using site = await Site.create(major);
  const lake = `${site.state}-lake`;
  const databases = ["postgres", "latin", "ascii"].flatMap((name) => ["--dbname", name]);
  const args = site.args("stream", "--parquet", lake, "--endpos", "now", ...databases);
  const follow = () => walsieve(args, { check: true });
  const definitions = COLUMNS.map(({ name, type }) => `${name} ${type}`);
  await site.sql(`CREATE TABLE loaded (id int, ${definitions}); ${insertAll("loaded")}
    CREATE TABLE streamed (LIKE loaded); CREATE TABLE emptied AS TABLE loaded;
    CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0;
    CREATE DATABASE ascii ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0`);
  await follow();
  await site.sql(`${insertAll("streamed")} DELETE FROM emptied;
    ${Object.keys(ODD_NAMES).map((name) => `CREATE TABLE "${name}" AS SELECT 1 AS id;`).join("")}
    CREATE TABLE clash (_op text, "A" int, a date, _exact_a int, pg_table int, "x.y" int[]);
    INSERT INTO clash VALUES ('mine', 1, '2020-01-01', 2, 3, '{4}');
    CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES;
    CREATE TABLE large (id int, body text); ALTER TABLE large ALTER body SET STORAGE EXTERNAL;
    INSERT INTO large SELECT id, repeat(string_agg(md5(g::text), ' '), ('{1, 300, 1}'::int[])[id])
    FROM generate_series(1, 3) id, generate_series(1, 1000) g GROUP BY id ORDER BY id`);
  const accents = (last: string) => `U&"${"\\00e9".repeat(62)}${last}"`;
  await site.cluster.sql(
    ["a", "b"].map((last) => `CREATE TABLE ${accents(last)} AS SELECT chr(233) AS v;`).join(""),
    "latin",
  );
  await site.cluster.sql("CREATE TABLE raw AS SELECT chr(233) AS v", "ascii");
  await follow();
  const files = (table: string) => literal(`${tableFolder(lake, table)}/*.parquet`);

  await test.step("DuckDB has each value, or the nearest and its exact text", async () => {
    const described = await duckdb(`FROM (DESCRIBE FROM ${files("streamed")})`);
    const types = new Map(described.map((row) => [row.column_name, row.column_type]));
    const states = await statesOf(
      ["loaded", "streamed"].map((table) => ({
        folder: tableFolder(lake, table),
        query: "keyless",
      })),
    );
    for (const { name, type, readType, cases } of COLUMNS) {
      assert.equal(types.get(name), readType, type);
      for (const rows of states) {
        assert.equal(rows.length, ROW_COUNT);
        for (const row of rows) {
          const [source, read = null, isUnfit] = cases[Number(row.id)] ?? [];
          const found = [row[name], row[`_exact_${name}`] ?? null];
          assert.deepEqual(found, [read, isUnfit ? source : null], `${type} ${source}`);
        }
      }
    }
  });

  await test.step("a value that is compressed in many slices is whole", async () => {
    const digest = "SELECT string_agg(md5(body), '' ORDER BY id) AS digest FROM";
    assert.deepEqual(await duckdb(`${digest} ${files("large")}`), [
      { digest: await site.sql(`${digest} large`) },
    ]);
  });

  await test.step("a delete's old row equals the loaded one, in every type", async () => {
    assert.deepEqual(await statesOf([{ folder: tableFolder(lake, "emptied"), query: "keyless" }]), [
      [],
    ]);
  });

  await test.step("the statistics, by which readers skip row groups, are true", async () => {
    const bounded = await duckdb(`SELECT path_in_schema AS name, stats_min_value AS least,
        stats_max_value AS greatest, stats_null_count::INT AS nulls
      FROM parquet_metadata(${files("loaded")})
      WHERE least IS NOT NULL AND name LIKE 'c%' AND name NOT LIKE '%,%'`);
    assert(bounded.length >= 10);
    const actual = bounded.map(({ name }) =>
      `SELECT '${name}' AS name, min(${name})::VARCHAR AS least, max(${name})::VARCHAR AS greatest,
        (count(*) - count(${name}))::INT AS nulls FROM copy`
    );
    const script = `SET TimeZone = 'UTC'; CREATE TABLE copy AS FROM ${files("loaded")};`;
    assert.deepEqual(bounded, await duckdb(script + actual.join(" UNION ALL ")));
  });

  await test.step("ClickHouse reads every column", async () => {
    await using engine = await Engine.create();
    const source = `file(${files("streamed")}) WHERE _op = 'insert'`;
    const rows = (await engine.sql(`SELECT * FROM ${source} ORDER BY id`, "JSONEachRow"))
      .split("\n").map((line) => JSON.parse(line));
    const valuesOf = (type: string, prefix = "") =>
      rows.map((row) => row[prefix + COLUMNS.find((each) => each.type === type)!.name]);
    assert.equal(rows.length, ROW_COUNT);
    assert.deepEqual(valuesOf("date").slice(1, 3), ["2299-12-31", "1900-01-01"]);
    assert.deepEqual(valuesOf("date", "_exact_").slice(1, 3), [null, "1899-12-31"]);
    assert.deepEqual(valuesOf("int4[]")[1], [1, null, -3]);
    assert.deepEqual(valuesOf("numeric(5,2)").slice(0, 3), [-999.99, 0.01, null]);
    assert.deepEqual([valuesOf("uuid")[0], valuesOf("text")[1]], [UUID, "Café \t\n 🦊"]);
    assert.equal(rows[0].pg_table, "streamed");
  });

  await test.step("names stay text, in paths and in files", async () => {
    for (const [name, folder] of Object.entries(ODD_NAMES)) {
      const rows = await duckdb(`SELECT id, pg_table FROM ${files(folder)} WHERE _op = 'insert'`);
      assert.deepEqual(rows, [{ id: 1, pg_table: name }]);
    }
    const [[row]] = await statesOf([{ folder: tableFolder(lake, "clash"), query: "keyless" }]);
    assert.deepEqual(Object.entries(row).filter(([, value]) => value !== null), [
      ["_op_", "mine"],
      ["A", "1"],
      ["a_", "2020-01-01"],
      ["_exact_a", "2"],
      ["pg_table_", "3"],
      ["x.y", "[4]"],
    ]);
    const ops = await duckdb(`SELECT _op FROM ${files("bare")} ORDER BY _position`);
    assert.deepEqual(ops, [{ _op: "schema" }, { _op: "insert" }]);
  });

  await test.step("other encodings, and names that are too long for a folder", async () => {
    const select = (database: string, what: string) =>
      duckdb(
        `SELECT ${what} FROM '${lake}/pg_database=${database}/**/*.parquet' WHERE _op = 'insert'`,
      );
    const rows = await select("latin", "v, pg_table");
    assert.deepEqual(rows.map(({ v }) => v), ["é", "é"]);
    assert.equal(new Set(rows.map(({ pg_table }) => pg_table)).size, 2);
    for (const { pg_table } of rows) assert.match(`${pg_table}`, /^é+~[0-9a-f]{16}$/);
    assert.deepEqual(await select("ascii", "hex(v) AS v"), [{ v: "E9" }]);
  });

  await test.step("files are private", () => {
    const modes = filesIn(lake).map((path) => Deno.statSync(`${lake}/${path}`).mode! & 0o777);
    assert.deepEqual([...new Set(modes), Deno.statSync(lake).mode! & 0o777], [0o600, 0o700]);
  });
});
