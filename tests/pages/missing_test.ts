// Pages that come to be needed midway, and those that the WAL at hand lacks: each error and its remedy.

import assert from "node:assert/strict";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { writeSnapshot } from "../../src/seed/snapshot.ts";
import { ServerSource } from "../../src/sources/server_source.ts";
import { segmentName } from "../../src/wal/segment_name.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { replayed, Site, standbyOf } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { BIG, Source } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { wordingOf } from "../support/twins.ts";

const ROWS = "SELECT g AS id, 'row ' || g AS body FROM generate_series(1, 3) g";
/** Puts what follows into another segment, and so into another batch. */
const APART = "SELECT pg_logical_emit_message(false, 'filler', repeat('x', 2200000));";

/** The bodies in the old rows of the deletes. */
const deleted = (text: string) =>
  Array.from(text.matchAll(/\t_action\tdelete\t.*\tbody\t(.*)/g), ([, body]) => body);

/** A new folder with these clusters' archives, from a segment on. */
function copyOfSegments(clusters: Cluster[], first: string) {
  const folder = Deno.makeTempDirSync({ dir: clusters[0].folder });
  for (const { archive } of clusters) {
    for (const { name } of Deno.readDirSync(archive)) {
      if (name >= first) Deno.copyFileSync(`${archive}/${name}`, `${folder}/${name}`);
    }
  }
  return folder;
}

async function piped(source: Source, ...more: string[]) {
  const input = await new Response(await source.wal()).bytes();
  return await walsieve(["changes", "-", "--catalog", source.snapshot, ...more], { input });
}

testOnOneMajor(0, "A key that is dropped midway sends a run back for pages", async (major) => {
  await using source = await Source.create(major);
  await source.sql(`CREATE TABLE t AS ${ROWS}; ALTER TABLE t ADD PRIMARY KEY (id);
    CREATE TABLE keyless AS ${ROWS}`);
  await source.takeSnapshot();
  const site = new Site(source.cluster);
  await site.catchUp();
  await using stream = site.start();
  await source.sql(
    `DELETE FROM keyless WHERE id = 3; UPDATE t SET body = 'changed' WHERE id = 1; ${APART}`,
  );
  await stream.reaches("the first rows", () => site.ids().length === 2);
  await source.sql(`ALTER TABLE t DROP CONSTRAINT t_pkey; ${APART} DELETE FROM t WHERE id < 3`);
  const expected = ["row 3", "row 2", "changed"];
  await stream.reaches("the deletes", () => site.ids().length === 4);
  assert.deepEqual(deleted(Deno.readTextFileSync(site.file)), expected);
  assert.deepEqual(deleted((await source.print()).text), expected);

  const refused = await piped(source);
  assert.match(refused.stderr, /table public\.t .*a pipe cannot be read again/);
  assert.deepEqual([refused.code, deleted(refused.stdout)], [1, ["row 3"]]);
  assert.deepEqual(deleted((await piped(source, "--old-rows")).stdout), expected);
  assert.equal((await piped(source, "--no-old-rows")).code, 0);

  // A stream that is behind when a key is dropped finds the WAL recycled.
  await stream.stop();
  await source.sql(`ALTER TABLE t ADD PRIMARY KEY (id); DROP TABLE keyless; CHECKPOINT;
    INSERT INTO t VALUES (4); ${APART}`);
  await site.catchUp();
  await source.sql(`ALTER TABLE t DROP CONSTRAINT t_pkey; DELETE FROM t WHERE id = 3`);
  await source.cluster.switchWal();
  await source.sql("CHECKPOINT");
  assert.match((await site.attempt()).stderr, /PAGE_MISSING[^]*with --archive/);
  await site.catchUp("--archive", source.cluster.archive);
  assert.deepEqual(deleted(Deno.readTextFileSync(site.file)), [...expected, "row 3"]);
});

testOnOneMajor(1, "A pipe is followed through a fall of wal_level", async (major) => {
  await using source = await Source.create(major);
  const { cluster } = source;
  await source.sql(
    `CREATE TABLE t AS ${ROWS}; ALTER TABLE t ADD PRIMARY KEY (id); CREATE TABLE keyless ()`,
  );
  await source.takeSnapshot();
  await source.sql("INSERT INTO t VALUES (4)");
  await cluster.stop();
  cluster.configure({ wal_level: "replica" });
  await cluster.start();
  // The page is logged whole for a hint bit, some batches before any row of it changes.
  await source.sql(`SELECT FROM t; ${APART} DELETE FROM t WHERE id = 3`);
  // The first has followed pages from the start, for the table with no key.
  for (const oldRows of [undefined, false]) {
    const changes = await source.changes({ oldRows });
    assert.equal(wordingOf(changes.at(-1)!), 'delete public.t old(id="3") new()');
  }
});

testOnOneMajor(2, "A database that is created midway has its template's rows", async (major) => {
  await using source = await Source.create(major, { settings: { wal_level: "replica" } });
  await source.takeSnapshot();
  await source.sql(`CREATE TABLE t AS ${ROWS}`);
  const strategies = ["wal_log", "file_copy"];
  for (const name of strategies) {
    await source.sql(`CREATE DATABASE ${name} TEMPLATE postgres STRATEGY ${name};
      ${APART}\n\\c ${name}\nSELECT FROM t; ${APART} DELETE FROM t WHERE id = 2`);
  }
  for (const database of strategies) {
    const catalog = await openMirror(source.snapshot, { database });
    assert.deepEqual(deleted((await source.print({}, { catalog, database })).text), ["row 2"]);
    const { stdout, stderr } = await piped(source, "--dbname", database);
    assert.deepEqual(deleted(stdout), ["row 2"], stderr);
  }
});

testOnOneMajor(3, "A missing page is an error whose remedy works", async (major, test) => {
  await using source = await Source.create(major, { settings: { wal_level: "replica" } });
  const { cluster } = source;
  await source.sql(`CREATE TABLE t AS ${ROWS}; ALTER TABLE t REPLICA IDENTITY FULL`);
  await source.takeSnapshot();
  await source.sql(
    `${APART} CHECKPOINT; ${APART} UPDATE t SET body = 'changed' WHERE id = 1; ${APART}`,
  );
  // Reading takes the catalog on, to a point well after the last checkpoint.
  const late = await openMirror(source.snapshot, {});
  await source.print({}, { catalog: late });
  await source.sql("DELETE FROM t WHERE id < 3");
  const readFrom = (segment: string) =>
    source.print({}, { inputs: [copyOfSegments([cluster], segment)] });
  const own = segmentName(1, late.lsn, late.cluster.segmentBytes);

  await test.step("WAL that starts after the redo point", async () => {
    await writeSnapshot(source.snapshot, late);
    await cluster.switchWal();
    const { code, remedy } = await readFrom(own).catch((error) => error);
    assert.equal(code, "PAGE_MISSING");
    const [, named] = /from segment (\w{24}) on/.exec(remedy)!;
    assert.deepEqual(deleted((await readFrom(named)).text), ["row 2", "changed"]);
  });
  await test.step("a snapshot that does not say where the redo point is", async () => {
    await writeSnapshot(source.snapshot, Object.assign(late, { redoLsn: undefined }));
    await assert.rejects(readFrom(own), { remedy: new RegExp(`from before segment ${own} too`) });
    assert.deepEqual(deleted((await readFrom("")).text), ["row 2", "changed"]);
  });
  await test.step("a server gives the WAL from as far back as it has any", async () => {
    const server = new ServerSource(
      { conninfo: cluster.conninfo(), cluster: late.cluster },
      undefined,
    );
    const oldest = await source.sql("SELECT min(name) FROM pg_ls_waldir() WHERE length(name) = 24");
    const batches = server.reread(0n, late.lsn);
    const { startLsn } = (await batches.next()).value!;
    await batches.return();
    assert.equal(segmentName(1, startLsn, late.cluster.segmentBytes), oldest);
  });
  await test.step("a key that is out of line, and that an update leaves alone", async () => {
    await source.sql(`${BIG} CREATE TABLE long AS SELECT big(75) AS name, 1 AS n;
      ALTER TABLE long ADD PRIMARY KEY (name); UPDATE long SET n = 2; DELETE FROM t`);
    await assert.rejects(source.print(), { code: "KEY_MISSING", message: /key column name/ });
    assert.equal(deleted((await source.print({ tables: "t" })).text).at(-1), "row 3");
  });
  await test.step("full_page_writes=off", async () => {
    const set = async (value: string) => {
      await source.sql(`ALTER SYSTEM SET full_page_writes = ${value}; SELECT pg_reload_conf()`);
      // The checkpointer makes the change.
      await cluster.waitFor(
        `CHECKPOINT; SELECT full_page_writes = '${value}' FROM pg_control_checkpoint()`,
      );
    };
    await source.sql(`INSERT INTO t ${ROWS}`);
    await set("off");
    await source.takeSnapshot();
    await source.sql("CHECKPOINT; DELETE FROM t WHERE id = 1");
    await assert.rejects(source.print(), { code: "PAGE_MISSING", message: /full_page_writes=off/ });
    await set("on");
    await source.takeSnapshot();
    await source.sql("DELETE FROM t WHERE id = 2");
    assert.deepEqual(deleted((await source.print()).text), ["row 2"]);
  });
});

testOnOneMajor(
  0,
  "Pages are found however old a promoted standby's restartpoint is",
  async (major) => {
    await using source = await Source.create(major, {
      settings: { wal_level: "replica", wal_keep_size: "64MB" },
    });
    const { cluster: primary } = source;
    await source.sql(`CREATE TABLE t AS ${ROWS}; CREATE TABLE other AS ${ROWS}`);
    await using standby = await standbyOf(primary);
    const [running, stopped] = ["running", "stopped"].map((name) =>
      Object.assign(new Site(standby), {
        state: `${standby.folder}/${name}`,
        file: `${standby.folder}/${name}.tsv`,
      })
    );
    await using stream = running.start("--slot", "running");
    await Promise.all([stream.sees("ready"), stopped.catchUp()]);
    await source.sql(`UPDATE t SET body = 'changed' WHERE id = 1; DELETE FROM other WHERE id = 3;
    ${`${APART} CHECKPOINT;`.repeat(3)}`);
    await source.takeSnapshot();
    await primary.switchWal();
    await replayed(primary, standby);
    await stopped.catchUp();

    // A restartpoint that is under way holds the first checkpoint up like this, for minutes.
    const checkpointer = Number(
      await standby.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"),
    );
    Deno.kill(checkpointer, "SIGSTOP");
    try {
      await standby.promote();
      await standby.sql("DELETE FROM t WHERE id < 3");
      await standby.switchWal();
      await stream.reaches(
        "the deletes",
        () => deleted(Deno.readTextFileSync(running.file)).length === 3,
      );
      await stopped.catchUp();
    } finally {
      Deno.kill(checkpointer, "SIGCONT");
    }
    for (const { file } of [running, stopped]) {
      assert.deepEqual(deleted(Deno.readTextFileSync(file)), ["row 3", "row 2", "changed"]);
    }
    const { redoLsn, cluster } = await openMirror(source.snapshot, {});
    const readFrom = (segment: string) =>
      source.print({}, { inputs: [copyOfSegments([primary, standby], segment)] });
    const last = segmentName(1, redoLsn!, cluster.segmentBytes);
    await assert.rejects(readFrom(last), {
      remedy: new RegExp(`from before segment \\w{8}${last.slice(8)} too`),
    });
    assert.deepEqual(deleted((await readFrom("")).text), ["row 2", "changed"]);
  },
);
