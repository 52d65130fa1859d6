import assert from "node:assert/strict";
import { ClassifyStream, openCatalog, Route, WalkStream } from "../../mod.ts";
import { databaseAt } from "../../src/classify/classified_batch.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { joined } from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { chunked } from "../support/sieve.ts";
import { archivedFrom, snapshot } from "./support.ts";

Deno.test("Each row has its database's OID, and the name that it had then", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await cluster.sql("CREATE DATABASE shop OID 20000 STRATEGY file_copy");
  const { path, lsn } = await snapshot(cluster, cluster.conninfo("shop"));
  await cluster.sql(`\\c shop
    CREATE TABLE t (n int); INSERT INTO t VALUES (1);
    \\c postgres
    BEGIN; ALTER DATABASE shop RENAME TO aborted; ROLLBACK;
    \\c shop
    INSERT INTO t VALUES (2);
    \\c postgres
    ALTER DATABASE shop RENAME TO store;
    \\c store
    INSERT INTO t VALUES (3)`);
  await cluster.switchWal();
  const rowsOf = async (database?: string) => {
    const catalog = await openCatalog(path, { database });
    const batches = chunked(joined(archivedFrom(cluster, lsn))).pipeThrough(new WalkStream())
      .pipeThrough(new ClassifyStream({ catalog, database }));
    const rows = [];
    for await (const batch of batches) {
      for (const [index, route] of batch.routes.entries()) {
        if (!(route & Route.decoder)) continue;
        rows.push(`${batch.shapes[index]!.database} ${databaseAt(batch, index)!.name}`);
      }
    }
    return rows;
  };
  assert.deepEqual(await rowsOf(), ["20000 shop", "20000 shop", "20000 store"]);
  // It is followed from the rename on, though the row before that was just like the next, and dropped.
  assert.deepEqual(await rowsOf("store"), ["20000 store"]);
});
