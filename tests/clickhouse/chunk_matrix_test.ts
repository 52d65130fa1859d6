// The TOAST acceptance matrix: the chunk store gives every update the value that the source had.

import assert from "node:assert/strict";
import { until } from "../../tools/poll.ts";
import { connect } from "../../src/pg/connection.ts";
import { HIGH_OIDS } from "../support/counters.ts";
import { LARGE, RECLAIMS, SAME_TRANSACTION, VALUES } from "../toast/cases.ts";
import { type Case, KEEPS_WAL, rows, table, TOUCH, watch } from "../toast/support.ts";
import { asLogs, ChunkRig, spreadFrom } from "./chunk_support.ts";

const test = spreadFrom(0);
const LOGS = asLogs("t", "u", "p", "race");

/** The second run finds all of `work` in the WAL at once. */
async function assertFollows(rig: ChunkRig, work: string, ...more: string[]) {
  await rig.catchUp(...LOGS, ...more);
  await rig.site.sql(work);
  assert.doesNotMatch((await rig.catchUp(...more)).log, /loaded again/);
  await rig.compare();
}

async function runCases(major: number, cases: readonly Case[], ...flags: string[]) {
  const enter = (index: number) => `SET search_path = case_${index}, public;`;
  const script = cases.map(({ before = "" }, index) =>
    `CREATE SCHEMA case_${index}; ${enter(index)} ${table()} ${rows(1, 2)} ${before};`
  );
  await using rig = await ChunkRig.with(major, script.join("\n"), HIGH_OIDS);
  const work = cases.map(({ work }, index) => `${enter(index)} ${work};`).join("\n");
  await assertFollows(rig, work, ...flags);
}

// The log of a table that becomes logged starts where its load ends.
const STREAMED = RECLAIMS.filter(({ work }) => !work.includes("SET LOGGED"));

test("The store finds an unchanged value wherever it is", (major) =>
  runCases(major, [...VALUES, ...LARGE], "--memory", "1", "--toast-window", "1"));

test("The store outlasts what reclaims a value on the source", (major) =>
  runCases(major, [...STREAMED, ...SAME_TRANSACTION]));

test("The store tells apart values of one id and size", async (major) => {
  await using rig = await ChunkRig.with(
    major,
    `${table()} INSERT INTO t VALUES (1, 0, big(100, 'old')); ${table("u")} ${rows(1, 1, "u")}`,
  );
  const { site } = rig;
  const toast = await site.sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
  const stored = `SELECT chunk_id, sum(length(chunk_data)) FROM ${toast} GROUP BY 1`;
  const before = await site.sql(stored);
  await site.cluster.stop();
  await site.cluster.tool("pg_resetwal", ["-o", before.split("|")[0], site.cluster.data]);
  await site.cluster.start();
  // The rewrite empties the window, so the new value is read from the store too.
  await assertFollows(
    rig,
    `${TOUCH} DELETE FROM t; VACUUM t; INSERT INTO t VALUES (2, 0, big(100, 'new'));
      VACUUM FULL u; ${TOUCH}`,
  );
  assert.equal(await site.sql(stored), before);
  const { statements } = await rig.engine.history();
  assert.equal(statements.filter((sql) => sql.startsWith("SELECT value_id")).length, 2);
  await rig.assertReclaimedTo(["t", "u"]);
});

test("Page images, super-deletes and a dropped database are followed", async (major) => {
  // The older index is filled first, so an upsert can be stopped with its row already written.
  await using rig = await ChunkRig.with(
    major,
    `${table()} ${rows(1, 200)} CREATE TABLE race (id int, n int, body text); ${watch("race")}
     CREATE FUNCTION stop(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
       AS $$ BEGIN IF n = 9 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN n; END $$;
     CREATE INDEX ON race (stop(n)); ALTER TABLE race ADD PRIMARY KEY (id)`,
    KEEPS_WAL,
  );
  const { site } = rig;
  await rig.catchUp(...LOGS);
  const hasLogged = async (from: string, record: RegExp) =>
    (await site.waldump(from, "-r", "Heap")).some(({ text }) => record.test(text));
  const other = await connect(site.conninfo);
  try {
    const start = await site.lsn();
    await until("a chunk that only an image holds", async () => {
      let isOver = false;
      const rewriting = site.sql("VACUUM FULL t").finally(() => isOver = true);
      while (!isOver) await other.query("CHECKPOINT");
      await rewriting;
      return await hasLogged(start, /^INSERT .*flags:? 0x0?0\b.* FPW/);
    });
    await other.query("SET search_path = public; BEGIN; SELECT pg_advisory_xact_lock(1)");
    const loser = site.sql(
      "INSERT INTO race VALUES (1, 9, big(500, 'loser')) ON CONFLICT (id) DO UPDATE SET n = 1",
    );
    await site.cluster.waitFor("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    await other.query("INSERT INTO race VALUES (1, 0, big(500, 'winner')); COMMIT");
    await loser;
    assert(await hasLogged(start, /^DELETE .*flags:? 0x08/));
  } finally {
    await other.close();
  }
  await site.sql(TOUCH);
  await rig.assertReclaimedTo(["t", "race"]);
  await rig.compare();

  const body = await site.sql("UPDATE t SET n = 7 WHERE id = 1; SELECT body FROM t WHERE id = 1");
  await site.cluster.sql("DROP DATABASE shop");
  await rig.start().sees("DATABASE_DROPPED");
  assert.equal(await rig.engine.sql("SELECT body FROM db.t FINAL WHERE n = 7"), body);
});
