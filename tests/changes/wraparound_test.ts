import assert from "node:assert/strict";
import { Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";

/** Moves a stopped cluster's next xid on, in steps small enough for freezing to keep up. */
async function advanceXid(source: Source, target: number) {
  const { cluster } = source;
  await source.sql("ALTER DATABASE template0 ALLOW_CONNECTIONS true");
  for (const xid of [1.5e9, 3e9, target]) {
    await cluster.tool("vacuumdb", ["--all", "--freeze"]);
    await cluster.stop();
    await cluster.tool("pg_resetwal", ["-x", String(xid), cluster.data]);
    const log = `${cluster.data}/pg_xact/${
      (xid >>> 20).toString(16).toUpperCase().padStart(4, "0")
    }`;
    Deno.writeFileSync(log, new Uint8Array(256 * 1024));
    cluster.own(log);
    await cluster.start();
  }
  await cluster.tool("vacuumdb", ["--all", "--freeze"]);
  await cluster.switchWal();
  for (const { name } of Deno.readDirSync(cluster.archive)) {
    Deno.removeSync(`${cluster.archive}/${name}`);
  }
}

Deno.test("transaction ids are unsigned, and may wrap round while transactions are open", async () => {
  await using source = await Source.create(newestMajor);
  await advanceXid(source, 2 ** 32 - 30);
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
