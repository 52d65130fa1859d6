// A state remembers the options that decide what is output and where.

import assert from "node:assert/strict";
import { cursorIn } from "../../src/run/state_folder.ts";
import { connect } from "../../src/pg/connection.ts";
import { Replica } from "../clickhouse/replica.ts";
import { idsIn, Running, Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";

testOnOneMajor(1, "A state remembers its options", async (major, test) => {
  await using site = await Site.create(major);
  await site.sql("CREATE TABLE u (LIKE t); CREATE TABLE secret (LIKE t)");
  let round = 0;
  /** Adds a row to each table: 11 to t, 12 to u and 13 to secret, then 21, 22 and 23, and so on. */
  const addRows = () => {
    round += 10;
    const tables = ["t", "u", "secret"];
    return site.sql(
      tables.map((name, n) => `INSERT INTO ${name} VALUES (${round + n + 1});`).join(""),
    );
  };
  const attempt = (...more: string[]) =>
    walsieve(site.args("stream", "--endpos", "now", ...more), { cwd: "/" });
  const run = async (...more: string[]) => {
    const result = await attempt(...more);
    assert.equal(result.code, 0, result.stderr);
    return result;
  };
  const refusal = async (...more: string[]) => {
    const { code, stderr } = await attempt(...more);
    assert.equal(code, 2, stderr);
    return stderr;
  };

  await test.step("from a first run that is killed before it is ready", async () => {
    const older = await connect(site.conninfo);
    await older.query("BEGIN; SELECT pg_current_xact_id()");
    const choice = ["-o", "tables=t", "-o", "tables=u", "-o", "include_lsn"];
    await using first = new Running(site.args("stream", ...choice));
    await first.reaches("a cursor", () => cursorIn(site.state));
    await first.kill();
    await older.close();
    await site.cluster.waitFor("SELECT count(*) = 0 FROM pg_stat_replication");
    await run();
    await addRows();
    const { stdout, stderr } = await run();
    assert.deepEqual(idsIn(stdout), [11, 12]);
    assert.match(stderr, /The state remembers -o tables=t -o tables=u -o include_lsn$/m);
  });

  await test.step("and changes only those that are given, with a word in the log", async () => {
    await addRows();
    const { stdout, stderr } = await run("-o", "include-lsn=off");
    assert.deepEqual([idsIn(stdout), stdout.includes("_lsn")], [[21, 22], false]);
    assert.match(stderr, /Changed -o include_lsn to -o include-lsn=off/);
    await addRows();
    assert.deepEqual(idsIn((await run("-o", "tables=u")).stdout), [32]);
  });

  await test.step("but not those of a run that is refused", async () => {
    await refusal("-o", "tables=t", "-o", "nonsense");
    assert.match(await refusal("--unset", "tabels"), /found "tabels"\n.*tables/);
    assert.equal((await attempt("-o", "tables=t", "--file", "/no/such/file")).code, 1);
    assert.match(await refusal("-o", "tables=u,secret", "--startpos", "FF/0"), /found FF\/0/);
    const unreachable = `${site.conninfo} port=1`;
    assert.equal((await attempt("-o", "tables=secret", "--source", unreachable)).code, 1);
    await addRows();
    assert.deepEqual(idsIn((await run()).stdout), [42]);
  });

  await test.step("with --file as it was meant in the folder of its run", async () => {
    const args = site.args("stream", "--endpos", "now", "--file", "out.tsv");
    await walsieve(args, { cwd: site.cluster.folder, check: true });
    await addRows();
    assert.deepEqual([(await run()).stdout, site.ids()], ["", [52]]);
  });

  const json = ["--format", "wal2json", "-o", "add-tables=*.t"];
  const unset = ["--unset", "tables", "--unset", "include_lsn"];
  const other = `${site.file}.json`;
  await test.step("so that no other format widens the choice or shares the file", async () => {
    assert.match(
      await refusal("--format", "wal2json"),
      /state remembers.*\n.*remedy: Pass --unset tables/,
    );
    assert.match(await refusal(...json, ...unset), /found deltaflood\n.*name a new file/);
    assert.match((await run(...json, ...unset, "--file", other)).stderr, /Unset -o tables=u/);
    await addRows();
    await run();
    const lines = Deno.readTextFileSync(other).trim().split("\n").map((line) => JSON.parse(line));
    assert.deepEqual(lines.flatMap(({ table }) => table ?? []), ["t"]);
    assert.deepEqual(site.ids(), [52]);
  });

  await test.step("and opens if it has none yet, as one of version 0.1.0", async () => {
    Deno.removeSync(`${site.state}/options`);
    assert.match(await refusal(...json), /wrote to .*\.json,.*\n.*remedy: Give --file/);
    assert.match(
      await refusal("--file", other, "--unset", "tables"),
      /remedy: Pass --format wal2json/,
    );
    await run("--file", other, ...json);
    await addRows();
    assert.match((await run("--file", "-")).stdout, /^\{"action":"I".*"value":71/m);
  });
});

Deno.test("A state remembers ClickHouse and its choices, and no password", async () => {
  await using replica = await Replica.create(newestMajor);
  await replica.sql("CREATE TABLE log (id int); CREATE TABLE secret (id int PRIMARY KEY)");
  const first = replica.args("-o", "tables=log", "--append-only", "log", "--endpos", "now");
  await walsieve(first, { check: true });
  await replica.sql("INSERT INTO log VALUES (1), (1); INSERT INTO secret VALUES (2)");
  const source = first[first.indexOf("--source") + 1];
  const bare = ["stream", "--source", source, "--state", replica.state, "--endpos", "now"];
  const withPassword = first.map((word) => word.replace("http://", "http://default:hunter2@"));
  assert.equal((await walsieve(withPassword)).code, 2);
  assert.match(
    (await walsieve([...bare, "--file", "out"])).stderr,
    /USAGE: This state folder belongs to a stream with another destination.*\n.*a new folder/,
  );
  assert.equal((await walsieve(bare, { check: true })).stdout, "");
  assert.deepEqual(await replica.tableNames(), ["log"]);
  assert.equal(await replica.engine.sql("SELECT id FROM copy.log"), "1\n1");
  assert(!Deno.readTextFileSync(`${replica.state}/options`).includes("hunter2"));
});
