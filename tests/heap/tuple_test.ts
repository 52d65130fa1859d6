// Tuples from real pages are read in tests/values. These are the forms that no page holds.

import assert from "node:assert/strict";
import {
  ABSENT,
  AttributeLocator,
  COMPRESSED,
  EXTERNAL,
  NULL,
  PLAIN,
} from "../../src/heap/tuple.ts";

const INT2 = { length: 2, alignment: 2 };
const INT8 = { length: 8, alignment: 8 };
const TEXT = { length: -1, alignment: 4 };
const CSTRING = { length: -2, alignment: 1 };
const LAYOUT = [INT2, TEXT, INT8, TEXT, TEXT, CSTRING, INT8, INT2];

/** Seven attributes, of which the third is NULL, with the header cut as in a WAL record. */
const TUPLE = Uint8Array.fromHex(
  [
    "0700 0100 18 7b",
    "3412",
    "076869",
    "000000 26000000 0102030405",
    `0112 ${"aa".repeat(16)}`,
    "7800",
    "000000 1122334455667788",
  ].join("").replaceAll(" ", ""),
);

Deno.test("attributes are found at any offset in the buffer", () => {
  const locator = new AttributeLocator(LAYOUT);
  for (let offset = 0; offset < 8; offset++) {
    const bytes = new Uint8Array(offset + TUPLE.length);
    bytes.set(TUPLE, offset);
    locator.locate(bytes, offset, bytes.length);
    const { states, starts, ends } = locator;
    assert.deepEqual([...states], [PLAIN, PLAIN, NULL, COMPRESSED, EXTERNAL, PLAIN, PLAIN, ABSENT]);
    assert.deepEqual(
      [0, 1, 3, 4, 5, 6].map((index) => bytes.subarray(starts[index], ends[index]).toHex()),
      ["3412", "6869", "0102030405", "aa".repeat(16), "78", "1122334455667788"],
    );
  }
});

Deno.test("a tuple that is cut short, or longer than its attributes, is refused", () => {
  const locator = new AttributeLocator(LAYOUT);
  const bytes = Uint8Array.of(...TUPLE, 0);
  for (let end = 0; end <= bytes.length; end++) {
    if (end === TUPLE.length) continue;
    assert.throws(() => locator.locate(bytes, 0, end), { code: "VALUE_CORRUPT" });
  }
});

Deno.test("a tuple with more attributes than its layout is refused", () => {
  const layout = LAYOUT.slice(0, 2);
  assert.throws(() => new AttributeLocator(layout).locate(TUPLE, 0, TUPLE.length), {
    message: /at most 2 attributes, found 7/,
  });
});
