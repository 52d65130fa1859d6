// A live stream: when its files end, whose a folder is, what it says of itself, and S3.

import assert from "node:assert/strict";
import { cpSync, existsSync, readdirSync } from "node:fs";
import { cursorIn } from "../../src/run/state_folder.ts";
import { list, read } from "../../src/store/store.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { duckdb } from "../../tools/duckdb.ts";
import { freePort } from "../../tools/free_port.ts";
import { Minio } from "../../tools/minio.ts";
import { Running, Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { allIn, assertEachOnce, filesIn, rowsOf, statesOf, tableFolder } from "./support.ts";
import { SET_UP } from "./workload.ts";

async function download(location: string, path: string) {
  Deno.mkdirSync(path, { recursive: true });
  for (const { name, isFolder } of await list(location)) {
    if (isFolder) await download(`${location}/${name}`, `${path}/${name}`);
    else await Deno.writeFile(`${path}/${name}`, ReadableStream.from(read(`${location}/${name}`)));
  }
}

testOnOneMajor(3, "A stream into Parquet", async (major, test) => {
  await using site = await Site.create(major);
  const { folder } = site.cluster;
  const lake = `${folder}/lake`;
  const parquetIn = (table: string) => filesIn(tableFolder(lake, table));
  const source = async () =>
    (await site.sql("SELECT id || ' ' || body FROM t ORDER BY id")).split("\n");
  const insert = (first: number, last = first) =>
    site.sql(`INSERT INTO t SELECT g, md5(g::text) FROM generate_series(${first}, ${last}) g`);
  const attempt = (...more: string[]) => walsieve(site.args("stream", "--endpos", "now", ...more));
  const follow = async (...more: string[]) => {
    const { code, stderr } = await attempt(...more);
    assert.equal(code, 0, stderr);
    return stderr;
  };
  /** Waits until the cursor has passed all that is committed. */
  const passes = async (daemon: Running, state = site.state) => {
    const lsn = parseLsn(await site.sql("SELECT pg_current_wal_flush_lsn()"))!;
    await daemon.reaches("the cursor", () => cursorIn(state)!.progress!.doneLsn >= lsn);
  };
  await site.sql(SET_UP);
  await insert(1, 3);

  await test.step("check shows each table's folder and columns, and makes nothing", async () => {
    const { stdout } = await walsieve(site.args("check", "--parquet", lake, "--json"));
    const { ok, databases: [{ tables: [table] }] } = JSON.parse(stdout);
    assert.deepEqual([ok, table.target, table.clauses], [true, "pg_schema=public/pg_table=t", {
      key: "id",
    }]);
    assert.deepEqual(table.columns.map((each) => each.target_type), ["INT32", "STRING"]);
    assert(!existsSync(lake));
    const blocked = await walsieve(
      site.args("check", "--parquet", `${site.cluster.data}/PG_VERSION`),
    );
    assert.match(blocked.stdout, /IO_FAILED/);
  });

  await test.step("rows wait for their file while the cursor goes on, and outlast a kill", async () => {
    const port = freePort();
    Deno.mkdirSync(lake);
    Deno.chmodSync(lake, 0o2750);
    Deno.writeTextFileSync(`${folder}/w.toml`, `parquet = "lake"\nparquet-seconds = 3600`);
    const options = ["--config", `${folder}/w.toml`, "--metrics", `127.0.0.1:${port}`];
    await using daemon = new Running(site.args("stream", ...options));
    await daemon.sees("ready");
    assert.deepEqual(await rowsOf(tableFolder(lake, "t")), await source());
    for (const id of [4, 5]) {
      await insert(id);
      await passes(daemon);
    }
    const [loaded, ...others] = parquetIn("t");
    assert.deepEqual(others, []);
    assert.equal(Deno.statSync(`${tableFolder(lake, "t")}/${loaded}`).mode! & 0o777, 0o640);
    const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
    assert.match(metrics, /^walsieve_parquet_files_total 2$/m);
    assert.match(metrics, /^walsieve_parquet_waiting_bytes [1-9]/m);
    const { stdout } = await walsieve(["status", "--state", site.state]);
    assert.match(stdout, /Parquet:? +5 rows in 2 files, .* waiting/);
    await daemon.kill();
    await follow();
    assert.equal(parquetIn("t").length, 2);
    assert.deepEqual(await rowsOf(tableFolder(lake, "t")), await source());
    const spools = readdirSync(site.state).filter((name) => name.startsWith("own-"));
    assert.deepEqual(spools.filter((name) => Deno.statSync(`${site.state}/${name}`).size > 0), []);
  });

  await test.step("a full file ends between transactions, unless one alone would fill it", async () => {
    await site.sql(`CREATE TABLE small (id int, body text); CREATE TABLE huge (LIKE small);
      SELECT 'INSERT INTO small SELECT g, repeat(''x'', 900) FROM generate_series(1, 300) g'
      FROM generate_series(1, 12) \\gexec
      INSERT INTO huge TABLE small`);
    await follow("--parquet-mb", "1");
    const counts = (table: string) =>
      duckdb(`SELECT count(*)::INT AS rows, count(DISTINCT _file)::INT AS files,
          count(DISTINCT (_file, _xid))::INT AS parts
        FROM ${allIn(tableFolder(lake, table))} WHERE _op = 'insert'`);
    assert.deepEqual(await counts("small"), [{ rows: 3600, files: 3, parts: 12 }]);
    assert.deepEqual(await counts("huge"), [{ rows: 3600, files: 4, parts: 4 }]);
  });

  await test.step("a table is loaded again only if its log would not give its rows", async () => {
    await site.sql(
      `CREATE TABLE twins (LIKE template INCLUDING ALL); CREATE TABLE price (n numeric(5,2));
      INSERT INTO twins VALUES (1, 0, long(1)), (1, 0, long(2)); INSERT INTO price VALUES (1.5);
      BEGIN; CREATE TABLE late AS SELECT 1 AS id; ALTER TABLE late ADD PRIMARY KEY (id); COMMIT;
      ALTER TABLE price ALTER n TYPE numeric(12,2); ALTER TABLE price ADD note text; VACUUM FULL price`,
    );
    assert.doesNotMatch(await follow(), /warning|Loading/);
    await site.sql(
      `UPDATE twins SET n = 1 WHERE body = long(2); ALTER TABLE price ALTER n TYPE numeric`,
    );
    const log = await follow();
    assert.match(log, /PARQUET_RELOAD.*twins has no key.*\n.*price has a column of another type/);
    const [twins, price] = await statesOf([
      { folder: tableFolder(lake, "twins"), query: "keyless", select: "n || md5(body) AS row" },
      { folder: tableFolder(lake, "price"), query: "keyless", select: "typeof(n) || n AS row" },
    ]);
    const expected = await site.sql("SELECT n || md5(body) FROM twins ORDER BY 1");
    assert.deepEqual(twins.map(({ row }) => row).sort(), expected.split("\n"));
    assert.deepEqual(price, [{ row: "DECIMAL(38,18)1.500000000000000000" }]);
  });

  await test.step("a column that is excluded leaves the state, and comes back", async () => {
    const stateOf = async () =>
      (await statesOf([{ folder: tableFolder(lake, "t"), query: "lastById" }]))[0];
    await site.sql("UPDATE t SET body = 'secret' WHERE id = 1; UPDATE t SET id = 0 WHERE id = 2");
    await follow("--exclude-column", "t.body");
    assert.deepEqual((await stateOf()).map((row) => Object.values(row).join()).sort(), [
      ..."01345",
    ]);
    const all = `read_parquet('${tableFolder(lake, "t")}/*.parquet', union_by_name = true)`;
    assert.deepEqual(await duckdb(`SELECT id FROM ${all} WHERE body = 'secret'`), []);
    await follow("--unset", "exclude-column");
    assert.deepEqual(
      (await stateOf()).map(({ id, body }) => `${id} ${body}`).sort(),
      await source(),
    );
  });

  await test.step("--old-rows gives every old row, and the same state", async () => {
    await site.sql("UPDATE t SET body = 'new' WHERE id = 1");
    await follow("--old-rows");
    const last = `${tableFolder(lake, "t")}/${parquetIn("t").at(-1)}`;
    assert.deepEqual(await duckdb(`SELECT _op, body FROM '${last}'`), [
      { _op: "replace", body: "secret" },
      { _op: "update", body: "new" },
    ]);
    assert.deepEqual(await rowsOf(tableFolder(lake, "t")), await source());
  });

  await test.step("another state, an older copy and another folder are refused", async () => {
    const refuses = async (expected: RegExp, ...more: string[]) => {
      const { code, stderr } = await attempt(...more);
      assert.match(stderr, expected);
      assert.deepEqual([code, stderr.includes("PARQUET_FOLDER")], [1, true]);
    };
    await refuses(
      /another owner/,
      "--state",
      `${folder}/other`,
      "--slot",
      "other",
      "--parquet",
      lake,
    );
    assert.equal(await site.sql("SELECT count(*) FROM pg_replication_slots"), "1");
    await refuses(/has lost its _walsieve.json/, "--parquet", `${folder}/elsewhere`);
    cpSync(site.state, `${folder}/older`, { recursive: true });
    await insert(6);
    await follow();
    await refuses(/from after this state's cursor/, "--state", `${folder}/older`);
    await assertEachOnce(lake);
  });

  await test.step("drop publishes the rows that a kill has left, but not those of an older copy", async () => {
    const killAfter = async (id: number) => {
      await using daemon = new Running(site.args("stream"));
      assert.match((await daemon.sees("parquet")).message, /up to 300 seconds/);
      await insert(id);
      await passes(daemon);
      await daemon.kill();
    };
    const drop = (state: string, ...more: string[]) =>
      walsieve(["drop", "--state", state, ...more]);
    await killAfter(30);
    cpSync(site.state, `${folder}/stale`, { recursive: true });
    await killAfter(31);
    assert.notDeepEqual(await rowsOf(tableFolder(lake, "t")), await source());

    // A file in the place of the table's folder stops root too.
    const table = tableFolder(lake, "t");
    Deno.renameSync(table, `${folder}/aside`);
    Deno.writeTextFileSync(table, "");
    const blocked = await drop(site.state);
    assert.match(blocked.stderr, /IO_FAILED[^]*run `walsieve drop` again/);
    Deno.removeSync(table);
    Deno.renameSync(`${folder}/aside`, table);
    assert.match((await drop(site.state)).stderr, /Published the rows[^]*Removed the state/);
    assert.deepEqual(await rowsOf(table), await source());

    const stale = await drop(`${folder}/stale`, "--keep-slot");
    assert.match(stale.stderr, /ROWS_MISSING.*after this state's cursor[^]*Removed the state/);
    await assertEachOnce(lake);
  });

  await test.step("on S3 it outlasts an outage and a kill", async () => {
    await using minio = await Minio.start();
    const [state, location] = [`${folder}/remote`, `${minio.root}/a lake`];
    const options = ["--state", state, "--slot", "remote", "--table", "t"];
    await using daemon = new Running(
      site.args("stream", ...options, "--parquet", location, "--parquet-seconds", "1"),
    );
    await daemon.sees("ready");
    await minio.stop();
    await insert(7, 20);
    await daemon.sees("PARQUET_RETRY");
    await site.sql("DELETE FROM t WHERE id % 2 = 0");
    await passes(daemon, state);
    await daemon.kill();
    await minio.resume();
    await insert(21);
    await follow(...options);
    await download(location, `${folder}/downloaded`);
    assert.deepEqual(await rowsOf(tableFolder(`${folder}/downloaded`, "t")), await source());
    await assertEachOnce(`${folder}/downloaded`);
  });

  await test.step("the rows of a database that is dropped are still published", async () => {
    await site.sql("CREATE DATABASE brief");
    const options = ["--state", `${folder}/two`, "--slot", "two", "--table", "t"];
    await site.cluster.sql("CREATE TABLE t (id int PRIMARY KEY, body text)", "brief");
    await using daemon = new Running(site.args(
      "stream",
      ...[...options, "--dbname", "postgres", "--dbname", "brief", "--parquet", `${folder}/both`],
    ));
    await daemon.sees("ready");
    await site.cluster.sql("INSERT INTO t VALUES (1, 'last')", "brief");
    await site.sql("DROP DATABASE brief");
    await daemon.sees("DATABASE_DROPPED");
    await daemon.stop();
    assert.deepEqual(await rowsOf(tableFolder(`${folder}/both`, "t", "brief")), ["1 last"]);
    assert.deepEqual(await rowsOf(tableFolder(`${folder}/both`, "t")), await source());
  });
});
