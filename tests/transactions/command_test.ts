// `walsieve transactions` and the ranges of `classify`, as a user meets them on a default server.

import assert from "node:assert/strict";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { walsieve } from "../support/cli.ts";
import type { Source } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import {
  bytesOf,
  changesOf,
  commit,
  dump,
  evidenceOf,
  list,
  now,
  position,
  serverAt,
  succeed,
  summarize,
} from "./support.ts";

const SHOP = `CREATE TABLE customer (id int PRIMARY KEY, name text);
  INSERT INTO customer SELECT g, 'name ' || g FROM generate_series(1, 5000) g;
  CREATE TABLE log (day int, note text) PARTITION BY LIST (day);
  CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
  CREATE TABLE "odd\x1b[2J" (id int);`;

const fill = (table: string, rows: number) =>
  `INSERT INTO ${table} SELECT 1, repeat('x', 100) FROM generate_series(1, ${rows})`;

/** Starts a base backup with the settings that the advice gives. */
async function recover(source: Source, backup: Cluster, stderr: string) {
  const settings = stderr.match(/^ +recovery_target.*\n/gm)!;
  assert.equal(settings.length, 3);
  backup.configure({
    archive_mode: "off",
    restore_command: `cp ${source.cluster.archive}/%f %p`,
  });
  Deno.writeTextFileSync(`${backup.data}/postgresql.conf`, settings.join(""), { append: true });
  Deno.writeTextFileSync(`${backup.data}/recovery.signal`, "");
  await backup.start();
  await backup.waitFor("SELECT NOT pg_is_in_recovery()");
}

testOnOneMajor(3, "a user finds a mistake, and recovers to just before it", async (major, test) => {
  await using source = await serverAt(major, "replica");
  await source.sql(SHOP);
  await using backup = await source.cluster.backup();
  await source.takeSnapshot();
  const from = ["--startpos", await position(source)];
  const large = await commit(source, fill("log", 9000));
  const rename = await commit(source, "UPDATE customer SET name = 'last' WHERE id < 3");
  const before = await now(source);
  const mistake = await commit(
    source,
    "SAVEPOINT a; UPDATE customer SET id = 0 WHERE id = 9; DELETE FROM customer",
  );
  const after = await now(source);
  const odd = await commit(source, `INSERT INTO "odd\x1b[2J" VALUES (1); ${fill("log", 3)}`);
  const drop = await commit(source, `DROP TABLE log; TRUNCATE "odd\x1b[2J"`);
  await source.cluster.switchWal();
  const run = (...args: string[]) => walsieve(["transactions", ...evidenceOf(source), ...args]);
  const xids = async (...args: string[]) =>
    (await list(source, ...from, ...args)).map(({ xid }) => xid);

  await test.step("the table shows it, and the advice says what to type", async () => {
    const { code, stdout, stderr } = await run(...from);
    assert.equal(code, 0, stderr);
    assert.match(
      stdout,
      new RegExp(`^ *${mistake} .* kB {2}DELETE +5,000 {2}public.customer$`, "m"),
    );
    assert.match(stdout, new RegExp(`^ *${drop} .* TRUNCATE .*\\n +DROP +public.log_1$`, "m"));
    assert.match(stdout, /public\.odd\\x1b\[2J$/m);
    const lines = `${stdout}${stderr}`.split("\n").filter((line) =>
      !/walsieve (undo|restore)/.test(line)
    );
    assert.deepEqual(lines.filter((line) => line.length > 100), []);
    assert(stderr.includes(`undo ${evidenceOf(source).join(" ")} --xid ${mistake} > `), stderr);
    assert.match(stderr, new RegExp(`${drop} .*public.log_1.*\n(.+\n)+.*_xid = '${drop}'`));
    assert.equal((await run(...from, "-q")).stderr, "");
  });

  await test.step("the advice ends with the likeliest mistake, and names all that it emptied", async () => {
    const { stderr } = await run(...from);
    assert.match(stderr, new RegExp(`--xid ${mistake} [^]*Transaction ${drop} `));
    assert.match(
      (await run(...from, "--table", "log")).stderr,
      /dropped public.log_1, and also removed all rows of public.odd\\x1b/,
    );
    assert.match(
      (await run(...from, "--by", "updates")).stderr,
      new RegExp(`Most updates: transaction ${rename} `),
    );
  });

  await test.step("filters and orders choose commits", async () => {
    assert.deepEqual(await xids(), [large, rename, mistake, odd, drop]);
    assert.deepEqual(await xids("--table", "customer"), [rename, mistake]);
    assert.deepEqual(await xids("--table", "public.log"), [large, odd, drop]);
    assert.deepEqual(await xids("--start-time", before, "--end-time", after), [mistake]);
    assert.deepEqual(await xids("--min-rows", "5000"), [large, mistake]);
    assert.deepEqual(await xids("--min-rows", "2", "--table", '"odd\x1b[2J"'), []);
    assert.deepEqual(await xids("--min-bytes", "1MB"), [large]);
    assert.deepEqual(await xids("--top", "2"), [large, mistake]);
    assert.deepEqual(await xids("--top", "1", "--by", "deletes"), [mistake]);
    assert.deepEqual(await xids("--by", "inserts"), [large, odd]);
    const [{ time, lsn }] = await list(source, "--xid", String(2 ** 32 + mistake));
    assert.deepEqual(await xids("--start-time", time, "--end-time", time), [mistake]);
    assert.deepEqual(await xids("--startpos", lsn, "--endpos", lsn), [mistake]);
  });

  await test.step("bad options are refused", async () => {
    const cases: [string[], number, RegExp][] = [
      [
        ["--table", "custmer"],
        1,
        /TABLE_UNKNOWN: No table matches "custmer"\n.*database postgres,/,
      ],
      [["-U", "ada"], 2, /Did you mean --source "host=HOST/],
      [["--since", "noon"], 2, /Did you mean --start-time /],
      [["--table", ""], 2, /a name in it is empty/],
      [["--min-bytes", "lots"], 2, /Expected a size/],
      [["--summary", "--top", "3"], 2, /--summary covers all/],
      [["--dbname", "nowhere"], 2, /no database "nowhere"/],
    ];
    for (const [args, status, message] of cases) {
      const { code, stdout, stderr } = await run(...args);
      assert.match(stderr, message);
      assert.deepEqual([code, stdout], [status, ""]);
    }
  });

  await test.step("the recovery target stops a real recovery before it", async () => {
    const { stderr } = await run("--xid", String(mistake));
    await recover(source, backup, stderr);
    const query = "SELECT count(*), count(*) FILTER (WHERE name = 'last') FROM customer";
    assert.equal(await backup.sql(query), "5000|2");
  });
});

testOnOneMajor(0, "all the WAL is accounted for, whoever wrote it", async (major, test) => {
  await using source = await serverAt(major, "replica");
  const table = "CREATE TABLE t (day int, note text)";
  await source.sql(`${table}; CREATE DATABASE other`);
  await source.cluster.sql(table, "other");
  await source.takeSnapshot();
  const start = await position(source);
  const begin = async (script: string) => {
    const session = await source.session();
    await session.query("BEGIN");
    const [[xid]] = await session.query("SELECT pg_current_xact_id()::text");
    for (const statement of script.split(";")) await session.query(statement);
    return { session, xid: Number(xid) };
  };
  const crashed = await begin(fill("t", 4000));
  const prepared = await begin(`SAVEPOINT a; ${fill("t", 700)}; PREPARE TRANSACTION 'p'`);
  await source.cluster.stop("immediate");
  await source.cluster.start();
  await source.sql("COMMIT PREPARED 'p'");
  const aborted = await begin(`${fill("t", 1000)}; ROLLBACK`);
  const before = await now(source);
  const elsewhere = Number(
    await source.cluster.sql(`BEGIN; ${fill("t", 8000)}; SELECT txid_current(); COMMIT`, "other"),
  );
  const after = await now(source);
  await commit(source, fill("t", 1));
  await source.sql("CHECKPOINT; VACUUM (FREEZE, TRUNCATE off) t");
  const open = await begin(fill("t", 2000));
  await source.cluster.switchWal();
  const records = (await dump(source)).filter(({ lsn }) => lsn >= parseLsn(start)!);
  const of = (...xids: number[]) => bytesOf(records.filter(({ xid }) => xids.includes(xid)));

  await test.step("the summary equals pg_waldump", async () => {
    const { wal_bytes, writers } = await summarize(source, "--startpos", start);
    const writer = (outcome: string, database: string | null = null) =>
      writers.find((each) => each.outcome === outcome && each.database === database)!;
    assert.equal(wal_bytes, bytesOf(records));
    assert.deepEqual(writers[0], {
      ...writer("committed", "other"),
      wal_bytes: of(elsewhere),
      largest: { xid: elsewhere, wal_bytes: of(elsewhere) },
    });
    assert.equal(writers[0].relations[0].name, "other.public.t");
    assert.equal(writer("aborted").wal_bytes, of(crashed.xid, aborted.xid));
    assert.equal(writer("aborted").largest!.xid, crashed.xid);
    assert.deepEqual(writer("open").largest, { xid: open.xid, wal_bytes: of(open.xid) });
    const unowned = records.filter((each) => !each.xid && !/^COMMIT_PREP/.test(each.description));
    assert.equal(writer("no_xid").wal_bytes, bytesOf(unowned));
    assert.equal(writer("no_xid").relations[0].name, "postgres.public.t");
  });

  await test.step("each database lists its own commits", async () => {
    const [own, other] = [
      await list(source, "--startpos", start),
      await list(source, "--startpos", start, "--dbname", "other"),
    ];
    assert.deepEqual(own.map(changesOf), [["public.t inserts=700"], ["public.t inserts=1"]]);
    assert.equal(own[0].xid, prepared.xid);
    assert.deepEqual(other.map(changesOf), [["public.t inserts=8000"]]);
    const run = (...args: string[]) => walsieve(["transactions", ...evidenceOf(source), ...args]);
    const none = await run("--startpos", start, "--min-rows", "8000");
    assert.match(none.stderr, /Listed 0 .*To list them, pass --dbname other\n/s);
    assert.match(
      (await run("--table", "nowhere")).stderr,
      /pass --dbname with another, such as other/,
    );
  });

  await test.step("classify takes the same ranges, and a top", async () => {
    const classify = async (...args: string[]) =>
      JSON.parse((await succeed(["classify", ...evidenceOf(source), "--json", ...args])).stdout);
    // A record takes the time of the next commit or abort, so the range is all that follows the abort.
    const lastOf = (wanted: number) => records.findLastIndex(({ xid }) => xid === wanted);
    const inside = records.slice(lastOf(aborted.xid) + 1, lastOf(elsewhere) + 1);
    const [first, last] = [inside[0], inside.at(-1)!].map(({ lsn }) => formatLsn(lsn));
    const times = ["--start-time", before, "--end-time", after];
    for (const range of [["--startpos", first, "--endpos", last], times]) {
      const { total, groups, others } = await classify(...range, "--by", "relation", "--top", "1");
      assert.deepEqual([total.records, total.bytes], [inside.length, bytesOf(inside)]);
      assert.deepEqual(groups.map(({ name }: { name: string }) => name), ["other.public.t"]);
      assert.equal(groups[0].bytes + others.bytes, total.bytes);
      assert.equal((await summarize(source, ...range)).wal_bytes, total.bytes);
    }
    const [earlier, later] = [
      await classify("--end-time", after),
      await classify(...times.slice(0, 2)),
    ];
    assert.equal(
      earlier.total.bytes + later.total.bytes - bytesOf(inside),
      (await classify()).total.bytes,
    );
  });
});

testOnOneMajor(1, "a transaction that began before the WAL is marked as partial", async (major) => {
  await using source = await serverAt(major, "replica");
  await source.sql("CREATE TABLE t (day int, note text); CREATE TABLE u (day int, note text)");
  const [session, unseen] = [await source.session(), await source.session()];
  await session.query("BEGIN");
  await session.query(fill("t", 100));
  await unseen.query("BEGIN");
  await unseen.query(fill("u", 100));
  await source.cluster.switchWal();
  const early = [...Deno.readDirSync(source.cluster.archive)];
  await source.takeSnapshot();
  await session.query(fill("t", 5));
  await session.query("COMMIT");
  await unseen.query("COMMIT");
  await commit(source, fill("t", 7));
  await source.cluster.switchWal();
  const lastThree = async () =>
    (await list(source)).slice(-3).map((each) => [each.partial, ...changesOf(each)]);
  assert.deepEqual(await lastThree(), [
    [false, "public.t inserts=105"],
    [false, "public.u inserts=100"],
    [false, "public.t inserts=7"],
  ]);

  for (const { name } of early) Deno.removeSync(`${source.cluster.archive}/${name}`);
  assert.deepEqual(await lastThree(), [
    [true, "public.t inserts=5"],
    [true],
    [false, "public.t inserts=7"],
  ]);
  const { stdout, stderr } = await succeed(["transactions", ...evidenceOf(source), "--table", "t"]);
  assert.match(stdout, /insert +5 {2}public\.t\n +\(partial/);
  assert.match(stderr, /Left out 1 partial commit that may match/);
});

testOnOneMajor(2, "the advice for a DROP DATABASE brings the database back", async (major) => {
  await using source = await serverAt(major, "replica");
  await source.sql("CREATE DATABASE shop");
  source.database = "shop";
  await source.sql(SHOP);
  await using backup = await source.cluster.backup();
  await source.takeSnapshot();
  await source.sql("INSERT INTO customer VALUES (0)");
  await source.cluster.sql("DROP DATABASE shop");
  await source.cluster.switchWal();
  const args = ["transactions", ...evidenceOf(source), "--table", "customer"];
  const { stdout, stderr } = await succeed(args);
  assert.match(stdout, /DROP DATABASE +shop\n/);
  await recover(source, backup, stderr);
  await backup.sql(/UPDATE pg_database.*/.exec(stderr)![0]);
  assert.equal(await backup.sql("SELECT count(*) FROM customer", "shop"), "5001");
});

testOnOneMajor(3, "a server alone will do, and its password is not repeated", async (major) => {
  await using source = await serverAt(major, "replica");
  await source.sql(`${SHOP} CHECKPOINT`);
  const mistake = await commit(source, "DELETE FROM customer");
  await source.sql("ALTER TABLE customer RENAME TO client; VACUUM FULL client");
  const { folder } = source.cluster;
  const conninfo = `${source.cluster.conninfo()} password=hunter2`;
  const { stdout, stderr } = await succeed(
    ["transactions", "--source", conninfo, "--copy-dir", `${folder}/copy`, "--by", "deletes"],
  );
  assert.match(
    stdout.split("\n")[1],
    new RegExp(`^ *${mistake} .* DELETE +5,000 +public.customer$`),
  );
  assert.match(
    stderr,
    new RegExp(`walsieve undo --source '[^']*host=${folder}.* --xid ${mistake} `),
  );
  assert(!stderr.includes("hunter2"), stderr);

  // The WAL writer flushes only the whole pages of this record.
  const session = await source.session();
  await session.query("BEGIN");
  const [[end]] = await session.query(
    "SELECT pg_logical_emit_message(true, 'long', repeat('x', 100000))::text",
  );
  await source.cluster.waitFor(`SELECT pg_current_wal_flush_lsn() > '${end}'::pg_lsn - 50000`);
  const history = await succeed(
    [
      "changes",
      "--source",
      conninfo,
      "--copy-dir",
      `${folder}/copy`,
      "--table=log",
      "--key=day=7",
    ],
  );
  assert.equal(history.stdout, "");
  assert.doesNotMatch(history.stderr, /warning/);
});

testOnOneMajor(0, "commits from before a catalog that cannot go back are honest", async (major) => {
  await using source = await serverAt(major, "replica");
  await source.sql(`${SHOP} CHECKPOINT`);
  const xids = [
    await commit(source, "DELETE FROM customer WHERE id > 10"),
    await commit(source, fill("log", 3)),
    await commit(source, "TRUNCATE log"),
    await commit(source, "ALTER TABLE customer ADD n int"),
  ];
  await source.takeSnapshot();
  // A pipe can be read only once, so the catalog stays where it is.
  const input = await new Response(await source.wal()).bytes();
  const args = ["transactions", "--catalog", source.snapshot, "--json"];
  const { code, stdout, stderr } = await walsieve([...args, ...xids.map((xid) => `--xid=${xid}`)], {
    input,
  });
  assert.equal(code, 0, stderr);
  const found = stdout.trimEnd().split("\n").map((line) => JSON.parse(line))
    .map((each) => [each.partial, ...changesOf(each)].join(" ").replace(/[\d/]{8,}/, "FILE"));
  assert.deepEqual(found, [
    "false public.customer deletes=4990",
    "true FILE inserts=3",
    "true",
    "true",
  ]);
});
