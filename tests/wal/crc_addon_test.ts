import assert from "node:assert/strict";
import { loadCrcAddon } from "../../src/wal/crc_addon.ts";
import { run } from "../../tools/process.ts";

const CHECK_VALUE = 0xe3069283;

Deno.test("the addon computes CRC-32C, whole or in pieces", async () => {
  const crc = (await loadCrcAddon())!;
  const digits = new TextEncoder().encode("123456789");
  assert.equal(crc(digits), CHECK_VALUE);
  assert.equal(crc(digits.subarray(4), crc(digits.subarray(0, 4))), CHECK_VALUE);
});

Deno.test("the addon is quietly absent without the permissions that its loader needs", async () => {
  const input = `
    import { loadCrcAddon } from "${import.meta.resolve("../../src/wal/crc_addon.ts")}";
    console.log(typeof await loadCrcAddon());`;
  const needed = ["--allow-ffi", "--allow-env", "--allow-read", "--allow-sys"];
  for (const flags of [[], needed.slice(0, 1), needed]) {
    const expected = flags === needed ? "function" : "undefined";
    const { stdout, stderr } = await run(Deno.execPath(), ["run", "-q", ...flags, "-"], { input });
    assert.deepEqual([stdout.trim(), stderr], [expected, ""]);
  }
});
