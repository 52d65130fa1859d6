// Runs the executable as a user would: alone in a folder, with no Deno and no cache beside it.
// WALSIEVE_EXECUTABLE names a build to test in place of the one made here on Deno 1.41.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { hash } from "node:crypto";
import { fileURLToPath } from "node:url";
import { readInput } from "../src/archive/read_input.ts";
import { concat } from "../src/base/bytes.ts";
import { Minio } from "../tools/minio.ts";
import { Cluster } from "../tools/postgres/cluster.ts";
import { run } from "../tools/process.ts";
import { makeTables } from "./backup/support.ts";
import { Replica } from "./clickhouse/replica.ts";
import { idsIn, range, Running, Site } from "./run/support.ts";
import { insert, nodeParent, runSlowly } from "./output/support.ts";
import { certificatesIn } from "./store/certificates.ts";
import { compress, COMPRESSORS, flipBit } from "./support/compression.ts";
import { BIG } from "./support/decoding.ts";
import { newestMajor } from "./support/majors.ts";
import { PgBackRest, PGBACKREST_MAJOR } from "./support/pgbackrest.ts";
import { WalBuilder } from "./support/wal_builder.ts";
import { splitSegments } from "./support/wal_format.ts";

const inProject = (path: string) => fileURLToPath(new URL(`../${path}`, import.meta.url));

async function fixtureSegments() {
  const folder = inProject(`fixtures/wal/${newestMajor}`);
  const names = [...Deno.readDirSync(folder)].map(({ name }) => name);
  const segments = new Map<string, Uint8Array>();
  for (const name of names.filter((name) => /^[0-9A-F]{24}/.test(name)).sort()) {
    const chunks = await Array.fromAsync(readInput(`${folder}/${name}`), (x) => Uint8Array.from(x));
    segments.set(name.slice(0, 24), concat(chunks));
  }
  return segments;
}

function filesIn(folder: string) {
  const names = [...Deno.readDirSync(folder)].map(({ name }) => name).sort();
  return names.map((name) => [name, hash("sha256", Deno.readFileSync(`${folder}/${name}`))]);
}

Deno.test("the executable", async (test) => {
  const root = Deno.makeTempDirSync({ prefix: "walsieve-executable-" });
  using _ = { [Symbol.dispose]: () => Deno.removeSync(root, { recursive: true }) };
  for (const name of ["alone", "cache", "tmp"]) Deno.mkdirSync(`${root}/${name}`);
  const given = Deno.env.get("WALSIEVE_EXECUTABLE");
  const built = given ?? `${root}/build/walsieve`;
  if (!given) {
    const { stderr } = await run(Deno.execPath(), [
      "run",
      "-A",
      inProject("tools/compile.ts"),
      "--deno1",
      "--out",
      built,
    ]);
    assert.match(stderr, /Compared with a build on Deno 2/);
  }
  const path = `${root}/alone/walsieve`;
  Deno.copyFileSync(built, path);

  const env = { DENO_DIR: `${root}/cache`, TMPDIR: `${root}/tmp`, PATH: "" };
  const executable = (args: string[], input?: Uint8Array, check = true) =>
    run(path, args, { cwd: `${root}/alone`, env, input, check });
  const source = (args: string[], input?: Uint8Array, check = true) =>
    run(Deno.execPath(), ["run", "-A", inProject("cli/main.ts"), ...args], { input, check });

  const segments = await fixtureSegments();
  const wal = concat([...segments.values()]);
  const filtered = (await source(["filter"], wal)).bytes;
  assert.equal(filtered.length, wal.length);
  assert.notEqual(Buffer.compare(filtered, wal), 0);

  await test.step("filters a pipe as the sources do", async () => {
    assert.equal(Buffer.compare((await executable(["filter"], wal)).bytes, filtered), 0);
  });

  await test.step("reads an archive on S3, over TLS", async () => {
    const certificates = await certificatesIn(Deno.makeTempDirSync({ dir: root }));
    await using minio = await Minio.start({ certificates });
    const archive = await minio.upload(inProject(`fixtures/wal/${newestMajor}`), "wal");
    assert.equal(Buffer.compare((await executable(["filter", archive])).bytes, filtered), 0);
  });

  for (const [suffix, command] of Object.entries(COMPRESSORS)) {
    await test.step(`reads ${suffix}, and refuses it when cut`, async () => {
      // Only a name can say that a pipe holds brotli.
      const name = `${root}/stdin${suffix}`;
      Deno.symlinkSync("/dev/stdin", name);
      const args = suffix === ".br" ? ["filter", name] : ["filter"];
      const input = await compress(command, wal);
      assert.equal(Buffer.compare((await executable(args, input)).bytes, filtered), 0);
      const { code, stderr } = await executable(args, input.subarray(0, input.length >> 1), false);
      assert.equal(code, 1);
      assert.match(stderr, /ARCHIVE_BAD_COMPRESSION/);
    });
  }

  await test.step("decompresses a long archive on its threads", async () => {
    const builder = new WalBuilder({ segmentBytes: 16 * 2 ** 20 }).fillTo(100_000, 700);
    for (const _ in COMPRESSORS) builder.switch();
    const formats = Object.entries(COMPRESSORS);
    Deno.mkdirSync(`${root}/long`);
    for (const [name, bytes] of Object.entries(splitSegments(builder.wal))) {
      const [suffix, command] = formats.pop()!;
      Deno.writeFileSync(`${root}/long/${name}${suffix}`, await compress(command, bytes));
    }
    const { bytes, stderr } = await executable(["filter", `${root}/long`, "--quiet"]);
    assert.equal(Buffer.compare(bytes, builder.expected), 0);
    assert.equal(stderr, "");
  });

  for (const suffix of [".zst", ".lz4"]) {
    await test.step(`decompresses a long archive of ${suffix}, and sees a wrong checksum`, async () => {
      const builder = new WalBuilder({ segmentBytes: 16 * 2 ** 20 });
      for (let count = 0; count < 5; count++) {
        builder.fillTo(count * 2 ** 24 + 100_000, 700).switch();
      }
      const folder = `${root}/long${suffix}`;
      Deno.mkdirSync(folder);
      let path = "";
      for (const [name, bytes] of Object.entries(splitSegments(builder.wal))) {
        path = `${folder}/${name}${suffix}`;
        Deno.writeFileSync(path, await compress(COMPRESSORS[suffix], bytes));
      }
      const { bytes } = await executable(["filter", folder]);
      assert.equal(Buffer.compare(bytes, builder.expected), 0);
      const last = Deno.readFileSync(path);
      Deno.writeFileSync(path, flipBit(last, 8 * last.length - 1));
      const { stderr } = await executable(["filter", folder], undefined, false);
      assert.match(stderr, /ARCHIVE_BAD_COMPRESSION/);
    });
  }

  await test.step("runs a restore command", async () => {
    const command = `gzip -dc ${inProject(`fixtures/wal/${newestMajor}`)}/%f.gz > %p`;
    const [first] = segments.keys();
    const args = ["filter", "--restore-command", command, "--first-segment", first];
    // With no PATH there is no `setsid`.
    assert.match((await executable(args, undefined, false)).stderr, /IO_FAILED.*restore command/);
    const { bytes } = await run(path, args, { env: { ...env, PATH: Deno.env.get("PATH")! } });
    assert.equal(Buffer.compare(bytes, filtered), 0);
  });

  await test.step("writes the same --out-dir", async () => {
    const input = inProject(`fixtures/wal/${newestMajor}`);
    await executable(["filter", input, "--out-dir", `${root}/ours`]);
    await source(["filter", input, "--out-dir", `${root}/theirs`]);
    assert(filesIn(`${root}/ours`).length >= segments.size);
    assert.deepEqual(filesIn(`${root}/ours`), filesIn(`${root}/theirs`));
  });

  await test.step("names the same damaged record", async () => {
    const damaged = flipBit(wal, 8 * 300_000);
    const [ours, theirs] = await Promise.all(
      [executable, source].map((program) => program(["filter"], damaged, false)),
    );
    assert.match(ours.stderr, /WAL_BAD_CRC/);
    assert.deepEqual([ours.code, ours.stderr], [theirs.code, theirs.stderr]);
  });

  await test.step("prints the same row changes", async () => {
    const [wal, catalog] = ["wal.gz", "snapshot"].map((suffix) =>
      inProject(`fixtures/demo/shop.${suffix}`)
    );
    for (const format of ["deltaflood", "json", "wal2json"]) {
      const options = format === "json" ? [] : ["-o", "include-lsn"];
      const args = ["changes", wal, "--catalog", catalog, "--format", format, ...options];
      const expected = (await source(args)).stdout;
      assert(expected.includes("Harbour Café"));
      assert.equal((await executable(args)).stdout, expected);
    }
  });

  await test.step("connects to a server, and prints a long run on its second thread", async () => {
    await using cluster = await Cluster.create(newestMajor, {
      archive: true,
      segmentMegabytes: 64,
    });
    await executable(["snapshot", "--source", cluster.conninfo(), "--out", `${root}/catalog`]);
    await cluster.sql("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id");
    await cluster.switchWal();
    const args = ["changes", cluster.archive, "--catalog", `${root}/catalog`];
    const { stdout } = await executable(args);
    assert.equal(stdout.split("\n").length, 1001);
    assert.equal(stdout, (await source(args)).stdout);
  });

  await test.step("writes each byte once to non-blocking output, and to a file", async () => {
    await using site = await Site.create(newestMajor);
    const args = site.args("stream", "--endpos", "now");
    await executable(args);
    for (const [index, kind] of (["pipe", "socket"] as const).entries()) {
      const command = [...await nodeParent(kind), path];
      const { bytes } = await runSlowly([...command, "filter"], wal);
      assert.equal(Buffer.compare(bytes, filtered), 0);
      const [first, last] = [index * 10_000 + 1, index * 10_000 + 10_000];
      await site.sql(insert(first, last));
      const { code, stderr, bytes: lines } = await runSlowly([...command, ...args]);
      assert.equal(code, 0, stderr);
      assert.deepEqual(idsIn(new TextDecoder().decode(lines)), range(first, last));
    }
    await site.sql(insert(0));
    await run("sh", ["-c", '"$@" > "$0"', site.file, path, ...args]);
    assert.deepEqual(site.ids(), [0]);
  });

  await test.step("streams with a shadow, serves metrics, and knows that its state is locked", async () => {
    await using site = await Site.create(newestMajor);
    await site.sql(`${BIG} INSERT INTO t VALUES (1, big(500))`);
    const args = site.args(
      "stream",
      "--toast",
      "shadow",
      "--pg-bin",
      site.cluster.bin,
      "--pg-user",
      "nobody",
    );
    const withTools = { ...env, PATH: "/usr/bin:/bin" };
    await using daemon = new Running(
      [...args, "--initial-load", "--metrics", "0"],
      [path],
      withTools,
    );
    const output = new Response(daemon.child.stdout).text();
    await daemon.sees("ready");
    await site.sql("UPDATE t SET id = 2");
    const [url] = /http\S+/.exec((await daemon.sees("metrics")).message)!;
    const metrics = async () => await (await fetch(url)).text();
    await daemon.reaches(
      "a read",
      async () => /^walsieve_toast_fetched_values_total 1$/m.test(await metrics()),
    );
    const status = async () =>
      JSON.parse((await executable(["status", "--state", site.state, "--json"])).stdout);
    assert.equal((await status()).shadow.state, "ready");
    assert.match((await executable(args, undefined, false)).stderr, /STATE_LOCKED/);
    await daemon.stop();
    assert.equal((await output).split(await site.sql("SELECT body FROM t")).length, 3);
    assert.equal((await status()).running, false);
    await executable(["drop", "--state", site.state]);
  });

  await test.step("keeps a table in ClickHouse, through a fault", async () => {
    await using replica = await Replica.create(newestMajor);
    await replica.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    await executable(replica.args("--initial-load", "--endpos", "now"));
    await replica.sql("ALTER TABLE t ADD c date DEFAULT now(); INSERT INTO t VALUES (2)");
    await replica.engine.inject({ kind: "late error", code: 252, match: "^INSERT" });
    assert.match((await executable(replica.args("--endpos", "now"))).stderr, /Code: 252/);
    await replica.assertEqual();
  });

  await test.step("restores a table from a block incremental set of pgBackRest", async () => {
    await using cluster = await Cluster.create(PGBACKREST_MAJOR, {
      settings: { archive_mode: "on" },
    });
    await makeTables(cluster);
    const settings = { "compress-type": "gz", "repo1-bundle": "y", "repo1-block": "y" };
    const repository = await PgBackRest.attach(cluster, { settings, isNewer: true });
    await repository.backup();
    const args = ["--backup", repository.root, "--table", "near", "--latest", "--format", "csv"];
    const { stdout } = await executable(["restore", ...args]);
    assert.equal(stdout, `${await cluster.sql("COPY near TO STDOUT (FORMAT csv, HEADER)")}\n`);
  });

  await test.step("fetches nothing, removes its addon, and names no path of this machine", () => {
    // Deno 1 makes an empty database there, but no package may have been fetched.
    assert(![...Deno.readDirSync(`${root}/cache`)].some(({ isDirectory }) => isDirectory));
    assert(![...Deno.readDirSync(`${root}/tmp`)].some(({ name }) => name.startsWith("walsieve-")));
    const bytes = Buffer.from(Deno.readFileSync(path).buffer);
    const cached = new URL("..", import.meta.resolve("npm:@node-rs/crc32@1.10.8")).pathname;
    for (const text of [inProject(""), cached.split("/@node-rs")[0], "node_modules/pg"]) {
      assert(!bytes.includes(text), text);
    }
  });
});
