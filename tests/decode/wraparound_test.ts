import assert from "node:assert/strict";
import { setCounters, WRAP } from "../support/counters.ts";
import { Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";

Deno.test("transaction ids are unsigned, and may wrap round while transactions are open", async () => {
  await using source = await Source.create(newestMajor);
  await setCounters(source.cluster, { xid: WRAP - 30 });
  await source.sql("CREATE TABLE t (id int); CREATE TABLE u (id int)");
  await source.attach();
  const session = await source.session();
  await session.query("BEGIN; ALTER TABLE u ADD v int; INSERT INTO u VALUES (1, 1)");
  for (let id = 0; id < 60; id++) {
    await source.sql(`INSERT INTO t VALUES (${id})${id % 20 ? "" : "; CHECKPOINT"}`);
  }
  await session.query("SAVEPOINT s; INSERT INTO u VALUES (2, 2); COMMIT");
  assert.equal(await source.assertEqualsTestDecoding(), 62);
  const printed = (await source.print({ tables: "t" })).lines.map((line) => line.split("\t")[3]);
  assert.equal(printed.join("\n"), await source.sql("SELECT xmin FROM t ORDER BY id"));
  assert(Number(printed[0]) > 2 ** 31 && Number(printed.at(-1)) < 100);
});
