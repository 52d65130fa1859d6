import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { dirname } from "node:path";
import manifest from "../deno.json" with { type: "json" };
import { run } from "../tools/process.ts";
import { fromRoot } from "../tools/root.ts";
import { Scratch } from "./support/fixtures.ts";

Deno.test("installed from a git URL, it runs anywhere and completes its own words", async () => {
  using scratch = new Scratch();
  const [origin, home] = [scratch.folder({}), scratch.folder({})];
  for (const name of ["deno.json", "deno.lock", "mod.ts", "cli", "src"]) {
    cpSync(fromRoot(name), `${origin}/${name}`, { recursive: true });
  }
  const PATH = `${home}/bin:${dirname(Deno.execPath())}:${Deno.env.get("PATH")}`;
  const env = { PATH, DENO_INSTALL_ROOT: home, ORIGIN: origin, DEMO: fromRoot("fixtures/demo") };
  const bash = async (script: string) =>
    (await run("bash", ["-ec", script], { cwd: home, env })).stdout;
  await bash(
    `cd "$ORIGIN"; git init -q; git add .; git -c user.name=t -c user.email=t commit -qm t`,
  );
  await bash(`git clone -q "file://$ORIGIN" walsieve; cd walsieve; deno task install`);

  assert.equal(await bash("walsieve --version"), `${manifest.version}\n`);
  assert.match(
    await bash(`walsieve changes "$DEMO/shop.wal.gz" --catalog "$DEMO/shop.snapshot"`),
    /\tname\tHarbour Café\t/,
  );
  const complete = (line: string) =>
    bash(`source <(walsieve completions bash); COMP_WORDS=(walsieve ${line})
      COMP_CWORD=$((\${#COMP_WORDS[@]} - 1)); _walsieve; echo -n "\${COMPREPLY[*]}"`);
  assert.equal(await complete("st"), "stream status");
  assert.equal(await complete("comp"), "completions");
  assert.equal(await complete("module ''"), "build source help");
  assert.equal(await complete("changes /archive --start"), "--startpos --start-time");
  assert.equal(await complete("changes --format ''"), "deltaflood json wal2json");
  assert.equal(await complete("changes --catalog ''"), "");
});
