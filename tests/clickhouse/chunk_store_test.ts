// The store's own parts on the engine, with histories that are written out by hand.

import assert from "node:assert/strict";
import { ChunkCounts } from "../../src/destinations/clickhouse/chunks/counts.ts";
import { ChunkReader } from "../../src/destinations/clickhouse/chunks/reader.ts";
import { Reclaimer } from "../../src/destinations/clickhouse/chunks/reclaimer.ts";
import { ChunkTables } from "../../src/destinations/clickhouse/chunks/tables.ts";
import { ChunkWriter } from "../../src/destinations/clickhouse/chunks/writer.ts";
import { ToastCounts } from "../../src/toast/counts.ts";
import { clientOf, Engine } from "./support.ts";

const RELATION = 4_000_000_000;
/** LSNs are past 2^53, where a double would round them. */
const at = (offset: number) => 2n ** 60n + BigInt(offset);

Deno.test("Reads and reclamation go by the history", async (t) => {
  await using engine = await Engine.create();
  const { client } = clientOf(engine.url("db"));
  const [tables, counts] = [new ChunkTables(client, "test"), new ChunkCounts()];
  await tables.create();
  const writer = new ChunkWriter(tables, counts);
  const reader = new ChunkReader({
    client,
    table: tables.chunks,
    counts: new ToastCounts(),
    acknowledged: (lsn) => writer.acknowledged(lsn),
  });
  /** Each letter is a chunk, on the lines of the page that has the value's id. */
  const birth = (valueId: number, commit: number, text: string) => {
    for (const [sequence, byte] of new TextEncoder().encode(text).entries()) {
      const place = { relation: RELATION, owner: 1, file: 1, block: valueId, line: sequence + 1 };
      const stamp = { ...place, commitLsn: at(commit), lsn: at(commit - 1) };
      writer.birth(stamp, valueId, sequence, Uint8Array.of(byte));
    }
  };
  const death = (valueId: number, commit: number, chunks: number) =>
    engine.sql(
      `INSERT INTO ${tables.tombstones} SELECT ${RELATION}, 1, 1, ${valueId}, number + 1,
        ${at(commit)}, ${at(commit - 5)} + number FROM numbers(${chunks})`,
    );
  const read = (...wanted: [valueId: number, upper: number, bytes: number][]) => {
    const held = wanted.map(([valueId, upper, bytes]) => {
      const sizes = { storedBytes: bytes, rawBytes: bytes, compressed: false };
      return reader.read({ relationId: RELATION, valueId, ...sizes }, at(upper), at(upper));
    });
    return Promise.all(held.map(async ({ bytes, arrival }) => {
      await arrival!.wait();
      return new TextDecoder().decode(bytes);
    }));
  };

  await t.step("each value of a query has its own bound, and repeats do no harm", async () => {
    for (let round = 0; round < 2; round++) {
      await writer.flush();
      for (const [commit, text] of [[10, "old"], [30, "new"], [50, "hi"]] as const) {
        birth(1, commit, text);
        birth(2, commit, text.toUpperCase());
      }
    }
    birth(3, 60, "late");
    assert.deepEqual(
      await read([3, 60, 4], [1, 29, 3], [2, 30, 3], [1, 31, 3], [2, 70, 2]),
      ["late", "old", "NEW", "new", "HI"],
    );
    assert.equal(counts.forced_inserts, 1);
  });

  await t.step("a value that is absent or of another size is an error", async () => {
    await assert.rejects(read([1, 9, 3]), /expected 3 bytes of value 1, found 0/);
    await assert.rejects(read([1, 50, 3]), /expected 3 bytes of value 1, found 2/);
    await assert.rejects(read([1, 30, 2]), /expected 2 bytes of value 1, found 3/);
  });

  await t.step(
    "steps stop at the horizon, and spare the next chunks at the same TIDs",
    async () => {
      await death(1, 20, 3);
      await death(1, 40, 3);
      writer.clear(RELATION, 1, at(49), at(48));
      await writer.flush();
      const reclaimer = new Reclaimer(tables, counts, 2);
      const left = async () => {
        await engine.sql(`OPTIMIZE TABLE ${tables.chunks} FINAL`);
        return await engine.sql(
          `SELECT arrayStringConcat(groupArray(data)) FROM (
          SELECT data FROM ${tables.chunks} ORDER BY value_id, commit_lsn, sequence)`,
        );
      };
      await reclaimer.reclaim(at(20));
      assert.equal(await left(), "oldnewhiOLDNEWHIlate");
      await reclaimer.reclaim(at(40));
      assert.equal(await left(), "newhiOLDNEWHIlate");
      const { statements } = await engine.history();
      assert.equal(statements.filter((sql) => sql.includes("JOIN")).length, 2);
      await reclaimer.reclaim(at(50));
      assert.equal(await left(), "hiHIlate");
      assert.equal(await engine.sql(`SELECT count() FROM ${tables.tombstones}`), "0");
    },
  );
  client.close();
});
