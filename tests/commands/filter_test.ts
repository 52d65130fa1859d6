// Whole runs and single segments, from files to files.

import assert from "node:assert/strict";
import { formatLsn } from "../../mod.ts";
import { rmgrName } from "../../src/wal/rmgr.ts";
import { compress, COMPRESSORS } from "../support/compression.ts";
import {
  assertSameBytes,
  assertSameFiles,
  type Files,
  fixtureFiles,
  fixtureFolder,
  holdsText,
  joined,
  MARKER,
  MEGABYTE,
  readFolder,
  Scratch,
  segmentsOf,
} from "../support/fixtures.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import { faultOf, filteredFiles, runFilter, sieve } from "../support/sieve.ts";
import { kept, WalBuilder } from "../support/wal_builder.ts";
import { geometryOf, PAGE, readRecord, splitSegments } from "../support/wal_format.ts";
import { assertFiltered } from "../support/waldump.ts";

const parse = (bytes: Uint8Array) => JSON.parse(new TextDecoder().decode(bytes));
const text = (content: string) => new TextEncoder().encode(content);
const sample = fixtureFiles(newestMajor);
const names = Object.keys(sample);

testOnEachMajor("Manifests list what pg_waldump lists", async (major) => {
  using scratch = new Scratch();
  const source = fixtureFiles(major);
  const wal = joined(source);
  const files = await filteredFiles(scratch, [fixtureFolder(major)]);
  assert.deepEqual(Object.keys(files), Object.keys(source).flatMap((n) => [n, `${n}.json`]));
  const records = await assertFiltered(wal, joined(segmentsOf(files)));
  let relmapUpdates = 0;
  for (const [name, bytes] of Object.entries(source)) {
    const { startLsn } = geometryOf(bytes);
    const own = records.filter(({ lsn }) => lsn >= startLsn && lsn < startLsn + BigInt(MEGABYTE));
    const manifest = parse(files[`${name}.json`]);
    const entries = own.map((record) => {
      const [info, rmid] = readRecord(wal, { ...record, length: 24 }).subarray(16);
      assert.equal(rmgrName(rmid), record.rmgr);
      const kind = record.isKept ? "kept" : "dropped";
      return { offset: Number(record.lsn - startLsn), len: record.length, rmid, info, kind };
    });
    assert.deepEqual(manifest.records, entries);
    assert.deepEqual(
      [manifest.format_version, manifest.segment, manifest.major, manifest.start_lsn],
      [1, name, major, formatLsn(startLsn)],
    );
    for (const kind of ["kept", "dropped"]) {
      const chosen = entries.filter((entry) => entry.kind === kind);
      assert.equal(manifest.stats[kind], chosen.length);
      assert.equal(manifest.stats[`${kind}_bytes`], chosen.reduce((sum, { len }) => sum + len, 0));
    }
    assert.equal(manifest.stats.relmap_updates, own.filter(({ rmgr }) => rmgr === "RelMap").length);
    relmapUpdates += manifest.stats.relmap_updates;
  }
  assert(relmapUpdates > 0);
});

testOnEachMajor("One segment a call, beside its siblings, gives the whole run", async (major) => {
  using scratch = new Scratch();
  const folder = fixtureFolder(major);
  const outDir = scratch.path();
  for (const name of Object.keys(readFolder(folder)).reverse()) {
    const { warnings, segmentCount, output } = await runFilter([`${folder}/${name}`], { outDir });
    assert.deepEqual([warnings, segmentCount, output.length], [[], 1, 0]);
  }
  assertSameFiles(readFolder(outDir), await filteredFiles(scratch, [folder]));
});

Deno.test("Files in any order, and from several folders, make one run", async () => {
  using scratch = new Scratch();
  const { output } = await sieve(joined(sample));
  const paths = names.map((name) => `${scratch.folder({ [name]: sample[name] })}/${name}`);
  assertSameBytes((await runFilter(paths.toReversed())).output, output);
  const folders = paths.map((path) => path.slice(0, -24));
  assertSameBytes((await runFilter([...folders, paths[0], scratch.folder(sample)])).output, output);
});

Deno.test("A lone segment loses its fragments, says so, and leaks nothing", async () => {
  using scratch = new Scratch();
  const [leading, trailing] = ["WAL_LEADING_FRAGMENT", "WAL_TRAILING_FRAGMENT"];
  const folder = scratch.folder(sample);
  for (const [index, name] of names.entries()) {
    const lone = await runFilter([`${scratch.folder({ [name]: sample[name] })}/${name}`]);
    assert.equal(lone.output.length, MEGABYTE);
    assert(!holdsText(lone.output, MARKER));
    const fragments = lone.warnings.filter((code) => code.endsWith("FRAGMENT"));
    // The second starts the longest record, and the third is nothing but its middle.
    if (index === 1) assert.deepEqual(fragments.slice(-1), [trailing]);
    if (index === 2) assert.deepEqual(fragments, [leading]);
    const apart = await runFilter([`${folder}/${name}`], { siblings: false });
    assertSameBytes(apart.output, lone.output);
  }
});

Deno.test("Archives are read under every name that people give them", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder({ startLsn: 0xa00000n }).fillTo(MEGABYTE + 5000).switch();
  const source = splitSegments(builder.wal);
  const expected = await filteredFiles(scratch, [scratch.folder(source)]);
  assertSameBytes(joined(segmentsOf(expected)), builder.expected);
  const sha1 = "0123456789abcdef0123456789abcdef01234567";
  const forms: [rename: (name: string) => string, suffix?: string][] = [
    ...Object.keys(COMPRESSORS).map((suffix) =>
      [(name) => name + suffix, suffix] as typeof forms[0]
    ),
    [(name) => name, ".zst"],
    [(name) => `${name}.gz`, ".lz4"],
    [(name) => `${name}.gz`],
    [(name) => `${name.toLowerCase()}.GZ`, ".gz"],
    [(name) => `${name.slice(0, 16)}/${name}`],
    [(name) => `${name.slice(0, 16)}/${name}-${sha1}.gz`, ".gz"],
  ];
  const litter = {
    "README": text("notes"),
    ".hidden": text(""),
    "00000001000000000000000A.00000028.backup": text("START WAL LOCATION: 0/A00028"),
    "archive_status/00000001000000000000000A.done": text(""),
    "old/000000010000000000000001": text("not this"),
  };
  for (const [rename, suffix] of forms) {
    const files: Files = { ...litter };
    for (const [name, bytes] of Object.entries(source)) {
      files[rename(name)] = suffix ? await compress(COMPRESSORS[suffix], bytes) : bytes;
    }
    const folder = scratch.folder(files);
    assertSameFiles(await filteredFiles(scratch, [folder]), expected);
    const outDir = scratch.path();
    for (const name in source) await runFilter([`${folder}/${rename(name)}`], { outDir });
    assertSameFiles(readFolder(outDir), expected);
  }
  const linked = scratch.folder();
  Deno.symlinkSync(scratch.folder(source), `${linked}/0000000100000000`);
  assertSameFiles(await filteredFiles(scratch, [linked]), expected);
});

Deno.test("A file with any name may hold one segment or many", async () => {
  using scratch = new Scratch();
  const one = new WalBuilder().add(kept(40)).switch();
  const folder = scratch.folder({
    "seg.wal": one.wal,
    "my 'seg' é.wal.gz": await compress("gzip", one.wal),
    "all.wal": joined(sample),
  });
  for (const [given, name] of [["seg.wal", "seg.wal"], ["my 'seg' é.wal.gz", "my 'seg' é.wal"]]) {
    const files = await filteredFiles(scratch, [`${folder}/${given}`]);
    assert.deepEqual(Object.keys(files), [name, `${name}.json`]);
    assertSameBytes(files[name], one.expected);
    assert.equal(parse(files[`${name}.json`]).segment, name);
  }
  assertSameFiles(
    await filteredFiles(scratch, [`${folder}/all.wal`]),
    await filteredFiles(scratch, [fixtureFolder(newestMajor)]),
  );
});

Deno.test("An unfinished segment ends the WAL cleanly and stays .partial", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder().fillTo(MEGABYTE + 3 * PAGE + 800);
  const [[first, whole], [last, padded]] = Object.entries(splitSegments(builder.wal));
  const short = padded.subarray(0, 3 * PAGE + 800);
  const gzipped = await compress("gzip", short);
  const forms: Files = {
    ".partial": padded,
    ".partial.zst": await compress("zstd", short),
    ".partial.gz": gzipped,
    // pg_receivewal has flushed its data but not yet written gzip's trailer.
    ".gz.partial": gzipped.subarray(0, -8),
    [`.partial-${"0".repeat(40)}.gz`]: gzipped,
  };
  for (const [suffix, bytes] of Object.entries(forms)) {
    const folder = scratch.folder({ [first]: whole, [last + suffix]: bytes });
    const files = await filteredFiles(scratch, [folder], { manifest: false });
    assert.deepEqual(Object.keys(files), [first, `${last}.partial`]);
    assertSameBytes(joined(files), builder.expected, suffix);
  }
  const cut = scratch.folder({ [first]: whole, [last]: short });
  const files = await filteredFiles(scratch, [cut], { manifest: false, partial: true });
  assert.deepEqual(Object.keys(files), [first, `${last}.partial`]);
  for (const bytes of [new Uint8Array(), new Uint8Array(MEGABYTE)]) {
    const justOpened = scratch.folder({ [first]: whole, [`${last}.partial`]: bytes });
    assert.equal((await runFilter([justOpened])).output.length, MEGABYTE);
  }
});

Deno.test("A whole segment wins over its .partial, which can still be read by name", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder().fillTo(3 * PAGE + 800);
  const [partial, partialExpected] = [builder.wal, builder.expected];
  const source = splitSegments(builder.fillTo(MEGABYTE + 800).switch().wal);
  const name = `${Object.keys(source)[0]}.partial`;
  const folder = scratch.folder({ ...source, [name]: partial });
  assertSameBytes((await runFilter([folder])).output, builder.expected);
  assertSameBytes((await runFilter([`${folder}/${name}`])).output, partialExpected);
});

Deno.test("A second run adds to the output, and never takes away or contradicts", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder().fillTo(MEGABYTE - 800).add(kept(2000));
  const source = splitSegments(builder.fillTo(2 * MEGABYTE - 800).add(kept(2000)).switch().wal);
  const [first, middle, last] = Object.keys(source);
  const beside = (...siblings: string[]) => {
    const files = Object.fromEntries([middle, ...siblings].map((name) => [name, source[name]]));
    return [`${scratch.folder(files)}/${middle}`];
  };
  const whole = await filteredFiles(scratch, beside(first, last));
  const outDir = scratch.path();
  await runFilter(beside(), { outDir });
  await runFilter(beside(first), { outDir });
  await faultOf(runFilter(beside(last), { outDir }), "ARCHIVE_CONFLICT");
  for (const inputs of [beside(first, last), beside(first, last), beside()]) {
    await runFilter(inputs, { outDir });
    assertSameFiles(readFolder(outDir), whole);
  }
  const other = new WalBuilder({ startLsn: 0x400000n }).add(kept(99)).switch();
  const inputs = [scratch.folder(splitSegments(other.wal))];
  await faultOf(runFilter(inputs, { outDir }), "ARCHIVE_CONFLICT");
  assertSameFiles(readFolder(outDir), whole);
  await runFilter(inputs, { outDir, force: true });
  assertSameBytes(readFolder(outDir)[middle], other.expected);
});

Deno.test("A server that overtakes the reader is not taken for damage", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder().fillTo(5 * PAGE + 800);
  const expected = builder.expected;
  const folder = scratch.folder(splitSegments(builder.wal));
  const [[name, later]] = Object.entries(splitSegments(builder.fillTo(MEGABYTE - PAGE).wal));
  const output = new Uint8Array(MEGABYTE);
  let size = 0;
  const write = (bytes: Uint8Array) => {
    if (size === 0) Deno.writeFileSync(`${folder}/${name}`, later);
    output.set(bytes, size);
    size += bytes.length;
  };
  const { warnings } = await runFilter([folder], { write });
  assert.deepEqual([warnings, size], [["WAL_STILL_WRITTEN"], MEGABYTE]);
  assertSameBytes(output, expected);
});
