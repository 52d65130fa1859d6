// Debian's pg_repack, which swaps a table's files and TOAST table for those of a copy.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { debianWith } from "../../tools/postgres/install.ts";
import { BIG } from "../support/decoding.ts";
import { Replica } from "./replica.ts";

Deno.test("long values outlive pg_repack (PostgreSQL 15)", async (t) => {
  await using replica = await Replica.create(15, { bin: await debianWith("pg_repack") });
  const { cluster, engine, state } = replica;
  const repack = () => cluster.tool("pg_repack", ["-t", "doc", "--no-kill-backend"]);
  const use = (name: string) => [replica.database, replica.state] = [name, `${state}-${name}`];
  /** A new process has no recent values in memory, so each must come from the store. */
  const updateAll = async () => {
    await replica.sql("UPDATE doc SET n = n + 1");
    const log = await replica.catchUp();
    await replica.assertEqual(["doc"]);
    return log;
  };
  await replica.sql(`${BIG} CREATE EXTENSION pg_repack;
    CREATE TABLE doc (id int PRIMARY KEY, gone int, n int, body text); ALTER TABLE doc DROP gone;
    INSERT INTO doc SELECT g, 0, big(300 + g) FROM generate_series(1, 20) g`);
  use("early");
  await replica.catchUp();

  await t.step("of an idle table", async () => {
    await repack();
    assert.doesNotMatch(await replica.catchUp(), /Loading|warning/);
    await updateAll();
  });

  await t.step("under writes, with a restart and a new stream while it runs", async () => {
    const write = (round: number) =>
      replica.sql(`INSERT INTO doc VALUES (${100 + round}, 0, big(${400 + round}));
        UPDATE doc SET body = big(${500 + round}) WHERE id = ${10 + round};
        UPDATE doc SET n = n + 1; DELETE FROM doc WHERE id = ${round}`);
    const isApplied = (round: number) =>
      replica.sql("SELECT 'doc'::regclass::oid").then((oid) =>
        cluster.waitFor(`SELECT count(*) = 1 FROM repack.table_${oid} WHERE id = ${100 + round}`)
      );
    // pg_repack does not swap until the transactions that are older than its copy have ended.
    const older = await connect(cluster.conninfo());
    await older.query("BEGIN; SELECT 1");
    const repacking = repack();
    try {
      await cluster.waitFor("SELECT count(*) = 1 FROM pg_class WHERE relname ~ '^table_\\d+$'");
      await write(1);
      await isApplied(1);
      assert.doesNotMatch(await replica.catchUp(), /Loading|warning/);
      use("late");
      await replica.catchUp();
      await write(2);
      await isApplied(2);
      await write(3);
    } finally {
      await older.close();
      await repacking;
    }
    await write(4);
    for (const name of ["early", "late"]) {
      use(name);
      const log = await replica.catchUp();
      assert.doesNotMatch(log, /warning/);
      // The later stream has not seen the first chunks of pg_repack's copy.
      assert.equal(log.includes("loaded again"), name === "late", log);
      await updateAll();
      assert.deepEqual(await replica.tableNames(), ["doc"]);
    }
  });

  await t.step("the store ends with the live chunks and no others", async () => {
    await updateAll();
    const toast = await replica.sql(
      "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'doc'",
    );
    const chunks = await engine.sql("SHOW TABLES FROM late LIKE '%chunks%'");
    assert.equal(
      await engine.sql(`SELECT count() FROM late.${chunks} FINAL`),
      await replica.sql(`SELECT count(*) FROM ${toast}`),
    );
  });

  await t.step("a swap with a table that the store did not follow gives a new load", async () => {
    replica.options.push("-o", "tables=doc");
    await replica.sql(`CREATE TABLE twin (id int, gone int, n int, body text);
      ALTER TABLE twin DROP gone; INSERT INTO twin TABLE doc`);
    await replica.sql(`BEGIN; LOCK doc, twin;
      UPDATE pg_class a SET relfilenode = b.relfilenode, reltoastrelid = b.reltoastrelid FROM pg_class b
      WHERE (a.relname, b.relname) IN (('doc', 'twin'), ('twin', 'doc')); COMMIT; REINDEX TABLE doc`);
    assert.match(await updateAll(), /Loading 1 table/);
    await updateAll();
  });
});
