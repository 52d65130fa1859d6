// Ranges that reach beyond the WAL or the catalog must never look like ranges with no changes.

import assert from "node:assert/strict";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";
import { faultOf } from "../support/sieve.ts";

const SHORT = { "include-xids": false, separator: " " };

Deno.test("the edges of the WAL", async (t) => {
  await using source = await Source.create(newestMajor);
  const { cluster } = source;
  const now = async () => parseLsn(await source.sql("SELECT pg_current_wal_insert_lsn()"))!;
  const removeSegmentsUpTo = (lsn: bigint, from = 0n) => {
    for (const { name } of Deno.readDirSync(cluster.archive)) {
      const number = BigInt(`0x${name.slice(16, 24)}`);
      if (number >= from >> 20n && number <= lsn >> 20n) {
        Deno.removeSync(`${cluster.archive}/${name}`);
      }
    }
  };
  await source.sql("CREATE TABLE t (id int)");
  await cluster.switchWal();
  const oldest = await now();
  await source.sql("INSERT INTO t VALUES (0)");
  await cluster.switchWal();
  const [early, spanning] = [await source.session(), await source.session()];
  await early.query("BEGIN; INSERT INTO t VALUES (1)");
  await cluster.switchWal();
  const beforeCommit = await now();
  await early.query("COMMIT");
  await source.sql("CHECKPOINT");
  await spanning.query("BEGIN; INSERT INTO t VALUES (2)");
  await source.takeSnapshot();
  await spanning.query("COMMIT");
  const whole = ["_table t _action insert id 2"];

  await t.step("a gap before anything that is needed does not stop the run", async () => {
    removeSegmentsUpTo(oldest, oldest);
    assert.deepEqual((await source.print(SHORT)).lines, whole);
  });

  await t.step("a range that ends before the catalog is refused", async () => {
    await faultOf(source.print(SHORT, { endLsn: beforeCommit }), "CATALOG_TOO_NEW");
  });

  await t.step("an early commit counts though its rows are before the WAL", async () => {
    removeSegmentsUpTo(beforeCommit - 2n ** 20n);
    const fault = await faultOf(source.print(SHORT, { startLsn: beforeCommit }), "CATALOG_TOO_NEW");
    assert.match(fault.message, /committed before the catalog/);
  });

  await t.step("a range that starts before the WAL is refused", async () => {
    const fault = await faultOf(source.print(SHORT, { startLsn: oldest }), "CATALOG_TOO_NEW");
    assert.match(fault.message, /the WAL starts at/);
  });

  await t.step("times that the WAL does not reach get a warning", async () => {
    const codes = async (startTime: bigint, endTime: bigint) =>
      (await source.print(SHORT, { startTime, endTime })).warnings.map((text) =>
        text.split(":")[0]
      );
    const [{ transaction: { time } }] = await Array.fromAsync(await source.batches());
    assert.deepEqual(await codes(0n, 1n), ["WAL_STARTS_LATE"]);
    assert.deepEqual(await codes(time, time), []);
    assert.deepEqual(await codes(time, time * 2n), ["WAL_ENDS_EARLY"]);
  });

  await t.step("logical messages are converted to UTF-8", async () => {
    await source.sql("CREATE DATABASE other ENCODING 'WIN1252' TEMPLATE template0");
    source.database = "other";
    await source.takeSnapshot();
    await source.sql(`SET client_encoding = 'UTF8';
      SELECT pg_logical_emit_message(true, 'é', 'café'), pg_logical_emit_message(true, 'b', '\\x81'::bytea)`);
    const options = { "add-msg-prefixes": "é,b", "include-transaction": false };
    const { lines, bytes } = await source.print(options, { json: true });
    assert.equal(lines[0], '{"action":"M","transactional":true,"prefix":"é","content":"café"}');
    assert.equal(bytes.at(-4), 0x81);
    const [first] = await source.changes();
    assert.equal(first.action === "message" && first.prefix, "é");
  });
});
