// Every command with `--restore-command`. The judge is the same command on the archive's folder.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { follow } from "../../mod.ts";
import { namesIn } from "../../src/fs/files.ts";
import { ensureBackupTool } from "../../tools/backup_tools.ts";
import { until } from "../../tools/poll.ts";
import { run } from "../../tools/process.ts";
import { RUNS_ALL } from "../../tools/rotation.ts";
import { idsIn, Running } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";
import { holdsText, readFolder, Scratch, segmentsOf } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";

const insert = (id: number) => `INSERT INTO t VALUES (${id}, 'row ${id}');`;

async function outputOf(args: string[]) {
  return (await walsieve(args, { check: true })).stdout;
}

async function fails(args: string[], expected: RegExp) {
  const { code, stderr, stdout } = await walsieve(args);
  assert.match(stderr, expected);
  assert.equal(code, 1);
  return stdout;
}

testOnOneMajor(1, "A restore command stands for an archive", async (major, test) => {
  using scratch = new Scratch();
  await using source = await Source.create(major, { settings: { wal_level: "replica" } });
  const { cluster, snapshot } = source;
  const { archive } = cluster;
  const commit = async (script: string) => {
    await source.sql(script);
    return await cluster.switchWal();
  };
  await commit("CREATE TABLE t (id int PRIMARY KEY, body text); CHECKPOINT");
  await commit(insert(1));
  await using backup = await cluster.backup(["-X", "none"]);
  const afterTwo = await commit(insert(2));
  await source.takeSnapshot();
  // Its old row comes from a page whose image is before the snapshot.
  await commit("UPDATE t SET body = 'changed' WHERE id = 2");
  for (const id of [3, 4, 5]) await commit(insert(id));
  const files = segmentsOf(readFolder(archive));
  const names = Object.keys(files).sort();
  const ofFour = names.at(-2)!;
  const cp = ["--restore-command", `cp ${archive}/%f %p`];
  const changes = ["changes", "--catalog", snapshot, "--old-rows"];
  const expected = await outputOf([...changes, archive]);
  assert.match(expected, /row 2/);

  await test.step("in the commands that read files", async () => {
    assert.equal(await outputOf([...changes, ...cp]), expected);
    for (
      const args of [
        ["changes", "--catalog", backup.data],
        ["transactions", "--catalog", snapshot, "--json"],
        ["undo", "--catalog", snapshot, "--startpos", afterTwo, "--format", "json"],
      ]
    ) {
      const [ours, theirs] = await Promise.all(
        [cp, [archive]].map((wal) => outputOf([...args, ...wal])),
      );
      assert.match(theirs, /row [25]|"xid"/);
      assert.equal(ours, theirs, args[0]);
    }
  });

  await test.step("a failure short of the start or the target shows what it said", async () => {
    const failing = (pattern: string) => [
      ...changes,
      "--restore-command",
      `case %f in ${pattern}) echo access denied >&2; exit 1;; esac; cp ${archive}/%f %p`,
    ];
    const said = (name: string) => new RegExp(`error .*did not give ${name}.*access denied`);
    assert.equal(await fails(failing("*"), said("")), "");
    assert.deepEqual(idsIn(await fails(failing(ofFour), said(ofFour))).at(-1), 3);
    const early = [...failing(names.slice(-2).join("|")), "--endpos", "FF/0"];
    assert.deepEqual(idsIn(await fails(early, said(ofFour))).at(-1), 3);
    const short = `cp ${archive}/%f %p && if [ %f = ${
      names.at(-1)
    } ]; then truncate -s 8192 %p; fi`;
    await fails([...changes, "--restore-command", short], /WAL_TRUNCATED.* 1048576 bytes/);
  });

  await test.step("as a stream's archive, from a file with a secret, through an outage", async () => {
    const folder = scratch.folder(
      Object.fromEntries(Object.entries(files).filter(([name]) => name < ofFour)),
    );
    const [state, file, config, outage] = [0, 1, 2, 3].map(() => scratch.path());
    const command = `URL=https://me:hunter2@host; if [ -e ${outage} ]; then echo $URL is down; ` +
      `exit 1; fi; cp ${folder}/%f %p`;
    Deno.writeTextFileSync(config, `restore-command = '${command}'\nold-rows = true\n`);
    const args = ["stream", "--config", config, "--state", state, "--file", file];
    const text = () => existsSync(file) ? Deno.readTextFileSync(file) : "";
    await using stream = new Running([...args, "--catalog", snapshot]);
    await stream.reaches("row 3", () => idsIn(text()).includes(3));
    Deno.writeTextFileSync(outage, "");
    Deno.writeFileSync(`${folder}/${ofFour}`, files[ofFour]);
    await stream.reaches("a report", () => stream.log.includes("is down"));
    Deno.removeSync(outage);
    await stream.reaches("row 4", () => idsIn(text()).includes(4));
    await stream.stop();
    Deno.writeTextFileSync(outage, "");
    await fails([...args, "--endpos", "now"], /RESTORE_COMMAND_FAILED.*is down/);
    Deno.removeSync(outage);
    Deno.writeFileSync(`${folder}/${names.at(-1)}`, files[names.at(-1)!]);
    await outputOf([...args, "--endpos", "now"]);
    assert.equal(text(), expected);
    assert.doesNotMatch(stream.log, /hunter2/);
    assert(!Object.values(readFolder(state)).some((bytes) => holdsText(bytes, "hunter2")));
  });

  await test.step("in the library", async () => {
    const options = { restoreCommand: cp[1], catalog: backup.data, state: scratch.path() };
    const actions = [];
    for await (const batch of follow({ ...options, endLsn: "now" })) {
      for (const { action } of batch) actions.push(action);
      await batch.ack();
    }
    assert.deepEqual(actions, ["insert", "update", "insert", "insert", "insert"]);
    if (!RUNS_ALL) return;
    // It ends though its command hangs.
    const started = scratch.path();
    const stop = new AbortController();
    const restoreCommand = `touch ${started}; sleep 600 # %f %p`;
    const hung = follow({
      restoreCommand,
      catalog: snapshot,
      state: scratch.path(),
      signal: stop.signal,
    });
    const step = hung.next();
    await until("the command to start", () => existsSync(started));
    stop.abort();
    assert.equal((await step).done, true);
  });

  await test.step("for WAL that the source no longer has", async () => {
    const args = ["stream", "--source", cluster.conninfo(), "--state", scratch.path(), "--no-slot"];
    await outputOf([...args, "--endpos", "now"]);
    for (const id of [6, 7]) await commit(`${insert(id)} CHECKPOINT`);
    await commit("CHECKPOINT");
    await fails([...args, "--endpos", "now"], /WAL_GAP/);
    assert.deepEqual(idsIn(await outputOf([...args, ...cp, "--endpos", "now"])), [6, 7]);
    const joined = await outputOf([
      ...["changes", "--source", cluster.conninfo(), "--copy-dir", scratch.path(), ...cp],
      ...["--start-time", "1 hour ago"],
    ]);
    assert.deepEqual([...new Set(idsIn(joined))], [1, 2, 3, 4, 5, 6, 7]);
  });

  await test.step("across a promotion", async () => {
    await cluster.stop();
    Deno.writeTextFileSync(`${cluster.data}/standby.signal`, "");
    await cluster.start();
    await cluster.promote();
    await commit(insert(8));
    assert(namesIn(archive).includes("00000002.history"));
    const all = await outputOf([...changes, ...cp]);
    assert.equal(idsIn(all).at(-1), 8);
    const stream = ["stream", "--catalog", snapshot, "--old-rows", "--state", scratch.path()];
    assert.equal(await outputOf([...stream, ...cp, "--endpos", "now"]), all);
  });
});

Deno.test("pgbackrest archive-get reads an encrypted repository, with no server", async () => {
  const pgbackrest = await ensureBackupTool("pgbackrest");
  // Debian's pgBackRest knows no later major.
  await using source = await Source.create(15, { segmentMegabytes: 16, archive: false });
  const { cluster, snapshot } = source;
  const { folder } = cluster;
  const settings = `[global]
repo1-path=${folder}/repo
repo1-cipher-type=aes-256-cbc
repo1-cipher-pass=hunter2
compress-type=lz4
lock-path=${folder}/lock
log-level-file=off
[shop]
pg1-path=${cluster.data}
pg1-socket-path=${folder}
pg1-user=postgres
`;
  Deno.writeTextFileSync(`${folder}/conf`, settings);
  const common = [`--config=${folder}/conf`, "--stanza=shop"];
  const tool = `${pgbackrest} ${common.join(" ")}`;
  await cluster.asOwner(pgbackrest, [...common, "stanza-create"]);
  cluster.configure({ archive_mode: "on", archive_command: `${tool} archive-push %p` });
  await cluster.stop();
  await cluster.start();
  await source.sql("CREATE TABLE t (id int PRIMARY KEY, body text)");
  await source.takeSnapshot();
  for (const id of [1, 2]) {
    await source.sql(insert(id));
    await cluster.switchWal();
  }
  await cluster.stop();
  // It reads the control file, and nothing else of the data directory.
  await run("install", [
    "-D",
    `${cluster.data}/global/pg_control`,
    `${folder}/x/global/pg_control`,
  ]);
  const changes = ["changes", "--catalog", snapshot, "--restore-command"];
  const command = `${tool} --pg1-path=${folder}/x archive-get %f "%p"`;
  assert.deepEqual(idsIn(await outputOf([...changes, command])), [1, 2]);
  await fails(
    [...changes, `PGBACKREST_REPO1_CIPHER_PASS=wrong ${command}`],
    /unable to load info file/,
  );
});
