// `verify` and `reload` with other kinds of state than one database's from a server.

import assert from "node:assert/strict";
import type { VerifyReport } from "../../src/commands/verify.ts";
import { walsieve } from "../support/cli.ts";
import { majorFor, Replica } from "./replica.ts";

Deno.test("verify and reload take their settings from the state", async (t) => {
  const settings = { wal_keep_size: "64MB" };
  await using replica = await Replica.create(majorFor(2), { archive: true, settings });
  const { cluster, engine } = replica;
  const run = (...args: string[]) => walsieve(args, { check: true });
  const verify = async (state: string, ...more: string[]): Promise<VerifyReport[]> =>
    JSON.parse((await walsieve(["verify", "--state", state, "--json", ...more])).stdout).tables;
  const alter = (table: string, action: string) =>
    engine.sql(`ALTER TABLE ${table} ${action} SETTINGS mutations_sync = 2`);

  await t.step("a stream from an archive, whose table with no key has hashes", async () => {
    const [state, snapshot] = [`${cluster.folder}/offline`, `${cluster.folder}/snapshot`];
    await run("snapshot", "--source", cluster.conninfo(), "--out", snapshot);
    await replica.sql(`CREATE TABLE heap (a int, b float8);
      INSERT INTO heap SELECT g % 3, NULL FROM generate_series(1, 12) g;
      UPDATE heap SET b = 'NaN' WHERE ctid = '(0,1)'`);
    await cluster.switchWal();
    await run(
      ...["stream", "--archive", cluster.archive, "--catalog", snapshot, "--endpos", "now"],
      ...["--state", state, "--clickhouse", engine.url("offline")],
    );
    await replica.sql(
      "DELETE FROM heap WHERE ctid = '(0,3)'; UPDATE heap SET b = 1 WHERE b = 'NaN'",
    );
    await alter("offline.heap", "DELETE WHERE a = 2");
    const [heap] = await verify(state, "--source", cluster.conninfo());
    assert.deepEqual(heap.differences, [{ kind: "missing", key: { a: "2", b: null }, count: 4 }]);
    const refused = await walsieve(["reload", "--state", state, "heap"]);
    assert.match(refused.stderr, /USAGE: This state follows an archive/);
    await replica.sql("DROP TABLE heap");
  });

  await t.step("several databases, with rules and with no initial load", async () => {
    const table = "CREATE TABLE t (id int PRIMARY KEY, kind text NOT NULL, at date NOT NULL);";
    await replica.sql(`${table} INSERT INTO t VALUES (1, 'old', now());
      CREATE TABLE aging (id int PRIMARY KEY, at date NOT NULL);
      CREATE DATABASE two ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0`);
    await cluster.sql(table, "two");
    const config = `${cluster.folder}/walsieve.toml`;
    Deno.writeTextFileSync(
      config,
      `[tables.t]
      name = "renamed"
      order-by = ["kind"]
      partition-by = "toYear(at)"
      commit-time-column = "committed"
      types = { id = "UInt8" }
      [tables."two.public.t"]
      name = "renamed"
      order-by = ["at"]
      [tables.aging]
      ttl = "at + INTERVAL 1 YEAR"`,
    );
    const databases = ["--dbname", "postgres", "--dbname", "two"];
    await replica.catchUp(...databases, "--no-initial-load", "--config", config);
    const rows =
      "INSERT INTO t VALUES (2, chr(233), now()), (300, 'b', '2001-01-01'), (4, 'c', now());";
    await replica.sql(`${rows} INSERT INTO aging VALUES (1, '2001-01-01'), (2, now())`);
    await cluster.sql(`${rows} UPDATE t SET kind = 'z', at = '2002-02-02' WHERE id = 300`, "two");
    await replica.catchUp();
    await cluster.sql("UPDATE t SET kind = 'y' WHERE id = 4", "two");
    const found = await verify(replica.state);
    assert.deepEqual(found.map(({ name, copy, result }) => [name, copy, result].join()), [
      "postgres.public.aging,aging,skipped",
      "postgres.public.t,renamed,differs",
      "two.public.t,renamed,equal",
    ]);
    assert.equal(
      await replica.engine.sql(
        "SELECT sorting_key FROM system.tables WHERE name = 'renamed' ORDER BY database",
      ),
      "kind, id, _exact_id\nat, id",
    );
    assert.deepEqual(found[1].differences, [{ kind: "missing", key: { id: "1" } }]);
    const ambiguous = await walsieve(["reload", "--state", replica.state, "renamed"]);
    assert.match(ambiguous.stderr, /TABLE_AMBIGUOUS.*postgres\.public\.t, two\.public\.t/);
    await run("reload", "--state", replica.state, "postgres.public.t");
    await replica.catchUp();
    assert.equal((await verify(replica.state, "postgres.public.t"))[0].result, "equal");
  });
});
