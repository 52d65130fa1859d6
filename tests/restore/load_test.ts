// `stream --load-backup`: the judge is `SELECT` on the source.

import assert from "node:assert/strict";
import { follow } from "../../mod.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { majorFor, Replica } from "../clickhouse/replica.ts";
import { linesOf } from "../json/support.ts";
import { walsieve } from "../support/cli.ts";
import { Random } from "../support/random.ts";
import { SCHEMA, TABLES, Workload } from "./workload.ts";

/** Applies lines of JSON, and returns each table's `id|n|md5(note)` rows. */
function applied(lines: string) {
  const tables = new Map<string, Map<number, Record<string, unknown>>>();
  for (const line of lines.trimEnd().split("\n")) {
    const { op, table, partition, key, before, after } = JSON.parse(line);
    const name = partition?.table ?? partition ?? table;
    if (op === "truncate" || !tables.has(name)) tables.set(name, new Map());
    const rows = tables.get(name)!;
    if (op === "update" || op === "delete") rows.delete((before ?? key).id);
    if (after) rows.set(after.id, after);
  }
  return (name: string) =>
    [...tables.get(name)!.values()].sort((a, b) => Number(a.id) - Number(b.id))
      .map(({ id, n, note }) => `${id}|${n ?? ""}|${(note as string)?.length ?? ""}`).join("\n");
}

Deno.test("a load from a backup", async (t) => {
  const settings = { log_statement: "all", max_wal_size: "2MB", min_wal_size: "2MB" };
  await using replica = await Replica.create(majorFor(2), { archive: true, settings });
  const { cluster } = replica;
  await replica.sql(`${SCHEMA}
    CREATE TABLE bare AS SELECT g % 7 AS a, repeat(md5(g::text), g % 3 * 4000) AS b FROM generate_series(1, 60) g`);
  await using workload = await Workload.on(cluster, new Random(19));
  await workload.entangle();
  await using backup = await cluster.backup(["-X", "none"]);
  await workload.run(60, { ddl: false });
  await workload.settle();
  await replica.sql(
    "DELETE FROM bare WHERE a = 1; VACUUM FULL spaced; SELECT pg_switch_wal(); CHECKPOINT",
  );
  await cluster.switchWal();
  await replica.sql("CHECKPOINT");
  const load = ["--load-backup", backup.data, "--load-range-mb", "1"];
  const reads = () => cluster.log().match(/COPY \(SELECT [^*].*/g) ?? [];
  const sameAsSource = async (lines: string) => {
    const rowsOf = applied(lines);
    for (const table of ["item", "spaced", "part_low", "part_high"]) {
      const query = `SELECT id, n, length(note) FROM ${table} ORDER BY id`;
      assert.equal(rowsOf(table), await replica.sql(query));
    }
  };
  const lines = ["--format", "json", ...TABLES.flatMap((table) => ["--table", table])];

  await t.step("without the WAL since, it says what to pass, and then reads no table", async () => {
    await replica.fails(/WAL_GAP.*\n.*Pass --archive/, ...load);
    await replica.catchUp("--archive", cluster.archive);
    // Unchanged long values come from the chunks that the backup had.
    await replica.sql("UPDATE item SET n = -1 WHERE id % 50 = 0; DELETE FROM bare WHERE a = 2");
    await replica.catchUp();
    assert.deepEqual(reads(), []);
    await replica.assertEqual();
  });

  await t.step("lines are loaded from it too", async () => {
    const before = reads().length;
    const { code, stdout, stderr } = await walsieve([
      ...["stream", "--source", cluster.conninfo(), "--archive", cluster.archive, "--no-slot"],
      ...["--state", `${cluster.folder}/lines`, "--endpos", "now", ...lines, ...load.slice(0, 2)],
    ]);
    assert.equal(code, 0, stderr);
    assert.equal(reads().length, before);
    await sameAsSource(stdout);
  });

  await t.step("a later load reads the source, whatever has become of the backup", async () => {
    await replica.sql("VACUUM FULL bare");
    Deno.renameSync(backup.data, `${backup.data}.away`);
    await replica.catchUp().finally(() => Deno.renameSync(`${backup.data}.away`, backup.data));
    await replica.assertEqual(["bare"]);
  });

  await workload.run(120);
  await workload.settle();
  await replica.sql("DELETE FROM bare WHERE a = 3; UPDATE item SET n = -2 WHERE id % 50 = 0");
  const end = await replica.sql("SELECT pg_current_wal_lsn()");
  await workload.mark().then(() => replica.sql("DELETE FROM item WHERE id >= 100000"));
  await cluster.switchWal();
  const offline = ["stream", "--archive", cluster.archive, "--dbname", "postgres", "--endpos", end];

  await t.step("an archive and a backup fill ClickHouse with no server, through DDL", async () => {
    replica.database = "offline";
    const { code, stderr } = await walsieve([
      ...[...offline, ...load, "--state", `${cluster.folder}/offline`],
      ...["--clickhouse", replica.engine.url("offline")],
    ]);
    assert.equal(code, 0, stderr);
    await replica.assertEqual();
  });

  await t.step("and a file of lines", async () => {
    const file = `${cluster.folder}/lines.json`;
    const args = [...offline, "--state", `${cluster.folder}/file`, "--file", file, ...lines];
    const { code, stderr } = await walsieve([
      ...args,
      ...load.slice(0, 2),
      "-o",
      "strict-names=off",
    ]);
    assert.equal(code, 0, stderr);
    await sameAsSource(Deno.readTextFileSync(file));
    // The stream is where it was, and yet a further load must have later positions.
    await walsieve([...args, "--table", "bare"]);
    assert.equal(linesOf(Deno.readFileSync(file)).at(-1)!.table, "bare");
    const without = await walsieve([...args, "--unset", "load-backup"]);
    assert.match(without.stderr, /This state was made with --load-backup/);
  });

  await t.step("and the library", async () => {
    const options = { archive: cluster.archive, loadBackup: backup.data, database: "postgres" };
    const state = `${cluster.folder}/library`;
    let count = 0;
    for await (
      const batch of follow({ ...options, state, tables: ["bare"], endLsn: parseLsn(end) })
    ) {
      for (const { action } of batch) {
        count = action === "truncate"
          ? 0
          : count + Number(action === "insert") - Number(action === "delete");
      }
      await batch.ack();
    }
    assert.equal(`${count}`, await replica.sql("SELECT count(*) FROM bare"));
  });

  await t.step("another cluster's backup is refused before anything is set up", async () => {
    await using other = await Cluster.create(cluster.major);
    await other.stop();
    replica.state = `${cluster.folder}/other`;
    replica.database = "other";
    await replica.fails(/WAL_OTHER_CLUSTER/, "--load-backup", other.data, "--slot", "other");
    assert.equal(
      await replica.sql("SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'other'"),
      "0",
    );
  });
});
