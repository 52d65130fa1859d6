import assert from "node:assert/strict";
import { findWal } from "../../src/archive/repositories/find_archive.ts";
import { listBackups } from "../../src/backup/backup.ts";
import { timeOfUnix } from "../../src/wal/time.ts";
import { until } from "../../tools/poll.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { rotated, RUNS_ALL, shareOf } from "../../tools/rotation.ts";
import { fails, outputOf } from "../cli/remedies.ts";
import { PgBackRest, PGBACKREST_MAJOR } from "../support/pgbackrest.ts";
import {
  assertHolds,
  chosenAt,
  DAMAGES,
  faultOf,
  idsIn,
  idsOf,
  insert,
  locationsAt,
  makeTables,
  tableFiles,
  withEdited,
} from "./support.ts";

const ARCHIVING = { settings: { archive_mode: "on" } };
const BUNDLES = { "repo1-bundle": "y" };
/** Small super blocks, so that a table has many. It is too large for a bundle, and `far` is not. */
const BLOCKS = {
  ...BUNDLES,
  "repo1-bundle-limit": "1MiB",
  "repo1-block": "y",
  "repo1-block-size-super": "32KiB",
  "repo1-block-size-super-full": "128KiB",
};

Deno.test("a pgBackRest repository with several clusters", async (test) => {
  await using older = await Cluster.create(PGBACKREST_MAJOR, ARCHIVING);
  await makeTables(older);
  const first = await PgBackRest.attach(older, { settings: BUNDLES });
  const { root } = first;
  const olderSet = await first.backup();
  await insert(older, 1);
  await older.switchWal();
  // A backup's end is rounded up to a second, and the newer cluster must begin after it.
  const [{ stopTime, systemId }] = await listBackups(olderSet);
  await until("the backup's end", () => timeOfUnix(Date.now()) > stopTime!);

  await using newer = await Cluster.create(rotated("upgraded", [16, 17]), ARCHIVING);
  await makeTables(newer);
  const options = { root, settings: BLOCKS, isNewer: true };
  const upgraded = await PgBackRest.attach(newer, options, "stanza-upgrade");
  await insert(newer, -1);
  const time = timeOfUnix(Date.now() + 1);
  const archives = [`${newer.major}-2`, "15-1"].map((id) => `${root}/archive/main/${id}`);

  for (const compression of shareOf("blocks", ["gz", "none", "bz2", "lz4", "zst"])) {
    await test.step(`block incremental sets, with compress-type=${compression}`, async () => {
      const backup = (type: "full" | "incr") =>
        upgraded.backup(type, `--compress-type=${compression}`);
      const full = await backup("full");
      const near = (await tableFiles(newer)).find(({ bytes }) => bytes.length > 2 ** 20)!;
      for (let round = 1; round <= (RUNS_ALL ? 5 : 2); round++) {
        // Scattered pages and a run of them change, so that later sets split earlier super blocks.
        const rows = `n % 1999 = ${round} OR n BETWEEN ${3000 - 400 * round} AND ${
          3900 - 700 * round
        }`;
        await newer.sql(`
          UPDATE near SET md5 = md5(md5) WHERE ${rows}; UPDATE far SET md5 = md5(md5) WHERE ${rows};
          INSERT INTO near SELECT * FROM near LIMIT 300`);
        await assertHolds(await backup("incr"), await tableFiles(newer));
      }
      for (const damage of DAMAGES) {
        const file = `${full}/pg_data/${near.path}.pgbi`;
        const { code } = await withEdited(file, damage, () => faultOf(assertHolds(full, [near])));
        assert.match(code, /BACKUP_DAMAGED|ARCHIVE_BAD_COMPRESSION/);
      }
    });
  }
  await insert(newer, 2);
  await newer.switchWal();

  await test.step("an upgraded stanza", async () => {
    assert.deepEqual(await locationsAt(archives[1]), [olderSet]);
    assert.deepEqual(await findWal([olderSet]), [archives[1]]);
    assert.deepEqual(await findWal([root], systemId), [archives[1]]);
    assert.equal((await faultOf(findWal([root]))).remedy, `Name one of: ${archives.join(", ")}`);
    assert.equal(await chosenAt(root, { inputs: [archives[1]] }), olderSet);
    assert.equal(await chosenAt(root, { inputs: [root], before: { time: stopTime } }), olderSet);
    assert.equal(await chosenAt(root, { inputs: [root], reaching: { time: stopTime } }), olderSet);
    const firstOfNewer = (await locationsAt(archives[0])).at(-1);
    assert.equal(await chosenAt(root, { inputs: [root], before: { time } }), firstOfNewer);
    assert.deepEqual((await idsOf(root, "--catalog", root)).ids, [2]);
    const stream = ["stream", "--archive", root, "--catalog", olderSet, "--format", "json"];
    const state = ["--state", `${older.folder}/state`, "--endpos", "now"];
    assert.deepEqual(idsIn(await outputOf([...stream, ...state])), [1]);
  });

  await test.step("two stanzas", async () => {
    const other = await PgBackRest.attach(older, { root, stanza: "other", settings: BUNDLES });
    const set = await other.backup();
    const { remedy } = await faultOf(chosenAt(root, { inputs: [root] }));
    assert.equal(remedy, `Name one of: ${root}/backup/main, ${root}/backup/other`);
    assert.equal(await chosenAt(`${root}/backup/other`, { inputs: [root] }), set);
    assert.equal(await chosenAt(root, { inputs: [`${root}/archive/other`] }), set);
    assert.equal(
      await chosenAt(root, { inputs: [archives[0]] }),
      (await locationsAt(archives[0]))[0],
    );
  });

  await test.step("an encrypted repository names the way round", async () => {
    const cipher = { "repo1-cipher-type": "aes-256-cbc", "repo1-cipher-pass": "a secret" };
    const secret = await PgBackRest.attach(older, {
      root: `${older.folder}/encrypted`,
      stanza: "secret",
      settings: { ...BUNDLES, ...cipher },
    });
    await secret.backup();
    await insert(older, 3);
    await older.switchWal();
    assert.equal((await faultOf(findWal([secret.root]))).code, "BACKUP_UNREADABLE");
    const commands = await fails(
      ["changes", secret.root, "--catalog", secret.root],
      "BACKUP_UNREADABLE",
      /`(pgbackrest .*)`.* --restore-command "(.*)"/,
    );
    const folder = `${older.folder}/restored`;
    const [restore, fetch] = commands.map((command) =>
      command.replaceAll("=DIR", `=${folder}`).replace(" ", ` --config=${secret.config} `)
    );
    for (const path of [folder, `${folder}2`]) Deno.mkdirSync(path);
    await run("sh", ["-c", restore]);
    assert.deepEqual((await idsOf("--restore-command", fetch, "--catalog", folder)).ids, [3]);
  });
});
