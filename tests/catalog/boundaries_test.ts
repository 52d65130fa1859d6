// Database scope, the dirty tree and boundaries.

import assert from "node:assert/strict";
import {
  type Boundary,
  ClassifyStream,
  openCatalog,
  type WalBatch,
  WalkStream,
} from "../../mod.ts";
import { RecordReader } from "../../src/wal/record.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { walsieve } from "../support/cli.ts";
import { joined } from "../support/fixtures.ts";
import { majors, newestMajor, testOnEachMajor, variantFor } from "../support/majors.ts";
import { chunked, faultOf } from "../support/sieve.ts";
import { waldump } from "../support/waldump.ts";
import { archivedFrom, classifyArchive, openSession, type Session, snapshot } from "./support.ts";

const POSTGRES = 5;
const TABLES = `CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (n int);
  CREATE SCHEMA s; INSERT INTO a SELECT generate_series(1, 99); CREATE STATISTICS st ON (n + 1) FROM a;
  \\c template1
  CREATE DATABASE twin TEMPLATE postgres STRATEGY file_copy`;

/** Runs statements, and keeps the stretch of WAL that each labelled one wrote. */
class Script {
  readonly #spans = new Map<string, [bigint, bigint]>();

  async run(session: Session, sql: string, label = "") {
    const from = await session.lsn();
    await session.sql(sql);
    this.#spans.set(label, [from, await session.lsn()]);
  }

  during<Item extends { lsn: bigint }>(label: string, items: readonly Item[]) {
    const [from, to] = this.#spans.get(label)!;
    return items.filter(({ lsn }) => lsn >= from && lsn < to);
  }
}

const summary = ({ kind, captureAll, affected }: Boundary) =>
  [kind, ...captureAll ? ["all"] : [], ...affected.map((r) => `${r.change} ${r.name}`).sort()]
    .join(", ");

testOnEachMajor("Boundaries and the deferred stamp follow transaction trees", async (major) => {
  await using cluster = await Cluster.create(major, { archive: true });
  await cluster.sql(TABLES);
  const { path, lsn } = await snapshot(cluster);
  await using one = await openSession(cluster);
  await using two = await openSession(cluster);
  await using twin = await openSession(cluster, "twin");
  const [A, B] = ["INSERT INTO a VALUES (1)", "INSERT INTO b VALUES (1)"];
  // Session, statement, whether its rows are deferred, and its boundaries.
  const steps: [Session, string, boolean | undefined, ...string[]][] = [
    [one, A, false],
    [one, "ANALYZE", undefined],
    [one, "VACUUM ANALYZE a", undefined],
    [one, "CREATE ROLE r; SELECT lo_from_bytea(0, 'data')", undefined],
    [twin, `ALTER TABLE a ADD m int; ALTER SCHEMA s RENAME TO z; ${A}`, undefined],
    [twin, "VACUUM FULL pg_class", undefined],
    [one, `BEGIN; ${A}`, false],
    [one, "SAVEPOINT s; ALTER TABLE b ADD m int", undefined, "command, altered public.b"],
    [one, A, true],
    [two, A, false],
    [one, "ROLLBACK TO s", undefined, "abort, altered public.b"],
    [one, A, false],
    [one, "TRUNCATE c; RELEASE s", true, "command, rewritten public.c"],
    [
      one,
      "SAVEPOINT s; DROP TABLE b; ROLLBACK TO s",
      undefined,
      "command, dropped public.b",
      "abort, dropped public.b",
    ],
    [one, B, true],
    [one, "ALTER TABLE b RENAME TO d", undefined, "command, altered public.d"],
    [one, "COMMIT", undefined, "commit, altered public.d, rewritten public.c"],
    [one, A, false],
    [one, "BEGIN; DROP TABLE d; PREPARE TRANSACTION 'p'", undefined, "command, dropped public.d"],
    [two, "COMMIT PREPARED 'p'", undefined, "commit, dropped public.d"],
    [one, "CREATE FUNCTION f() RETURNS int RETURN 1", undefined, "commit"],
    [one, "ALTER SCHEMA s RENAME TO y", undefined, "command, all", "commit, all"],
    [twin, "CREATE PUBLICATION p FOR ALL TABLES", undefined, "command, all", "commit, all"],
  ];
  const script = new Script();
  for (const [index, [session, sql]] of steps.entries()) await script.run(session, sql, `${index}`);
  await cluster.switchWal();
  const catalog = await openCatalog(path);
  const { rows, boundaries } = await classifyArchive(cluster, { catalog }, lsn);
  for (const [index, [, sql, isDeferred, ...expected]] of steps.entries()) {
    const stamps = new Set(script.during(`${index}`, rows).map((row) => row.isDeferred));
    assert.deepEqual([...stamps], isDeferred === undefined ? [] : [isDeferred], sql);
    // A statement can have several commands.
    const found = new Set(script.during(`${index}`, boundaries).map(summary));
    assert.deepEqual([...found], expected, sql);
  }
  const shapeAt = (step: number) => script.during(`${step}`, rows)[0].shape;
  assert(shapeAt(0) && shapeAt(0) === shapeAt(9) && shapeAt(0) === shapeAt(17), "a shape is kept");

  const records = await waldump(joined(archivedFrom(cluster, lsn)));
  const [commit] = script.during("16", boundaries);
  const truncate = script.during("12", records);
  const [{ description }] = script.during("16", records).filter(({ type }) => type === "COMMIT");
  const top = script.during("6", rows)[0].xid;
  const subxids = /subxacts: ([\d ]+)/.exec(description)![1].trim().split(" ").map(Number);
  assert.deepEqual([commit.drainXid, commit.members], [top, [top, ...subxids]]);
  assert.equal(script.during("12", boundaries)[0].drainXid, top);
  assert.deepEqual(script.during("10", boundaries)[0].members, [script.during("8", rows)[0].xid]);
  assert.equal(commit.firstTouch, truncate.find(({ type }) => type === "NEW_CID")!.lsn);
  const c = commit.affected.find(({ name }) => name === "public.c")!;
  assert.equal(c.firstTouch, truncate.find(({ type }) => type.includes("UPDATE"))!.lsn);
  assert.equal(c.fileCreated, truncate.find(({ rmgr }) => rmgr === "Storage")!.lsn);
});

testOnEachMajor("A commit's invalidations alone make its boundary", async (major) => {
  const settings = { wal_level: variantFor(major, ["logical", "replica"]) };
  await using cluster = await Cluster.create(major, { archive: true, settings });
  await cluster.sql(TABLES);
  const oid = Number(await cluster.sql("SELECT 'a'::regclass::oid"));
  await using session = await openSession(cluster);
  const cases: [string, unknown[]][] = [
    ["SAVEPOINT s; ALTER TABLE a ADD m int", [[false, true]]],
    ["ALTER SCHEMA s RENAME TO z", [[true, false]]],
    ["CLUSTER pg_namespace USING pg_namespace_oid_index", [[true, false]]],
    // The caches whose ids lie beside those of pg_namespace.
    ["CREATE OPERATOR === (leftarg = int, rightarg = int, function = int4eq)", []],
    ["CREATE TEXT SEARCH DICTIONARY d (template = simple); CREATE TYPE e AS ENUM ('a')", []],
  ];
  for (const [sql, expected] of cases) {
    await session.sql(`BEGIN; ${sql}; SELECT pg_switch_wal()`);
    const from = await session.lsn();
    await session.sql("COMMIT");
    await cluster.switchWal();
    const { boundaries } = await classifyArchive(cluster, { database: POSTGRES }, from);
    assert(
      boundaries.every(({ kind, lsn, firstTouch }) => kind === "commit" && lsn === firstTouch),
    );
    assert.deepEqual(
      boundaries.map((b) => [b.captureAll, b.affected.some((r) => r.oid === oid)]),
      expected,
      sql,
    );
  }
});

Deno.test("Below wal_level=logical, an assignment record links a subtransaction", async () => {
  const settings = { wal_level: "replica" };
  await using cluster = await Cluster.create(majors[0], { archive: true, settings });
  await cluster.sql(TABLES);
  await using session = await openSession(cluster);
  const script = new Script();
  const insert = "INSERT INTO a VALUES (1);";
  await script.run(session, `BEGIN; SAVEPOINT s; ALTER TABLE b ADD m int; ${insert}`, "own");
  await script.run(session, `RELEASE s; ${insert}`, "unlinked");
  await script.run(session, `SAVEPOINT s; ${insert} RELEASE s;`.repeat(64));
  await script.run(session, insert, "linked");
  await script.run(session, "ROLLBACK", "end");
  await cluster.switchWal();
  const { rows, boundaries } = await classifyArchive(cluster, { database: POSTGRES });
  const stamps = ["own", "unlinked", "linked"].map((label) =>
    script.during(label, rows)[0].isDeferred
  );
  assert.deepEqual(stamps, [true, false, true]);
  assert.deepEqual(script.during("end", boundaries).map((b) => [b.kind, b.members.length]), [[
    "abort",
    66,
  ]]);
});

Deno.test("Scope holds for a database that the WAL creates, and a contradiction stops", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await cluster.sql(TABLES);
  const { path, lsn } = await snapshot(cluster);
  await cluster.sql(`CREATE DATABASE late TEMPLATE twin STRATEGY wal_log; DROP TABLE b;
    \\c late
    ALTER TABLE a ADD m int; INSERT INTO a VALUES (1)`);
  await cluster.switchWal();
  const catalog = await openCatalog(path, { database: "late" });
  const { rows, boundaries } = await classifyArchive(cluster, { catalog, database: "late" }, lsn);
  assert.deepEqual(boundaries.map(summary).slice(-1), ["commit, altered public.a"]);
  assert.deepEqual(rows.map(({ shape }) => shape!.columns.length), [2]);

  // No server writes this, so the database in each commit is changed after its CRC was checked.
  const record = new RecordReader();
  const misname = new TransformStream<WalBatch, WalBatch>({
    transform(batch, out) {
      for (const index of batch.offsets.keys()) {
        const { rmid, info, view, mainStart } = record.load(batch).read(index);
        if (rmid === 1 && info >> 4 === 8) view.setUint32(mainStart + 12, 4, true);
      }
      out.enqueue(batch);
    },
  });
  const batches = chunked(joined(archivedFrom(cluster, lsn))).pipeThrough(new WalkStream())
    .pipeThrough(misname).pipeThrough(new ClassifyStream({ database: POSTGRES }));
  await faultOf(Array.fromAsync(batches), "FOREIGN_SCOPE");
});

Deno.test("classify names relations and lists schema changes", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await cluster.sql(TABLES);
  const { path, lsn } = await snapshot(cluster);
  await cluster.sql(`
    CREATE TABLE s.doc (id int PRIMARY KEY, body text);
    INSERT INTO s.doc SELECT 1, string_agg(md5(g::text), '') FROM generate_series(1, 9000) g;
    VACUUM FULL a; BEGIN; DROP TABLE b; ROLLBACK; DROP TABLE s.doc; CREATE ROLE r;
    REINDEX INDEX pg_class_oid_index; CREATE SCHEMA late;
    \\c twin
    INSERT INTO a VALUES (1); DROP TABLE c`);
  await cluster.switchWal();
  const inputs = Object.keys(archivedFrom(cluster, lsn)).map((name) =>
    `${cluster.archive}/${name}`
  );
  const classify = (...args: string[]) =>
    walsieve(["classify", ...inputs, "--no-siblings", ...args]);
  const names = async (...args: string[]): Promise<string[]> =>
    JSON.parse((await classify("--by", "relation", "--json", ...args)).stdout).groups
      .map(({ name }: { name: string }) => name);

  const named = await names("--catalog", path);
  assert.equal(named[0], "postgres.s.doc (TOAST)");
  for (
    const name of [
      "postgres.s.doc_pkey",
      "postgres.s.doc (TOAST index)",
      "twin.public.a",
      "pg_catalog.pg_authid",
    ]
  ) {
    assert(named.includes(name), name);
  }
  assert.deepEqual(named.filter((name) => /\d\/|pg_temp|pg_toast/.test(name)), []);
  const bare = await names();
  assert.match(bare[0], /^(5|postgres)\.s\.doc \(TOAST\)$/);
  // Every name has its schema, and the database goes by one name throughout.
  const prefix = bare[0].split(".")[0];
  const ours = bare.filter((name) => /^(5|postgres)\./.test(name));
  assert(ours.some((name) => name.startsWith(`${prefix}.pg_catalog.`)));
  assert.deepEqual(
    ours.filter((name) => !name.startsWith(prefix) || name.split(".").length < 3),
    [],
  );

  const changes = async (...args: string[]) =>
    (await classify("--catalog", path, "--boundaries", ...args)).stdout.trimEnd().split("\n").slice(
      1,
    )
      .map((line) => line.split(/ +/).slice(3).join(" "));
  const own = await changes();
  assert.match(own[0], /^commit created s\.doc, .*created s\.doc_pkey/);
  assert.deepEqual(own.slice(1, 3), ["commit rewritten public.a", "abort dropped public.b"]);
  assert.equal(own.at(-1), "commit (may affect any relation)");
  assert.deepEqual(await changes("--dbname", "twin"), ["commit dropped public.c"]);
  const json = JSON.parse((await classify("--boundaries", "--dbname", "5", "--json")).stdout);
  assert.equal(
    json.boundaries.filter(({ kind }: Boundary) => kind !== "command").length,
    own.length,
  );
  for (const database of ["absent", "4242"]) {
    const { code, stderr } = await classify(
      "--catalog",
      path,
      "--boundaries",
      "--dbname",
      database,
    );
    assert.equal(code, 2);
    assert.match(stderr, /one of: .*twin/);
  }
});
