// The limits of docs/reference/limits.md that no test of their own subject reaches. Each input is small, so
// a refusal cannot have waited for the size that it claims.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readStart } from "../src/archive/read_start.ts";
import { readHistory } from "../src/archive/timelines.ts";
import { CatalogOid } from "../src/catalog/system_catalogs.ts";
import { ClientWire } from "../src/destinations/shadow/client_wire.ts";
import { v } from "../src/base/json.ts";
import { readStoredJson } from "../src/destinations/shadow/stored_json.ts";
import { readSnapshot } from "../src/seed/snapshot.ts";
import type { Transport } from "../src/pg/transport.ts";
import { printerFor } from "../src/values/printer.ts";
import { concat } from "../src/base/bytes.ts";
import { readSegmentHeader } from "../src/wal/page.ts";
import { ImageFlag } from "../src/wal/record.ts";
import { freshMirror } from "./fuzz/corpus.ts";
import { EditedCatalog } from "./fuzz/edited_catalog.ts";
import { samplesOf } from "./fuzz/records.ts";
import { fakeServer, int, LOGGED_IN } from "./pg/fake_server.ts";
import { open, refuses } from "./pg/support.ts";
import { Scratch } from "./support/fixtures.ts";
import { faultOf } from "./support/sieve.ts";
import { MAGICS, WalBuilder, words } from "./support/wal_builder.ts";
import { latin1, print } from "./values/stored_values.ts";

const OPTIONS = { major: 18, encoding: 6 };
const MAX_DEPTH = 200;
const MAX_HISTORY_BYTES = 2 ** 20;
const MAX_STORED_JSON_BYTES = 4096;

Deno.test("segments have 1 MB to 1 GB, and pages 8 kB", () => {
  const read = (segmentBytes: number, pageBytes: number) =>
    readSegmentHeader(words(MAGICS[18] | 2 << 16, 1, 0, 0, 0, 0, 77, 0, segmentBytes, pageBytes));
  for (const size of [2 ** 20, 2 ** 30]) assert.equal(read(size, 8192).cluster.segmentBytes, size);
  for (const size of [2 ** 19, 3 * 2 ** 20, 2 ** 31]) {
    assert.throws(() => read(size, 8192), { code: "WAL_NOT_WAL" });
  }
  assert.throws(() => read(2 ** 24, 16_384), { code: "WAL_UNSUPPORTED" });
});

Deno.test("a page image unpacks to one page and no more", () => {
  const restored = (size: number) => {
    // A Zstandard frame whose one block repeats the byte 7.
    const frame = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x38, ...words(size << 3 | 3).subarray(0, 3), 7];
    const header = [0, 0x10, 0, 0, frame.length, 0, 0, 0, ImageFlag.zstd, ...words(1663, 5, 9, 0)];
    const body = Uint8Array.of(...header, ...frame);
    return samplesOf(new WalBuilder().add({ rmid: 0, info: 0xb0, body, isKept: true }).wal);
  };
  assert.deepEqual(restored(8192)[0].blocks[0].page, new Uint8Array(8192).fill(7));
  assert.throws(() => restored(8193), { code: "WAL_BAD_RECORD", message: /does not unpack/ });
});

Deno.test("an array has at most six dimensions", () => {
  const printer = printerFor(
    new EditedCatalog(freshMirror()).shapeOf("nested").columns[0].type!,
    OPTIONS,
  );
  const array = (dimensions: number) =>
    words(dimensions, 0, 23, ...Array(2 * dimensions).fill(1), 7);
  assert.equal(latin1(print(printer, array(6))), "{{{{{{7}}}}}}");
  assert.throws(() => print(printer, array(7)), { code: "VALUE_CORRUPT", message: /at most 6/ });
});

Deno.test("types nest up to their limit within the stack, and a loop is refused", () => {
  const catalog = new EditedCatalog(freshMirror());
  const [OID, COLUMN_TYPE, TYPE_RELATION] = [0, 68, 84];
  const [pair, fields] = [CatalogOid.type, CatalogOid.class].map((c) => catalog.oidOf(c, "pair"));
  const set = (table: number, key: number, values: Record<number, number>, isCopy: boolean) =>
    catalog.edit(table, key, (data) => {
      for (const [at, value] of Object.entries(values)) data.setUint32(Number(at), value, true);
    }, { isCopy });
  // Composites of one field, of which the first holds an int4 and each other the one before it.
  const typeAt = (depth: number) => depth === 1 ? 23 : 100_000 + depth;
  for (let depth = 2; depth <= MAX_DEPTH + 1; depth++) {
    const oid = typeAt(depth);
    set(CatalogOid.type, pair, { [OID]: oid, [TYPE_RELATION]: oid }, true);
    set(CatalogOid.attribute, fields, { [OID]: oid, [COLUMN_TYPE]: typeAt(depth - 1) }, true);
  }
  const shapeWith = (type: number) => {
    set(
      CatalogOid.attribute,
      catalog.oidOf(CatalogOid.class, "floats"),
      { [COLUMN_TYPE]: type },
      false,
    );
    return catalog.shapeOf("floats");
  };
  // A shape is cloned on its way to the thread that prints.
  const { type } = structuredClone(shapeWith(typeAt(MAX_DEPTH))).columns[0];
  const noFields = Uint8Array.of(...new Uint8Array(18), 24, 0);
  assert.equal(latin1(print(printerFor(type!, OPTIONS), noFields)), "()");
  const tooDeep = { code: "CATALOG_INCONSISTENT", message: /nest over/ };
  assert.throws(() => shapeWith(typeAt(MAX_DEPTH + 1)), tooDeep);
  set(CatalogOid.attribute, fields, { [COLUMN_TYPE]: pair }, false);
  assert.throws(() => shapeWith(pair), tooDeep);
});

Deno.test("a compressed file may ask for a window of 128 MB and no more", async () => {
  using scratch = new Scratch();
  // A Zstandard frame whose one block is the byte 7, with a window of 2 ** power.
  const read = (power: number) => {
    const frame = Uint8Array.of(0x28, 0xb5, 0x2f, 0xfd, 0, power - 10 << 3, 9, 0, 0, 7);
    return readStart(`${scratch.folder({ "f.zst": frame })}/f.zst`, 9);
  };
  assert.deepEqual(await read(27), Uint8Array.of(7));
  assert.match((await faultOf(read(28), "ARCHIVE_BAD_COMPRESSION")).message, /at most 128 MB/);
});

Deno.test("history files and the shadow's JSON files have a largest size", async () => {
  using scratch = new Scratch();
  const padded = (text: string, size: number) =>
    `${scratch.folder({ file: Buffer.from(text.padEnd(size)) })}/file`;
  assert.equal((await readHistory(padded("1\t0/8", MAX_HISTORY_BYTES), 2)).length, 2);
  await faultOf(readHistory(padded("1\t0/8", MAX_HISTORY_BYTES + 1), 2), "ARCHIVE_BAD_HISTORY");
  const readOf = (size: number) => readStoredJson(padded('{"format_version":1}', size), v.any());
  assert.deepEqual(readOf(MAX_STORED_JSON_BYTES), { format_version: 1 });
  assert.throws(() => readOf(MAX_STORED_JSON_BYTES + 1), {
    code: "STATE_INVALID",
  });
});

Deno.test("a frame cannot be longer than its file", () => {
  using scratch = new Scratch();
  const file = concat([Buffer.from("walsieve snapshot 1\n"), words(2 ** 32 - 1, 0)]);
  assert.throws(() => readSnapshot(`${scratch.folder({ file })}/file`), {
    code: "CATALOG_INVALID",
    message: /cut short/,
  });
});

Deno.test("a message from the source has at most 64 kB before the login and 1 GB after", async () => {
  const claim = (length: number) => Buffer.concat([Buffer.from("N"), int(length, 4)]);
  await using early = fakeServer([claim(64 * 1024 + 1)]);
  await refuses(open(early.conninfo), "SOURCE_PROTOCOL", /4 to 65536 bytes/);
  await using late = fakeServer([LOGGED_IN, claim(2 ** 30 + 5)]);
  await using connection = await open(late.conninfo);
  await refuses(connection.query("SELECT 1"), "SOURCE_PROTOCOL", /4 to 1073741828 bytes/);
});

Deno.test("a message to the walsender has at most 10,000 bytes", async () => {
  const receive = (length: number) => {
    const bytes = Buffer.concat([Buffer.from("Q"), int(length, 4), Buffer.alloc(length - 4)]);
    const read = (target: Uint8Array) => Promise.resolve(bytes.copy(target));
    return new ClientWire({ read } as Transport).receive();
  };
  assert.equal((await receive(10_000)).body.length, 9996);
  await assert.rejects(receive(10_001), { sqlState: "08P01", isFatal: true });
});
