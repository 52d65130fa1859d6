// WAL and snapshots on S3. The judge is the same command on the same files in a local folder.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { follow } from "../../mod.ts";
import { readAheadLimits } from "../../src/archive/ahead/read_ahead.ts";
import { ArchiveWatch } from "../../src/archive/archive_watch.ts";
import { readArchived } from "../../src/archive/gap_filler.ts";
import { type FilePlan, planRun } from "../../src/archive/plan.ts";
import { concat } from "../../src/base/bytes.ts";
import { filter } from "../../src/commands/filter.ts";
import { put, remove } from "../../src/store/store.ts";
import { Minio } from "../../tools/minio.ts";
import { idsIn, Running } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";
import {
  assertSameBytes,
  assertSameFiles,
  type Files,
  joined,
  MEGABYTE,
  readFolder,
  Scratch,
  segmentsOf,
} from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Proxy } from "./proxy.ts";

const SEGMENT_GET = /^GET \S*\/[0-9A-F]{24}\S* /;
/** As pgBackRest and Barman keep a segment. */
const nested = (name: string) => `${name.slice(0, 16)}/${name}.gz`;

/** What `filter` writes, and the fault that ends it. */
async function filtered(...inputs: string[]) {
  const chunks: Uint8Array[] = [];
  const write = (bytes: Uint8Array) => void chunks.push(bytes.slice());
  const error = await filter({ inputs, siblings: true, manifest: false, write }).then(
    () => {},
    (error) => error,
  );
  return { bytes: concat(chunks), error };
}

testOnOneMajor(1, "An archive on S3 is read as a folder is", async (major, test) => {
  using scratch = new Scratch();
  const [minio, source] = await Promise.all([Minio.start(), Source.create(major)]);
  await using _minio = minio;
  await using _source = source;
  using proxy = new Proxy(minio);
  const { cluster, snapshot } = source;
  await source.sql("CREATE TABLE t (id int PRIMARY KEY); CHECKPOINT");
  await source.takeSnapshot();
  let xid = "";
  for (let id = 1; id <= 6; id++) {
    xid = await source.sql(`INSERT INTO t VALUES (${id}) RETURNING xmin`);
    await cluster.switchWal();
  }
  const files = Object.fromEntries(
    Object.entries(segmentsOf(readFolder(cluster.archive))).slice(-7),
  );
  const names = Object.keys(files);
  const upload = (some: Files, key: string) => minio.upload(scratch.folder(some), key);
  const local = scratch.folder(files);
  const remote = await upload(files, "my wal");
  const catalog = await minio.upload(snapshot, "shop.snapshot");
  const expected = (await filtered(local)).bytes;
  assert.equal(expected.length, names.length * MEGABYTE);
  const output = async (...args: string[]) => (await walsieve(args, { check: true })).stdout;
  const lines = await output("changes", local, "--catalog", snapshot);
  assert.deepEqual(idsIn(lines), [1, 2, 3, 4, 5, 6]);

  await test.step("by every command", async () => {
    assert.equal(await output("changes", remote, "--catalog", catalog), lines);
    const commands = [["classify"], ["transactions", "--json"], ["undo", "--xid", xid]];
    for (const command of commands) {
      const [ours, theirs] = await Promise.all([
        output(...command, `${remote}/`, "--catalog", catalog),
        output(...command, local, "--catalog", snapshot),
      ]);
      assert.notEqual(ours, "");
      assert.equal(ours, theirs);
    }
    const [first, second] = [scratch.path(), scratch.path()];
    await output(
      "filter",
      remote,
      "--catalog",
      catalog,
      "--out-dir",
      first,
      "--state",
      scratch.path(),
    );
    await output("filter", local, "--catalog", snapshot, "--out-dir", second);
    assertSameFiles(segmentsOf(readFolder(first)), segmentsOf(readFolder(second)));
    const { stderr } = await walsieve(["changes", remote, "--catalog", `${remote}/${names[0]}`]);
    assert.match(stderr, /CATALOG_INVALID[^]*at s3:\/\/bucket\/my wal\/0/);
  });

  await test.step("a URL that would be taken for a path is refused", async () => {
    const cwd = scratch.folder();
    const cases: [string[], RegExp][] = [
      [["filter", local, "--out-dir", `${minio.root}/out`], /local path as --out-dir/],
      [["classify", "gs://bucket/wal"], /gs:\/\/[^]*AWS_ENDPOINT_URL/],
    ];
    for (const [args, expected] of cases) {
      const { code, stderr } = await walsieve(args, { cwd });
      assert.match(stderr, expected);
      assert.equal(code, 2);
    }
    assert.deepEqual([...Deno.readDirSync(cwd)], []);
  });

  await test.step("by the library, and for WAL that a server has lost", async () => {
    let count = 0;
    const options = { archive: remote, catalog, state: scratch.path(), endLsn: "now" } as const;
    for await (const batch of follow(options)) {
      count += [...batch].length;
      await batch.ack();
    }
    assert.equal(count, 6);
    const plan = await planRun([remote]) as FilePlan;
    const line = [{ timeline: 1, fromLsn: 0n }];
    const chunks = readArchived(remote, plan.cluster!, line, plan.files[0].lsn + 9n, 2n ** 60n);
    const bytes = concat(await Array.fromAsync(chunks, (chunk) => chunk.slice()));
    assertSameBytes(bytes, joined(files).subarray(9));
  });

  await test.step("with one download for each segment, on threads or not", async () => {
    const packed = names.map((name) => [nested(name), gzipSync(files[name])]);
    const inFolders = await upload(Object.fromEntries(packed), "packed");
    const limits = { ...readAheadLimits };
    for (const minBytes of [Infinity, 0]) {
      Object.assign(readAheadLimits, { minBytes, threadCount: 2 });
      for (const folder of [remote, inFolders]) {
        proxy.inject(/./);
        assertSameBytes((await filtered(folder)).bytes, expected);
        for (const name of names.slice(1, -1)) assert.equal(proxy.count(new RegExp(name)), 1);
      }
    }
    Object.assign(readAheadLimits, limits);
    proxy.inject(/./);
    const one = await filtered(`${remote}/${names[5]}`);
    assert.equal(proxy.count(new RegExp(names[2])), 1);
    assertSameBytes(one.bytes, expected.subarray(5 * MEGABYTE, 6 * MEGABYTE));
  });

  await test.step("a missing, short or damaged object is named, after all before it", async () => {
    const name = names[4];
    const path = `${remote}/${name}`;
    const failsAt = async (code: string) => {
      const { bytes, error } = await filtered(remote);
      assert.equal(error?.code, code);
      assert(`${error.message} ${error.position.file}`.includes(name), error.message);
      assertSameBytes(bytes.subarray(0, 4 * MEGABYTE), expected.subarray(0, 4 * MEGABYTE));
    };
    proxy.inject(new RegExp(name), { status: 403 });
    await failsAt("STORE_REFUSED");
    await put(path, files[name].subarray(0, 9000));
    await failsAt("WAL_TRUNCATED");
    await put(path, gzipSync(files[name]).subarray(0, 200));
    await failsAt("ARCHIVE_BAD_COMPRESSION");
    await put(path, files[name].with(70, files[name][70] ^ 1));
    await failsAt("WAL_BAD_CRC");
    // It expires after the listing.
    proxy.onRequest = async (head) => {
      if (head.startsWith("GET") && head.includes(name)) await remove(path);
      return undefined;
    };
    await failsAt("IO_FAILED");
    await failsAt("WAL_GAP");
    proxy.inject(/./);
    assert.match((await filtered(`${remote}2`)).error.message, /my wal2: no such object/);
  });

  await test.step("a poll lists only the end, and sees all that comes there", async () => {
    const segment = (timeline: number, high: number, low: number) =>
      [timeline, high, low].map((part) => String(part).padStart(8, "0")).join("");
    for (const [key, place] of [["flat", (name: string) => name], ["nested", nested]] as const) {
      const folder = `${minio.root}/${key}`;
      const add = (name: string, size = 1) => put(`${folder}/${name}`, new Uint8Array(size));
      for (const high of [0, 1, 2]) await add(place(segment(1, high, 5)));
      const watch = new ArchiveWatch(folder, new AbortController().signal);
      const next = segment(1, 2, 6);
      const first = await watch.list(next);
      proxy.inject(/./);
      assert.equal(await watch.list(next), first);
      assert.equal(proxy.count(/start-after/), key === "flat" ? 1 : 2);
      assert.equal(proxy.count(/./), key === "flat" ? 1 : 2);
      const news = [next, next, segment(1, 3, 0), segment(2, 2, 6)].map(place);
      for (const [size, name] of [...news, "00000002.history"].entries()) {
        await add(name, size);
        const fresh = new ArchiveWatch(folder, new AbortController().signal);
        assert.deepEqual(new Set(await watch.list(next)), new Set(await fresh.list()));
      }
    }
  });

  await test.step("a stream follows it through a short object, outages and a kill", async () => {
    const archive = await upload({ [names[0]]: files[names[0]] }, "growing");
    const add = (index: number, bytes = Infinity) =>
      put(`${archive}/${names[index]}`, files[names[index]].subarray(0, bytes));
    const folder = scratch.folder();
    const config = `${folder}/walsieve.toml`;
    Deno.writeTextFileSync(
      config,
      `archive = "${archive}"\ncatalog = "${catalog}"\nstate = "state"\nfile = "lines"\n`,
    );
    const text = () =>
      existsSync(`${folder}/lines`) ? Deno.readTextFileSync(`${folder}/lines`) : "";
    const status = () => JSON.parse(Deno.readTextFileSync(`${folder}/state/status`));
    Deno.env.set("AWS_MAX_ATTEMPTS", "2");
    await using first = new Running(["stream", "--config", config]);
    await add(1);
    await add(2, 10);
    await add(3);
    assert.match((await first.sees("WAL_GAP")).message, new RegExp(`${names[2]} is missing`));
    // The listing works, but every download of one segment fails.
    proxy.onRequest = (head) =>
      SEGMENT_GET.test(head) && head.includes(names[2]) ? { afterBytes: 0 } : undefined;
    await add(2);
    assert.match((await first.sees("SOURCE_RETRY")).message, new RegExp(names[2]));
    await first.reaches("the phase", () => status().phase === "connecting");
    proxy.inject(/./);
    await first.reaches("row 3", () => idsIn(text()).includes(3));
    await first.kill();

    await minio.stop();
    await using second = new Running(["stream", "--config", config]);
    assert.match((await second.sees("SOURCE_RETRY")).message, /Cannot list s3:\/\/bucket\/growing/);
    await minio.resume();
    for (const index of [4, 5, 6]) await add(index);
    await second.reaches("row 6", () => idsIn(text()).includes(6));
    await second.stop();
    assert.equal(text(), lines);
    assert.equal(status().source, archive);
    const kept = Object.values(readFolder(`${folder}/state`)).map((bytes) =>
      new TextDecoder().decode(bytes)
    );
    assert(![...kept, first.log, second.log].join().includes(minio.secretKey));
  });

  await test.step("a stream from a server starts again while its archive is down", async () => {
    const file = scratch.path();
    const args = ["stream", "--source", cluster.conninfo(), "--archive", remote, "--endpos", "now"];
    args.push("--state", scratch.path(), "--file", file);
    await output(...args);
    await source.sql("INSERT INTO t VALUES (7)");
    await minio.stop();
    await output(...args);
    assert.deepEqual(idsIn(Deno.readTextFileSync(file)), [7]);
  });
});
