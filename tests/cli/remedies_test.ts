// The errors of the commands that read files, each caused on the fixtures and then cured as its
// remedy says. Those that need a server are in remedies_server_test.ts.

import assert from "node:assert/strict";
import { gunzipSync, gzipSync } from "node:zlib";
import { concat } from "../../src/base/bytes.ts";
import { ensureProgram } from "../../tools/ensure_program.ts";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { assembled, layOut, type Sample, samplesOf } from "../fuzz/records.ts";
import { walsieve } from "../support/cli.ts";
import { compress } from "../support/compression.ts";
import {
  assertSameBytes,
  assertSameFiles,
  type Files,
  fixtureFiles,
  joined,
  MEGABYTE,
  readFolder,
  Scratch,
  segmentsOf,
} from "../support/fixtures.ts";
import { filteredFiles, sieve } from "../support/sieve.ts";
import { dataView } from "../support/wal_format.ts";
import { fails, outputOf } from "./remedies.ts";

const unzipped = (path: string) => new Uint8Array(gunzipSync(Deno.readFileSync(fromRoot(path))));

/** Two segments with a row change in each, and the catalog for them. */
const [FIRST, LAST] = ["000000010000000000000010", "000000010000000000000011"];
const SHOP: Files = Object.fromEntries(
  [FIRST, LAST].map((name) => [name, unzipped(`fixtures/formats/1/${name}.gz`)]),
);
const SNAPSHOT = fromRoot("fixtures/formats/1/snapshot");
const ROWS = "_table\titem\t_action\tinsert\tid\t2\tname\tstreamed\tprice\t5\n" +
  "_table\titem\t_action\tupdate\tid\t1\tname\tlater\tprice\t5\n";
const changes = (...inputs: string[]) =>
  ["changes", "--catalog", SNAPSHOT, "-o", "include-xids=off"].concat(inputs);

/** A longer run of another cluster, whose records cross segments. */
const RUN = fixtureFiles(17);
const NAMES = Object.keys(RUN);
const ZEROS = new Uint8Array(MEGABYTE);

function patched(bytes: Uint8Array, offset: number, ...values: number[]) {
  const copy = bytes.slice();
  copy.set(values, offset);
  return copy;
}

const flipped = (bytes: Uint8Array, offset: number) => patched(bytes, offset, bytes[offset] ^ 1);

function test(name: string, body: (scratch: Scratch) => Promise<void>) {
  Deno.test(name, async () => {
    using scratch = new Scratch();
    await body(scratch);
  });
}

const FETCH = /^Fetch an undamaged copy/;
const COPY = /^Copy the segment again/;

/** Each has a bad file in place of a segment, and is cured by the right one. */
const BAD_SEGMENTS: [code: string, remedy: RegExp, name: string, bytes: Uint8Array][] = [
  ["WAL_BAD_CRC", FETCH, FIRST, flipped(SHOP[FIRST], 60)],
  ["WAL_BAD_RECORD", FETCH, FIRST, patched(SHOP[FIRST], 40, 1, 0, 0, 0)],
  ["WAL_BAD_PAGE", FETCH, FIRST, flipped(SHOP[FIRST], 8192)],
  ["WAL_TRUNCATED", /^Copy the segment again$/, FIRST, SHOP[FIRST].subarray(0, 9000)],
  ["WAL_TRUNCATED", /^Check the copy/, FIRST, SHOP[FIRST].subarray(0, 10)],
  ["WAL_EMPTY", /^Check the copy/, FIRST, new Uint8Array()],
  ["WAL_EMPTY", COPY, LAST, new Uint8Array()],
  ["WAL_NOT_WAL", /^Give whole segments.*decrypted/, FIRST, SHOP[FIRST].map((byte) => ~byte)],
  ["WAL_NOT_WAL", /^Fetch the segment again/, FIRST, ZEROS],
  ["WAL_NOT_WAL", /^Fetch the segment again/, LAST, ZEROS],
  ["WAL_NOT_WAL", COPY, LAST, concat([SHOP[LAST], ZEROS])],
  ["WAL_OUT_OF_ORDER", /^Fetch the segment again/, FIRST, SHOP[LAST]],
  ["WAL_UNSUPPORTED", /^Upgrade the source/, FIRST, patched(SHOP[FIRST], 0, 0x0d)],
  ["WAL_UNSUPPORTED", /default block sizes/, FIRST, patched(SHOP[FIRST], 37, 0x40)],
  ["WAL_OTHER_CLUSTER", /one cluster at a time/, LAST, flipped(SHOP[LAST], 24)],
  ["WAL_TIMELINE", /fetch the segment again/, FIRST, patched(SHOP[FIRST], 8196, 2)],
  ["ARCHIVE_BAD_COMPRESSION", /another copy/, FIRST, gzipSync(SHOP[FIRST]).subarray(0, 5000)],
];

for (const [index, [code, remedy, name, bytes]] of BAD_SEGMENTS.entries()) {
  test(`${code} is cured by a sound copy of the segment (${index})`, async (scratch) => {
    const folder = scratch.folder({ ...SHOP, [name]: bytes });
    await fails(changes(folder), code, remedy);
    Deno.writeFileSync(`${folder}/${name}`, SHOP[name]);
    assert.equal(await outputOf(changes(folder)), ROWS);
  });
}

const DEMO = unzipped("fixtures/demo/shop.wal.gz");
const isHeapInsert = ({ rmid, info, blocks }: Sample) =>
  rmid === 10 && (info & 0x70) === 0 && !blocks[0].page;
const fileOf = ({ blocks }: Sample) => dataView(blocks[0].place).getUint32(8, true);

/** No server writes these, so each edits the first record that it fits, and the checksum is mended. */
const BAD_RECORDS: [string, RegExp, (record: Sample) => boolean, (record: Sample) => void][] = [
  [
    "WAL_UNKNOWN_RECORD",
    /unmodified PostgreSQL/,
    ({ rmid }) => rmid === 2,
    (record) => record.info = 0xf0,
  ],
  [
    "FOREIGN_SCOPE",
    /one line of history/,
    ({ rmid, info }) => rmid === 1 && info >> 4 === 8,
    ({ main }) => dataView(main).setUint32(12, 4, true),
  ],
  [
    "CATALOG_INCONSISTENT",
    /line of history/,
    (record) => isHeapInsert(record) && fileOf(record) === 1259,
    ({ blocks }) => blocks[0].data[4] = 200,
  ],
  [
    "VALUE_CORRUPT",
    /same cluster as the WAL/,
    (record) => isHeapInsert(record) && fileOf(record) >= 16384,
    ({ blocks }) => blocks[0].data[10] = 0xff,
  ],
];

for (const [code, remedy, fits, edit] of BAD_RECORDS) {
  test(`${code} is cured by the source's own WAL`, async (scratch) => {
    const records = samplesOf(DEMO);
    edit(records.find(fits)!);
    // The first record keeps its link to the one before the catalog.
    const edited = ZEROS.slice();
    edited.set(layOut(DEMO, [records[0].bytes, ...records.slice(1).map(assembled)]));
    const folder = scratch.folder({ edited, own: DEMO });
    const args = ["changes", "--catalog", fromRoot("fixtures/demo/shop.snapshot")];
    await fails([...args, `${folder}/edited`], code, remedy);
    const lines = (await outputOf([...args, `${folder}/own`])).split("\n");
    assert.equal(lines.filter((line) => line.startsWith("_table\tpurchase\t")).length, 4000);
  });
}

test("WAL_GAP names the segment to restore", async (scratch) => {
  const folder = scratch.folder(RUN);
  const expected = await outputOf(["classify", folder]);
  Deno.removeSync(`${folder}/${NAMES[2]}`);
  const [name] = await fails(["classify", folder], "WAL_GAP", /^Restore (\w+) from/);
  Deno.writeFileSync(`${folder}/${name}`, RUN[name]);
  assert.equal(await outputOf(["classify", folder]), expected);
});

test("WAL_TRUNCATED offers two ways to say that the last segment is unfinished", async (scratch) => {
  const folder = scratch.folder({ ...SHOP, [LAST]: SHOP[LAST].subarray(0, 16384) });
  const ways = /name it (\S+) or pass (\S+)/;
  const [suffix, option] = await fails(changes(folder), "WAL_TRUNCATED", ways);
  assert.equal(await outputOf(changes(folder, option)), ROWS);
  const input = joined(readFolder(folder));
  await fails(changes(), "WAL_TRUNCATED", ways, { input });
  assert.equal(await outputOf(changes(option), { input }), ROWS);
  Deno.renameSync(`${folder}/${LAST}`, `${folder}/${LAST}${suffix}`);
  assert.equal(await outputOf(changes(folder)), ROWS);
});

test("WAL_NOT_WAL for a blank file from pg_wal is cured by leaving it out", async (scratch) => {
  const blank = "000000010000000000000012";
  const folder = scratch.folder({ ...SHOP, [blank]: ZEROS });
  await fails(changes(folder), "WAL_NOT_WAL", /leave it out/);
  Deno.removeSync(`${folder}/${blank}`);
  assert.equal(await outputOf(changes(folder)), ROWS);
  const pgWal = scratch.folder({ ...SHOP, [blank]: ZEROS, "archive_status/x": new Uint8Array() });
  assert.equal(await outputOf(changes(pgWal)), ROWS);
});

test("WAL_NOT_WAL for several segments in a file is cured by another name", async (scratch) => {
  const folder = scratch.folder({ [FIRST]: joined(SHOP) });
  await fails(changes(folder), "WAL_NOT_WAL", /any name but a segment's, and name it as an input/);
  Deno.renameSync(`${folder}/${FIRST}`, `${folder}/both`);
  assert.equal(await outputOf(changes(`${folder}/both`)), ROWS);
});

test("WAL_NOT_WAL for an unknown suffix gives the name to unpack to", async (scratch) => {
  const folder = scratch.folder({
    [FIRST]: SHOP[FIRST],
    [`${FIRST}.sha256`]: new Uint8Array(64),
    [`${LAST}.gpg`]: SHOP[LAST].map((byte) => ~byte),
    "000000010000000000000012.gz.pgbackrest.tmp": new Uint8Array(),
  });
  const [name] = await fails(changes(folder), "WAL_NOT_WAL", /^Decrypt.* such as (\w+)\./);
  Deno.writeFileSync(`${folder}/${name}`, SHOP[name]);
  assert.equal(await outputOf(changes(folder)), ROWS);
});

test("WAL_OUT_OF_ORDER in a pipe is cured by giving the folder", async (scratch) => {
  const input = concat([SHOP[FIRST], SHOP[LAST], SHOP[FIRST]]);
  await fails(changes(), "WAL_OUT_OF_ORDER", /Given their folder/, { input });
  assert.equal(await outputOf(changes(scratch.folder(SHOP))), ROWS);
});

test("WAL_TIMELINE for one that is not there is cured by one that is", async (scratch) => {
  const folder = scratch.folder(SHOP);
  await fails(changes(folder, "--timeline", "2"), "WAL_TIMELINE", /one of those with --timeline/);
  assert.equal(await outputOf(changes(folder, "--timeline", "1")), ROWS);
});

test("ARCHIVE_EMPTY is cured by naming the files, or by --out-dir for a history file", async (scratch) => {
  const history = new TextEncoder().encode("1\t0/1200000\tno recovery target specified\n");
  const folder = scratch.folder({ a: SHOP[FIRST], b: SHOP[LAST], "00000002.history": history });
  await fails(changes(folder), "ARCHIVE_EMPTY", /the files themselves/);
  assert.equal(await outputOf(changes(`${folder}/a`, `${folder}/b`)), ROWS);
  const args = ["filter", `${folder}/00000002.history`];
  const [option] = await fails(args, "ARCHIVE_EMPTY", /^Pass (\S+) to have it copied/);
  const outDir = scratch.path();
  await outputOf([...args, option, outDir]);
  assertSameFiles(readFolder(outDir), { "00000002.history": history });
});

test("ARCHIVE_BAD_COMPRESSION for lzop gives two commands", async (scratch) => {
  const folder = scratch.folder({
    [`${FIRST}.lzo`]: await compress("lzop", SHOP[FIRST]),
    [`${LAST}.lzo`]: await compress("lzop", SHOP[LAST]),
  });
  const ways = /`lzop (\S+)`.*`lzop (\S+)`/;
  const [inPlace, toPipe] = await fails(changes(folder), "ARCHIVE_BAD_COMPRESSION", ways);
  const paths = [FIRST, LAST].map((name) => `${folder}/${name}.lzo`);
  const lzop = await ensureProgram("lzop");
  const input = (await run(lzop, [toPipe, ...paths])).bytes;
  assert.equal(await outputOf(changes(), { input }), ROWS);
  await run(lzop, [inPlace, ...paths]);
  assert.equal(await outputOf(changes(folder)), ROWS);
});

test("ARCHIVE_BAD_HISTORY is cured by the server's copy", async (scratch) => {
  const folder = scratch.folder({ ...SHOP, "00000002.history": new Uint8Array(40) });
  const args = changes(folder, "--timeline", "2");
  await fails(args, "ARCHIVE_BAD_HISTORY", /^Copy the history file again/);
  Deno.writeTextFileSync(`${folder}/00000002.history`, "1\t0/1200000\tat restore point\n");
  assert.equal(await outputOf(args), ROWS);
});

test("ARCHIVE_CONFLICT between two versions is cured by removing one", async (scratch) => {
  const [ours, theirs] = ["a", "b"].map((digit) => `${LAST}-${digit.repeat(40)}`);
  const files = { [FIRST]: SHOP[FIRST], [ours]: SHOP[LAST], [theirs]: flipped(SHOP[LAST], 24) };
  const folder = scratch.folder(files);
  await fails(changes(folder), "ARCHIVE_CONFLICT", /^Remove the one/);
  Deno.removeSync(`${folder}/${theirs}`);
  assert.equal(await outputOf(changes(folder)), ROWS);
});

test("ARCHIVE_CONFLICT and OUTPUT_IS_INPUT in the output are cured as they say", async (scratch) => {
  const folder = scratch.folder(SHOP);
  const expected = await filteredFiles(scratch, [folder]);
  const [taken, free] = [scratch.folder({ [FIRST]: RUN[NAMES[0]] }), scratch.path()];
  const into = (outDir: string) => ["filter", folder, "--out-dir", outDir];
  const [option] = await fails(into(taken), "ARCHIVE_CONFLICT", /another --out-dir, or pass (\S+)/);
  await fails(into(folder), "OUTPUT_IS_INPUT", /somewhere else/);
  await outputOf([...into(taken), option]);
  await outputOf(into(free));
  for (const outDir of [taken, free]) assertSameFiles(readFolder(outDir), expected);
});

test("A damaged sibling is left out by the option in the remedy", async (scratch) => {
  const folder = scratch.folder({ ...SHOP, [FIRST]: flipped(SHOP[FIRST], 60) });
  const args = ["filter", `${folder}/${LAST}`];
  const [option] = await fails(args, "WAL_BAD_CRC", /; (\S+) leaves it out/);
  const { bytes } = await walsieve([...args, option], { check: true });
  assertSameBytes(bytes, (await sieve(SHOP[LAST])).output);
});

test("STATE_INVALID is cured by the same options, or by an empty state", async (scratch) => {
  const folder = scratch.folder(SHOP);
  const [state, outDir] = [scratch.path(), scratch.path()];
  const call = (name: string, ...more: string[]) =>
    ["filter", `${folder}/${name}`, "--state", state, "--out-dir", outDir].concat(more);
  await outputOf(call(FIRST, "--catalog", SNAPSHOT));
  await fails(call(LAST, "--keep-toast"), "STATE_INVALID", /^Leave out --keep-toast/);
  await outputOf(call(LAST));
  const whole = scratch.path();
  await outputOf(["filter", folder, "--catalog", SNAPSHOT, "--out-dir", whole]);
  const expected = segmentsOf(readFolder(whole));
  assertSameFiles(segmentsOf(readFolder(outDir)), expected);

  Deno.removeSync(outDir, { recursive: true });
  await fails(call(FIRST), "STATE_INVALID", /output is lost: start again with an empty state/);
  Deno.removeSync(state, { recursive: true });
  for (const name of [FIRST, LAST]) await outputOf(call(name, "--catalog", SNAPSHOT));
  assertSameFiles(segmentsOf(readFolder(outDir)), expected);
});

test("STATE_INVALID for a damaged state is cured with no segment lost", async (scratch) => {
  const [outDir, damaged, fresh] = [scratch.path(), scratch.path(), scratch.path()];
  const call = (
    input: string,
    state: string,
  ) => ["filter", input, "--state", state, "--out-dir", outDir];
  const part = (names: string[]) =>
    scratch.folder(Object.fromEntries(names.map((name) => [name, RUN[name]])));
  await outputOf(call(part(NAMES.slice(0, 2)), damaged));
  assert(!(NAMES[1] in readFolder(outDir)), "a segment is held");
  Deno.truncateSync(`${damaged}/cursor`, 100);
  const rest = part(NAMES.slice(2));
  const remedy = /^Start again with an empty state.* folder `(\w+)` as its first input/;
  const [held] = await fails(call(rest, damaged), "STATE_INVALID", remedy);
  for (const input of [`${damaged}/${held}`, rest]) await outputOf(call(input, fresh));
  const expected = await filteredFiles(scratch, [scratch.folder(RUN)]);
  assertSameFiles(segmentsOf(readFolder(outDir)), segmentsOf(expected));
});

test("CATALOG_INVALID for what is no catalog is cured by a snapshot", async (scratch) => {
  const snapshot = Deno.readFileSync(SNAPSHOT);
  const folder = scratch.folder({ ...SHOP, cut: snapshot.subarray(0, 5000) });
  const withCatalog = (path: string) => changes(folder, "--catalog", path);
  await fails(withCatalog(`${folder}/cut`), "CATALOG_INVALID", /a file from `walsieve snapshot`/);
  await fails(withCatalog(folder), "CATALOG_INVALID", /folder that holds `base` and `global`/);
  assert.equal(await outputOf(withCatalog(SNAPSHOT)), ROWS);
});

test("CATALOG_WAL_MISSING names the segment to start from", async (scratch) => {
  const folder = scratch.folder({ [LAST]: SHOP[LAST] });
  const [name] = await fails(changes(folder), "CATALOG_WAL_MISSING", /from segment (\w+) on/);
  Deno.writeFileSync(`${folder}/${name}`, SHOP[name]);
  assert.equal(await outputOf(changes(folder)), ROWS);
});

test("CATALOG_TOO_NEW for a range that starts too early says where to start", async (scratch) => {
  const folder = scratch.folder(SHOP);
  const args = changes(folder, "--startpos");
  const [lsn] = await fails([...args, "0/1"], "CATALOG_TOO_NEW", /or start at (\S+)/);
  assert.equal(await outputOf([...args, lsn]), ROWS);
});

test("Of two copies of a segment, the one with more WAL is read", async (scratch) => {
  const [{ lsn }] = samplesOf(SHOP[LAST]).filter(({ rmid }) => rmid === 1);
  const begun = SHOP[LAST].slice().fill(0, Number(lsn) % MEGABYTE);
  const archive = scratch.folder(SHOP);
  for (const stale of [begun, ZEROS, SHOP[FIRST]]) {
    const pgWal = scratch.folder({ ...SHOP, [LAST]: stale });
    assert.equal(await outputOf(changes(pgWal, archive)), ROWS);
  }
});
