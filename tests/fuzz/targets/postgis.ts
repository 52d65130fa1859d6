// PostGIS's stored form, with damaged flags, types and counts. The text must be hex, must not depend on
// the bytes round the value, and must stay in proportion to its size.

import assert from "node:assert/strict";
import { concat } from "../../../src/base/bytes.ts";
import { printGeometry } from "../../../src/values/postgis.ts";
import { noise } from "../../support/compression.ts";
import type { Random } from "../../support/random.ts";
import { latin1, print } from "../../values/stored_values.ts";
import type { Prepare } from "../harness.ts";
import { mutated } from "../mutate.ts";
import { attempt, outcomeOf } from "../outcome.ts";

const PRINTER = { print: printGeometry, plain: true };
const [POINT, POLYGON] = [1, 3];
const LISTS_OF_POINTS = [POINT, 2, 8, 14];
/** An empty point of four dimensions takes 8 bytes, and 74 characters. */
const MAX_EXPANSION = 10;

const words = (...values: number[]) => new Uint8Array(Uint32Array.from(values).buffer);

function geometry(random: Random, pointBytes: number, depth: number): Uint8Array[] {
  const type = 1 + random.below(15);
  const count = random.below(type === POINT ? 2 : depth > 3 ? 1 : 4);
  const head = words(type, count);
  if (LISTS_OF_POINTS.includes(type)) return [head, noise(random, count * pointBytes)];
  if (type === POLYGON) {
    const sizes = new Array(count + count % 2).fill(4);
    return [head, words(...sizes), noise(random, 4 * count * pointBytes)];
  }
  const members = Array.from({ length: count }, () => geometry(random, pointBytes, depth + 1));
  return [head, ...members.flat()];
}

export default (() => {
  // Nesting takes no stack.
  const nested = new Uint32Array(1 + 2 * 500_000).map((_, index) => index % 2 === 1 ? 7 : 1);
  nested[nested.length - 1] = 0;
  assert(print(PRINTER, new Uint8Array(nested.buffer)).length > 0);

  return (random) => {
    const [hasZ, hasM, hasBox] = [0, 1, 2].map(() => random.below(2));
    const dimensions = 2 + hasZ + hasM;
    const sound = concat([
      Uint8Array.of(0, random.below(256), 0, hasZ | hasM << 1 | hasBox << 2 | 0x40),
      noise(random, hasBox * 8 * dimensions),
      ...geometry(random, 8 * dimensions, 0),
    ]);
    print(PRINTER, sound);
    const payload = mutated(sound, random);
    const [first, second] = [0x00, 0xff].map((filler) =>
      attempt(() => latin1(print(PRINTER, payload, filler)))
    );
    assert.equal(`${first}`, `${second}`, payload.toHex());
    if (typeof first === "string") {
      assert.match(first, /^01([0-9A-F]{2})+$/, payload.toHex());
      assert(first.length <= MAX_EXPANSION * payload.length, payload.toHex());
    }
    return outcomeOf(first);
  };
}) satisfies Prepare;
