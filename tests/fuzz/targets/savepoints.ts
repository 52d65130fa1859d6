// Random trees of savepoints. As written they must give exactly the rows that were not rolled back.
// Then their records are reordered, left out or given to other members of the tree.
// Below wal_level=logical no record names its top, but for assignments, which come here at random.

import assert from "node:assert/strict";
import { EntryCursor } from "../../../src/decode/entry.ts";
import { WalsieveError } from "../../../src/base/errors.ts";
import type { Random } from "../../support/random.ts";
import { makeFormats, printed } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { assignment, decodedHistory, end, insert, INSERTS } from "../histories.ts";
import { attempt, HARMLESS, outcomeOf } from "../outcome.ts";
import type { Parts } from "../records.ts";

const TOP = 5000;

function history(random: Random, isLogical: boolean) {
  const records: Parts[] = [];
  const unreported: number[] = [];
  let nextXid = TOP;
  const run = (depth: number) => {
    const xid = nextXid++;
    const kept = { xids: [xid], rows: [] as string[] };
    let topXid = depth === 0 || !isLogical ? 0 : TOP;
    if (depth > 0 && !isLogical) {
      unreported.push(xid);
      if (random.chance(25)) records.push(assignment(TOP, unreported.splice(0)));
    }
    for (let steps = 1 + random.below(5); steps > 0; steps--) {
      if (depth < 3 && random.chance(45)) {
        const inner = run(depth + 1);
        if (random.chance(50)) records.push(end("abort", inner.xids[0], inner.xids.slice(1)));
        else [kept.xids, kept.rows] = [kept.xids.concat(inner.xids), kept.rows.concat(inner.rows)];
        continue;
      }
      const sample = random.pick(INSERTS);
      records.push(insert(sample, xid, topXid));
      kept.rows.push(sample.blocks[0].data.toHex());
      topXid = 0;
    }
    return kept;
  };
  const { xids, rows } = run(0);
  return { records: [...records, end("commit", TOP, xids.slice(1))], rows };
}

export default (() => {
  const formats = makeFormats();
  return (random) => {
    const isLogical = random.chance(50);
    const { records, rows } = history(random, isLogical);
    const isHarmless = random.chance(20);
    for (let edits = isHarmless ? 0 : 1 + random.below(3); edits > 0; edits--) {
      const [at, to] = [0, 1].map(() => random.below(records.length - 1));
      const xid = random.pick(records).xid;
      random.pick([
        () => records.splice(to, 0, ...records.splice(at, 1)),
        () => records.splice(to, 0, end("abort", xid)),
        () => records.splice(at, Number(records.length > 1)),
        () => records[at] = { ...records[at], [random.pick(["xid", "topXid"])]: xid },
      ])();
    }
    const batches = attempt(() => decodedHistory(records, undefined, isLogical));
    if (batches instanceof WalsieveError) {
      assert(!isHarmless, batches.message);
      return batches.code;
    }
    const found = [];
    for (const batch of batches) {
      for (const cursor = batch.entries(new EntryCursor()); cursor.next();) {
        assert(
          cursor.oldEnd <= cursor.nextStart && cursor.nextStart <= cursor.limit,
          "A cut change",
        );
        found.push(cursor.bytes.subarray(cursor.newStart, cursor.oldStart).toHex());
      }
    }
    const written = new Set(records.map(({ blocks }) => blocks[0]?.data.toHex()));
    assert.deepEqual(found, isHarmless ? rows : found.filter((row) => written.has(row)));
    const [text] = printed(batches, formats);
    return isHarmless ? HARMLESS : outcomeOf(text);
  };
}) satisfies Prepare;
