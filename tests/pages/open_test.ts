// Transactions that are open at a snapshot or at a crash, at wal_level=replica beside a twin at logical.

import assert from "node:assert/strict";
import { testOnOneMajor } from "../support/majors.ts";
import { assertSameChanges, assertSamePrinted } from "../support/twins.ts";
import { Pair } from "./pair.ts";

const SET_UP = `CREATE TABLE t (id int PRIMARY KEY, note text, body text);
  INSERT INTO t SELECT g, 'note', big(100) FROM generate_series(1, 200) g;
  CREATE TABLE keyless AS TABLE t; CREATE TABLE other (id int);`;

testOnOneMajor(2, "Subtransactions that are open at the snapshot come whole", async (major) => {
  await using pair = await Pair.create(major, SET_UP);
  const [few, many] = [await pair.session(), await pair.session()];
  const deletes = (table: string, first: number, count: number) =>
    Array.from(
      { length: count },
      (_, n) => `SAVEPOINT s; DELETE FROM ${table} WHERE id = ${first + n};`,
    ).join("");
  await few(`BEGIN; ${deletes("t", 1, 3)} RELEASE s`);
  await many(`BEGIN; SAVEPOINT outermost; ${deletes("keyless", 1, 70)}`);
  await pair.each((source) => source.takeSnapshot());
  await few(`ROLLBACK TO s; ${deletes("t", 4, 3)} COMMIT`);
  await many(`${deletes("keyless", 71, 70)} ${"RELEASE s;".repeat(90)} ROLLBACK TO s; COMMIT`);
  const lines = await assertSameChanges(pair.replica, pair.logical);
  assert.equal(lines.filter((line) => line.startsWith("delete")).length, 4 + 49);
  await assertSamePrinted(pair.replica, pair.logical);
});

testOnOneMajor(
  3,
  "DDL that a crash ended is not seen, though an older transaction is prepared",
  async (major) => {
    await using pair = await Pair.create(major, SET_UP);
    await pair.sql(`BEGIN; SAVEPOINT s; ALTER TABLE other ADD added int; RELEASE s;
    INSERT INTO other VALUES (1, 2); PREPARE TRANSACTION 'older'`);
    await (await pair.session())(`BEGIN; ALTER TABLE keyless DROP note;
    ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (note, id)`);
    await pair.each(async ({ cluster }) => {
      await cluster.switchWal();
      await cluster.stop("immediate");
      await cluster.start();
    });
    await pair.sql(`DELETE FROM keyless WHERE id = 1; UPDATE t SET note = 'changed' WHERE id = 1;
    COMMIT PREPARED 'older'; INSERT INTO other VALUES (3, 4)`);
    assert.equal((await pair.assertSame()).length, 4);
  },
);
