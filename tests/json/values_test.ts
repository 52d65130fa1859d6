// The JSON of every type, streamed and loaded, judged by the server, jq and DuckDB.

import assert from "node:assert/strict";
import { duckdb } from "../../tools/duckdb.ts";
import { Site } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { literal, randomTables } from "../values/random_values.ts";
import { SETTINGS } from "../values/stored_values.ts";
import { jq, linesOf } from "./support.ts";

const read = (path: string) => Deno.readTextFileSync(new URL(path, import.meta.url));

/** A type, a value's text, its JSON, and whether the line has its text in `exact`. */
const SPELLINGS: readonly (readonly [string, string, string, "inexact"?])[] = [
  ["int8", "-9223372036854775808", "-9223372036854775808"],
  ["xid8", "18446744073709551615", "18446744073709551615"],
  [
    "numeric",
    "0.10000000000000000000000000000000000010",
    "0.10000000000000000000000000000000000010",
  ],
  ["numeric", "-Infinity", '"-Infinity"'],
  ["float8[]", "{NaN,-0,1e-07,NULL}", '["NaN",-0,1e-07,null]'],
  ["money[]", '{"-$1,000.50"}', "[-1000.50]"],
  ["bool[]", "{{t,f},{NULL,t}}", "[[true,false],[null,true]]"],
  ["bytea", "\\x00ff", '"\\\\x00ff"'],
  ["timestamptz", "2024-02-29 10:00:00.25+00", '"2024-02-29T10:00:00.25+00:00"'],
  ["timestamptz", "0044-03-15 00:00:00+00 BC", '"0044-03-15T00:00:00+00:00 BC"'],
  ["timestamp[]", '{infinity,"10000-01-01 00:00:00"}', '["infinity","10000-01-01T00:00:00"]'],
  ["text[]", '{NULL,"NULL",null1,"","\\"\\\\"}', '[null,"NULL","null1","","\\"\\\\"]'],
  ["box[]", "{(1,1),(0,0);NULL}", '["(1,1),(0,0)",null]'],
  ["int4range", "[1,3)", '"[1,3)"'],
  ["int4[]", "[0:1]={1,2}", "[1,2]", "inexact"],
  ["jsonb", '"null"', '"null"'],
  ["jsonb", "null", "null", "inexact"],
  ["jsonb[]", '{"null",NULL}', "[null,null]", "inexact"],
  ["jsonb[]", "{[1],[2]}", "[[1],[2]]", "inexact"],
  ["jsonb[]", '{"{\\"a\\": null}",1}', '[{"a": null},1]'],
  [
    "json",
    '{"a":1.0,\t"a":"\\ud83d\\ude00\\\\ud800"}',
    '{"a":1.0,\t"a":"\\ud83d\\ude00\\\\ud800"}',
  ],
  ["json", '{\r\n"a": 1\n}', '{  "a": 1 }', "inexact"],
  ["json", " null ", " null ", "inexact"],
  [
    "json",
    '["\\uD800", "\\ud800\\u0041\\udc00"]',
    '["\\\\uD800", "\\\\ud800\\u0041\\\\udc00"]',
    "inexact",
  ],
];

const SPELT = SPELLINGS.map(([type, text], index) =>
  `CREATE TABLE spelt_${index} AS SELECT ${literal(text)}::${type} AS v;`
).join("");

/** The rows of the lines, and each table's columns with the type of their scalars. */
const IMPORT = `CREATE SCHEMA judge; CREATE TABLE judge.line (name text, after json, exact json);
  CREATE VIEW judge.col AS
    WITH RECURSIVE step AS (
      SELECT relname, attname, format_type(atttypid, atttypmod) AS type, atttypid AS scalar, 0 AS depth
      FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
      WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND attnum > 0 AND NOT attisdropped
      UNION ALL SELECT relname, attname, type, greatest(typbasetype, typelem), depth + 1
      FROM step JOIN pg_type t ON t.oid = scalar WHERE typtype = 'd' OR typoutput = 'array_out'::regproc)
    SELECT DISTINCT ON (relname, attname) relname, attname, type, typname, typtype
    FROM step JOIN pg_type t ON t.oid = scalar ORDER BY relname, attname, depth DESC;`;

/** The server makes objects, arrays or strings of these, where we give text or a number. */
const NOT_AS_TO_JSONB = "typtype = 'c' OR typname = ANY " +
  "('{money,oid,xid,xid8,cid,hstore,int2vector,oidvector}')";
/** The server prints these, but reads none, or reads another value than it has printed. */
const NOT_READ_BACK = "typname ~ '^(pg_node_tree|pg_ndistinct|pg_dependencies|pg_mcv_list|" +
  "aclitem|reg.*|xml|tsquery|jsonpath|interval)$'";

/** For each column, a query that names it if two expressions of `v`, in the table and the line, differ. */
function differing(condition: string, ofTable: string, ofLine: string) {
  return `SELECT format($q$
      WITH theirs AS (SELECT ${ofTable} FROM (SELECT %2$I AS v FROM ONLY %1$I) t),
        ours AS (SELECT ${ofLine} FROM (SELECT after, after -> %4$L AS v, exact ->> %4$L AS exact
          FROM judge.line WHERE name = %5$L) l),
        odd AS ((TABLE theirs EXCEPT ALL TABLE ours) UNION ALL (TABLE ours EXCEPT ALL TABLE theirs))
      SELECT %5$L, %4$L, left(odd::text, 200) FROM odd LIMIT 2$q$,
    relname, attname, type, attname, relname) FROM judge.col WHERE ${condition} \\gexec`;
}

testOnOneMajor(1, "Values in the json format", async (major, test) => {
  await using site = await Site.create(major, { settings: { jit: "off" } });
  const loadedFile = `${site.file}.loaded`;
  await site.sql("DROP TABLE t");
  await site.catchUp("--format", "json", "-o", "include-schema-changes=off");
  // These types change after their rows are written, which only a load can follow.
  const edges = read("../values/edges.sql").replace(/^ALTER (TYPE changing|TABLE audited) .*/gm, "")
    .replace(/^INSERT INTO changed \(v\).*|^UPDATE (audited|measured).*|^DROP ROLE.*/gm, "");
  const workload = read("../../fixtures/workloads/types.sql")
    .replace(/^(ALTER TYPE|CREATE EXTENSION (hstore|ltree)|INSERT INTO nested \(c\)).*/gm, "")
    .replace(/\b(numerics|mood)\b/g, "$1_2");
  await site.sql(SETTINGS + edges + randomTables(major) + workload + SPELT);
  await site.catchUp();
  const linesIn = (path: string) => Deno.readTextFileSync(path).split("\n").slice(0, -1);
  const streamed = linesIn(site.file);
  const rowsOf = (lines: string[]) =>
    lines.filter((line) => !line.startsWith('{"op":"truncate"'))
      .map((line) => line.replace(/^\{"op":"\w+"(.*?),"database".*?"position":"[^"]*"/, "$1"))
      .sort();

  await test.step("are spelt as the docs say", () => {
    assert(linesOf(Deno.readFileSync(site.file)).length > 50_000);
    for (const [index, [, text, json, inexact]] of SPELLINGS.entries()) {
      const line = streamed.find((each) => each.includes(`"table":"spelt_${index}"`))!;
      const exact = inexact ? `,"exact":{"after":{"v":${JSON.stringify(text)}}}` : "";
      assert.equal(
        line.split('"after":{"v":').slice(1).join('"after":{"v":'),
        `${json}},"unchanged":[]${exact}}`,
      );
    }
  });

  await test.step("are the same when they are loaded", async () => {
    site.state += "-loaded";
    await site.catchUp("--format=json", "--initial-load", "--slot=loaded", "--file", loadedFile);
    assert(linesOf(Deno.readFileSync(loadedFile)).every(({ op }) => /^(load|truncate)$/.test(op)));
    const [ours, theirs] = [rowsOf(linesIn(loadedFile)), rowsOf(streamed)];
    theirs.forEach((line, index) => assert.equal(ours[index], line));
    assert.equal(ours.length, theirs.length);
  });

  await site.sql(`${IMPORT} CREATE TEMP TABLE raw (line json);
    COPY raw FROM stdin (FORMAT csv, DELIMITER E'\\x01', QUOTE E'\\x02');\n${
    streamed.join("\n")
  }\n\\.
    INSERT INTO judge.line SELECT line ->> 'table', line -> 'after', line #> '{exact,after}' FROM raw;
    CREATE INDEX ON judge.line (name)`);

  await test.step("equal to_jsonb's", async () => {
    // It refuses lone surrogates, which the first step has covered.
    const columns = `NOT (${NOT_AS_TO_JSONB}) AND relname <> 'spelt_${SPELLINGS.length - 1}'`;
    const query = differing(columns, "coalesce(to_jsonb(v), 'null')::text", "v::jsonb::text");
    assert.equal(await site.sql(SETTINGS + query), "");
  });

  await test.step("give the very values back when the server reads them", async () => {
    const text = (value: string) =>
      `CASE num_nulls(${value}) WHEN 0 THEN format('%%s', ${value}) END`;
    const readBack = `(SELECT ${
      text("x")
    } FROM json_to_record(json_build_object('x', v)) r (x %3$s))`;
    // Rounding has taken a time in `moments` beyond the range that the server reads.
    const readable = `NOT ${NOT_READ_BACK} AND (relname, attname) <> ('moments', 'b')`;
    const query = differing(readable, text("v"), `coalesce(exact, ${readBack})`);
    assert.equal(await site.sql(SETTINGS + query), "");
    const asText = differing(
      `${NOT_READ_BACK} AND type !~ '\\[\\]$'`,
      text("v"),
      "v #>> '{}'",
    );
    assert.equal(await site.sql(SETTINGS + asText), "");
  });

  await test.step("are read by jq and DuckDB", async () => {
    // jq 1.6 takes 256 levels of nesting.
    const shallow = `${site.file}.shallow`;
    const lines = streamed.filter((line) => !line.includes('"table":"deep"'));
    Deno.writeTextFileSync(shallow, `${lines.join("\n")}\n`);
    assert.equal((await jq("-r", ".position", shallow)).split("\n").length - 1, lines.length);
    const texts = await jq("-c", 'select(.table == "random_text_array") | .after.v', shallow);
    assert.deepEqual(
      texts.trimEnd().split("\n").map((each) => JSON.stringify(JSON.parse(each))).sort(),
      JSON.parse(await site.sql("SELECT json_agg(v) FROM random_text_array"))
        .map((each: unknown) => JSON.stringify(each)).sort(),
    );
    const [{ count, sum }] = await duckdb(`SELECT count(DISTINCT position) AS count,
        sum(CASE WHEN "table" = 'random_int8' THEN (after ->> 'v')::int8 END)::text AS sum
      FROM read_json('${site.file}', columns = {position: 'TEXT', "table": 'TEXT', after: 'JSON'})`);
    assert.deepEqual([count, sum], [
      streamed.length,
      await site.sql("SELECT sum(v) FROM random_int8"),
    ]);
  });

  await test.step("keep bytes that are not UTF-8, and convert other encodings", async () => {
    const random = new Random();
    const bytes = [
      0x22,
      0x41,
      0x5c,
      0x80,
      0x8f,
      0x90,
      0x9f,
      0xa0,
      0xbf,
      0xc1,
      0xc2,
      0xe0,
      0xed,
      0xf0,
      0xf4,
      0xf5,
    ];
    const texts = Array.from({ length: 3000 }, () =>
      Uint8Array.from([
        ...new TextEncoder().encode(random.pick(["", "é😀", "fifteen letters"])),
        ...Array.from({ length: random.below(5) }, () => random.pick(bytes)),
      ]));
    await site.sql(`CREATE DATABASE raw ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0;
      CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0`);
    site.state += "-raw";
    const file = `${site.file}.raw`;
    const args = ["--format=json", "--slot=raw", "--file", file, "--dbname=raw", "--dbname=latin"];
    await site.catchUp(...args);
    const create =
      `DO $$ BEGIN EXECUTE format('CREATE TABLE %1$I (%1$I text, doc jsonb, list text[]);
      INSERT INTO %1$I VALUES (%1$L, to_jsonb(%1$L::text), ARRAY[%1$L])', E'caf\\xe9'); END $$;`;
    await site.cluster.sql(create, "latin");
    const values = texts.map((text) => `(convert_from('\\x${text.toHex()}', 'SQL_ASCII'))`);
    await site.cluster.sql(`${create} CREATE TABLE t AS VALUES ${values}`, "raw");
    await site.catchUp(...args);
    const [latin, raw, ...rest] = linesOf(Deno.readFileSync(file)).filter(({ op }) =>
      op === "insert"
    );
    const row = (name: string) => [name, { [name]: name, doc: name, list: [name] }];
    assert.deepEqual([latin.database, latin.table, latin.after], ["latin", ...row("café")]);
    assert.deepEqual([raw.database, raw.table, raw.after], ["raw", ...row("caf\\xe9")]);
    assert.deepEqual([latin.exact, raw.exact!.after.list], [undefined, {
      bytes: "\\x7b636166e97d",
    }]);
    const hexOf = ({ after, exact }: typeof raw) =>
      exact?.after.column1.bytes.slice(2) ?? new TextEncoder().encode(after!.column1).toHex();
    assert.deepEqual(rest.map(hexOf), texts.map((text) => text.toHex()));
    const isUtf8 = (text: Uint8Array) => !new TextDecoder().decode(text).includes("\ufffd");
    assert.deepEqual(rest.map(({ exact }) => !exact), texts.map(isUtf8));
    const [{ count }] = await duckdb(
      `SELECT count(*) AS count FROM read_ndjson_objects('${file}')`,
    );
    assert.equal(count, linesIn(file).length);
  });
});
