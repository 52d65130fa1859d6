import assert from "node:assert/strict";
import { openCatalog, Route } from "../../mod.ts";
import { pageStoreLimits, spillCatalogs } from "../../src/catalog/page_store.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { majors, newestMajor, testOnEachMajor, variantFor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { compareProbes, ORACLE, type Probe, probe } from "./probes.ts";
import { FIRST_OBJECTS, RandomDdl } from "./random_ddl.ts";
import { classifyArchive, openSession, snapshot, text } from "./support.ts";

// As in a large database, most pages are spilled.
pageStoreLimits.heldPages = 3;
spillCatalogs();

testOnEachMajor("Shapes are the backend's own through random DDL", async (major) => {
  const settings = {
    max_prepared_transactions: 50,
    wal_compression: variantFor(major, ["off", "pglz"]),
  };
  await using cluster = await Cluster.create(major, { archive: true, settings });
  await cluster.sql(
    `${ORACLE} ${FIRST_OBJECTS}\n\\c template1\nCREATE DATABASE twin TEMPLATE postgres`,
  );
  const first = await snapshot(cluster);
  await using ddl = new RandomDdl(cluster, new Random(major));
  const later = [];
  for (let round = 0; round < 3; round++) {
    await ddl.connect("postgres", "twin");
    await ddl.run(200);
    later.push(await snapshot(cluster));
    await ddl.run(100);
    await cluster.switchWal();
    if (round === 2) break;
    await cluster.stop("immediate");
    await cluster.start();
  }
  assert(ddl.probes.length > 300, `${ddl.probes.length} probes`);

  const { rows } = await classifyArchive(
    cluster,
    { catalog: await openCatalog(first.path) },
    first.lsn,
  );
  assert.deepEqual(compareProbes(rows, ddl.probes), []);
  assert(
    rows.every(({ database, shape, truncated }) =>
      truncated?.every(Boolean) ?? (database === 5 && shape)
    ),
  );
  for (const { path, lsn } of later) {
    const after = ddl.probes.filter(({ from }) => from >= lsn);
    // With the WAL that came before, a snapshot knows every open transaction's subtransactions.
    const whole = await classifyArchive(cluster, { catalog: await openCatalog(path) });
    assert.deepEqual(compareProbes(whole.rows, after), []);
    const rest = await classifyArchive(cluster, { catalog: await openCatalog(path) }, lsn);
    const unknown = compareProbes(rest.rows, after);
    assert(unknown.length < 40, `${unknown.length} records of open transactions have no shape`);
  }
});

/** `? table` is a probe, `!` a probe in a transaction, and `other:` runs in a second session. */
const TRAPS = `
  CREATE TABLE priced (a money)
  ? priced
  ALTER TYPE pg_catalog.money RENAME TO cash
  ? priced
  CREATE TABLE t (a int DEFAULT 1)
  BEGIN; SELECT 1 FROM pg_class WHERE relname = 't' FOR KEY SHARE; PREPARE TRANSACTION 'k'
  ALTER TABLE t REPLICA IDENTITY FULL
  BEGIN; ALTER TABLE t REPLICA IDENTITY NOTHING
  other: CHECKPOINT
  other: CREATE TABLE beside (); GRANT SELECT ON beside TO PUBLIC
  ! t
  ROLLBACK
  CHECKPOINT
  ALTER TABLE beside RENAME TO next_to
  ? t
  ALTER TABLE t REPLICA IDENTITY DEFAULT
  ROLLBACK PREPARED 'k'
  ? t
  BEGIN; ALTER TABLE t ADD b int DEFAULT 7; PREPARE TRANSACTION 'p'
  VACUUM FULL pg_attribute
  VACUUM FULL pg_class
  COMMIT PREPARED 'p'
  ? t
  ALTER TABLE t ADD d text DEFAULT repeat('ab', 3000)
  ? t
  BEGIN; CREATE INDEX i ON t (a)
  ! t
  CLUSTER t USING i
  ! t
  ALTER TABLE t DROP b; ALTER TABLE t ALTER a TYPE bigint
  ! t
  COMMIT
  BEGIN; CLUSTER pg_class USING pg_class_oid_index; CREATE TABLE n (a text)
  ! n
  CLUSTER pg_attribute USING pg_attribute_relid_attnum_index; ALTER TABLE n ADD b int DEFAULT 2
  ! n
  CLUSTER pg_namespace USING pg_namespace_oid_index; CREATE SCHEMA s; ALTER TABLE n SET SCHEMA s
  ! s.n
  CLUSTER pg_class USING pg_class_oid_index; ALTER TABLE s.n RENAME TO m
  ! s.m
  COMMIT
  ? s.m
  BEGIN; CLUSTER pg_type USING pg_type_oid_index; ALTER TABLE t ADD gone int; ROLLBACK
  ? t
  SET allow_system_table_mods = on; SET allow_in_place_tablespaces = on
  CREATE TABLESPACE ts LOCATION ''
  ALTER TABLE pg_namespace SET TABLESPACE ts; ALTER TABLE pg_index SET TABLESPACE ts
  ? s.m
  CREATE TYPE e AS ENUM ('a'); CREATE DOMAIN d AS e[]; ALTER TABLE t ADD e d
  BEGIN; ALTER TABLE s.m ADD c int
  ! t
  other: ALTER TYPE e ADD VALUE 'b'; ALTER TYPE e RENAME TO f; ALTER SCHEMA s RENAME TO z
  ! t
  ! z.m
  COMMIT`.trim().split(/\n */);

testOnEachMajor(
  "Shapes survive multixacts, and rewrites under open transactions",
  async (major) => {
    await using cluster = await Cluster.create(major, { archive: true });
    await cluster.sql(ORACLE);
    const { path } = await snapshot(cluster);
    await using session = await openSession(cluster);
    await using other = await openSession(cluster);
    const probes: Probe[] = [];
    for (const line of TRAPS) {
      if (/^[?!]/.test(line)) probes.push(await probe(session, line.slice(2), line[0] === "!"));
      else if (line.startsWith("other: ")) await other.sql(line.slice(7));
      else await session.sql(line);
    }
    const start = await session.lsn();
    await session.sql(
      "INSERT INTO z.m (a) SELECT string_agg(md5(g::text), '') FROM generate_series(1, 99) g",
    );
    await cluster.switchWal();
    const { rows } = await classifyArchive(cluster, {
      catalog: await openCatalog(path),
      keepToast: true,
    });
    assert.deepEqual(compareProbes(rows, probes), []);
    const rewritten = rows.flatMap(({ shape }) =>
      shape?.rewriteOf ? text(shape.rewriteOf.name) : []
    );
    assert.deepEqual(new Set(rewritten), new Set(["t"]));
    assert.deepEqual(
      rows.filter(({ lsn }) => lsn >= start).map(({ shape, route }) => [shape!.kind, route]),
      [["t", Route.both], ["t", Route.both], ["r", Route.decoder]],
    );
  },
);

Deno.test("A record gets no shape where the WAL does not show which one it had", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await cluster.sql(`${ORACLE} CREATE TABLE a (); CREATE TABLE b (); CREATE TABLE c ()`);
  await using altering = await openSession(cluster);
  await using steady = await openSession(cluster);
  const ended = await probe(steady, "c");
  await altering.sql("BEGIN");
  const beforeChange = await probe(altering, "a", true);
  await altering.sql(`SAVEPOINT s; CREATE TYPE e AS ENUM ('x'); RELEASE s; ALTER TABLE a ADD e e`);
  await steady.sql("ALTER TABLE c ADD n int");
  await steady.sql("BEGIN");
  const locked = await probe(steady, "b", true);
  const { path, lsn } = await snapshot(cluster);
  const afterChange = await probe(altering, "a", true);
  const stillLocked = await probe(steady, "b", true);
  await altering.sql("COMMIT");
  const committed = await probe(altering, "a");
  await cluster.switchWal();
  const countUnknown = async (probes: Probe[], from?: bigint) => {
    const { rows } = await classifyArchive(cluster, { catalog: await openCatalog(path) }, from);
    return probes.map((probe) => compareProbes(rows, [probe]).length);
  };
  assert.deepEqual(await countUnknown([ended, beforeChange, locked, afterChange]), [1, 1, 0, 0]);
  assert.deepEqual(await countUnknown([afterChange, stillLocked, committed], lsn), [1, 0, 0]);
});

Deno.test("At wal_level=replica a shape is right or undecided", async () => {
  const settings = { wal_level: "replica", max_prepared_transactions: 50 };
  await using cluster = await Cluster.create(majors[0], { archive: true, settings });
  await cluster.sql(ORACLE + FIRST_OBJECTS);
  const { path } = await snapshot(cluster);
  await using ddl = new RandomDdl(cluster, new Random());
  await ddl.connect("postgres", "postgres");
  await ddl.run(400);
  await cluster.switchWal();
  const { rows } = await classifyArchive(cluster, { catalog: await openCatalog(path) });
  const decided = rows.map((row) => row.shape?.undecided ? { ...row, shape: undefined } : row);
  assert(compareProbes(decided, ddl.probes).length < ddl.probes.length - 5);
});
