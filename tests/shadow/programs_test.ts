import assert from "node:assert/strict";
import { checkAccount, findAccount, findPrograms } from "../../src/destinations/shadow/programs.ts";
import { ensurePostgres } from "../../tools/postgres/install.ts";
import { refuses } from "../pg/support.ts";
import { newestMajor } from "../support/majors.ts";
import { account, stateFolder } from "./support.ts";

const bin = await ensurePostgres(newestMajor);

Deno.test("--pg-bin must hold the source's major", async () => {
  assert.equal((await findPrograms(newestMajor, bin)).bin, Deno.realPathSync(bin));
  const mismatch = new RegExp(`expected PostgreSQL 99 in .*found ${newestMajor}\\..*--pg-bin`, "s");
  await refuses(findPrograms(99, bin), "SHADOW_SETUP", mismatch);
  await refuses(findPrograms(newestMajor, "/nonexistent"), "SHADOW_SETUP", /no program named/);
});

Deno.test("without --pg-bin, PATH and then pg_config are asked", async () => {
  using state = stateFolder();
  const script = (path: string, text: string) => {
    Deno.mkdirSync(`${state.path}/${path.split("/")[0]}`, { recursive: true });
    Deno.writeTextFileSync(`${state.path}/${path}`, `#!/bin/sh\necho '${text}'\n`, { mode: 0o755 });
  };
  script("a/postgres", "postgres (PostgreSQL) 97.1 (Debian)");
  script("a/pg_config", `${state.path}/b`);
  script("b/postgres", "postgres (PostgreSQL) 98beta1");
  // The environment belongs to the whole process, which the other test files share.
  const { get } = Deno.env;
  Deno.env.get = (name) => name === "PATH" ? `${state.path}/a` : get(name);
  try {
    assert.equal((await findPrograms(97)).major, 97);
    assert.equal((await findPrograms(98)).major, 98);
    await refuses(findPrograms(99), "SHADOW_SETUP", /found 97.1 in .*, 98beta1 in/);
  } finally {
    Deno.env.get = get;
  }
});

Deno.test("only root needs an account, which must be able to run the shadow", async () => {
  using state = stateFolder();
  const programs = await findPrograms(newestMajor, bin);
  await checkAccount(account, programs, state.path);
  if (Deno.uid() !== 0) return assert.equal(await findAccount("root"), undefined);

  assert.equal(account?.uid, 65534);
  await refuses(findAccount("root"), "SHADOW_SETUP", /found that it is root/);
  await refuses(findAccount("--help"), "SHADOW_SETUP", /found none.*--pg-user/s);
  Deno.mkdirSync(`${state.path}/closed/state`, { recursive: true });
  Deno.chmodSync(`${state.path}/closed`, 0o700);
  const unreachable = checkAccount(account, programs, `${state.path}/closed/state`);
  await refuses(unreachable, "SHADOW_SETUP", /may not enter \S+\/closed\n/);
  const postgres = `${state.path}/closed/postgres`;
  Deno.symlinkSync(programs.postgres, postgres);
  const hidden = checkAccount(account, { ...programs, postgres }, state.path);
  await refuses(hidden, "SHADOW_SETUP", /nobody cannot run/);
});
