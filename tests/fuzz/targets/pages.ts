// Raw damage to page headers and to what lies between them. No checksum is mended, so whatever
// comes out must be records that went in.

import assert from "node:assert/strict";
import { WalsieveError } from "../../../src/base/errors.ts";
import { assertSameBytes, fixtureFiles } from "../../support/fixtures.ts";
import { dataView, PAGE } from "../../support/wal_format.ts";
import { filteredBothWays } from "../filtering.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce, mutated } from "../mutate.ts";
import { HARMLESS, outcomeOf } from "../outcome.ts";
import { layOut, recordsOf } from "../records.ts";

export default (() => {
  const [segment] = Object.values(fixtureFiles(17));
  const all = recordsOf(segment).slice(0, -1);
  const linksOf = (wal: Uint8Array) =>
    recordsOf(wal).map((record) => `${record.length} ${dataView(record).getBigUint64(8, true)}`);
  return async (random) => {
    const first = random.below(all.length);
    const records = all.slice(first, first + random.pick([3, 60, 400]));
    let wal = layOut(segment, records);
    const right = await filteredBothWays(wal, random) as Uint8Array;
    if (random.chance(5)) {
      const padded = layOut(segment, records, 1 + random.below(255));
      assertSameBytes(await filteredBothWays(padded, random) as Uint8Array, right);
      return HARMLESS;
    }
    do {
      const [page, other] = [0, 1].map(() => random.below(wal.length / PAGE) * PAGE);
      const header = wal.subarray(page, page + 48);
      random.pick([
        () => header.set(editedOnce(header, random)),
        () => header.set(editedOnce(header, random)),
        () => wal.copyWithin(page, other, other + random.pick([24, PAGE])),
        () => wal.fill(0, page + random.pick([0, random.below(PAGE)]), page + PAGE),
        () => wal = mutated(wal, random),
      ])();
    } while (random.chance(30));
    const result = await filteredBothWays(wal, random);
    // With no whole record, not even the first page has a header.
    if (!(result instanceof WalsieveError) && result[0] > 0) {
      const known = new Set(linksOf(right));
      assert.deepEqual(linksOf(result).filter((link) => !known.has(link)), []);
    }
    return outcomeOf(result);
  };
}) satisfies Prepare;
