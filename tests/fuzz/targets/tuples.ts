// Damaged heap tuples, through both formats with and without the row kernel, the library's rows and
// ClickHouse's encoder. None may show anything of the bytes round the tuple.

import assert from "node:assert/strict";
import { HEAP_HEADER_BYTES } from "../../../src/wal/records/heap.ts";
import { makeFormats, printed } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce, mutated } from "../mutate.ts";
import { attempt, outcomeOf } from "../outcome.ts";
import { batchOf, encoded, ROWS } from "../rows.ts";

export default (() => {
  const formats = makeFormats();
  const tables = [...Map.groupBy(ROWS, ({ shape }) => shape).values()];
  return (random) => {
    const row = { ...random.pick(random.pick(tables)) };
    const part = random.pick((["newTuple", "oldTuple"] as const).filter((p) => row[p].length > 0));
    if (row.values.length > 0 && random.chance(50)) {
      // The first eight bytes are the decoder's own, and the value of a long column follows them.
      row.values = row.values.slice();
      row.values.set(editedOnce(row.values.subarray(8), random), 8);
    } else row[part] = mutated(row[part], random);
    // The decoder refuses a record whose tuple lacks a header.
    if (row[part].length < HEAP_HEADER_BYTES) return "no tuple";
    const [first, second] = [0x00, 0xff].map((filler) => {
      const batch = batchOf(row, filler);
      const rows = attempt(() => JSON.stringify([...batch].map((c) => "row" in c && [...c.row])));
      return [...printed([batch], formats), rows, attempt(() => encoded(batch))];
    });
    assert.deepEqual(first.map(outcomeOf), second.map(outcomeOf));
    assert.deepEqual(
      first.filter((t) => typeof t === "string"),
      second.filter((t) => typeof t === "string"),
    );
    return outcomeOf(first[0]);
  };
}) satisfies Prepare;
