import assert from "node:assert/strict";
import { writeImportMap } from "../../tools/compile/bundle.ts";
import { deno1Overrides } from "../../tools/compile/deno1/build.ts";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { Scratch } from "../support/fixtures.ts";

Deno.test("the zstd and brotli decoders for Deno 1 pass the tests of the usual ones", async () => {
  using scratch = new Scratch();
  const map = `${scratch.root}/map.json`;
  await writeImportMap(map, deno1Overrides());
  const { stdout } = await run(Deno.execPath(), [
    ...["test", "-A", "--no-check", "--import-map", map, "--filter", "/[zZ]st|br:|variant/"],
    fromRoot("tests/archive/read_input_test.ts"),
    fromRoot("tests/wal/decompress_test.ts"),
  ], { env: { NO_COLOR: "1" } });
  assert.match(stdout, /ok \| 1\d passed/);
});
