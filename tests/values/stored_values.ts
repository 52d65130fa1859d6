// Reads values as they lie in a real server's pages, beside the text that the server gives them.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import type { CompositeType, DataType } from "../../src/catalog/shape.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { ByteWriter } from "../../src/base/byte_writer.ts";
import { type Printer, printerFor, type PrinterOptions } from "../../src/values/printer.ts";
import { viewOf } from "../../src/base/bytes.ts";
import * as tuple from "../../src/heap/tuple.ts";
import { inflateDatum, readToastPointer } from "../../src/heap/varlena.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { Random } from "../support/random.ts";
import { loadTypes, textAsHex } from "./catalog_types.ts";

export interface StoredValue {
  /** The table and column. */
  where: string;
  type: DataType;
  printer: Printer;
  payload: Uint8Array;
  text: Uint8Array;
}

export const SETTINGS = `SET client_encoding = 'UTF8'; SET TimeZone = 'UTC'; SET DateStyle = 'ISO';
  SET IntervalStyle = 'postgres'; SET extra_float_digits = 1; SET bytea_output = 'hex';
  SET lc_monetary = 'C';`;

const TABLES = `
  SELECT json_agg(r) FROM (
    SELECT relname AS name, reltype::int8 AS type, nullif(reltoastrelid, 0)::regclass AS toast,
      (SELECT json_agg(CASE WHEN NOT attisdropped THEN quote_ident(attname) END ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) AS columns
    FROM pg_class c WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace) r`;

interface Table {
  name: string;
  type: number;
  toast: string | null;
  columns: (string | null)[];
}

/** Gives one line of JSON: the table's TOAST values, and each row's tuple and texts. */
function contentsQuery({ name, toast, columns }: Table) {
  const texts = columns.map((column) =>
    column ? `CASE WHEN num_nulls(t.${column}) = 0 THEN ${textAsHex(`t.${column}`)} END` : "NULL"
  );
  const chunks = `(SELECT jsonb_object_agg(chunk_id, hex) FROM (
    SELECT chunk_id, encode(string_agg(chunk_data, '' ORDER BY chunk_seq), 'hex') AS hex
    FROM ${toast} GROUP BY 1) c)`;
  return `WITH pages AS MATERIALIZED (
      SELECT block, get_raw_page('${name}', block) AS page
      FROM generate_series(0, pg_relation_size('${name}')::int / 8192 - 1) block),
    items AS MATERIALIZED (
      SELECT format('(%s,%s)', block, lp)::tid AS id, substr(page, lp_off + 1, lp_len) AS item
      FROM pages, heap_page_items(page))
    SELECT jsonb_build_array(${toast ? chunks : "NULL"},
      jsonb_agg(ARRAY[encode(item, 'hex'), ${texts}]))
    FROM items JOIN ${name} t ON t.ctid = items.id;`;
}

function payloadOf(state: number, stored: Uint8Array, toast: Record<number, string>) {
  if (state === tuple.PLAIN) return stored;
  if (state === tuple.COMPRESSED) return inflateDatum(stored, 0, stored.length);
  const pointer = readToastPointer(stored, 0);
  const joined = Uint8Array.fromHex(toast[pointer.valueId]);
  assert.equal(joined.length, pointer.storedBytes);
  const raw = pointer.compressed ? inflateDatum(joined, 0, joined.length) : joined;
  assert.equal(raw.length, pointer.rawBytes);
  return raw;
}

/** Runs a script in a new database and returns every value of every table that it leaves. */
export async function storedValues(
  cluster: Cluster,
  script: string,
  { encoding = "UTF8", unknownAsHex = false } = {},
): Promise<StoredValue[]> {
  const database = `values_${crypto.randomUUID().slice(0, 8)}`;
  const encodingId = await cluster.sql(
    `CREATE DATABASE ${database} TEMPLATE template0 ENCODING '${encoding}';
    SELECT pg_char_to_encoding('${encoding}')`,
  );
  await cluster.sql(`${SETTINGS} CREATE EXTENSION pageinspect;\n${script}`, database);
  const typeOf = await loadTypes(cluster, database);
  const tables: Table[] = JSON.parse(await cluster.sql(TABLES, database));
  const contents = await cluster.sql(SETTINGS + tables.map(contentsQuery).join(""), database);
  const options = { major: cluster.major, encoding: Number(encodingId), unknownAsHex };
  return contents.split("\n").flatMap((line, index) =>
    valuesOf(tables[index], typeOf(tables[index].type) as CompositeType, line, options)
  );
}

function valuesOf(table: Table, { columns }: CompositeType, json: string, options: PrinterOptions) {
  const [toast, rows]: [Record<number, string>, string[][] | null] = JSON.parse(json);
  assert.ok(rows, `${table.name} has no rows`);
  const locator = new tuple.AttributeLocator(columns);
  const printers = columns.map(({ type }) => type && printerFor(type, options));
  return rows.flatMap(([hex, ...texts]) => {
    const bytes = Uint8Array.fromHex(hex);
    locator.locate(bytes, tuple.INFOMASK2_OFFSET, bytes.length);
    return columns.flatMap(({ type }, index): StoredValue[] => {
      const where = `${table.name}.${table.columns[index]}`;
      const state = locator.states[index];
      if (!type || state === tuple.ABSENT) return [];
      assert.equal(state === tuple.NULL, texts[index] === null, where);
      if (state === tuple.NULL) return [];
      const stored = bytes.subarray(locator.starts[index], locator.ends[index]);
      const payload = payloadOf(state, stored, toast);
      const text = Uint8Array.fromHex(texts[index]);
      return [{ where, type, printer: printers[index]!, payload, text }];
    });
  });
}

/**
 * Prints a payload that lies at an odd offset among other bytes, to a full writer, so that wrong
 * alignment, reading too far and reserving too little all show.
 */
export function print(printer: Printer, payload: Uint8Array, padding = 0xa5): Uint8Array {
  const start = 1 + payload.length % 7;
  const bytes = new Uint8Array(1 + start + payload.length + 8).fill(padding).subarray(1);
  bytes.set(payload, start);
  const out = new ByteWriter(1);
  out.ascii(">");
  printer.print(bytes, viewOf(bytes), start, start + payload.length, out);
  assert.ok(out.bytes[0] === 0x3e && out.length <= out.bytes.length);
  return out.written().subarray(1);
}

export const latin1 = (bytes: Uint8Array) => Buffer.from(bytes).toString("latin1");

/** Checks that each value prints as the server printed it, and that `plain` keeps its promise. */
export function assertPrintsLikeServer(values: StoredValue[]) {
  assert.ok(values.length > 0);
  const wrong = values.flatMap(({ where, printer, payload, text }) => {
    const expected = latin1(text);
    if (printer.plain) assert.doesNotMatch(expected, /[^ -~]|["'\\]/, where);
    let found;
    try {
      found = latin1(print(printer, payload));
    } catch (error) {
      found = String(error);
    }
    if (found === expected) return [];
    return [{ where, expected: expected.slice(0, 300), found: found.slice(0, 300) }];
  });
  assert.deepEqual(wrong.slice(0, 12), []);
}

function mutate(payload: Uint8Array, random: Random): Uint8Array {
  if (random.chance(15)) return payload.subarray(0, random.below(payload.length));
  const bytes = new Uint8Array(payload.length + (random.chance(10) ? random.below(9) : 0));
  bytes.set(payload);
  for (let edits = 1 + random.below(3); edits > 0; edits--) {
    const at = random.below(random.chance(50) ? Math.min(32, bytes.length) : bytes.length);
    if (random.chance(30)) bytes[at] ^= 1 << random.below(8);
    else if (random.chance(60)) bytes[at] = random.pick([0, 1, 0x7f, 0x80, random.below(256)]);
    else bytes.fill(0xff, at & ~3, (at & ~3) + 4);
  }
  return bytes;
}

/**
 * Checks that damaged values either print or are refused as corrupt, and that the outcome does not
 * depend on the bytes around them.
 */
export function assertSurvivesDamage(values: StoredValue[], roundsPerColumn: number) {
  const random = new Random(1);
  const small = values.filter(({ payload }) => payload.length < 2000);
  let refusals = 0;
  for (const [where, column] of Map.groupBy(small, (value) => value.where)) {
    for (let round = 0; round < roundsPerColumn; round++) {
      const { printer, payload } = random.pick(column);
      const damaged = mutate(payload, random);
      const [first, second] = [0x00, 0xff].map((padding) => {
        try {
          return latin1(print(printer, damaged, padding));
        } catch (error) {
          if (error instanceof WalsieveError && error.code === "VALUE_CORRUPT") return undefined;
          throw new Error(`${where}: ${damaged.toHex()}`, { cause: error });
        }
      });
      assert.equal(first, second, `${where}: ${damaged.toHex()}`);
      if (first === undefined) refusals++;
      else if (printer.plain) assert.doesNotMatch(first, /[^ -~]|["'\\]/, where);
    }
  }
  assert.ok(refusals > 0);
}
