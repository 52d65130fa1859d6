import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { drop } from "../../src/commands/drop.ts";
import { readStatus } from "../../src/commands/status.ts";
import { disk } from "../../src/fs/disk.ts";
import { exists } from "../../src/fs/files.ts";
import { readCursor, writeCursor } from "../../src/run/cursor.ts";
import { StateFolder } from "../../src/run/state_folder.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { fromRoot } from "../../tools/root.ts";
import { flipBit } from "../support/compression.ts";
import {
  assertSameFiles,
  type Files,
  fixtureFiles,
  MEGABYTE,
  readFolder,
  Scratch,
  segmentsOf,
} from "../support/fixtures.ts";
import { newestMajor, testOnTwoMajors } from "../support/majors.ts";
import { faultOf, filteredFiles, type JobOptions, runFilter } from "../support/sieve.ts";
import { dropped, kept, WalBuilder } from "../support/wal_builder.ts";
import { PAGE, splitSegments } from "../support/wal_format.ts";

/** Gives files to the filter as an archiver does: alone, and gone once the call returns. */
class Archiver {
  readonly outDir;
  readonly stateDir;

  constructor(readonly scratch: Scratch) {
    this.outDir = scratch.path();
    this.stateDir = scratch.path();
  }

  async give(name: string, bytes: Uint8Array, options: JobOptions = {}) {
    const folder = this.scratch.folder({ [name]: bytes });
    const { outDir, stateDir } = this;
    try {
      return await runFilter([`${folder}/${name}`], { outDir, stateDir, ...options });
    } finally {
      Deno.removeSync(folder, { recursive: true });
    }
  }

  /** Each file is given again at once, and so is the one before it. */
  async giveWithRepeats(files: Files) {
    const entries = Object.entries(files);
    for (const [index, entry] of entries.entries()) {
      for (const [name, bytes] of [entry, entry, entries[index - 1] ?? entry]) {
        assert.deepEqual((await this.give(name, bytes)).warnings, [], name);
      }
    }
  }

  async assertMatchesRunOf(files: Files, options: JobOptions = {}) {
    const whole = await filteredFiles(this.scratch, [this.scratch.folder(files)], options);
    assertSameFiles(readFolder(this.outDir), whole);
  }
}

testOnTwoMajors(0, "--state holds a segment until its last record is whole", async (major) => {
  using scratch = new Scratch();
  const source = fixtureFiles(major);
  const whole = await filteredFiles(scratch, [scratch.folder(source)]);
  const archiver = new Archiver(scratch);
  const names = Object.keys(source);
  let mostHeld = 0;
  for (const [index, name] of names.entries()) {
    const { held, warnings } = await archiver.give(name, source[name]);
    const count = held ? names.indexOf(held) : index + 1;
    mostHeld = Math.max(mostHeld, index + 1 - count);
    assert.deepEqual(warnings, []);
    const expected = Object.fromEntries(Object.entries(whole).slice(0, 2 * count));
    assertSameFiles(readFolder(archiver.outDir), expected);
  }
  assert.equal(mostHeld, 2);
  assertSameFiles(readFolder(archiver.outDir), whole);
  assert(Object.keys(readFolder(`${archiver.stateDir}/held`)).length <= 3);
});

Deno.test("A repeated call is harmless", async () => {
  using scratch = new Scratch();
  const source = fixtureFiles(newestMajor);
  const archiver = new Archiver(scratch);
  await archiver.giveWithRepeats(source);
  for (const name in source) await archiver.give(name, source[name]);
  await archiver.assertMatchesRunOf(source);
});

Deno.test("The state carries catalog rewrites and open transactions from call to call", async () => {
  using scratch = new Scratch();
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await using early = await cluster.backup();
  await cluster.sql(Deno.readTextFileSync(fromRoot("fixtures/workloads/catalog_churn.sql")));
  await using late = await cluster.backup();
  await cluster.sql(
    [
      "BEGIN",
      "REINDEX INDEX pg_class_oid_index",
      "CREATE TABLE wide AS SELECT * FROM doc",
      "CLUSTER pg_class USING pg_class_oid_index",
      "SAVEPOINT s",
      "REINDEX TABLE pg_namespace",
      "CREATE INDEX ON wide (tag)",
      "COMMIT",
      "CREATE TABLE last AS SELECT * FROM doc",
    ].map((statement) => `${statement}; SELECT pg_switch_wal();`).join("\n"),
  );
  await cluster.switchWal();
  const source = segmentsOf(readFolder(cluster.archive));
  for (const backup of [undefined, early, late]) {
    const loadCatalog = backup && (() => openMirror(backup.data, { shapes: false }));
    const options = { loadCatalog, keepToast: backup === early };
    const archiver = new Archiver(scratch);
    for (const name in source) await archiver.give(name, source[name], options);
    await archiver.assertMatchesRunOf(source, options);
  }
});

Deno.test("Whatever lies across a segment's end, calls give the whole run", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder().add(kept(2 * MEGABYTE));
  builder.fillTo(3 * MEGABYTE, 50_000).fillTo(4 * MEGABYTE - 8, 50_000).add(kept(30));
  builder.fillTo(5 * MEGABYTE - 16, 50_000).switch();
  builder.fillTo(7 * MEGABYTE - 24, 50_000).switch();
  builder.fillTo(8 * MEGABYTE - 8, 50_000).tearAt(8 * MEGABYTE).add(dropped(70)).switch();
  const source = splitSegments(builder.wal);
  const archiver = new Archiver(scratch);
  await archiver.giveWithRepeats(source);
  assertSameFiles(segmentsOf(readFolder(archiver.outDir)), splitSegments(builder.expected));
  await archiver.assertMatchesRunOf(source);
  const folder = scratch.folder(source);
  const outDir = scratch.path();
  for (const name in source) await runFilter([`${folder}/${name}`], { outDir });
  assertSameFiles(readFolder(outDir), readFolder(archiver.outDir));
});

Deno.test("A promotion may fork anywhere, and its .partial may come again", async () => {
  for (const fork of [MEGABYTE - 16, MEGABYTE, MEGABYTE + 40 + 24, MEGABYTE + 3 * PAGE + 800]) {
    using scratch = new Scratch();
    const trunk = () => new WalBuilder().fillTo(fork, 50_000);
    const shared = Math.floor(fork / MEGABYTE);
    const old = Object.entries(splitSegments(trunk().wal));
    const promoted = trunk().promote().fillTo(3 * MEGABYTE + 800, 50_000).switch();
    const forkLsn = (3 * MEGABYTE + fork).toString(16);
    const source: Files = Object.fromEntries([
      ...old.slice(0, shared),
      ["00000002.history", new TextEncoder().encode(`1\t0/${forkLsn}\tno recovery target\n`)],
      ...old.slice(shared).map(([name, bytes]) => [`${name}.partial`, bytes]),
      ...Object.entries(splitSegments(promoted.wal, 2)).slice(shared),
    ]);
    const archiver = new Archiver(scratch);
    await archiver.giveWithRepeats(source);
    for (const [name] of old.slice(shared)) {
      for (const suffix of ["", ".json"]) {
        Deno.removeSync(`${archiver.outDir}/${name}.partial${suffix}`);
      }
    }
    await archiver.assertMatchesRunOf(source);
  }
});

Deno.test("A refused call leaves the state as it was", async () => {
  using scratch = new Scratch();
  const build = (systemId: bigint) =>
    splitSegments(new WalBuilder({ systemId }).fillTo(3 * MEGABYTE + 800, 50_000).switch().wal);
  const source = build(77n);
  const [first, second, third, last] = Object.keys(source);
  const archiver = new Archiver(scratch);
  await archiver.give(first, source[first]);
  await faultOf(archiver.give(third, source[third]), "WAL_GAP");
  await faultOf(archiver.give(second, build(78n)[second]), "WAL_OTHER_CLUSTER");
  await faultOf(archiver.give(second, flipBit(source[second], 8 * 300_000)), "WAL_BAD_CRC");
  await faultOf(archiver.give(second, source[second].subarray(0, 300_000)), "WAL_TRUNCATED");
  await faultOf(archiver.give(second, source[second], { keepToast: true }), "STATE_INVALID");
  for (const name of [second, third, last]) await archiver.give(name, source[name]);
  await archiver.assertMatchesRunOf(source);
  await archiver.give("seg.wal", source[first]);
  await faultOf(archiver.give(first, source[first], { outDir: scratch.path() }), "STATE_INVALID");
  const path = `${archiver.stateDir}/cursor`;
  Deno.writeFileSync(path, flipBit(Deno.readFileSync(path), 8 * 60));
  await faultOf(archiver.give(last, source[last]), "STATE_INVALID");
});

Deno.test("A folder may be given again and again as it grows", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder();
  const { outDir, stateDir } = new Archiver(scratch);
  for (const end of [800, 90_000, MEGABYTE + 800, 3 * MEGABYTE + 800, 3 * MEGABYTE + 90_000]) {
    const folder = scratch.folder(splitSegments(builder.fillTo(end, 50_000).wal));
    await runFilter([folder], { outDir, stateDir });
    assertSameFiles(readFolder(outDir), await filteredFiles(scratch, [folder]));
  }
});

Deno.test("Calls that overlap take turns", async () => {
  using scratch = new Scratch();
  const source = fixtureFiles(newestMajor);
  const archiver = new Archiver(scratch);
  for (const name in source) await Promise.all([0, 1].map(() => archiver.give(name, source[name])));
  await archiver.assertMatchesRunOf(source);
});

const RELEASED = fromRoot("fixtures/formats/1");
const [STORED, NEXT] = ["10", "11"].map((end) => `0000000100000000000000${end}`);

Deno.test("A state of version 0.1.0 goes on, wherever its migration is cut short", async () => {
  using scratch = new Scratch();
  const inputs = [STORED, NEXT].map((name) => `${RELEASED}/${name}.gz`);
  const loadCatalog = () => openMirror(`${RELEASED}/snapshot`, { shapes: false });
  const whole = await filteredFiles(scratch, inputs, { loadCatalog });
  const { rename, remove } = disk;
  let step = 0;
  for (let isCut = true; isCut; step++) {
    const folders = { outDir: scratch.path(), stateDir: scratch.path() };
    cpSync(`${RELEASED}/filter-state`, folders.stateDir, { recursive: true });
    Deno.writeTextFileSync(`${folders.stateDir}/notes`, "the user's own");
    let stepsLeft = step;
    const failing = (action) => (...args) => {
      if (stepsLeft-- <= 0) throw new Error("cut");
      return action(...args);
    };
    Object.assign(disk, { rename: failing(rename), remove: failing(remove) });
    try {
      await runFilter([inputs[1]], folders);
      isCut = false;
    } catch (error) {
      assert.match(error.message, /cut/);
    } finally {
      Object.assign(disk, { rename, remove });
    }
    assert((await runFilter([inputs[1]], folders)).hasCatalog);
    const output = readFolder(folders.outDir);
    for (const name of [NEXT, `${NEXT}.json`]) assert.deepEqual(output[name], whole[name], name);
    const names = Object.keys(readFolder(folders.stateDir)).join(" ");
    assert.match(names, /^cursor lock mirror-\w+ notes$/);
  }
  assert(step > 4);
});

Deno.test("status and drop understand the state, and a daemon's state is refused", async () => {
  using scratch = new Scratch();
  const source = splitSegments(new WalBuilder().fillTo(2 * MEGABYTE + 800, 50_000).switch().wal);
  const [first, second, third] = Object.keys(source);
  const archiver = new Archiver(scratch);
  const { stateDir } = archiver;
  for (const name of [first, second]) await archiver.give(name, source[name]);
  const { command, running, timeline, durable_lsn } = await readStatus(stateDir);
  assert.deepEqual([command, running, timeline, durable_lsn], ["filter", false, 1, "0/400000"]);

  const cursor = readCursor(`${stateDir}/cursor`);
  await writeCursor(`${stateDir}/cursor`, { ...cursor, sourceKind: "server" });
  const daemon = await StateFolder.open(stateDir);
  await faultOf(archiver.give(second, source[second]), "STATE_INVALID");
  await daemon.save(cursor);
  daemon.close();

  await archiver.give(third, source[third]);
  await drop({ stateDir, log: { info() {}, warn: assert.fail } });
  assert(!exists(stateDir));
});

Deno.test("drop refuses a state that holds an unpublished segment, which can be rescued", async () => {
  using scratch = new Scratch();
  const source = fixtureFiles(newestMajor);
  const archiver = new Archiver(scratch);
  const { stateDir } = archiver;
  const rest = Object.entries(source);
  let held;
  while (!held) ({ held } = await archiver.give(...rest.shift()!));
  const log = { info() {}, warn() {} };
  await assert.rejects(drop({ stateDir, log }), { code: "STATE_INVALID", message: RegExp(held) });

  const rescued = scratch.path();
  Deno.renameSync(`${stateDir}/held`, rescued);
  Deno.removeSync(stateDir, { recursive: true });
  const outDir = scratch.path();
  await runFilter([rescued, scratch.folder(Object.fromEntries(rest))], { outDir, stateDir });
  assert(held in readFolder(outDir));
  await drop({ stateDir, log });
  assert(!exists(stateDir));
});
