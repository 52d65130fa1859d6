import assert from "node:assert/strict";
import { WalsieveError } from "../../src/base/errors.ts";
import { Classifier } from "../../src/classify/classifier.ts";
import { Rewriter } from "../../src/sieve/rewriter.ts";
import { concat } from "../../src/base/bytes.ts";
import { Kernel } from "../../src/wal/kernel/kernel.ts";
import { assertSameBytes } from "../support/fixtures.ts";
import type { Random } from "../support/random.ts";
import { sieve } from "../support/sieve.ts";
import { PAGE } from "../support/wal_format.ts";
import { attempt, refusal } from "./outcome.ts";
import { batchesOf } from "./records.ts";

/** Holds a batch, and makes it too large for any kernel. */
const oversized = new Uint8Array(new Kernel().data.length + 8);

function filteredWithoutKernel(wal: Uint8Array) {
  const [classifier, rewriter] = [new Classifier(), new Rewriter()];
  return concat(Array.from(batchesOf(wal, PAGE - 8), (batch) => {
    oversized.set(batch.data);
    return rewriter.rewrite(classifier.classify({ ...batch, data: oversized })).slice();
  }));
}

/** What a `FilterStream` gives. TypeScript alone must give the same bytes, or refuse too. */
export async function filteredBothWays(wal: Uint8Array, random: Random) {
  const quick = await sieve(wal, [random.below(wal.length)], { allowPartial: true })
    .then(({ output }) => output, refusal);
  const plain = attempt(() => filteredWithoutKernel(wal));
  if (quick instanceof WalsieveError || plain instanceof WalsieveError) {
    assert.equal(quick.constructor, plain.constructor, "Only one of the two paths refuses it");
  } else assertSameBytes(quick, plain);
  return quick;
}
