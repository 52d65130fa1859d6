import assert from "node:assert/strict";
import { RowBinaryWriter } from "../../src/destinations/clickhouse/row_binary.ts";
import { textReader } from "../../src/values/typed/reader.ts";
import { viewOf } from "../../src/base/bytes.ts";

Deno.test("a number has the same bits on both sides of what a double holds", () => {
  const edges = [0n, 31n, 32n, 52n, 53n, 54n, 63n, 64n, 96n, 125n].map((bits) => 1n << bits);
  const numbers = edges.flatMap((edge) => [edge - 1n, edge, edge + 1n]).flatMap((n) => [n, -n]);
  for (const [precision, width] of [[9, 4], [18, 8], [38, 16], [76, 32]]) {
    for (const number of numbers) {
      const [text, writer] = [new TextEncoder().encode(`${number}`), new RowBinaryWriter()];
      const { out } = writer;
      const read = textReader({ kind: "decimal", precision, scale: 0 }, writer);
      const fits = read(text, viewOf(text), 0, text.length);
      assert.equal(fits, `${number}`.replace("-", "").length <= precision);
      if (!fits) continue;
      const bits = out.written().reduceRight((sum, byte) => sum << 8n | BigInt(byte), 0n);
      assert.deepEqual([out.length, BigInt.asIntN(8 * width, bits)], [width, number]);
    }
  }
});
