// Tables that are filled from an archive with no server: by `changes`, and by `stream --archive`.

import assert from "node:assert/strict";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { until } from "../run/support.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { readFolder, Scratch, segmentsOf } from "../support/fixtures.ts";
import { majorFor, Replica } from "./replica.ts";

Deno.test("An archive fills tables with no server", async (test) => {
  using scratch = new Scratch();
  await using replica = await Replica.create(majorFor(0), { archive: true });
  const { cluster, engine } = replica;
  const snapshot = scratch.path();
  const commit = async (script: string) => {
    await replica.sql(script);
    return await cluster.switchWal();
  };
  const argsFor = (archive: string, ...more: string[]) => [
    ...["changes", archive, "--catalog", snapshot],
    ...["--clickhouse", engine.url(replica.database), ...more],
  ];
  const fill = async (...more: string[]) =>
    (await walsieve(argsFor(cluster.archive, ...more), { check: true })).stderr;
  const fails = async (args: string[], expected: RegExp) => {
    const { code, stderr } = await walsieve(args);
    assert.match(stderr, expected);
    assert.notEqual(code, 0);
    return stderr;
  };

  await replica.sql(
    "CREATE TABLE a (id int PRIMARY KEY, body text); CREATE TABLE idle (id int PRIMARY KEY)",
  );
  await takeSnapshot(cluster.conninfo(), snapshot, { force: false });
  const early = await commit(`INSERT INTO a VALUES (1, 'x'), (2, 'y'), (3, 'z');
    UPDATE a SET body = 'w' WHERE id = 1; DELETE FROM a WHERE id = 2`);

  await test.step("a second run and a longer archive give the source's tables", async () => {
    const log = await fill();
    assert.match(log, /only the rows that the WAL inserts or updates/);
    assert.match(log, /Sent 3 transactions \(.*\) to ClickHouse, committed from/);
    await replica.assertEqual();
    await commit(`ALTER TABLE a ADD n int DEFAULT 7; INSERT INTO a VALUES (4, 'v', 8);
      CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1), (2); TRUNCATE b;
      INSERT INTO b SELECT generate_series(3, 60); ALTER TABLE a ALTER n TYPE bigint;
      ALTER TABLE b RENAME TO c; UPDATE a SET id = 5 WHERE id = 3;
      CREATE TABLE twins AS SELECT 1 AS n FROM generate_series(1, 4);
      DELETE FROM twins WHERE ctid = '(0,1)'; UPDATE twins SET n = 2 WHERE ctid = '(0,2)'`);
    for (let run = 0; run < 2; run++) {
      assert.doesNotMatch(await fill(), /ROWS_MISSING/);
      await replica.assertEqual();
    }
  });

  await test.step("a range that would leave the tables wrong is refused", async () => {
    await fails(argsFor(cluster.archive, "--end-time", "2099-01-01 00:00+00"), /Pass --startpos/);
    await fails(argsFor(cluster.archive, "--startpos", early), /has another owner/);
    const args = argsFor(cluster.archive, "--endpos", early);
    const stderr = await fails(args, /already has commits from beyond/);
    await replica.assertEqual();
    await engine.sql(/DROP DATABASE .* SYNC/.exec(stderr)![0]);
    await fill("--endpos", early);
    assert.equal(await replica.live("a"), "1,w 3,z");
  });

  await test.step("a run that was killed is completed by the next", async () => {
    const child = new Deno.Command(WALSIEVE[0], {
      args: [...WALSIEVE.slice(1), ...argsFor(cluster.archive, "--batch-rows", "1")],
      stderr: "null",
    }).spawn();
    await until("a new table", async () => (await replica.tableNames()).length > 2);
    child.kill("SIGKILL");
    await child.status;
    await fill();
    await replica.assertEqual();
  });

  await test.step("with no server, a table with no key needs old rows", async () => {
    assert.match(await engine.sql("SHOW CREATE copy.twins"), /_walsieve_hash/);
    replica.database = "keyless";
    const refusal = /error CLICKHOUSE_NO_KEY: Table public\.twins[^]*--old-rows/;
    await fails(argsFor(cluster.archive, "--no-old-rows"), refusal);
  });

  await test.step("the commits before a fault in the WAL are sent", async () => {
    replica.database = "damaged";
    const files = segmentsOf(readFolder(cluster.archive));
    const last = Object.keys(files).sort().at(-1)!;
    const archive = scratch.folder({ ...files, [last]: files[last].fill(1, 100, 200) });
    await fails(argsFor(archive, "--batch-ms", "60000"), /error WAL_BAD/);
    assert.equal(await replica.live("a"), "1,w 3,z");
  });

  await test.step("a stream and `changes` keep out of each other's databases", async () => {
    const streamArgs = (state: string) => [
      ...["stream", "--archive", cluster.archive, "--catalog", snapshot, "--endpos", "now"],
      ...["--state", state, "--clickhouse", engine.url(replica.database)],
    ];
    await fails(streamArgs(scratch.path()), /has another owner.*found `changes`/);
    replica.database = "streamed";
    await walsieve(streamArgs(replica.state), { check: true });
    await fails(argsFor(cluster.archive), /found a stream/);
    await commit("INSERT INTO c VALUES (100); ALTER TABLE c ADD m int");
    await walsieve(streamArgs(replica.state), { check: true });
    await replica.assertEqual();
  });

  await test.step("an update that lacks a long value stops the run", async () => {
    replica.database = "copy";
    await commit(
      `INSERT INTO a SELECT 9, string_agg(md5(g::text), ''), 1 FROM generate_series(1, 500) g;
      UPDATE a SET n = 2 WHERE id = 9`,
    );
    await fails(argsFor(cluster.archive), /error CLICKHOUSE_UNCHANGED[^]*DROP DATABASE `copy`/);
    assert.match(await replica.live("a", "id, length(body), n"), / 9,16000,1$/);
    await replica.engine.sql("DROP DATABASE `copy` SYNC");
    for (const tables of ["b,c,idle", "idle, c,b"]) {
      await walsieve([...argsFor(cluster.archive), "-o", `tables=${tables}`], { check: true });
    }
    await replica.assertEqual(["c", "idle"]);
  });
});
