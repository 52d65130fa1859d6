import assert from "node:assert/strict";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import {
  assertSameBytes,
  assertSameFiles,
  fixtureFiles,
  joined,
  MARKER,
  readFolder,
  Scratch,
  segmentsOf,
} from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { filteredFiles, runFilter } from "../support/sieve.ts";
import { assertFiltered } from "../support/waldump.ts";

/**
 * The server's user may be unable to run this checkout. So its archive_command hands each path over
 * a pair of named pipes, and this process runs the command and gives back the exit status.
 */
async function serveArchiver(cluster: Cluster, args: string[]) {
  const [requests, replies] = ["requests", "replies"].map((name) => `${cluster.folder}/${name}`);
  await run("mkfifo", ["-m", "666", requests, replies]);
  const messages: string[] = [];
  const serving = (async () => {
    for (let path; (path = (await Deno.readTextFile(requests)).trim()) !== "stop";) {
      const { code, stderr } = await walsieve(["filter", path, ...args], { cwd: cluster.data });
      messages.push(stderr);
      await run("sh", ["-c", 'echo "$0" > "$1"', String(code), replies]);
    }
  })();
  return {
    command: "cp %p ../archive/%f && echo %p > ../requests && exit $(cat ../replies)",
    messages,
    async [Symbol.asyncDispose]() {
      await run("sh", ["-c", 'echo stop > "$0"', requests]);
      await serving;
    },
  };
}

Deno.test("As an archive_command, through a backup and a promotion", async () => {
  using scratch = new Scratch();
  const [outDir, stateDir] = [scratch.path(), scratch.path()];
  const settings = { archive_mode: "on" };
  await using cluster = await Cluster.create(newestMajor, { settings });
  await using archiver = await serveArchiver(cluster, [
    "--out-dir",
    outDir,
    "--state",
    stateDir,
    "-q",
  ]);
  cluster.configure({ archive_command: archiver.command });
  const work = `
    CREATE TABLE IF NOT EXISTS doc (body text);
    INSERT INTO doc SELECT repeat('${MARKER}', 50) FROM generate_series(1, 1200);
    VACUUM FULL pg_class;
    SELECT pg_logical_emit_message(true, 'app', repeat('${MARKER}', 70000));`;
  await cluster.sql(`SELECT pg_reload_conf(); ${work}`);
  await cluster.sql("SELECT pg_backup_start('nightly', true); SELECT pg_backup_stop(true)");
  await cluster.sql(work);
  await cluster.waitFor(
    "SELECT NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready')",
  );
  await cluster.stop("immediate");
  Deno.writeTextFileSync(`${cluster.data}/standby.signal`, "");
  await cluster.start();
  await cluster.sql(`SELECT pg_promote(); ${work}`);
  await cluster.switchWal();
  // The first segment may begin with the end of a record that initdb wrote.
  assert.match(archiver.messages[0], /^$|^walsieve: warning WAL_LEADING_FRAGMENT.*\n$/);
  assert.deepEqual(archiver.messages.slice(1).filter(Boolean), []);
  const archive = readFolder(cluster.archive);
  const output = readFolder(outDir);
  await assertFiltered(joined(segmentsOf(archive)), joined(segmentsOf(output)));
  const [label, partial] = [".backup", ".partial"]
    .map((suffix) => Object.keys(archive).find((name) => name.endsWith(suffix))!);
  assertSameBytes(output[label], archive[label]);
  const unfinished = await filteredFiles(scratch, [`${cluster.archive}/${partial}`]);
  for (const name in unfinished) assertSameBytes(output[name], unfinished[name], name);
  for (const name of [label, ...Object.keys(unfinished)]) delete output[name];
  assertSameFiles(output, await filteredFiles(scratch, [cluster.archive]));
  assert("00000002.history" in output);
});

Deno.test("A call that is killed at any step can be repeated", async () => {
  using scratch = new Scratch();
  const source = fixtureFiles(newestMajor);
  const whole = await filteredFiles(scratch, [scratch.folder(source)]);
  const paths = Object.keys(source).map((name) =>
    `${scratch.folder({ [name]: source[name] })}/${name}`
  );
  // The first call makes the state, and the fourth lets go of two segments that were held back.
  for (const victim of [0, 3]) {
    let step = 0;
    for (let isKilled = true; isKilled; step++) {
      const folders = { outDir: scratch.path(), stateDir: scratch.path() };
      for (const path of paths.slice(0, victim)) await runFilter([path], folders);
      const [program, ...args] = WALSIEVE.with(-1, fromRoot("tests/support/killed_main.ts"));
      const { code, stderr } = await run(
        program,
        [
          ...args,
          "filter",
          paths[victim],
          "--out-dir",
          folders.outDir,
          "--state",
          folders.stateDir,
        ],
        { env: { KILL_AT_STEP: String(step) }, check: false },
      );
      isKilled = code === 128 + 9;
      assert(isKilled || code === 0, stderr);
      for (const [name, bytes] of Object.entries(readFolder(folders.outDir))) {
        if (!name.startsWith(".")) assertSameBytes(bytes, whole[name], name);
      }
      for (const path of paths.slice(victim)) await runFilter([path], folders);
      assertSameFiles(readFolder(folders.outDir), whole);
      assert.match(Object.keys(readFolder(folders.stateDir)).join(" "), /^cursor lock mirror-\w+$/);
      const held = readFolder(`${folders.stateDir}/held`);
      assert.deepEqual(Object.keys(held), Object.keys(segmentsOf(held)));
    }
    assert(step > 2);
  }
});
