import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { existsSync, readdirSync } from "node:fs";
import { disk } from "../../src/fs/disk.ts";
import { FILE_FUNCTIONS } from "../../src/seed/copy_by_sql.ts";
import { copyFiles, type CopyOptions } from "../../src/destinations/shadow/copy_files.ts";
import type { FileChooser } from "../../src/destinations/shadow/data_paths.ts";
import { viewOf } from "../../src/base/bytes.ts";
import { crc32c } from "../../src/wal/crc32c.ts";
import { formatLsn } from "../../src/wal/lsn.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { fakeServer, int, message, READY, row } from "../pg/fake_server.ts";
import { open, refuses } from "../pg/support.ts";
import { newestMajor, testOnTwoMajors } from "../support/majors.ts";
import { sieve } from "../support/sieve.ts";
import { assertShadows, installAmcheck } from "../support/standby.ts";
import { account, createRig, createSource, promote, readWal, stateFolder } from "./support.ts";

const METHODS = ["sql", "replication"] as const;
const MARK = "user-data-mark";
const catalogsOnly: FileChooser = ({ relNumber }) => relNumber < 16384 ? "keep" : "empty";
const pathsIn = (folder: string) => readdirSync(folder, { recursive: true, encoding: "utf8" });

testOnTwoMajors(1, "both methods land a shadow that has no user page", async (major) => {
  await using source = await createSource(major, { allow_in_place_tablespaces: "on" });
  Deno.mkdirSync(`${source.folder}/space`);
  source.own(`${source.folder}/space`);
  await installAmcheck(source);
  await source.sql(`
    CREATE ROLE reader LOGIN REPLICATION;
    GRANT EXECUTE ON FUNCTION ${FILE_FUNCTIONS.join(", ")} TO reader;
    CREATE TABLESPACE outside LOCATION '${source.folder}/space';
    CREATE TABLESPACE inside LOCATION '';
    CREATE TABLE plain TABLESPACE outside AS SELECT '${MARK}' v FROM generate_series(1, 2000);
    CREATE TABLE near TABLESPACE inside AS TABLE plain;
    CREATE TABLE skipped AS TABLE plain;
    CREATE UNLOGGED TABLE unlogged AS TABLE plain;
    CREATE TABLE chosen TABLESPACE outside AS SELECT generate_series(1, 2000) n;
    VACUUM plain, chosen;
    SELECT count(pg_replication_origin_create('o' || n)),
      count(pg_replication_origin_advance('o' || n, '1/1')) FROM generate_series(1, 3) n;
  `);
  await using session = await open(source.conninfo());
  await session.query(`CREATE TEMP TABLE temporary AS TABLE public.plain`);
  Deno.writeTextFileSync(`${source.data}/notes.txt`, MARK);
  const [plain, near, skipped, unlogged, chosen] = (await source.sql(
    "SELECT pg_relation_filepath(unnest('{plain,near,skipped,unlogged,chosen}'::regclass[]))",
  )).split("\n");

  for (const method of METHODS) {
    await source.sql(`BEGIN; CREATE VIEW after_${method} AS SELECT 1; PREPARE TRANSACTION 'p'`);
    const progress: number[][] = [];
    await using rig = await createRig(source, {
      method,
      conninfo: `${source.conninfo()} user=reader`,
      onProgress: (done, total) => progress.push([done, total]),
      async onStart() {
        await source.sql(`CREATE TABLE during_${method} AS TABLE plain; CHECKPOINT`);
        return (file) => {
          const path = `/${file.database}/${file.relNumber}`;
          if (chosen.endsWith(path) && chosen.includes(`/${file.tablespace}/`)) return "keep";
          return skipped.endsWith(path) ? "skip" : catalogsOnly(file);
        };
      },
    });
    assert(progress.length > 0 && progress.every(([done, total]) => done <= total));
    assert.equal(rig.supervisor.redoLsn(), rig.copy.start.lsn, "not the later checkpoint");

    const paths = pathsIn(rig.data);
    for (const path of ["", ...paths]) {
      const { isFile, isDirectory, mode, uid } = Deno.lstatSync(`${rig.data}/${path}`);
      assert(isFile || isDirectory, path);
      assert.deepEqual([mode! & 0o777, uid], [isFile ? 0o600 : 0o700, account?.uid ?? Deno.uid()]);
      assert(
        !isFile || !Buffer.from(Deno.readFileSync(`${rig.data}/${path}`)).includes(MARK),
        path,
      );
      assert.doesNotMatch(path, /\.conf|\.init|_init|\/t\d|^postmaster|tablespace_map|^pg_wal\/0/);
    }
    const forksOf = (file: string) =>
      paths.filter((path) => path.startsWith(file)).map((path) => path.slice(file.length)).sort();
    assert.deepEqual(
      [plain, near, skipped, unlogged, chosen].map(forksOf),
      [[""], [""], [], [], ["", "_fsm", "_vm"]],
    );
    assert.equal(paths.filter((path) => path.startsWith("pg_twophase/")).length, 1);

    // The filter is given whole segments, and the view marks how far replay must come.
    await source.sql("COMMIT PREPARED 'p'; SELECT pg_switch_wal()");
    const { store } = rig;
    const wal = await readWal(source, store.startLsn);
    const whole = wal.subarray(0, wal.length - wal.length % store.cluster.segmentBytes);
    store.write(store.startLsn, (await sieve(whole)).output);
    store.release(store.writtenLsn);
    assert(rig.copy.start.lsn < rig.copy.end.lsn && rig.copy.end.lsn <= store.writtenLsn);
    rig.supervisor.start();
    await rig.shows(`SELECT * FROM after_${method}`, "1");
    assert.equal(await rig.sql("SELECT count(*) FROM chosen"), "2000");
    for (const fork of forksOf(chosen)) Deno.removeSync(`${rig.data}/${chosen}${fork}`);
    await assertShadows(source, rig as unknown as Cluster);
  }
});

Deno.test("a standby on a later timeline serves as the source", async () => {
  await using primary = await createSource(newestMajor);
  const history = await promote(primary);
  await using standby = await primary.backup(["-R"]);
  await standby.start();
  for (const method of METHODS) {
    await primary.sql(`CREATE TABLE by_${method} AS SELECT 7`);
    await standby.waitFor(`SELECT to_regclass('by_${method}') IS NOT NULL`);
    await using rig = await createRig(standby, { method, history });
    const { lsn, timeline } = rig.copy.start;
    assert.equal(
      await standby.sql(
        `SELECT redo_lsn - '${formatLsn(lsn)}', timeline_id FROM pg_control_checkpoint()`,
      ),
      `0|${timeline}`,
    );
    assert.equal(timeline, 2);
    await rig.feed();
    rig.supervisor.start();
    await rig.shows(`TABLE by_${method}`, "7");
  }
});

const CONTROL = new Uint8Array(8192);
viewOf(CONTROL).setUint32(48, 1, true);
viewOf(CONTROL).setUint32(288, crc32c(CONTROL.subarray(0, 288)), true);
const LABEL = "START WAL LOCATION: 0/28 (file x)\nSTART TIMELINE: 1\n";
const LOGGED_IN = Buffer.concat([
  message("R", int(0, 4)),
  message("S", "server_version\0", "16.1\0"),
  READY,
]);

async function copyFromFake(folder: string, method: CopyOptions["method"], replies: Uint8Array[]) {
  await using server = fakeServer([LOGGED_IN, ...replies], "hang up");
  await using connection = await open(
    server.conninfo,
    method === "sql" ? {} : { replication: "physical" },
  );
  const onStart = () => Promise.resolve<FileChooser>(() => "keep");
  await copyFiles({ connection, method, dataFolder: `${folder}/data`, account, onStart });
  return pathsIn(folder).filter((path) => Deno.lstatSync(`${folder}/${path}`).isFile).sort();
}

const rows = (...values: string[][]) => Buffer.concat([...values.map((v) => row(...v)), READY]);
const names = (...values: string[]) => rows(...values.map((name) => [name]));
const content = (bytes: Uint8Array) =>
  Buffer.concat([message("D", int(1, 2), int(bytes.length, 4), bytes), READY]);
const VANISHED = Buffer.concat([row(null), READY]);

const SQL_SCRIPT = [
  ...[READY, names("0/28"), content(CONTROL.with(9, 1)), content(CONTROL)],
  names("1262", "1262.1", "1213", "../../x", "/x", "1/../../../x", "pg_internal.init"),
  ...[names("..", ".", "5/../.."), names("7"), names("PG_15_1", "../..")],
  ...[names(), names(), names(), names(), names("../0000")],
  ...[content(Buffer.from("16\n")), VANISHED, content(Buffer.from("a")), content(Buffer.alloc(0))],
  ...[VANISHED, content(CONTROL), rows(["0/100", LABEL])],
];

Deno.test("SQL reads survive a torn control file, vanished files and hostile names", async () => {
  using state = stateFolder();
  const original = { ...disk };
  const synced = new Set<string>();
  disk.syncFolder = (path) => Promise.resolve(void synced.add(path));
  disk.open = (path, how) => ({ ...original.open(path, how), sync: () => disk.syncFolder(path) });
  try {
    assert.deepEqual(
      await copyFromFake(state.path, "sql", SQL_SCRIPT),
      ["PG_VERSION", "backup_label", "global/1262", "global/1262.1", "global/pg_control"]
        .concat("standby.signal").map((path) => `data/${path}`),
    );
    assert.deepEqual(
      pathsIn(state.path).filter((path) => !synced.has(`${state.path}/${path}`)),
      [],
    );
    await refuses(copyFromFake(state.path, "sql", []), "SHADOW_SETUP", /to be empty/);

    using other = stateFolder();
    disk.open = (path, how) => ({
      ...original.open(path, how),
      sync: () => Promise.reject(new Error("injected")),
    });
    await assert.rejects(copyFromFake(other.path, "sql", SQL_SCRIPT), /injected/);
  } finally {
    Object.assign(disk, original);
  }
});

function tarEntry(name: string, body: Uint8Array = new Uint8Array(), type = "0") {
  const block = Buffer.alloc(512 + Math.ceil(body.length / 512) * 512);
  block.write(name);
  block.write(body.length.toString(8), 124);
  block.write(`        ${type}`, 148);
  block.write(block.reduce((sum, byte) => sum + byte, 0).toString(8).padStart(7, "0"), 148);
  block.set(body, 512);
  return block;
}

Deno.test("BASE_BACKUP lands only what the allow-list names, inside the folder", async () => {
  const take = async (...entries: Uint8Array[]) => {
    using state = stateFolder();
    return await copyFromFake(state.path, "replication", [Buffer.concat([
      ...[row("0/28", "1"), row(null, null, null), message("H", [0, 0, 0])],
      ...[message("d", "nbase.tar\0\0"), message("d", "d", ...entries, Buffer.alloc(1024))],
      ...[message("c"), row("0/100", "1"), READY],
    ])]);
  };
  const label = tarEntry("backup_label", Buffer.from(LABEL));
  const control = tarEntry("global/pg_control", CONTROL);
  const unwanted = ["postgresql.auto.conf", "tablespace_map", "recovery.signal", "base/5/t3_9"]
    .concat("base/5/9_init", "base/5/9/1", "pg_tblspc/7/PG_15_1/5/9", "pg_replslot/a/state");
  assert.deepEqual(
    await take(
      ...[label, tarEntry("base/5/9_vm.2"), ...unwanted.map((name) => tarEntry(name))],
      ...[tarEntry("pg_tblspc/8", undefined, "2"), control],
    ),
    ["backup_label", "base/5/9_vm.2", "global/pg_control", "standby.signal"]
      .map((path) => `data/${path}`),
  );
  await refuses(take(tarEntry("base/../../1")), "SOURCE_PROTOCOL", /inside the data folder/);
  await refuses(take(control), "SOURCE_PROTOCOL", /a backup with backup_label/);
  const torn = tarEntry("global/pg_control", CONTROL.with(9, 1));
  await refuses(take(label, torn), "SHADOW_SETUP", /wrong checksum/);
});

Deno.test("a link in place of the data folder is refused", async () => {
  using state = stateFolder();
  Deno.mkdirSync(`${state.path}/elsewhere`);
  Deno.symlinkSync("elsewhere", `${state.path}/data`);
  await refuses(copyFromFake(state.path, "sql", []), "SHADOW_SETUP", /found a link/);
  assert(!existsSync(`${state.path}/elsewhere/global`));
});
