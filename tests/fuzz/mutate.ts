// Mutations of bytes and of JSON. They favour what parsers get wrong: lengths, counts and offsets.

import { concat } from "../../src/base/bytes.ts";
import { noise } from "../support/compression.ts";
import type { Random } from "../support/random.ts";
import { dataView } from "../support/wal_format.ts";

const EDGES = [0, 1, 2, 3, 4, 8, 0x7f, 0x80, 0xff, 0x7fff, 0x8000, 0xffff, 8192, 10_000, 16_384]
  .concat([28, 30, 31, 32].flatMap((power) => [2 ** power - 1, 2 ** power]));

/** A copy of the same length with one edit. Headers come first, so the start is edited most. */
export function editedOnce(original: Uint8Array, random: Random) {
  const bytes = original.slice();
  if (bytes.length === 0) return bytes;
  const at = random.below(Math.min(bytes.length, random.pick([16, 160, Infinity, Infinity])));
  const width = random.pick([1, 1, 2, 4, 4]);
  const start = random.chance(80) ? at - at % width : at;
  const field = new Uint8Array(4);
  field.set(bytes.subarray(start, start + width));
  const value = dataView(field).getUint32(0, true);
  const write = (value: number) => {
    dataView(field).setUint32(0, value, true);
    bytes.set(field.subarray(0, Math.min(width, bytes.length - start)), start);
  };
  const from = random.below(bytes.length);
  random.pick([
    () => write(value ^ 1 << random.below(8 * width)),
    () => write(value + random.pick([-8, -4, -2, -1, 1, 2, 4, 8])),
    () => write(random.pick(EDGES)),
    () => write(random.pick([bytes.length, bytes.length - at, -at, -value, random.below(2 ** 32)])),
    () => bytes.copyWithin(start, from - from % width, from + random.pick([width, 16])),
    () => bytes.fill(random.pick([0, 0xff]), at, at + 1 + random.below(12)),
  ])();
  return bytes;
}

/** A copy with a few edits, which may change its length. */
export function mutated(bytes: Uint8Array, random: Random) {
  do {
    const at = random.below(bytes.length + 1);
    const [head, tail] = [bytes.subarray(0, at), bytes.subarray(at)];
    bytes = random.chance(80) ? editedOnce(bytes, random) : concat(
      random.pick([
        () => [head],
        () => [head, tail.subarray(1 + random.below(8))],
        () => [head, noise(random, 1 + random.below(8)), tail],
        () => [head, tail.subarray(0, random.below(64)), tail],
      ])(),
    );
  } while (random.chance(35));
  return bytes;
}

// deno-fmt-ignore
const ODD_VALUES = [
  null, true, false, 0, 1, -1, 1.5, 2 ** 32, 1e300, "", "0", "-1", "x", "0/0", "FFFFFFFF/FFFFFFFF",
  "9".repeat(30), [], [[]], [null], [0, 0], {}, { toString: 0 }, { length: 2 ** 32 - 1 },
];

/** A copy in which one part, at any depth, is missing, repeated or something else. */
export function mutatedJson(value: unknown, random: Random): unknown {
  if (typeof value === "number" && random.chance(40)) return value + random.pick([-1, 1, 256]);
  if (typeof value === "string" && random.chance(40)) {
    return new TextDecoder().decode(mutated(new TextEncoder().encode(value), random));
  }
  const entries = value && typeof value === "object" ? Object.entries(value) : [];
  if (entries.length === 0 || random.chance(8)) return random.pick(ODD_VALUES);
  const at = random.below(entries.length);
  const [key, part] = entries[at];
  if (random.chance(12)) entries.splice(at, 1);
  else if (Array.isArray(value) && random.chance(15)) entries.push(entries[at]);
  else entries[at] = [key, mutatedJson(part, random)];
  return Array.isArray(value) ? entries.map(([, part]) => part) : Object.fromEntries(entries);
}

/** Mostly valid JSON of another shape, and now and then no JSON at all. */
export function mutatedJsonText(text: Uint8Array, random: Random) {
  if (random.chance(10)) return mutated(text, random);
  const value = mutatedJson(JSON.parse(new TextDecoder().decode(text)), random);
  return new TextEncoder().encode(JSON.stringify(value));
}

/** The same JSON with other spacing, and with a member that a later version might add. */
export function respelledJson(text: Uint8Array, random: Random) {
  const value = { later: random.pick(ODD_VALUES), ...JSON.parse(new TextDecoder().decode(text)) };
  return new TextEncoder().encode(JSON.stringify(value, null, random.below(3)));
}
