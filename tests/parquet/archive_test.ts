// Files from an archive with no server, and a fault at every step of writing them.

import assert from "node:assert/strict";
import { cpSync, rmSync } from "node:fs";
import { changes } from "../../src/commands/changes.ts";
import { makeDaemon } from "../../src/commands/daemon.ts";
import { chooseDestination } from "../../src/commands/destination_choice.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { StreamJob } from "../../src/commands/stream.ts";
import { Lake } from "../../src/destinations/parquet/lake.ts";
import { readSnapshot } from "../../src/seed/snapshot.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { duckdb, duckdbResults } from "../../tools/duckdb.ts";
import { RUNS_ALL, shareOf } from "../../tools/rotation.ts";
import { atEveryStep, FAULTS } from "../run/faulty_disk.ts";
import { Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { allIn, filesIn, rowsOf, statesOf, tableFolder } from "./support.ts";
import { SET_UP } from "./workload.ts";

const log = { info() {}, warn() {} };

function outputFor(command: "changes" | "stream", parquet: string) {
  const options = { flags: { parquet }, formatOptions: {}, hasServer: command === "stream", log };
  return chooseDestination({ command, ...options }).then(({ output }) => output);
}

/** A query for every change in a lake, in order. */
function changesIn(lake: string) {
  return `SELECT _position, _op, _xid FROM ${allIn(lake)} ORDER BY ALL`;
}

testOnOneMajor(0, "Each change is in the files once", async (major, test) => {
  await using site = await Site.create(major, {
    archive: true,
    settings: { wal_keep_size: "64MB" },
  });
  const { cluster } = site;
  const at = (name: string) => `${cluster.folder}/${name}`;
  const stream = async (endLsn: bigint | "now" = "now") => {
    const job = new StreamJob({ output: await outputFor("stream", at("live")), decoding: {} });
    const { signal } = new AbortController();
    const options = { conninfo: site.conninfo, stateDir: site.state, endLsn, log, signal };
    await (await makeDaemon(job, options)).run();
  };
  const fill = (lake: string, ...more: string[]) =>
    walsieve(["changes", cluster.archive, "--catalog", at("snapshot"), "--parquet", lake, ...more]);
  const fillInProcess = async (lake: string) => {
    const catalog = readSnapshot(at("snapshot"));
    await changes({
      input: { inputs: [cluster.archive] },
      catalog,
      commits: { database: catalog.database! },
      output: await outputFor("changes", lake),
      decoding: {},
      log,
    });
  };

  await site.sql(SET_UP);
  await stream();
  cpSync(site.state, at("state.kept"), { recursive: true });
  cpSync(at("live"), at("live.kept"), { recursive: true });
  await using backup = await cluster.backup();
  await takeSnapshot(cluster.conninfo(), at("snapshot"), { force: false });
  const middle = await site.sql(`INSERT INTO t VALUES (1, long(1)), (2, 'b'), (3, 'c');
    BEGIN; INSERT INTO template VALUES (1); PREPARE TRANSACTION 'p';
    UPDATE t SET id = 4 WHERE id = 1; SELECT pg_current_wal_insert_lsn() - 1`);
  await site.sql(`COMMIT PREPARED 'p'; UPDATE t SET id = 5 WHERE id = 4; DELETE FROM t WHERE id = 2;
    ALTER TABLE template ADD c int; INSERT INTO template VALUES (2); ALTER TABLE template ADD d int DEFAULT 1`);
  const endTime = await site.sql("SELECT now()");
  await cluster.switchWal();

  const whole = await fill(at("whole"));
  const expected = await duckdb(changesIn(at("whole")));

  await test.step("changes gives the source's rows, and warns of what needs a load", async () => {
    assert.match(whole.stderr, /ROWS_MISSING.*template[^]*Sent \d+ transactions .* to Parquet/);
    const rows = await site.sql("SELECT id || ' ' || body FROM t ORDER BY id");
    assert.deepEqual(await rowsOf(tableFolder(at("whole"), "t")), rows.split("\n"));
    const [columns] = await statesOf([{
      folder: tableFolder(at("whole"), "template"),
      query: "keyless",
    }]);
    assert.deepEqual(Object.keys(columns[0]), ["id", "n", "body", "c", "d"]);
    assert.equal(expected.length, 12);
    assert.match(whole.stderr, /It wrote 12 rows in \d+ files\n/);
  });

  await test.step("a second run adds only what is new, and other options are refused", async () => {
    const lake = at("twice");
    await fill(lake, "--endpos", middle);
    assert.equal((await duckdb(changesIn(lake))).length, 5);
    assert.match((await fill(lake)).stderr, /wrote 7 rows in \d+ files, and left out the rows/);
    const files = filesIn(lake);
    assert.match((await fill(lake, "--endpos", middle)).stderr, /wrote 0 rows in 0 files/);
    assert.deepEqual(filesIn(lake), files);
    assert.deepEqual(await duckdb(changesIn(lake)), expected);
    assert.match((await fill(lake, "--table", "t")).stderr, /PARQUET_FOLDER.*another owner/);
    assert.match((await fill(at("live"))).stderr, /PARQUET_FOLDER.*found stream/);
    Deno.removeSync(`${lake}/pg_database=postgres/_walsieve.json`);
    assert.match((await fill(lake)).stderr, /PARQUET_FOLDER.*holds pg_schema=public, and no/);
  });

  await test.step("a run that another has overtaken publishes nothing more", async () => {
    const lake = at("overtaken");
    const marker = `${lake}/pg_database=postgres/_walsieve.json`;
    const { write } = Lake.prototype;
    Lake.prototype.write = function (path, ...rest) {
      if (path.endsWith(".parquet")) {
        const ours = JSON.parse(Deno.readTextFileSync(marker));
        Deno.writeTextFileSync(`${lake}.marker`, JSON.stringify({ ...ours, process: "another" }));
        Deno.renameSync(`${lake}.marker`, marker);
      }
      return write.call(this, path, ...rest);
    };
    await assert.rejects(fillInProcess(lake), /taken over by another process/)
      .finally(() => Lake.prototype.write = write);
    assert.deepEqual(filesIn(lake), ["pg_database=postgres/_walsieve.json"]);
  });

  await test.step("a stream from the archive gives the same changes", async () => {
    const source = ["--archive", cluster.archive, "--catalog", at("snapshot")];
    const options = ["--state", at("followed"), "--parquet", at("archived"), "--endpos", "now"];
    await walsieve(["stream", ...source, ...options], { check: true });
    assert.deepEqual(await duckdb(changesIn(at("archived"))), expected);
  });

  await test.step("with a backup it loads, and a load has the time of its last commit", async () => {
    const source = [
      "--archive",
      cluster.archive,
      "--dbname",
      "postgres",
      "--load-backup",
      backup.data,
    ];
    const options = ["--state", at("restored"), "--parquet", at("loaded"), "--endpos", "now"];
    await walsieve(["stream", ...source, ...options], { check: true });
    const folder = tableFolder(at("loaded"), "template");
    const [rows] = await statesOf([{ folder, moment: endTime, query: "keyless", select: "id, d" }]);
    assert.deepEqual(rows.map(({ id, d }) => `${id} ${d}`).sort(), ["1 1", "2 1"]);
  });

  /** Runs `work` with a fault at each step in turn, and then once more. DuckDB reads all results at once. */
  async function assertSurvives(
    offset: number,
    lake: string,
    prepare: () => void,
    work: () => Promise<unknown>,
  ) {
    const results: string[] = [];
    for (const fault of shareOf("fault", FAULTS, offset)) {
      await atEveryStep(fault, prepare, work, async (step) => {
        await work();
        results.push(`${lake}-${fault}-${step}`);
        Deno.renameSync(lake, results.at(-1)!);
      });
    }
    assert(results.length > 25);
    for (
      const [index, found] of (await duckdbResults(results.map(changesIn).join(";"))).entries()
    ) {
      assert.deepEqual(found, expected, results[index]);
      assert.deepEqual(filesIn(results[index]).filter((path) => path.endsWith(".tmp")), []);
    }
  }

  await test.step("a fault at any step of a stream loses and repeats nothing", async () => {
    const restore = () => {
      rmSync(site.state, { recursive: true });
      rmSync(at("live"), { recursive: true, force: true });
      for (const name of ["state", "live"]) {
        cpSync(at(`${name}.kept`), at(name), { recursive: true });
      }
    };
    await assertSurvives(0, at("live"), restore, async () => {
      if (RUNS_ALL) await stream(parseLsn(middle));
      await stream();
    });
  });

  await test.step("nor does one at any step of changes", async () => {
    await assertSurvives(1, at("faulty"), () => {}, () => fillInProcess(at("faulty")));
  });
});
