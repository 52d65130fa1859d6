import assert from "node:assert/strict";
import { ByteWriter, MAX_WRITER_BYTES } from "../../src/base/byte_writer.ts";

Deno.test("a writer keeps what it holds as it grows", () => {
  const source = Uint8Array.from({ length: 400 }, (_, index) => index);
  const out = new ByteWriter(0);
  const expected = [];
  for (let length = 0; length < 300; length++) {
    out.copy(source, new DataView(source.buffer), length % 5, length % 5 + length);
    out.byte(7);
    out.ascii("ab");
    expected.push(...source.subarray(length % 5, length % 5 + length), 7, 0x61, 0x62);
  }
  assert.deepEqual(out.written(), Uint8Array.from(expected));
});

Deno.test("a writer refuses to pass its limit, before it allocates", () => {
  const out = new ByteWriter(8);
  out.byte(1);
  assert.throws(() => out.reserve(MAX_WRITER_BYTES), { message: /too large/ });
  assert.equal(out.bytes.length, 8);
});
