// Typed values, of streamed and of loaded rows, against what the server says in binary.

import assert from "node:assert/strict";
import { viewOf } from "../../src/base/bytes.ts";
import { storedBatchOf } from "../../src/decode/change_batch.ts";
import { EntryCursor } from "../../src/decode/entry.ts";
import { Presence, type RowText } from "../../src/decode/row_text.ts";
import { typedValues } from "../../src/decode/typed_values.ts";
import { asText, TextRows } from "../../src/load/text_rows.ts";
import { JavaScriptWriter, type TypedValue } from "../../src/values/typed/javascript.ts";
import { textReader } from "../../src/values/typed/reader.ts";
import { Timestamp } from "../../src/values/typed/timestamp.ts";
import type { ValueType } from "../../src/values/typed/types.ts";
import { Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";
import { literal, randomTables } from "./random_values.ts";
import { SETTINGS } from "./stored_values.ts";

const TIMES = ["infinity", "-infinity", "4714-11-24 00:00:00 BC", "0001-12-31 23:59:59.999999 BC"]
  .concat("0001-01-01", "1969-12-31 23:59:59.000001", "2000-02-29", "294276-12-31 23:59:59.999999");
const LONG = Array.from({ length: 3000 }, (_, index) => (index * 2654435761 >>> 0).toString(16));
const EDGES = {
  bool: ["t", "f"],
  int2: ["-32768", "32767"],
  int4: ["-2147483648", "2147483647"],
  int8: ["-9223372036854775808", "9223372036854775807", "9007199254740993", "-9007199254740993"],
  oid: ["0", "4294967295"],
  xid8: ["18446744073709551615"],
  float4: ["NaN", "-Infinity", "-0", "1e-45", "7.038531e-26", "3.4028235e38"],
  float8: ["NaN", "Infinity", "-0", "5e-324", "1e23"],
  numeric: ["NaN", "-Infinity", "1e-100"],
  "numeric(40,3)": ["NaN", "-1e36", "0"],
  money: ["-92233720368547758.08", "1000"],
  date: ["infinity", "-infinity", "4714-11-24 BC", "5874897-12-31"],
  time: ["24:00", "00:00:00.000001"],
  timestamp: TIMES,
  timestamptz: TIMES,
  bytea: ["", `\\x${"00ff".repeat(9000)}`, LONG.join("")],
  text: ["", "NULL", "\ufeff{", "é".repeat(9000), LONG.join("")],
  json: ["null", ' {"a": [1, 1.50], "a": "\\u00e9"} '],
  mood: ["so so"],
  positive: ["7"],
};

const EDGE_TABLES = "CREATE DOMAIN positive AS int8 CHECK (VALUE > 0);" +
  Object.entries(EDGES).map(([type, texts], index) =>
    `CREATE TABLE edge_${index} (v ${type});
    INSERT INTO edge_${index} VALUES (NULL), ${texts.map((text) => `(${literal(text)})`)};
    CREATE TABLE edges_${index} AS SELECT array_agg(v) v FROM edge_${index};
    INSERT INTO edges_${index} SELECT ARRAY[v, v] FROM edges_${index};`
  ).join("");

const TABLES = `SELECT relname, coalesce(base.typname, item.typname), own.typcategory = 'A'
  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum = 1
    JOIN pg_type own ON own.oid = atttypid
    JOIN pg_type item ON item.oid = CASE own.typcategory WHEN 'A' THEN own.typelem ELSE own.oid END
    LEFT JOIN pg_type base ON base.oid = item.typbasetype
  WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND item.typdelim = ','`;

/** SQL that says of the scalar `x` what {@link describe} must say. */
function describeInSql(type: string) {
  const hex = (bytes: string) => `encode(${bytes}, 'hex')`;
  const number = (value: string) =>
    `'number ' || CASE ${value} WHEN 'NaN' THEN 'NaN' ELSE ${hex(`float8send(${value})`)} END`;
  const description = {
    bool: "'boolean ' || x",
    int2: number("x::float8"),
    int4: number("x::float8"),
    oid: number("x::int8::float8"),
    float4: number("x::float8"),
    float8: number("x"),
    int8: "'bigint ' || x",
    xid8: "'bigint ' || x",
    money: "'string ' || x::numeric",
    bytea: `'bytes ' || ${hex("x")}`,
    timestamp: `'timestamp ' || ${hex("timestamp_send(x)")}`,
    timestamptz: `'timestamptz ' || ${hex("timestamptz_send(x)")}`,
  }[type] ?? "format('string %s', x)";
  return `CASE num_nulls(x) WHEN 1 THEN 'null' ELSE ${description} END`;
}

function describe(value: TypedValue): string {
  const bits = new DataView(new ArrayBuffer(8));
  const hex = () => new Uint8Array(bits.buffer).toHex();
  if (value === null) return "null";
  if (value instanceof Uint8Array) return `bytes ${value.toHex()}`;
  if (Array.isArray(value)) {
    let bounds = "";
    for (let part: TypedValue = value; Array.isArray(part) && part.length > 0; part = part[0]) {
      const lower: number = part.lowerBound ?? 1;
      bounds += `[${lower}:${lower + part.length - 1}]`;
    }
    return [bounds, ...(value as unknown[]).flat(6).map((x) => describe(x as TypedValue))].join(
      "|",
    );
  }
  if (value instanceof Timestamp) {
    const { seconds, microseconds, isUtc } = value;
    if (!Number.isFinite(seconds)) bits.setBigInt64(0, seconds > 0 ? 2n ** 63n - 1n : 2n ** 63n);
    else bits.setBigInt64(0, BigInt(seconds - 946_684_800) * 1_000_000n + BigInt(microseconds));
    return `${isUtc ? "timestamptz" : "timestamp"} ${hex()}`;
  }
  if (typeof value !== "number" || Number.isNaN(value)) return `${typeof value} ${value}`;
  bits.setFloat64(0, value);
  return `number ${hex()}`;
}

/** Makes a function that gives the value in the only column of the row at a cursor. */
function valueReader(text: RowText) {
  const [[column], read] = [text.columns, typedValues({})];
  return (cursor: EntryCursor) => {
    text.open(cursor, false);
    return text.presence(column) === Presence.null ? null : read(text, column, cursor.lsn);
  };
}

Deno.test(`JavaScript values are the server's (PostgreSQL ${newestMajor})`, async () => {
  await using source = await Source.create(newestMajor, { settings: { jit: "off" } });
  await source.takeSnapshot();
  await source.sql(SETTINGS + randomTables(newestMajor) + EDGE_TABLES);

  const streamed = new Map<string, { loadedText: RowText; values: string[] }>();
  for await (const batch of await source.batches()) {
    const stored = storedBatchOf(batch);
    if (stored.tables.length === 0) continue;
    const { shape } = stored.tables[0];
    const name = new TextDecoder().decode(shape.name);
    const loadedText = stored.texts.rows(asText(shape));
    if (!streamed.has(name)) streamed.set(name, { loadedText, values: [] });
    const read = valueReader(stored.texts.rows(shape));
    for (const cursor = stored.entries(new EntryCursor()); cursor.next();) {
      streamed.get(name)!.values.push(describe(read(cursor)));
    }
  }

  const tables = (await source.sql(TABLES)).split("\n").map((line) => line.split("|"));
  assert(tables.length > 2 * Object.keys(EDGES).length);
  const script = tables.map(([name, type, isArray]) => {
    const elements = `SELECT string_agg(${describeInSql(type)}, '|') FROM (SELECT unnest(v) x) e`;
    const query = isArray === "t"
      ? `SELECT concat_ws('|', coalesce(array_dims(v), ''), (${elements})) d FROM ${name}`
      : `SELECT ${describeInSql(type)} d FROM ${name} t (x)`;
    return `SELECT jsonb_agg(d) FROM (${query}) q; COPY ${name} TO STDOUT;`;
  });
  const lines = (await source.sql(`${SETTINGS} ${script.join("\n")} SELECT 'end'`)).split("\n");
  for (const [name] of tables) {
    const expected: string[] = JSON.parse(lines.shift()!).sort();
    const { loadedText, values } = streamed.get(name)!;
    assert.deepEqual(values.sort(), expected, `streamed ${name}`);

    const rows = new TextRows(0n);
    rows.begin(loadedText.shape, 0);
    for (const line of lines.splice(0, expected.length)) {
      rows.add(new TextEncoder().encode(`${line}\n`));
    }
    const [loaded, read] = [[] as string[], valueReader(loadedText)];
    const cursor = new EntryCursor().open(rows.out.bytes, rows.out.view, rows.out.length);
    while (cursor.next()) loaded.push(describe(read(cursor)));
    assert.deepEqual(loaded.sort(), expected, `loaded ${name}`);
  }
});

function parsed(type: ValueType, text: string, writer = new JavaScriptWriter({ parseJson: true })) {
  const bytes = new TextEncoder().encode(text);
  assert(textReader(type, writer)(bytes, viewOf(bytes), 0, bytes.length), text);
  return writer.take();
}

Deno.test("JSON is parsed on request, in arrays too, and other text never is", () => {
  assert.deepEqual(parsed({ kind: "json" }, '{"a": [1.50, null]}'), { a: [1.5, null] });
  assert.deepEqual(parsed({ kind: "json", isArray: true }, '{"\\"x\\"",NULL,7}'), ["x", null, 7]);
  assert.equal(parsed({ kind: "text" }, "7"), "7");
});

Deno.test("a writer that asks for times of day gets microseconds", () => {
  const writer = Object.assign(new JavaScriptWriter({}), {
    time: (microseconds: number) => writer.integer(microseconds),
  });
  const times = parsed({ kind: "time", isArray: true }, "{24:00:00,00:01:01.25}", writer);
  assert.deepEqual(times, [86_400e6, 61.25e6]);
});

Deno.test("a Timestamp is spelt and rounded as Temporal does it, and reaches further", () => {
  const timeOf = (text: string) => parsed({ kind: "timestamptz" }, text) as Timestamp;
  for (const year of ["0001", "0045", "1969", "2024", "4713", "10000", "275000"]) {
    for (const era of year.length === 4 ? ["", " BC"] : [""]) {
      const time = timeOf(`${year}-03-01 01:02:03.0456+00${era}`);
      const nanoseconds = BigInt(time.seconds) * 10n ** 9n + BigInt(time.microseconds * 1000);
      const instant = new Temporal.Instant(nanoseconds);
      assert.equal(`${time}`, instant.toString({ smallestUnit: "microsecond" }));
      assert.equal(time.toDate().getTime(), instant.epochMilliseconds);
    }
  }
  const last = parsed({ kind: "timestamp" }, "294276-12-31 23:59:59.999999");
  assert.equal(
    JSON.stringify([last, timeOf("-infinity")]),
    '["+294276-12-31T23:59:59.999999","-infinity"]',
  );
});
