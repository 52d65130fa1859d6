// Rows that must be read from the source, when the source has moved on or is away.

import assert from "node:assert/strict";
import { BIG } from "../support/decoding.ts";
import { majorFor, Replica } from "./replica.ts";

Deno.test(`a refetch costs no needless load (PostgreSQL ${majorFor(2)})`, async (t) => {
  await using replica = await Replica.create(majorFor(2), { settings: { wal_level: "logical" } });
  const { cluster, engine } = replica;
  await replica.sql(`${BIG} CREATE TABLE beat (id int PRIMARY KEY);
    CREATE TABLE doc (id int PRIMARY KEY, n int, body text); INSERT INTO doc VALUES (1, 0, big(500))`);
  await using stream = replica.start("--toast", "disabled", "--no-old-rows");
  await stream.sees("ready");
  const count = (name: string) =>
    stream.entries.filter(({ event, code }) => (event ?? code) === name).length;
  /** Updates the row, and holds the stream up just before it would read that. */
  const updateAndStall = async (n: number) => {
    await engine.inject({ kind: "unavailable", match: "^INSERT INTO .copy...beat", times: 1e6 });
    await replica.sql(`BEGIN; INSERT INTO beat VALUES (${n}); UPDATE doc SET n = ${n}; COMMIT`);
    await stream.reaches("the insert", async () => (await engine.history()).injected);
  };
  const arrives = async (n: number) => {
    await stream.reaches("the row", async () => await replica.live("doc", "n") === `${n}`);
    await replica.assertEqual(["doc"]);
  };

  await t.step("it waits out a restart of the source", async () => {
    await updateAndStall(1);
    await cluster.stop("immediate");
    await engine.inject();
    await stream.sees("LOAD_RETRY", 7);
    await cluster.start();
    await arrives(1);
    assert.equal(count("reload") + count("TABLE_SET_ASIDE"), 0, stream.log);
  });

  await t.step("a table that has been rewritten since is loaded once, after that", async () => {
    await updateAndStall(2);
    await replica.sql(`${"SELECT pg_switch_wal(); UPDATE doc SET n = n + 1;".repeat(20)}
      VACUUM FULL doc`);
    await engine.inject();
    await arrives(22);
    assert.deepEqual([count("reload"), count("TABLE_SET_ASIDE")], [1, 0], stream.log);
  });
});
