// Values that a real server compressed or moved out of line are read in tests/values.

import assert from "node:assert/strict";
import { inflateDatum, readToastPointer, varlenaEnd } from "../../src/heap/varlena.ts";

const CORRUPT = { code: "VALUE_CORRUPT" };
const words = (...values: number[]) => new Uint8Array(Uint32Array.from(values).buffer);

function inflate(method: number, rawBytes: number, stored: number[]) {
  const bytes = Uint8Array.of(...words(method << 30 | rawBytes), ...stored);
  return inflateDatum(bytes, 0, bytes.length);
}

Deno.test("a compressed value must yield exactly its raw size", () => {
  for (const [method, stored] of [[0x00, 7, 8], [0x20, 7, 8]].entries()) {
    assert.deepEqual(inflate(method, 2, stored), Uint8Array.of(7, 8));
    assert.throws(() => inflate(method, 3, stored), CORRUPT);
  }
});

Deno.test("an impossible raw size, method or header is refused before allocating", () => {
  for (const method of [0, 1]) {
    assert.throws(() => inflate(method, 0x3fffffff, [0, 7]), { message: /at most \d{3} bytes/ });
  }
  assert.throws(() => inflate(2, 1, [0, 7]), { message: /method 2/ });
  assert.throws(() => inflateDatum(words(0), 0, 3), CORRUPT);
});

Deno.test("a TOAST pointer is read, unless its sizes are impossible", () => {
  assert.deepEqual(readToastPointer(words(5004, 1 << 30 | 3000, 0xfffffffe, 16385), 0), {
    rawBytes: 5000,
    storedBytes: 3000,
    compressed: true,
    valueId: 0xfffffffe,
    relationId: 16385,
  });
  for (const raw of [0, 3003, 2 ** 30]) {
    assert.throws(() => readToastPointer(words(raw, 3000, 1, 1), 0), CORRUPT);
  }
});

Deno.test("a header that is too short, too long or points into memory is refused", () => {
  for (const header of [3 << 2, 21 << 2, 21 << 1 | 1, 0x0101]) {
    assert.throws(() => varlenaEnd(words(header, 0, 0, 0, 0), 0, 20), CORRUPT);
  }
});
