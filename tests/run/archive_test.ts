// `stream --archive` with no server. The judge is `changes`, on the same archive and catalog.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";
import { fixtureFiles, readFolder, Scratch, segmentsOf } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { idsIn, replayed, Running, standbyOf } from "./support.ts";

/** A folder that stands for an archive, and a state that follows it into a file. */
class Follower {
  readonly archive: string;
  readonly state: string;
  readonly file: string;

  constructor(scratch: Scratch, files = {}) {
    this.archive = scratch.folder(files);
    this.state = scratch.path();
    this.file = scratch.path();
  }

  args(...more: string[]) {
    return [
      "stream",
      "--archive",
      this.archive,
      "--state",
      this.state,
      "--file",
      this.file,
      ...more,
    ];
  }

  attempt(...more: string[]) {
    return walsieve(this.args("--endpos", "now", ...more));
  }

  async catchUp(...more: string[]) {
    const { code, stderr } = await this.attempt(...more);
    assert.equal(code, 0, stderr);
    return stderr;
  }

  async fails(expected: RegExp, ...more: string[]) {
    const { code, stderr } = await this.attempt(...more);
    assert.match(stderr, expected);
    assert.notEqual(code, 0);
  }

  put(name: string, bytes: Uint8Array) {
    Deno.writeFileSync(`${this.archive}/${name}`, bytes);
  }

  get text() {
    return existsSync(this.file) ? Deno.readTextFileSync(this.file) : "";
  }

  get published() {
    return JSON.parse(Deno.readTextFileSync(`${this.state}/status`));
  }
}

async function changesOf(archive: string, catalog: string, ...more: string[]) {
  return (await walsieve(["changes", archive, "--catalog", catalog, ...more], { check: true }))
    .stdout;
}

const insert = (id: number) => `INSERT INTO t VALUES (${id});`;

testOnOneMajor(0, "A growing archive is followed with no server", async (major, test) => {
  using scratch = new Scratch();
  await using source = await Source.create(major);
  const { cluster, snapshot } = source;
  const commit = async (script: string) => {
    await source.sql(script);
    return await cluster.switchWal();
  };
  await commit("CREATE TABLE t (id int PRIMARY KEY, body text); CHECKPOINT");
  const older = await source.session();
  await older.query(`BEGIN; ${insert(1)}`);
  await commit(insert(-1));
  await source.takeSnapshot();
  const afterTwo = await commit(insert(2));
  await commit(insert(3));
  await older.query("COMMIT");
  // This record crosses from one segment into the next.
  await commit(`${insert(4)} SELECT pg_logical_emit_message(true, 'm', repeat('x', 1500000))`);
  await commit(`ALTER TABLE t ADD n int DEFAULT 7; ${insert(5)}`);
  await commit(insert(6));
  await commit(insert(7));
  const files = segmentsOf(readFolder(cluster.archive));
  const names = Object.keys(files).sort();
  const only = (some: string[]) => Object.fromEntries(some.map((name) => [name, files[name]]));
  const [ofTwo, ofThree, ofFour, crossed, ofFive, ofSix, ofSeven] = names.slice(-7);
  const expected = await changesOf(cluster.archive, snapshot);
  assert.deepEqual(idsIn(expected), [2, 3, 1, 4, 5, 6, 7]);

  await test.step("through late, short and compressed files, a gap and a kill", async () => {
    const follower = new Follower(scratch, only(names.slice(0, -7)));
    const has = (run: Running, id: number) =>
      run.reaches(`row ${id}`, () => idsIn(follower.text).includes(id));
    await using first = new Running(follower.args("--catalog", snapshot));
    await first.sees("ready");
    follower.put(ofTwo, files[ofTwo].subarray(0, 10));
    follower.put(ofThree, files[ofThree]);
    assert.match((await first.sees("WAL_GAP")).message, new RegExp(`${ofTwo} is missing`));
    await first.reaches("a problem", () => follower.published.missing_file === ofTwo);
    assert.equal(follower.published.healthy, false);
    follower.put(ofTwo, files[ofTwo]);
    await has(first, 3);
    await first.reaches("health", () => follower.published.healthy);
    await first.stop();

    // The transaction that was open at the catalog has yet to commit.
    await using second = new Running(follower.args());
    follower.put(ofFour, files[ofFour]);
    await has(second, 4);
    const packed = gzipSync(files[crossed]);
    follower.put(`${crossed}.gz`, packed.subarray(0, packed.length >> 1));
    await second.publishes(follower.state, 1);
    follower.put(`${crossed}.gz`, packed);
    follower.put(`${ofFive}.partial`, files[ofFive]);
    await has(second, 5);
    Deno.renameSync(`${follower.archive}/${ofFive}.partial`, `${follower.archive}/${ofFive}`);
    follower.put(`${ofSix}.gz`, gzipSync(files[ofSix]));
    await has(second, 6);
    await second.kill();
    await follower.catchUp();

    const { stdout } = await walsieve(["status", "--state", follower.state, "--json"]);
    const { restart_segment: oldest } = JSON.parse(stdout);
    assert(oldest > ofThree, oldest);
    for (const name of Object.keys(readFolder(follower.archive))) {
      if (name < oldest) Deno.removeSync(`${follower.archive}/${name}`);
    }
    follower.put(ofSeven, files[ofSeven]);
    await follower.catchUp();
    assert.equal(follower.text, expected);
    await follower.fails(/made for database postgres/, "--dbname", "other");
    await follower.fails(/made without --source/, "--source", cluster.conninfo());
    await walsieve(["drop", "--state", follower.state], { check: true });
    assert(!existsSync(follower.state));
  });

  await test.step("with an end, a gap or another cluster's segment is an error", async () => {
    const follower = new Follower(scratch, only(names.filter((name) => name !== ofSix)));
    await walsieve(follower.args("--catalog", snapshot, "--endpos", afterTwo), { check: true });
    assert.deepEqual(idsIn(follower.text), [2]);
    await follower.fails(new RegExp(`error WAL_GAP.*${ofSix} is missing`));
    assert.deepEqual(idsIn(follower.text), [2, 3, 1, 4, 5]);
    follower.put(ofSix, Object.values(fixtureFiles(major)).at(-1)!);
    await follower.fails(/WAL_OTHER_CLUSTER/);
    follower.put(ofSix, files[ofSix]);
    await follower.catchUp();
    assert.equal(follower.text, expected);
  });

  await test.step("a transaction whose start is missing is never left out in silence", async () => {
    const follower = new Follower(scratch, only(names.slice(-7, -5)));
    await follower.catchUp("--catalog", snapshot);
    for (const name of names.slice(-5)) follower.put(name, files[name]);
    await follower.fails(/error TRANSACTION_INCOMPLETE/);
    assert.match(await follower.catchUp("--skip-incomplete"), /warning TRANSACTION_INCOMPLETE/);
    assert.deepEqual(idsIn(follower.text), [2, 3, 4, 5, 6, 7]);
  });

  await test.step("what needs a server is refused, and leaves no state", async () => {
    const follower = new Follower(scratch, only([ofSeven]));
    await follower.fails(/--initial-load needs a server/, "--initial-load");
    await follower.fails(/--slot needs a server/, "--slot", "mine");
    await follower.fails(/--toast shadow must first copy/, "--toast", "shadow");
    await follower.fails(
      /--catalog is for a stream from an archive/,
      "--catalog",
      snapshot,
      "--source",
      cluster.conninfo(),
    );
    await follower.fails(/Pass --catalog/);
    await follower.fails(/CATALOG_WAL_MISSING/, "--catalog", snapshot);
    assert(!existsSync(`${follower.state}/cursor`));
  });

  await using standby = await standbyOf(cluster);
  await commit(insert(8));
  await replayed(cluster, standby);
  await standby.stop();
  const shared = segmentsOf(readFolder(cluster.archive));
  await cluster.switchWal();
  await commit("SELECT pg_logical_emit_message(false, 'm', 'no commit')");
  const pastFork = segmentsOf(readFolder(cluster.archive));
  await commit(insert(9));
  const abandoned = segmentsOf(readFolder(cluster.archive));
  await older.close();
  await cluster.stop("immediate");
  standby.configure({ archive_command: `cp %p ${standby.archive}/%f`, primary_conninfo: "" });
  await standby.start();
  await standby.promote();
  await standby.sql(insert(10));
  await standby.switchWal();
  const { "00000002.history": history, ...promoted } = readFolder(standby.archive);
  const all = [...idsIn(expected), 8, 10];

  await test.step("a new timeline is followed once its history is there", async () => {
    const follower = new Follower(scratch, shared);
    await using run = new Running(follower.args("--catalog", snapshot));
    await run.reaches("row 8", () => idsIn(follower.text).includes(8));
    for (const [name, bytes] of Object.entries(promoted)) follower.put(name, bytes);
    assert.match((await run.sees("WAL_GAP")).message, /00000002.history is missing/);
    follower.put("00000002.history", history);
    await run.reaches("row 10", () => idsIn(follower.text).includes(10));
    await run.stop();
    assert.deepEqual(idsIn(follower.text), all);
  });

  await test.step("a fork is gone back to, unless commits were delivered beyond it", async () => {
    const [early, late] = [pastFork, abandoned].map((files) => new Follower(scratch, files));
    for (const follower of [early, late]) {
      await follower.catchUp("--catalog", snapshot);
      for (const [name, bytes] of Object.entries(promoted)) follower.put(name, bytes);
      follower.put("00000002.history", history);
    }
    assert.match(await early.catchUp(), /TIMELINE_REWOUND/);
    assert.deepEqual(idsIn(early.text), all);
    await late.fails(/error SOURCE_DIVERGED[^]*Give it a new --catalog/);
  });
});
