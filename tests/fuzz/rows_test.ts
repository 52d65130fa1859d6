// One small case for each check that guards the decoder against WAL and catalogs that make no sense.

import assert from "node:assert/strict";
import { CatalogOid } from "../../src/catalog/system_catalogs.ts";
import { RowBinaryWriter } from "../../src/destinations/clickhouse/row_binary.ts";
import { textReader } from "../../src/values/typed/reader.ts";
import type { ValueType } from "../../src/values/typed/types.ts";
import { viewOf } from "../../src/base/bytes.ts";
import { words } from "../support/wal_builder.ts";
import { finalMirror, freshMirror } from "./corpus.ts";
import { EditedCatalog } from "./edited_catalog.ts";
import { decodedHistory, end, insert, INSERTS } from "./histories.ts";
import { batchOf, encoded, rowOf, VALUES } from "./rows.ts";

const [TOP, A, B] = [5000, 5001, 5002];
const [ROW] = INSERTS;

Deno.test("a commit must account for every subtransaction that has a change", () => {
  assert.equal(decodedHistory([insert(ROW, A, TOP), end("commit", TOP, [A])]).length, 1);
  assert.throws(() => decodedHistory([insert(ROW, A, TOP), end("commit", TOP)]), {
    code: "WAL_BAD_RECORD",
    message: /leaves out a subtransaction/,
  });
});

Deno.test("an abort that would take another subtransaction's rows with it is refused", () => {
  const start = [insert(ROW, A, TOP), insert(ROW, B, TOP), end("abort", A)];
  assert.throws(() => decodedHistory([...start, end("commit", TOP, [B])]), {
    code: "WAL_BAD_RECORD",
    message: /leaves out a later subtransaction/,
  });
  assert.deepEqual(decodedHistory([...start, end("abort", B), end("abort", TOP)]), []);
});

Deno.test("catalog rows that contradict each other give no shape", () => {
  const catalog = new EditedCatalog(finalMirror());
  const refuses = (table: string, message: RegExp) =>
    assert.throws(() => catalog.shapeOf(table), { code: "CATALOG_INCONSISTENT", message });

  const [KEY_COUNT, FIRST_KEY] = [10, 48];
  for (const [table, offset] of [["orders", KEY_COUNT], ["whole", FIRST_KEY]] as const) {
    const oid = catalog.oidOf(CatalogOid.class, table);
    catalog.edit(CatalogOid.index, oid, (data) => data.setUint16(offset, 500, true));
    refuses(table, /a column that its table lacks/);
  }

  const TYPE_KIND = 79;
  const range = catalog.oidOf(CatalogOid.type, "int4range");
  catalog.edit(CatalogOid.type, range, (data) => data.setUint8(TYPE_KIND, "b".charCodeAt(0)));
  refuses("nested", /has no range/);

  const ARGUMENT_COUNT = 104;
  const routine = catalog.oidOf(CatalogOid.proc, "boolin");
  catalog.edit(CatalogOid.proc, routine, (data) => data.setUint16(ARGUMENT_COUNT, 500, true));
  refuses("objects", /fewer arguments than it counts/);

  catalog.edit(CatalogOid.database, catalog.view.database, (data) => data.setUint32(0, 99, true));
  refuses("objects", /not in pg_database/);
});

Deno.test("a chunk of a TOAST table that no table names is refused", () => {
  const catalog = new EditedCatalog(freshMirror());
  const offset = catalog.mirror.layout.pgClass.reltoastrelid;
  const { oid, toast } = catalog.shapeOf("strings");
  catalog.edit(CatalogOid.class, oid, (data) => data.setUint32(offset, 0, true));
  const place = words(1663, catalog.view.database, toast, 0);
  const data = Uint8Array.of(3, 0, 0, 0, 24, 0, ...words(1, 0, 4 << 2));
  const chunk = insert({ ...ROW, blocks: [{ ...ROW.blocks[0], place, data }] }, TOP);
  assert.throws(() => decodedHistory([chunk, end("commit", TOP)], catalog.mirror), {
    code: "CATALOG_INCONSISTENT",
    message: /belongs to no table/,
  });
});

/** Encodes a value as the only column of a table, which otherwise is like this one of the corpus. */
function encodedAs(name: string, payload: Uint8Array, changes = {}) {
  const [{ shape, column }] = [...VALUES].find(([key]) => key.startsWith(`${name} `))![1];
  const only = { ...column, ...changes };
  return encoded(batchOf(rowOf({ ...shape, columns: [only], identityColumns: [] }, only, payload)));
}

Deno.test("ClickHouse gets a stored value as PostgreSQL would print it, or not at all", () => {
  assert.equal(encodedAs("ints.e", Uint8Array.of(2)), encodedAs("ints.e", Uint8Array.of(1)));
  assert.throws(() => encodedAs("ints.c", Uint8Array.of(1), { length: 1 }), {
    code: "VALUE_CORRUPT",
  });
  // In a numeric(8,2): a short header with a scale and a weight, then groups of four digits.
  const decimal = (scale: number, weight: number, ...groups: number[]) =>
    encodedAs(
      "orders.total",
      new Uint8Array(Uint16Array.of(0x8000 | scale << 7 | weight, ...groups).buffer),
    );
  assert.match(decimal(2, 1, 99, 9999, 9900), /^00ffe0f505/);
  assert.throws(() => decimal(2, 1, 100), { code: "CLICKHOUSE_VALUE" });
  assert.throws(() => decimal(2, 9, 1), { code: "CLICKHOUSE_VALUE" });
  assert.equal(decimal(0, 0, 7, 5000), decimal(2, 0, 7));
});

Deno.test("the parsers of typed values read nothing past the end of a text", () => {
  const parsed = (type: ValueType, text: string, after: string) => {
    const [bytes, writer] = [new TextEncoder().encode(text + after), new RowBinaryWriter()];
    const isRead = textReader(type, writer)(bytes, viewOf(bytes), 0, text.length);
    return isRead && writer.out.written().toHex();
  };
  assert.equal(parsed({ kind: "bool" }, "", "t"), false);
  assert.equal(parsed({ kind: "text", isArray: true }, "", "{"), false);
  assert.equal(parsed({ kind: "text", isArray: true }, '{"a\\', "b"), false);
  for (const [kind, text] of [["uuid", "-".repeat(34) + "0-"], ["bytes", "\\x--"]] as const) {
    assert.equal(parsed({ kind }, text, "11"), parsed({ kind }, text, "22"));
  }
});
