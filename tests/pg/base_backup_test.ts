import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { type BackupEntry, baseBackup } from "../../src/pg/base_backup.ts";
import { identifySystem } from "../../src/pg/replication.ts";
import { parseTarHeader } from "../../src/pg/tar.ts";
import { formatLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import { fakeServer, LOGGED_IN, message, READY, row } from "./fake_server.ts";
import { createTlsCluster, open, refuses, settled, transports } from "./support.ts";

const PLAIN = { label: "test" };
const physical = (conninfo: string) => open(conninfo, { replication: "physical" });
const contentOf = async ({ body }: BackupEntry) =>
  Buffer.concat(await Array.fromAsync(body, (bytes) => bytes.slice()));
const skipAll = async (connection: Parameters<typeof baseBackup>[0]) =>
  await Array.fromAsync((await baseBackup(connection, PLAIN)).entries, ({ path }) => path);

testOnEachMajor("a base backup with a tablespace restores to a working server", async (major) => {
  await using source = await Cluster.create(major);
  const location = `${source.folder}/space`;
  Deno.mkdirSync(location);
  source.own(location);
  const oid = Number(
    await source.sql(`CREATE TABLESPACE space LOCATION '${location}';
      CREATE TABLE t TABLESPACE space AS SELECT md5(n::text) FROM generate_series(1, 20000) n;
      SELECT oid FROM pg_tablespace WHERE spcname = 'space'`),
  );
  await using connection = await physical(source.conninfo());
  const reports: number[][] = [];
  const backup = await baseBackup(connection, {
    label: "it's \\ mine",
    wal: true,
    progress: (...report) => reports.push(report),
  });

  await using copy = new Cluster(major, source.bin);
  const space = `${copy.folder}/space`;
  for (const folder of [copy.data, space]) {
    Deno.mkdirSync(folder, { mode: 0o700 });
    copy.own(folder);
  }
  for await (const entry of backup.entries) {
    // template0 is not needed for this, so its bodies are skipped.
    if (entry.path.startsWith("base/4/")) continue;
    const path = `${entry.tablespace === oid ? space : copy.data}/${entry.path}`;
    if (entry.type === "symlink") {
      assert.equal(entry.path, `pg_tblspc/${oid}`);
      Deno.symlinkSync(space, path);
    } else if (entry.type === "directory") {
      Deno.mkdirSync(path, { recursive: true });
    } else {
      const content = await contentOf(entry);
      assert.equal(content.length, entry.size);
      if (entry.tablespace) {
        assert.ok(content.equals(Deno.readFileSync(`${location}/${entry.path}`)));
      }
      Deno.writeFileSync(path, content);
    }
    copy.own(path);
  }
  const label = Deno.readTextFileSync(`${copy.data}/backup_label`);
  assert.ok(label.startsWith(`START WAL LOCATION: ${formatLsn(backup.start.lsn)} `));
  assert.ok(label.includes("LABEL: it's \\ mine\n"));
  assert.deepEqual([backup.start.timeline, backup.end.timeline], [1, 1]);
  assert.ok(
    backup.start.lsn < backup.end.lsn && backup.end.lsn <= (await identifySystem(connection)).lsn,
  );
  const [done, total] = reports.at(-1)!;
  assert.ok(done > total * 0.9 && total > 20e6, `${done} of ${total}`);

  copy.configure({});
  await copy.start();
  const digest = "SELECT md5(string_agg(md5, '')) FROM t";
  assert.equal(await copy.sql(digest), await source.sql(digest));
});

Deno.test("a base backup waits for its consumer, and never ends early in silence", async (t) => {
  await using cluster = await createTlsCluster(newestMajor);
  Deno.writeFileSync(`${cluster.data}/ballast`, new Uint8Array(32 << 20));
  const ofBackup = "FROM pg_stat_progress_basebackup";
  for (const [route, conninfo] of Object.entries(transports(cluster))) {
    await t.step(route, async () => {
      await using connection = await physical(conninfo);
      const { entries } = await baseBackup(connection, PLAIN);
      const sent = Number(await settled(cluster, `SELECT backup_streamed ${ofBackup}`));
      assert.ok(sent < 24 << 20, `the server sent ${sent} bytes`);
      await cluster.sql(`SELECT pg_terminate_backend(pid) ${ofBackup}`);
      await refuses(Array.fromAsync(entries), "SOURCE_CONNECTION", /57P01|was lost/);
      await cluster.waitFor(`SELECT count(*) = 0 ${ofBackup}`);
    });
  }

  await t.step("leaving early closes the connection", async () => {
    await using connection = await physical(cluster.conninfo());
    for await (const _ of (await baseBackup(connection, PLAIN)).entries) break;
    await refuses(identifySystem(connection), "SOURCE_CONNECTION", /unfinished/);
  });

  await t.step("a damaged page fails the backup", async () => {
    const path = await cluster.sql(
      "CREATE TABLE t AS SELECT 1; CHECKPOINT; SELECT pg_relation_filepath('t')",
    );
    const page = Deno.readFileSync(`${cluster.data}/${path}`);
    page[4000] ^= 1;
    Deno.writeFileSync(`${cluster.data}/${path}`, page);
    await using connection = await physical(cluster.conninfo());
    await refuses(skipAll(connection), "SOURCE_REFUSED", /checksum verification failure/);
  });
});

function header(name: string, type = "0", size: string | Uint8Array = "0") {
  const block = Buffer.alloc(512);
  block.write(name);
  block.set(Buffer.from(size as string), 124);
  block.write(`        ${type}`, 148);
  block.write(block.reduce((sum, byte) => sum + byte, 0).toString(8).padStart(7, "0"), 148);
  return block;
}

Deno.test("an archive that is cut, damaged or leads outside its folder is refused", async () => {
  const end = Buffer.alloc(1024);
  const take = async (blocks: Uint8Array[], tablespaces: Uint8Array[] = []) => {
    // Pieces of an awkward size split the headers between messages.
    const archive = Buffer.concat(blocks);
    const pieces = Array.from(
      { length: Math.ceil(archive.length / 300) },
      (_, index) => message("d", "d", archive.subarray(index * 300, index * 300 + 300)),
    );
    await using server = fakeServer([
      LOGGED_IN,
      Buffer.concat([
        ...[row("0/28", "1"), ...tablespaces, row(null, null, null), message("H", [0, 0, 0])],
        ...[message("d", "nbase.tar\0\0"), ...pieces, message("c"), row("0/100", "1"), READY],
      ]),
    ], "hang up");
    await using connection = await physical(server.conninfo);
    return await skipAll(connection);
  };
  assert.deepEqual(
    await take([header("./a/", "5"), header("a/b", "0", "1"), Buffer.alloc(512), end]),
    ["a", "a/b"],
  );
  for (
    const [pattern, ...blocks] of [
      [/inside the data folder/, header("a/../../b"), end],
      [/inside the data folder/, header("/a"), end],
      [/through a link/, header("a", "2"), end],
      [/through a link/, header("pg_tblspc/1/", "2"), header("pg_tblspc/1/a"), end],
      [/type 1/, header("a", "1"), end],
      [/checksum/, header("a").fill(98, 0, 1), end],
      [/rest of an archive/, header("a", "0", "7777"), end],
      [/rest of an archive/, header("a")],
      [/more data/, header("a"), end, header("b")],
    ] as [RegExp, ...Uint8Array[]][]
  ) await refuses(take(blocks), "SOURCE_PROTOCOL", pattern);
  await refuses(take([end], [row("7", "/a", null)]), "SOURCE_PROTOCOL", /7.tar.*found base.tar/);
});

Deno.test("a size of 8 GB or more is read in base 256", () => {
  const size = Buffer.from("800000000000000200000001", "hex");
  assert.equal(parseTarHeader(header("a", "0", size))?.size, 2 ** 33 + 1);
});
