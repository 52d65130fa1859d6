import assert from "node:assert/strict";
import { concat } from "../../src/base/bytes.ts";
import { compress, flipBit } from "../support/compression.ts";
import {
  assertSameBytes,
  assertSameFiles,
  type Files,
  MEGABYTE,
  readFolder,
  Scratch,
} from "../support/fixtures.ts";
import { faultOf, filteredFiles, runFilter } from "../support/sieve.ts";
import { type BuilderOptions, WalBuilder } from "../support/wal_builder.ts";
import { PAGE, splitSegments } from "../support/wal_format.ts";

/** Three segments, with a record across each join. */
const build = (options?: BuilderOptions) =>
  new WalBuilder(options).fillTo(2 * MEGABYTE + 5 * PAGE + 800).switch();
const builder = build();
const source = splitSegments(builder.wal);
const names = Object.keys(source);
const startOf = (index: number) => BigInt((3 + index) * MEGABYTE);

function withMagic(bytes: Uint8Array, magic: number) {
  return concat([new Uint8Array(Uint16Array.of(magic).buffer), bytes.subarray(2)]);
}

/** Whatever was published before a fault must be whole, and nothing else may be left. */
async function assertFails(files: Files, code: string, name: string, offset?: number) {
  using scratch = new Scratch();
  const [folder, outDir] = [scratch.folder(files), scratch.path()];
  const error = await faultOf(runFilter([folder], { outDir }), code);
  assert.equal(error.position.file, `${folder}/${name}`);
  if (offset !== undefined) assert.equal(error.position.offset, offset);
  const sound = await filteredFiles(scratch, [scratch.folder(source)]);
  for (const [left, bytes] of Object.entries(readFolder(outDir))) {
    assert(left in sound, left);
    assertSameBytes(bytes, sound[left], left);
  }
  return error;
}

Deno.test("A bad file is named, wherever in the run it is", async () => {
  for (const [index, name] of names.entries()) {
    const bytes = source[name];
    const cases: [code: string, content: Uint8Array, offset: number, says: RegExp][] = [
      ["WAL_EMPTY", new Uint8Array(), 0, /found (0|no bytes)/],
      ["WAL_TRUNCATED", bytes.subarray(0, 2 * PAGE), 2 * PAGE, /1048576 bytes, found 16384/],
      ["WAL_TRUNCATED", bytes.subarray(0, -1), MEGABYTE - 1, /found 1048575/],
      ["WAL_NOT_WAL", concat([bytes, bytes]), MEGABYTE, /found more/],
      ["WAL_NOT_WAL", new Uint8Array(MEGABYTE).fill(65), 0, /41 41/],
      ["WAL_UNSUPPORTED", withMagic(bytes, 0xd10d), 0, /PostgreSQL 14/],
      ["WAL_UNSUPPORTED", withMagic(bytes, 0xd130), 0, /unknown version.*0xD130/],
    ];
    for (const [code, content, offset, says] of cases) {
      const error = await assertFails({ ...source, [name]: content }, code, name, offset);
      assert.match(error.message, says);
      // Until one header has been read, a name gives no LSN.
      if (index > 0) assert.equal(error.position.lsn, startOf(index) + BigInt(offset));
    }
    const cut = (await compress("gzip", bytes)).subarray(0, 700);
    await assertFails({ ...source, [name]: cut }, "ARCHIVE_BAD_COMPRESSION", name);
  }
});

Deno.test("A flipped bit in mid-stream is named with its file, offset and LSN", async () => {
  for (const [index, name] of names.entries()) {
    const own = builder.records.filter(({ lsn }) =>
      lsn > startOf(index) && lsn < startOf(index + 1)
    );
    // The last of these goes on into the next file, or is followed only by the switch.
    for (const { lsn } of [own[0], own[own.length >> 1], own.at(index === 2 ? -2 : -1)!]) {
      const offset = Number(lsn - startOf(index));
      const files = { ...source, [name]: flipBit(source[name], (offset + 4) * 8) };
      assert.equal((await assertFails(files, "WAL_BAD_CRC", name, offset)).position.lsn, lsn);
    }
  }
});

Deno.test("A gap names the missing segment", async () => {
  const { [names[1]]: _, ...files } = source;
  const error = await assertFails(files, "WAL_GAP", names[2], 0);
  assert.equal(error.position.lsn, startOf(1));
  assert.match(error.remedy, new RegExp(`Restore ${names[1]}`));
});

Deno.test("A segment of another cluster names both system identifiers", async () => {
  const foreign = splitSegments(build({ systemId: 78n }).wal);
  for (const name of names.slice(1)) {
    const files = { ...source, [name]: foreign[name] };
    assert.match((await assertFails(files, "WAL_OTHER_CLUSTER", name, 0)).message, /77.*78/);
  }
  using scratch = new Scratch();
  await faultOf(runFilter([scratch.folder(source), scratch.folder(foreign)]), "WAL_OTHER_CLUSTER");
});

Deno.test("A file that holds another segment than its name says is refused", async () => {
  const [first, second, third] = names;
  await assertFails({ ...source, [first]: source[second] }, "WAL_OUT_OF_ORDER", first, 0);
  await assertFails({ ...source, [second]: source[first] }, "WAL_OUT_OF_ORDER", second, 0);
  await assertFails({ ...source, [second]: source[third] }, "WAL_GAP", second, 0);
  await assertFails({ ...source, [second]: new Uint8Array(MEGABYTE) }, "WAL_BAD_PAGE", second, 0);
});

Deno.test("Two versions of one segment in a pgBackRest repository are a conflict", async () => {
  using scratch = new Scratch();
  const versions = ["a", "b"].map((digit) => [`${names[0]}-${digit.repeat(40)}`, source[names[0]]]);
  await faultOf(runFilter([scratch.folder(Object.fromEntries(versions))]), "ARCHIVE_CONFLICT");
});

Deno.test("Input that is missing or holds no WAL is refused", async () => {
  using scratch = new Scratch();
  await faultOf(runFilter([scratch.path()]), "IO_FAILED");
  await faultOf(runFilter([scratch.folder()]), "ARCHIVE_EMPTY");
  await faultOf(runFilter([scratch.folder({ "seg.wal": builder.wal })]), "ARCHIVE_EMPTY");
  await faultOf(runFilter([scratch.folder(source)], { timeline: 2 }), "WAL_TIMELINE");
});

Deno.test("A damaged sibling is named, with the way round it", async () => {
  using scratch = new Scratch();
  for (const name of [names[0], names[2]]) {
    for (
      const content of [new Uint8Array(), flipBit(source[name], 8 * (name === names[0] ? 500 : 48))]
    ) {
      const folder = scratch.folder({ ...source, [name]: content });
      const inputs = [`${folder}/${names[1]}`];
      const error = await runFilter(inputs).then(() => assert.fail("no fault"), (error) => error);
      // A record belongs to the file that it starts in.
      if (error.position.file !== inputs[0]) {
        assert.equal(error.position.file, `${folder}/${name}`);
        assert.match(error.remedy, /--no-siblings/);
      }
      assert.equal((await runFilter(inputs, { siblings: false })).output.length, MEGABYTE);
    }
  }
});

Deno.test("No option makes the filter write over what it reads", async () => {
  using scratch = new Scratch();
  const folder = scratch.folder(source);
  const [link, links] = [scratch.path(), scratch.folder()];
  Deno.symlinkSync(folder, link);
  Deno.symlinkSync(`${folder}/${names[1]}`, `${links}/${names[1]}`);
  const file = `${folder}/${names[1]}`;
  for (
    const [input, options] of [
      [folder, { outDir: folder }],
      [folder, { outDir: `${link}/.` }],
      [file, { outDir: link }],
      [file, { outDir: folder, stateDir: scratch.path() }],
      [links, { outDir: folder }],
      [file, { manifest: file }],
      [file, { manifest: `${link}/${names[0]}` }],
      [file, { manifest: `${links}/${names[1]}` }],
    ] as const
  ) {
    await faultOf(runFilter([input], { ...options, force: true }), "OUTPUT_IS_INPUT");
    assertSameFiles(readFolder(folder), source);
  }
});

Deno.test("A segment does not replace an earlier one of its name that is still being published", async () => {
  using scratch = new Scratch();
  const inputs = names.map((name) => `${scratch.folder({ "seg.wal": source[name] })}/seg.wal`);
  const outDir = scratch.path();
  await faultOf(runFilter(inputs, { outDir }), "ARCHIVE_CONFLICT");
  assertSameBytes(readFolder(outDir)["seg.wal"], builder.expected.subarray(0, MEGABYTE));
});

Deno.test("--manifest takes one segment and one ordinary file", async () => {
  using scratch = new Scratch();
  const folder = scratch.folder(source);
  const inputs = [`${folder}/${names[0]}`];
  const [outDir, link, target] = [scratch.path(), scratch.path(), scratch.path()];
  await faultOf(runFilter([folder], { outDir, manifest: scratch.path() }), "USAGE");
  await faultOf(runFilter(inputs, { outDir, manifest: scratch.folder() }), "USAGE");
  await faultOf(runFilter(inputs, { outDir, manifest: `${outDir}/${names[0]}` }), "USAGE");
  await faultOf(runFilter(inputs, { outDir, manifest: `${scratch.path()}/m.json` }), "IO_FAILED");
  assert.deepEqual(readFolder(outDir), {});
  // A link stays a link, as /dev/stdout must.
  Deno.writeTextFileSync(target, "");
  Deno.symlinkSync(target, link);
  await runFilter(inputs, { manifest: link });
  assert(Deno.lstatSync(link).isSymlink);
  assert.equal(JSON.parse(Deno.readTextFileSync(target)).segment, names[0]);
});
