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

Deno.test("the addon needs --allow-ffi, and is quietly absent without it", async () => {
  const input = `
    import { loadCrcAddon } from "${import.meta.resolve("../../src/wal/crc_addon.ts")}";
    console.log(typeof await loadCrcAddon());`;
  for (const [flags, expected] of [[[], "undefined"], [["--allow-ffi"], "function"]] as const) {
    const { stdout, stderr } = await run(Deno.execPath(), ["run", "-q", ...flags, "-"], { input });
    assert.deepEqual([stdout.trim(), stderr], [expected, ""]);
  }
});
