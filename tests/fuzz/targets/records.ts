// Damaged records of every major, with their checksums mended, through the filter with no catalog.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { WalsieveError } from "../../../src/base/errors.ts";
import { ALL_MAJORS } from "../../../tools/postgres/install.ts";
import { fixtureFiles, joined } from "../../support/fixtures.ts";
import { filteredBothWays } from "../filtering.ts";
import type { Prepare } from "../harness.ts";
import { outcomeOf } from "../outcome.ts";
import { layOut, mutatedRecord, pickerByKind, recordsOf, samplesOf } from "../records.ts";

const TABLESPACE = 5;

function assertKeptOrBlank(input: Uint8Array, output: Uint8Array) {
  assert.equal(output.length, input.length);
  if (Buffer.compare(input, output) === 0 || input[17] === TABLESPACE) return;
  assert.deepEqual([output[16], output[17]], [0x20, 0]);
  assert(output.subarray(29).every((byte) => byte === 0), "A NOOP holds data");
}

export default (() => {
  const corpora = ALL_MAJORS.map((major) => {
    const wal = joined(fixtureFiles(major));
    // All must fit in one segment.
    const samples = samplesOf(wal).filter(({ bytes }) => bytes.length < 50_000);
    const pick = pickerByKind(
      samples,
      ({ rmid, info, blocks: [block] }) => `${rmid} ${info} ${!block?.page}`,
    );
    return { wal, samples, pick };
  });
  return async (random) => {
    const { wal: model, samples, pick } = random.pick(corpora);
    const victim = pick(random);
    const at = samples.indexOf(victim);
    const near = samples.slice(Math.max(0, at - random.pick([3, 100])), at + random.pick([3, 100]));
    const other = random.chance(50) ? pick(random) : random.pick(near);
    const wal = layOut(
      model,
      near.map((each) => each === victim ? mutatedRecord(victim, other, random) : each.bytes),
    );
    const result = await filteredBothWays(wal, random);
    if (!(result instanceof WalsieveError)) {
      const [inputs, outputs] = [wal, result].map(recordsOf);
      assert.equal(outputs.length, inputs.length);
      inputs.forEach((input, index) => assertKeptOrBlank(input, outputs[index]));
    }
    return outcomeOf(result);
  };
}) satisfies Prepare;
