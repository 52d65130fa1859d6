import assert from "node:assert/strict";
import { run } from "../tools/process.ts";
import { assertSameBytes, fixtureFiles, joined, Scratch } from "./support/fixtures.ts";
import { newestMajor } from "./support/majors.ts";
import { serveProject } from "./support/project_server.ts";
import { sieve } from "./support/sieve.ts";

Deno.test("mod.ts works from a URL, with no permissions", async () => {
  await using server = serveProject();
  const { host } = server;
  const wal = joined(fixtureFiles(newestMajor));
  const { output } = await sieve(wal);
  using scratch = new Scratch();
  for (
    const pipeline of [
      ["FilterStream"],
      ["WalkStream", "ClassifyStream", "RewriteStream"],
    ]
  ) {
    const script = `
      import { ${pipeline} } from "http://${host}/mod.ts";
      await [${pipeline}].reduce((from, Stage) => from.pipeThrough(new Stage()), Deno.stdin.readable)
        .pipeTo(Deno.stdout.writable);`;
    const cwd = scratch.folder({ "main.js": new TextEncoder().encode(script) });
    const flags = ["--quiet", "--no-prompt", `--allow-import=${host}`, `--reload=http://${host}`];
    const result = await run(Deno.execPath(), ["run", ...flags, "main.js"], { cwd, input: wal });
    assertSameBytes(result.bytes, output);
    assert.equal(result.stderr, "");
  }
});
