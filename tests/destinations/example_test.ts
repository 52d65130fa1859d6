import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { WALSIEVE } from "../support/cli.ts";
import { Scratch } from "../support/fixtures.ts";
import { read } from "../support/sources.ts";

Deno.test("the destination in docs/internals/architecture.md needs one folder and the registry", async () => {
  using scratch = new Scratch();
  const cwd = scratch.folder({});
  for (const name of ["src", "cli", "deno.json", "deno.lock"]) {
    cpSync(fromRoot(name), `${cwd}/${name}`, { recursive: true });
  }
  const [, path, code] = /```ts\n\/\/ (\S+)\n([^]*?)```/.exec(
    read("docs/internals/architecture.md"),
  )!;
  Deno.mkdirSync(`${cwd}/src/destinations/count`);
  Deno.writeTextFileSync(`${cwd}/${path}`, code);
  const registry = read("src/destinations/registry.ts").replace("\n];", "\n  count,\n];");
  Deno.writeTextFileSync(
    `${cwd}/src/destinations/registry.ts`,
    `import { count } from "./count/plugin.ts";\n${registry}`,
  );
  await run(Deno.execPath(), ["check", path], { cwd });
  const [deno, ...args] = WALSIEVE.with(-1, "cli/main.ts");
  const demo = fromRoot("fixtures/demo/shop");
  args.push("changes", `${demo}.wal.gz`, "--catalog", `${demo}.snapshot`);
  const { stdout } = await run(deno, args, { cwd });
  const { stderr } = await run(deno, [...args, "--count", "total"], { cwd });
  assert.equal(Deno.readTextFileSync(`${cwd}/total`), `${stdout.split("\n").length - 1}\n`);
  assert.doesNotMatch(stderr, /warning/);
});
