import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { buildModule } from "../../src/destinations/shadow/module/build.ts";
import { readModule } from "../../src/destinations/shadow/module/module_file.ts";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { assertSameBytes, readFolder, Scratch } from "../support/fixtures.ts";
import { newestMajor as major, testOnEachMajor } from "../support/majors.ts";
import { faultOf } from "../support/sieve.ts";
import { buildTools, builtModule } from "./module_support.ts";

const SOURCE = fromRoot("src/destinations/shadow/module/walsieve.c");
const otherMajor = major === 15 ? 16 : 15;

/** Runs `walsieve module` in a process of its own, which can have its own environment. */
function moduleCommand(args: string[], env: Record<string, string> = {}, cwd?: string) {
  const script = `
    import { moduleCommand } from ${JSON.stringify(import.meta.resolve("../../cli/module.ts"))};
    await moduleCommand().parseAsync(Deno.args, { from: "user" });`;
  const options = ["run", "-A", "--no-check", "--config", fromRoot("deno.json")];
  return run(Deno.execPath(), [...options, "-", ...args], { input: script, env, cwd });
}

/** A folder with a program that prints these lines and exits with this status. */
function standIn(scratch: Scratch, name: string, lines: string[], status = 0) {
  const folder = scratch.folder();
  const script = `#!/bin/sh\ncat >&${status ? 2 : 1} <<END\n${
    lines.join("\n")
  }\nEND\nexit ${status}\n`;
  Deno.writeTextFileSync(`${folder}/${name}`, script, { mode: 0o755 });
  return folder;
}

Deno.test("`module source` prints walsieve.c", async () => {
  assert.equal((await moduleCommand(["source"])).stdout, Deno.readTextFileSync(SOURCE));
});

testOnEachMajor("A built module is accepted for its major", async (major) => {
  const path = await builtModule(major);
  assertSameBytes(await readModule(path, major), Deno.readFileSync(path));
});

Deno.test("`module build` puts the module in the default place or at --out", async () => {
  using scratch = new Scratch();
  const { pgBin, compiler } = await buildTools(major);
  const env = { XDG_DATA_HOME: `${scratch.root}/my data`, CC: compiler };
  const path = `${scratch.root}/my data/walsieve/module-${major}.so`;
  const { stderr } = await moduleCommand(["build", "--pg-bin", pgBin], env);
  assert(stderr.includes(`PostgreSQL ${major} at ${path}\n`), stderr);
  await readModule(path, major);

  const cwd = scratch.folder({ "m.so": Deno.readFileSync(path) });
  Deno.symlinkSync(pgBin, `${cwd}/bin`);
  await moduleCommand(
    ["build", "--pg-bin", "bin", "--major", `${major}`, "--out", "m.so"],
    env,
    cwd,
  );
  await readModule(`${cwd}/m.so`, major);
  assert.deepEqual(Object.keys(readFolder(cwd)), ["m.so"]);
});

Deno.test("readModule refuses all but the right module, and says how to build that", async () => {
  using scratch = new Scratch();
  const built = await builtModule(major);
  const refusal = (path: string, wanted = major, pgBin?: string) =>
    faultOf(readModule(path, wanted, pgBin), "TOAST_MODULE");

  assert.equal(
    (await refusal(`${scratch.root}/it's.so`, 17, "/opt/pg 17/bin")).remedy,
    "Run `walsieve module build --major 17 --pg-bin '/opt/pg 17/bin' " +
      `--out '${scratch.root}/it'\\''s.so'\``,
  );
  assert.match((await refusal(built, otherMajor)).message, RegExp(`one for PostgreSQL ${major}$`));

  const text = Buffer.from(Deno.readFileSync(built)).toString("latin1");
  const folder = scratch.folder({
    older: Buffer.from(text.replace(/protocol=\d/, "protocol=0"), "latin1"),
    unmarked: Buffer.from(text.replace("walsieve-module ", "another-library "), "latin1"),
    headless: Buffer.from(text.slice(4), "latin1"),
    empty: new Uint8Array(),
  });
  assert.match((await refusal(`${folder}/older`)).message, /protocol version \d+, found 0/);
  for (
    const path of [`${folder}/unmarked`, `${folder}/headless`, `${folder}/empty`, folder, SOURCE]
  ) {
    assert.match((await refusal(path)).message, /found something else/);
  }
});

Deno.test("A build that fails says what is missing, and leaves the file as it was", async () => {
  using scratch = new Scratch();
  const tools = await buildTools(major);
  const earlier = Deno.readFileSync(await builtModule(major));
  const folder = scratch.folder({ "m.so": earlier, notes: Uint8Array.of(1) });
  const assertFails = async (options: Parameters<typeof buildModule>[0], pattern: RegExp) => {
    const work = buildModule({ ...tools, out: `${folder}/m.so`, ...options });
    const { message, remedy } = await faultOf(work, "TOAST_MODULE");
    assert.match(`${message}. ${remedy}`, pattern);
  };
  const pgConfig = (version: string) =>
    standIn(scratch, "pg_config", [`PostgreSQL ${version}`, folder, folder, ""]);

  await assertFails({ compiler: "no-such-compiler" }, /needs a C compiler.*gcc/);
  await assertFails({ compiler: `${standIn(scratch, "cc", ["no stdio.h"], 1)}/cc` }, /no stdio\.h/);
  await assertFails({ compiler: `${standIn(scratch, "cc", [])}/cc` }, /wrote none/);
  await assertFails({ pgBin: pgConfig("16.3") }, /postgresql-server-dev-16.*postgresql16-devel/);
  await assertFails({ pgBin: folder, major: 17 }, /expected pg_config in.*server-dev-17/);
  await assertFails({ pgBin: pgConfig("14.9") }, /15 to 19, found PostgreSQL 14\.9/);
  await assertFails({ major: 14 }, /15 to 19, found 14/);
  await assertFails({ major: otherMajor }, RegExp(`found PostgreSQL ${major}`));
  await assertFails({ out: `${folder}/notes` }, /found something else/);
  assert.deepEqual(readFolder(folder), { "m.so": earlier, notes: Uint8Array.of(1) });
});
