import assert from "node:assert/strict";
import { copySource } from "../../src/recover/copy/copy_source.ts";
import { earlierRowsLimits } from "../../src/recover/rewind/earlier_rows.ts";
import { rewind, type Rewound } from "../../src/recover/rewind/rewind.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { formatLsn, type Lsn } from "../../src/wal/lsn.ts";
import { type CheckPoint, WalLevel } from "../../src/wal/records/xlog.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { compareProbes, ORACLE } from "../catalog/probes.ts";
import { FIRST_OBJECTS, RandomDdl } from "../catalog/random_ddl.ts";
import { classifyArchive, openSession, snapshot } from "../catalog/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor, variantFor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import {
  checkpointsIn,
  committedIn,
  differences,
  redoThrough,
  rowsOf,
  spanOf,
} from "./rewinding.ts";

earlierRowsLimits.heldImages = 20;

/** The snapshot that `--source` takes. */
async function withoutCheckpoint(cluster: Cluster) {
  const options = { copyDir: cluster.folder, needsCatalog: true, log: { info() {}, warn() {} } };
  return (await copySource(cluster.conninfo(), options)).catalogs[0].path;
}

/**
 * Rewinds each later snapshot to each redo point since the first, and compares it with the first
 * snapshot redone that far, and again at the next redo point.
 */
async function compareRewound(cluster: Cluster, first: string, later: readonly string[]) {
  const span = await spanOf(cluster.archive);
  const open = (path: string) => openMirror(path, { database: "postgres" });
  const forward = await open(first);
  const checkpoints = await checkpointsIn(span, forward.lsn);
  const results: (Rewound & { path: string; checkpoint: CheckPoint; lsn: Lsn })[] = [];
  for (const path of later) {
    const { lsn } = await open(path);
    for (const checkpoint of await checkpointsIn(span, forward.lsn, lsn)) {
      // Every point before a rewrite gives nearly the same result.
      const last = results.findLast((result) => result.path === path);
      if (last?.obstacle?.kind === "rewritten" && checkpoint.redo < last.lsn) continue;
      const rewound = await rewind(await open(path), span, checkpoint);
      const isNew = results.every((other) =>
        other.lsn !== rewound.catalog.lsn || other.path !== path
      );
      if (isNew) results.push({ ...rewound, path, checkpoint, lsn: rewound.catalog.lsn });
    }
  }
  const redoPoints = checkpoints.map(({ redo }) => redo);
  const expected = new Map<Lsn, { rows: string[]; walLevel: number }>();
  await redoThrough(span, forward, [...redoPoints, ...results.map(({ lsn }) => lsn)], (lsn) => {
    expected.set(lsn, { rows: rowsOf(forward), walLevel: forward.transactions.walLevel });
  });
  for (const { catalog, lsn: start } of results) {
    const points = [start, ...redoPoints.filter((lsn) => lsn > start).slice(0, 1)];
    await redoThrough(span, catalog, points, (lsn) => {
      const { rows, walLevel } = expected.get(lsn)!;
      const where = `rewound to ${formatLsn(start)}, at ${formatLsn(lsn)}`;
      assert.deepEqual({ where, rows: differences(rowsOf(catalog), rows) }, { where, rows: [] });
      // The level that a server starts with takes effect right after its shutdown checkpoint.
      const isShutdown = checkpoints.some(({ redo, isShutdown }) => redo === lsn && isShutdown);
      if (!isShutdown) assert.equal(catalog.transactions.walLevel, walLevel, where);
    });
  }
  return results;
}

testOnOneMajor(0, "A rewound catalog is the earlier one, through random DDL", async (major) => {
  const random = new Random();
  const settings = {
    max_prepared_transactions: 50,
    wal_compression: variantFor(major, ["off", "pglz"]),
  };
  // Without checksums, setting hint bits logs no image, so fewer pages have one.
  const hasChecksums = !random.chance(50);
  await using cluster = await Cluster.create(major, { archive: true, settings, hasChecksums });
  await cluster.sql(
    `${ORACLE} ${FIRST_OBJECTS}\n\\c template1\nCREATE DATABASE twin TEMPLATE postgres`,
  );
  const first = await snapshot(cluster);
  await using ddl = new RandomDdl(cluster, random);
  const later = [];
  for (let round = 0; round < 3; round++) {
    ddl.excluded = round < 2 ? /^VACUUM FULL pg_/ : undefined;
    await ddl.connect("postgres", "twin");
    for (let part = 0; part < 3; part++) {
      await ddl.run(50);
      await cluster.sql(
        part === 1 ? "SET lock_timeout = 2;\n\\set ON_ERROR_STOP 0\nVACUUM" : "CHECKPOINT",
      );
    }
    if (round === 1) later.push(await withoutCheckpoint(cluster));
    if (round === 2) later.push((await snapshot(cluster)).path);
    await ddl.run(30);
    await cluster.switchWal();
    if (round > 0) continue;
    await cluster.stop("immediate");
    await cluster.start();
  }
  const results = await compareRewound(cluster, first.path, later);
  assert(results.length >= 5, `${results.length} points`);

  const span = await spanOf(cluster.archive);
  const committed = await committedIn(span);
  let compared = 0;
  for (const { path, checkpoint, lsn } of results.filter((_, index) => index % 3 === 0)) {
    const { catalog } = await rewind(await openMirror(path, {}), span, checkpoint);
    const { rows } = await classifyArchive(cluster, { catalog });
    // What a transaction did before the redo point and then rolled back is lost, as are its rows.
    const probes = ddl.probes.filter(({ from, to }) =>
      from >= lsn && committed.has(rows.findLast((row) => row.lsn < to)!.xid)
    );
    assert.deepEqual(compareProbes(rows, probes), []);
    compared += probes.length;
  }
  assert(compared > 100, `${compared} probes`);

  const changes = async (catalog: string) => {
    const start = ["--startpos", formatLsn(first.lsn), "-o", "include-lsn"];
    const { stdout, stderr, code } = await walsieve([
      "changes",
      cluster.archive,
      "--catalog",
      catalog,
      ...start,
    ]);
    assert.equal(code, 0, stderr);
    return stdout;
  };
  const printed = await changes(first.path);
  assert(printed.split("\n").length > 100);
  assert.equal(await changes(later[0]), printed);
});

/** `other:` runs in a second session. */
const TRAPS = `
  CREATE TABLE t (a int); CREATE TABLE u (a int); CREATE TYPE e AS ENUM ('a')
  BEGIN; CREATE TABLE unhinted (a int); ALTER TABLE t ADD lost int; ROLLBACK
  BEGIN; CREATE TABLE twice (); SAVEPOINT s; DROP TABLE twice, u; ROLLBACK
  other: BEGIN; SELECT 1 FROM pg_class WHERE relname = 't' FOR KEY SHARE
  BEGIN; ALTER TABLE t REPLICA IDENTITY FULL; ROLLBACK
  other: COMMIT
  CHECKPOINT
  CREATE TABLE beside (a int)
  VACUUM pg_class, pg_attribute, pg_type
  DO $$ BEGIN FOR i IN 1..150 LOOP EXECUTE format('CREATE TABLE m%s (a int, b text)', i); END LOOP; END $$
  CHECKPOINT
  DO $$ BEGIN FOR i IN 1..150 LOOP EXECUTE format('DROP TABLE m%s', i); END LOOP; END $$
  VACUUM pg_class, pg_attribute, pg_type, pg_index
  ALTER TABLE t ADD b int DEFAULT 7; CREATE INDEX ON t (a); ANALYZE t
  other: BEGIN; ALTER TYPE e RENAME VALUE 'a' TO 'b'
  CHECKPOINT
  CREATE TABLE meanwhile ()
  other: COMMIT
  other: BEGIN; ALTER TYPE e RENAME VALUE 'b' TO 'never'
  CHECKPOINT
  ALTER ROLE postgres SET work_mem = '5MB'; CREATE ROLE someone
  other: ALTER TYPE e ADD VALUE 'c'; ROLLBACK
  CREATE DATABASE logged
  CREATE DATABASE copied STRATEGY file_copy
  DROP DATABASE doomed
  REINDEX TABLE pg_class
  BEGIN; ALTER TABLE u RENAME TO v; PREPARE TRANSACTION 'p'
  CHECKPOINT
  TRUNCATE t`.trim().split(/\n */);

testOnOneMajor(1, "Rewinding copes with aborts, vacuum, databases and levels", async (major) => {
  await using cluster = await Cluster.create(major, {
    archive: true,
    hasChecksums: false,
  });
  await cluster.sql("CREATE DATABASE doomed");
  await cluster.sql("VACUUM FULL pg_class, pg_namespace", "doomed");
  const first = await snapshot(cluster);
  await cluster.sql("CHECKPOINT; CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS a", "doomed");
  {
    await using session = await openSession(cluster);
    await using other = await openSession(cluster);
    for (const line of TRAPS) {
      await (line.startsWith("other: ") ? other.sql(line.slice(7)) : session.sql(line));
    }
  }
  for (const wal_level of ["replica", "logical"]) {
    cluster.configure({ wal_level });
    await cluster.stop();
    await cluster.start();
    await cluster.sql(`CREATE TABLE at_${wal_level} (); CHECKPOINT; INSERT INTO t VALUES (1)`);
  }
  const second = await snapshot(cluster);
  await using writer = await openSession(cluster);
  await writer.sql("BEGIN; ALTER TABLE t ADD straddling int");
  await cluster.sql("VACUUM FULL pg_attribute; VACUUM FULL pg_enum; DROP TABLE beside");
  await writer.sql("COMMIT");
  await cluster.sql("CHECKPOINT; COMMIT PREPARED 'p'; CHECKPOINT");
  const third = await snapshot(cluster);
  await cluster.switchWal();
  const results = await compareRewound(cluster, first.path, [second.path]);
  assert.deepEqual(
    new Set(results.map(({ obstacle }) => obstacle?.kind)),
    new Set([undefined, "open"]),
  );
  assert.equal(results[0].lsn, results[0].checkpoint.redo);
  const span = await spanOf(cluster.archive);
  const levels = new Set<number>();
  for (const { checkpoint } of results) {
    const { catalog } = await rewind(await openMirror(second.path, {}), span, checkpoint);
    levels.add(catalog.transactions.walLevel);
  }
  assert.deepEqual(levels, new Set([WalLevel.replica, WalLevel.logical]));
  const [afterRewrite] = await compareRewound(cluster, first.path, [third.path]);
  assert.equal(afterRewrite.obstacle?.kind, "rewritten");
  assert(afterRewrite.lsn > second.lsn && afterRewrite.lsn < third.lsn);
});

testOnOneMajor(
  2,
  "DDL may change its own rows after the redo point, and then abort",
  async (major) => {
    await using cluster = await Cluster.create(major, { archive: true });
    const first = await snapshot(cluster);
    await using session = await openSession(cluster);
    for (const ending of ["ROLLBACK", "crash"]) {
      await session.sql("BEGIN; SAVEPOINT s; CREATE TABLE doomed (a int); RELEASE s");
      await cluster.sql("CHECKPOINT");
      // The first update of a page has its image, and the second copies from the old row.
      await session.sql("CREATE TABLE other (); ALTER TABLE doomed RENAME TO renamed");
      await cluster.sql(`CREATE TABLE "before ${ending}" ()`);
      if (ending === "ROLLBACK") await session.sql(ending);
    }
    await cluster.stop("immediate");
    await cluster.start();
    await cluster.sql("CREATE TABLE last (); CHECKPOINT");
    const later = await snapshot(cluster);
    await cluster.switchWal();
    assert((await compareRewound(cluster, first.path, [later.path])).length >= 2);
  },
);
