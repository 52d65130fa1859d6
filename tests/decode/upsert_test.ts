// A function in an index runs between an upsert's insert and its confirmation, and may write too.

import assert from "node:assert/strict";
import { Source } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";

testOnOneMajor(2, "an upsert outlives what its index function does", async (major) => {
  await using source = await Source.create(major);
  const define = (body: string) =>
    source.sql(
      `CREATE OR REPLACE FUNCTION write(k int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN ${body} END $$`,
    );
  await define(
    "BEGIN INSERT INTO log VALUES (k); RAISE 'undo'; EXCEPTION WHEN OTHERS THEN NULL; END;",
  );
  await source.sql(`CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log (id int PRIMARY KEY);
    CREATE FUNCTION noisy(k int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM write(k); RETURN k; END $$;
    CREATE INDEX ON t (noisy(id))`);
  await source.attach();
  await source.sql("INSERT INTO t VALUES (1), (2) ON CONFLICT DO NOTHING");
  assert.equal(await source.assertEqualsTestDecoding(), 2);

  // Logical decoding itself loses the outer row here, so the tables are the judge.
  await define("INSERT INTO log VALUES (k) ON CONFLICT DO NOTHING;");
  await source.sql("INSERT INTO t VALUES (3) ON CONFLICT DO NOTHING");
  const rows = (await source.changes()).map((change) =>
    change.action === "insert" && `${change.table}|${change.row.get("id")}`
  );
  const stored = await source.sql("SELECT 'log', * FROM log; SELECT 't', * FROM t ORDER BY id");
  assert.deepEqual(rows.sort(), stored.split("\n"));
});
