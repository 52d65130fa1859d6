import assert from "node:assert/strict";
import { DigestLog } from "../../src/destinations/clickhouse/verify/digest_log.ts";

Deno.test("verify's hashes come back whole and in order after they have been spilled", () => {
  const log = new DigestLog(undefined);
  const count = 2 ** 19 + 3;
  for (let row = 0; row < count; row++) log.append([row, 2 ** 48 - 1 - row, 7, row * 65_536]);
  let seen = 0;
  log.forEach(({ key, digest, source, tid }) => {
    if (key === seen && key + digest === 2 ** 48 - 1 && source === 7 && tid === key * 65_536) {
      seen++;
    }
  });
  log.close();
  assert.deepEqual([seen, log.rows], [count, count]);
});
