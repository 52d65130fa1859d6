// `walsieve undo` as a user meets it: choosing transactions and tables, the formats, and what it refuses.

import assert from "node:assert/strict";
import { parseTime } from "../../cli/times.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { formatTime } from "../../src/wal/time.ts";
import { SERVER_ONLY_MAJOR } from "../../tools/postgres/server_only.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Scene, type UndoOptions } from "./support.ts";

const TWO_TABLES = `CREATE TABLE a (id int PRIMARY KEY, name text); CREATE TABLE b (id int);
  INSERT INTO a SELECT g, 'n' || g FROM generate_series(1, 4) g; INSERT INTO b VALUES (1), (2)`;

Deno.test("undo refuses options that cannot work, before it reads anything", async () => {
  const cases: [string[], RegExp][] = [
    [["--end-time", "2026-01-01 00:00Z"], /Pass --xid N, or a range that starts/],
    [["--xid", "12,x"], /Expected a transaction id/],
    [["--xid", "9", "--unknown-as-hex"], /only with --format csv or json/],
  ];
  for (const [args, message] of cases) {
    const { code, stdout, stderr } = await walsieve(["undo", "/nowhere", ...args]);
    assert.match(stderr, message);
    assert.deepEqual([code, stdout], [2, ""]);
  }
});

testOnOneMajor(3, "walsieve undo", async (major, test) => {
  const epoch = major === SERVER_ONLY_MAJOR ? 0 : 3;
  await using scene = await Scene.create(major, {
    beforeStart: async (cluster) =>
      epoch && await cluster.tool("pg_resetwal", [`--epoch=${epoch}`, cluster.data]),
  });
  const ids = (table: string) =>
    scene.sql(`SELECT string_agg(id::text, ',' ORDER BY id) FROM ${table}`);
  const fails = (xid: number, code: string, message: RegExp, options = {}) =>
    assert.rejects(scene.undo([xid], options), { code, message });

  await test.step("prints the script and a summary, and takes a 64-bit xid", async () => {
    await scene.setUp(TWO_TABLES);
    const expected = await scene.dump();
    const xid = await scene.commit("DELETE FROM a WHERE id > 2; UPDATE b SET id = 0");
    const wide = epoch * 2 ** 32 + xid;
    const { code, stdout, stderr } = await scene.command("--xid", wide, "--skip-conflicts");
    assert.equal(code, 0, stderr);
    assert.match(
      stderr,
      new RegExp(`xid ${xid}, committed .*2 +0 +0 +public.a\n +0 +2 +0 +public.b`, "s"),
    );
    assert.match(stdout, /^--insert\t3\tn3\n.*skip_conflicts => true.*\nCOMMIT;\n$/ms);
    assert.equal(await ids("a"), "1,2");
    await scene.apply(stdout);
    assert.equal(await scene.dump(), expected);
  });

  await test.step("works with a catalog from after the mistake and a migration", async () => {
    const { xids, expected } = await scene.play({
      setUp: TWO_TABLES,
      mistake: "DELETE FROM a WHERE id > 2; UPDATE a SET name = NULL",
      since: "ALTER TABLE a RENAME name TO title; ALTER TABLE a ADD n int DEFAULT 3",
    });
    await scene.takeSnapshot();
    const { code, stdout, stderr } = await scene.command("--xid", xids[0]);
    assert.equal(code, 0, stderr);
    await scene.apply(stdout);
    assert.equal(await scene.dump(), expected);
  });

  await test.step("takes a range of time or of LSNs, with the names after its end", async () => {
    await scene.setUp(TWO_TABLES);
    const marks: string[][] = [];
    for (const id of [1, 2, 3, 4]) {
      marks.push((await scene.sql("SELECT now(), pg_current_wal_insert_lsn()")).split("|"));
      await scene.commit(`DELETE FROM a WHERE id = ${id}`);
    }
    await scene.sql("ALTER TABLE a RENAME TO c");
    const byTime = { startTime: parseTime(marks[1][0]), endTime: parseTime(marks[2][0]) };
    await scene.apply((await scene.undo([], { range: byTime })).bytes);
    const byLsn = { startLsn: parseLsn(marks[2][1]), endLsn: parseLsn(marks[3][1]) };
    await scene.apply((await scene.undo([], { range: byLsn })).bytes);
    assert.equal(await ids("c"), "2,3");
  });

  await test.step("refuses to undo only the part that the WAL has", async () => {
    await scene.setUp(TWO_TABLES);
    const startTime = parseTime(await scene.sql("SELECT now()"));
    const first = await scene.commit("DELETE FROM a WHERE id = 1");
    await scene.cluster.switchWal();
    const second = await scene.commit("DELETE FROM a WHERE id = 2");
    const segment = await scene.sql("SELECT pg_walfile_name(pg_current_wal_lsn())");
    const refusal = (message: RegExp, options: UndoOptions, xids: number[] = []) =>
      assert.rejects(scene.undo(xids, options), { code: "UNDO_WAL_TOO_SHORT", message });
    const input = { inputs: [`${scene.cluster.archive}/${segment}`], siblings: true };
    await refusal(/before the segments that were named/, { input }, [first, second]);
    await refusal(/before the segments that were named/, { input, range: { startTime } });
    const never = 2n * startTime;
    await refusal(/ends after/, { range: { startTime, endTime: never } });
    await refusal(/ends after/, { range: { startTime, endLsn: parseLsn("9/0") } });
    await refusal(/starts after/, { range: { startTime: never } });
    const early = ["--start-time", "2020-01-01 00:00Z", "--rows-only", "--skip-conflicts"];
    const refused = await scene.command(...early);
    assert.match(refused.stderr, /UNDO_WAL_TOO_SHORT: The range starts before/);
    assert.deepEqual([refused.code, refused.stdout], [1, ""]);
    const narrowed = await scene.command(
      ...early,
      .../--startpos \S+/.exec(refused.stderr)![0].split(" "),
    );
    assert.match(narrowed.stderr, /This script takes back/);
    const source = ["--source", scene.cluster.conninfo(), "--copy-dir", scene.cluster.folder];
    const times = ["--start-time", formatTime(startTime + 1000n), "--end-time", formatTime(never)];
    const { stdout, stderr } = await walsieve(["undo", ...source, ...times, "-q"]);
    assert.doesNotMatch(stderr, /warning|error/);
    await scene.apply(stdout);
    assert.equal(await ids("a"), "1,2,3,4");
  });

  await test.step("finds a range of time that lies within a spread checkpoint", async () => {
    await scene.setUp(`${TWO_TABLES}; CREATE TABLE dirty (n int) WITH (fillfactor = 10)`);
    await scene.sql("INSERT INTO dirty SELECT generate_series(1, 20000)");
    const backup = await scene.session();
    const spread = backup.query("SELECT pg_backup_start('spread')");
    // Times that lie closer together than this are not taken to be in order.
    const startTime = await scene.sql("SELECT clock_timestamp() FROM pg_sleep(2.5)");
    await scene.commit("DELETE FROM a");
    const endTime = await scene.sql("SELECT now()");
    await scene.sql("INSERT INTO b VALUES (3); SELECT pg_switch_wal(); CHECKPOINT");
    await spread.finally(() => backup.close());
    await scene.takeSnapshot();
    const { stdout, stderr } = await scene.command(
      "--start-time",
      startTime,
      "--end-time",
      endTime,
    );
    assert.match(stderr, /4 +0 +0 +public.a/);
    await scene.apply(stdout);
    assert.equal(await ids("a"), "1,2,3,4");
  });

  await test.step("follows columns that were added or converted in a gap of the WAL", async () => {
    await scene.setUp(TWO_TABLES);
    const xid = await scene.commit("DELETE FROM b WHERE id = 1");
    const catalogAfter = async (migration: string) => {
      await scene.sql(migration);
      await scene.takeSnapshot();
      return await openMirror(scene.snapshot, {});
    };
    const today = () =>
      catalogAfter("ALTER TABLE b ADD n int DEFAULT 7; ALTER TABLE b ALTER n SET DEFAULT 8");
    await scene.apply((await scene.undo([xid], { today })).bytes);
    assert.equal(await scene.sql("SELECT n FROM b"), "7\n7");
    const next = await scene.commit("DELETE FROM a");
    await scene.sql("ALTER TABLE a ALTER name TYPE varchar");
    await fails(next, "UNDO_TABLE_CHANGED", /type of name/, {
      today: () => catalogAfter("ALTER TABLE a ALTER name TYPE bytea USING sha256(name::bytea)"),
    });
  });

  await test.step("chooses tables by their names then or now", async () => {
    await scene.setUp(TWO_TABLES);
    const xid = await scene.commit("DELETE FROM a; DELETE FROM b");
    await scene.sql("ALTER TABLE a RENAME TO c");
    for (const table of ["a", "public.c", "*.c"]) {
      const { summary } = await scene.undo([xid], { tables: [table] });
      assert.match(summary, /4 +0 +0 +public.c\n\nNote: Their changes to public.b are left out/);
    }
    assert.match(
      (await scene.undo([xid], { tables: ["public.*"] })).summary,
      /public.c\n.*public.b/,
    );
    await fails(xid, "TABLE_UNKNOWN", /No table matches "d"/, { tables: ["a", "d"] });
  });

  await test.step("explains an xid that is no commit", async () => {
    await scene.setUp(TWO_TABLES);
    const [subxid, top] =
      (await scene.sql(`BEGIN; SAVEPOINT s; INSERT INTO b VALUES (3) RETURNING xmin;
      SELECT pg_current_xact_id()::xid; COMMIT`)).split("\n").map(Number);
    await fails(subxid, "UNDO_NO_COMMIT", new RegExp(`is a subtransaction of ${top},`));
    await scene.apply((await scene.undo([top])).bytes);
    assert.equal(await ids("b"), "1,2");
    await fails(top, "UNDO_NO_COMMIT", /outside the range/, { range: { endTime: 1n } });
    await fails(top + 1000, "UNDO_NO_COMMIT", /has no record in the WAL from/);
    const begin = "BEGIN; DELETE FROM b; SELECT pg_current_xact_id()::xid";
    await fails(Number(await scene.sql(`${begin}; ROLLBACK`)), "UNDO_NO_COMMIT", /was rolled back/);
    const elsewhere = await scene.cluster.sql(
      "BEGIN; SAVEPOINT s; CREATE TABLE t AS SELECT 1; SELECT pg_current_xact_id()::xid; COMMIT",
      "template1",
    );
    await fails(Number(elsewhere), "UNDO_NO_COMMIT", /changed database template1, not /);
    const writer = await scene.session();
    try {
      await writer.query("BEGIN; DELETE FROM public.b");
      const xid = Number(await scene.sql("SELECT max(xmax::text) FROM b"));
      await fails(xid, "UNDO_NO_COMMIT", /has not ended by/);
      await writer.query("PREPARE TRANSACTION 'p'");
      await fails(xid, "UNDO_NO_COMMIT", /is prepared/);
      await writer.query("COMMIT PREPARED 'p'");
      await scene.apply((await scene.undo([xid])).bytes);
    } finally {
      await writer.close();
    }
    assert.equal(await ids("b"), "1,2");
  });

  await test.step("gives the lost rows, as they were", async () => {
    await scene.setUp(String.raw`CREATE TABLE t (id int PRIMARY KEY, "a,b" text, body text);
      INSERT INTO t VALUES (1, '', NULL), (2, E'"\n\t,\\.', 'b'), (3, 'é', big(400));
      CREATE TABLE saved AS TABLE t; CREATE TABLE doc AS TABLE t`);
    const xid = await scene.commit(`UPDATE t SET id = id + 10; DELETE FROM t WHERE id > 11;
      INSERT INTO t VALUES (9); UPDATE doc SET id = 0 WHERE id = 3`);
    await scene.sql("DROP TABLE t");
    await fails(xid, "UNDO_TABLE_CHANGED", /Table public.t has been dropped/);
    await fails(xid, "USAGE", /rows were lost from public.t and public.doc/, { format: "csv" });
    const csv = await scene.undo([xid], { format: "csv", tables: ["t"] });
    await scene.sql(`CREATE TABLE back (LIKE saved);
      COPY back FROM stdin (FORMAT csv, HEADER match);\n${csv.text}\\.\n`);
    assert.equal(await scene.sql("TABLE back"), await scene.sql("TABLE saved"));
    const doc = await scene.undo([xid], { format: "csv", tables: ["doc"] });
    assert.equal(doc.text, 'id,"a,b"\n3,é\n');
    assert.match(doc.summary, /Note: The WAL lacks long values.* leaves out body,/);
    const { text } = await scene.undo([xid], { format: "json" });
    const [first, second, , last] = text.trimEnd().split("\n").map((line) => JSON.parse(line));
    assert.deepEqual(first.row, { id: 1, "a,b": "", body: null });
    assert.deepEqual([first.action, second.action, second.row["a,b"]], [
      "update",
      "delete",
      '"\n\t,\\.',
    ]);
    assert.deepEqual([last.table, last.unchanged], ["doc", ["body"]]);
    await scene.apply((await scene.undo([xid], { skipsConflicts: true })).bytes);
    assert.equal(await ids("doc"), "1,2,3");
    const mixed = await scene.commit("UPDATE doc SET id = -id; DELETE FROM doc WHERE id = -2");
    await fails(mixed, "USAGE", /column body of public.doc for only some/, { format: "csv" });
    assert.match((await scene.undo([mixed], { format: "json" })).text, /"body":"b"/);
  });

  await test.step("gives JSON's own values, but strings in a column that has had two types", async () => {
    await scene.setUp(`CREATE TABLE t (id int8, doc jsonb, list bool[], code text);
      INSERT INTO t VALUES (9007199254740993, 'null', '{t}', '1x'), (2, '{"a": 1}', NULL, '7')`);
    const first = await scene.commit("DELETE FROM t WHERE id > 2");
    await scene.sql("ALTER TABLE t ALTER code TYPE int USING code::int");
    const second = await scene.commit("DELETE FROM t");
    const { text } = await scene.undo([first, second], { format: "json" });
    assert.deepEqual(text.match(/"row".*/g), [
      '"row":{"id":9007199254740993,"doc":null,"list":[true],"code":"1x"},"exact":{"row":{"doc":"null"}}}',
      '"row":{"id":2,"doc":{"a": 1},"list":null,"code":"7"}}',
    ]);
  });

  await test.step("says what DDL has destroyed, and undoes the rest if asked", async () => {
    const deeds = {
      "DROP TABLE a": "dropped public.a",
      "ALTER TABLE a DROP name": "dropped column name of public.a",
      "ALTER TABLE a ALTER id TYPE int2": "converted column id of public.a",
      "ALTER TABLE a ALTER id TYPE int USING -id": "rewrote public.a with ALTER TABLE",
    };
    for (const [statement, deed] of Object.entries(deeds)) {
      await scene.setUp(TWO_TABLES);
      const xid = await scene.commit(`DELETE FROM b; ${statement}`);
      await fails(xid, "UNDO_NOT_IN_WAL", new RegExp(`transaction ${xid} ${deed}$`));
      const { bytes, summary } = await scene.undo([xid], { isRowsOnly: true });
      assert.match(summary, /Note: .*walsieve restore .* --before-xid \d+ --table public\./);
      await scene.apply(bytes);
      assert.equal(await ids("b"), "1,2");
    }
  });

  await test.step("names the command that brings a truncated table back", async () => {
    await scene.setUp(TWO_TABLES);
    await using copy = await scene.cluster.backup();
    await scene.commit("INSERT INTO a VALUES (5)");
    const { code, stdout, stderr } = await scene.command("--xid", await scene.commit("TRUNCATE a"));
    assert.deepEqual([code, stdout], [1, ""]);
    assert.match(stderr, /UNDO_NOT_IN_WAL.* truncated public.a/);
    assert.match(stderr, /Replace BACKUP with a base backup/);
    const words: Record<string, string> = { BACKUP: copy.data };
    const args = /walsieve (restore .*) > truncated.sql/.exec(stderr)![1].split(" ").map((word) =>
      words[word] ?? word
    );
    await scene.cluster.switchWal();
    await scene.apply((await walsieve([...args, "--data-only"])).bytes);
    assert.equal(await ids("a"), "1,2,3,4,5");
  });

  await test.step("stops at a column that was converted since, and leaves views alone", async () => {
    await scene.setUp(
      `${TWO_TABLES}; CREATE MATERIALIZED VIEW m AS TABLE b; CREATE UNIQUE INDEX ON m (id)`,
    );
    const xid = await scene.commit(
      "DELETE FROM a; DELETE FROM b; REFRESH MATERIALIZED VIEW CONCURRENTLY m",
    );
    await scene.sql("ALTER TABLE a ALTER id TYPE bigint USING id * 100");
    await fails(xid, "UNDO_TABLE_CHANGED", /The type of id in table public.a has changed since/);
    const { bytes, summary } = await scene.undo([xid], { skipsConflicts: true });
    assert.match(summary, /so its rows are left out.*Materialized view public.m is left out/s);
    await scene.apply(bytes);
    assert.deepEqual([await ids("a"), await ids("b")], ["", "1,2"]);
  });

  await test.step("is not stopped by transactions that were not asked for", async () => {
    await scene.setUp(
      `${TWO_TABLES}; RESET ROLE; CREATE EXTENSION cube; CREATE TABLE odd AS SELECT cube(1)`,
    );
    const first = await scene.commit("DELETE FROM b WHERE id = 1");
    const unknownType = await scene.commit("DELETE FROM odd");
    const setImages = (value: string) =>
      scene.sql(`ALTER SYSTEM SET full_page_writes = ${value}; SELECT pg_reload_conf()`).then(() =>
        scene.cluster.waitFor(`CHECKPOINT;
          SELECT full_page_writes = '${value}' FROM pg_control_checkpoint()`)
      );
    // With checksums, setting a hint bit would log the page all the same.
    await scene.sql("VACUUM (FREEZE) a");
    await scene.sql("CHECKPOINT; CHECKPOINT");
    await setImages("off");
    const noPage = await scene.commit("DELETE FROM a WHERE id = 1");
    await setImages("on");
    const last = await scene.commit("DELETE FROM b");
    await scene.apply((await scene.undo([first, last])).bytes);
    assert.equal(await ids("b"), "1,2");
    await assert.rejects(scene.undo([noPage]), /full_page_writes/);
    await fails(unknownType, "VALUE_NO_CODEC", /Table public.odd, column cube/);
    const { text } = await scene.undo([unknownType], { format: "csv", unknownAsHex: true });
    assert.match(text, /^cube\n"\\x[0-9a-f]+"\n$/);
  });

  await test.step("says that a database has been dropped", async () => {
    await scene.sql("CREATE DATABASE gone");
    scene.database = "gone";
    await scene.takeSnapshot();
    const xid = await scene.commit("CREATE TABLE u AS SELECT 1");
    await scene.cluster.sql("DROP DATABASE gone");
    await fails(xid, "UNDO_NOT_IN_WAL", /has been dropped/, { log: { info() {}, warn() {} } });
  });
});
