// The options that choose tables and columns, on the command line and for both formats.

import assert from "node:assert/strict";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { majorFor } from "../clickhouse/replica.ts";
import { withLevel } from "../destinations/levels.ts";
import { walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";
import { assertClean, assertCleanFolder, LONG_SECRET, SECRET } from "./support.ts";

const CHOICE = ["--table", "u*", "--exclude-table", "u_tmp", "--exclude-column", "u.ssn"];

const SCHEMA = `CREATE TABLE u (id int PRIMARY KEY, ssn text, n int); CREATE TABLE u_tmp (ssn text);
  ALTER TABLE u ALTER ssn SET STORAGE EXTERNAL; CREATE TABLE other (ssn text);`;

/** Enough rows for the row kernel. */
const rowsFrom = (id: number) =>
  `INSERT INTO u SELECT g, '${SECRET}', 0 FROM generate_series(${id}, ${id + 98}) g;
  INSERT INTO u VALUES (${id + 99}, ${LONG_SECRET}, 0); UPDATE u SET n = 1 WHERE id >= ${id};
  INSERT INTO u_tmp VALUES (${LONG_SECRET}); INSERT INTO other VALUES (${LONG_SECRET});`;

async function succeed(args: string[]) {
  const { code, stdout, stderr } = await walsieve(args);
  assert.equal(code, 0, stderr);
  assertClean(stdout + stderr, "The output");
  return stdout;
}

Deno.test("a stream remembers its choice, and keeps the rest out of every file", async (test) => {
  await using cluster = await Cluster.create(majorFor(2), withLevel(majorFor(2)));
  const state = `${cluster.folder}/lines`;
  const lines = (...more: string[]) =>
    succeed(["stream", "--source", cluster.conninfo(), "--state", state, "--endpos=now", ...more]);
  await cluster.sql(SCHEMA + rowsFrom(1));

  await test.step("in the load", async () => {
    const text = await lines(...CHOICE, "--initial-load", "--old-rows");
    assert.equal(text.match(/\tinsert\tid\t\d+\tn\t1\n/g)!.length, 100);
  });

  await test.step("and in a later run with no options, after a rename", async () => {
    await cluster.sql(`${rowsFrom(101)} ALTER TABLE u RENAME ssn TO tin; ${rowsFrom(201)}
      DELETE FROM u WHERE id NOT IN (1, 200, 300); CREATE TABLE u2 AS SELECT 7 n`);
    assert.match(await lines(), /\tdelete\tid\t100\tn\t1\n[^]*^_table\tu2\t.*\tn\t7\n/m);
    assertCleanFolder(state);
  });

  await test.step("until --unset", async () => {
    await cluster.sql("INSERT INTO u VALUES (0, 'seen', 0)");
    assert.match(await lines("--unset", "exclude-column"), /\tid\t0\ttin\tseen\tn\t0\n/);
  });

  await test.step("and keeps apart databases whose tables have the same OIDs", async () => {
    await cluster.sql("CREATE DATABASE a");
    await cluster.sql(SCHEMA, "a");
    await cluster.sql("CREATE DATABASE b TEMPLATE a");
    const ends = ["--source", cluster.conninfo("a"), "--state", `${state}-2`, "--endpos=now"];
    const choice = ["--exclude-column=a.public.u.ssn", "--exclude-table=b.public.other"];
    await succeed([
      "stream",
      ...ends,
      "--dbname=a",
      "--dbname=b",
      "-o",
      "include-xids=off",
      ...choice,
    ]);
    for (const [database, u, other] of [["a", SECRET, "seen"], ["b", "seen", SECRET]]) {
      const script = `ALTER TABLE u RENAME ssn TO tin; INSERT INTO u VALUES (1, '${u}');
        INSERT INTO other VALUES ('${other}')`;
      await cluster.sql(script, database);
    }
    const rows = (await succeed(["stream", ...ends])).match(/(?<=\tinsert\t).*/g);
    assert.deepEqual(rows, ["id\t1", "ssn\tseen", "id\t1\ttin\tseen"]);
  });
});

Deno.test("changes leaves the same out, on the second thread too", async (test) => {
  await using source = await Source.create(majorFor(3), { segmentMegabytes: 64 });
  await source.takeSnapshot();
  await source.sql(`${SCHEMA} ${rowsFrom(1)} CREATE TABLE more AS SELECT 7 n;
    ALTER TABLE u RENAME ssn TO tin`);
  await source.cluster.switchWal();
  await source.sql("INSERT INTO more VALUES (8)");
  await source.cluster.switchWal();
  const command = ["changes", source.cluster.archive, "--catalog", source.snapshot];

  await test.step("with a format's own list beside the patterns", async () => {
    const list = ["--format=wal2json", "-o", "add-tables=public.more", "-o", "include-types=off"];
    const text = await succeed([...command, ...CHOICE, ...list]);
    const changes = text.trim().split("\n").map((line) => JSON.parse(line)).filter((c) => c.table);
    const counts = Object.entries(Object.groupBy(changes, ({ table }) => table))
      .map(([table, group]) => [table, group!.length]);
    assert.deepEqual(counts, [["u", 200], ["more", 2]]);
    assert.deepEqual(changes[0].columns, [{ name: "id", value: 1 }, { name: "n", value: 0 }]);
  });

  await test.step("and prints no row while a column's name has matched nothing", async () => {
    for (const name of ["u.snn", "u.tin"]) {
      const { code, stdout, stderr } = await walsieve([...command, "--exclude-column", name]);
      assert.deepEqual([code, stdout], [1, ""]);
      assert.match(stderr, new RegExp(`COLUMN_UNKNOWN: No column matches "${name}"`));
    }
  });
});
