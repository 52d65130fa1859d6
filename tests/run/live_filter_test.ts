// `filter --source` gives the bytes that `filter` gives of the archive.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { existsSync } from "node:fs";
import { concat } from "../../src/base/bytes.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { assertShadows, catalogsOnly, installAmcheck, replay } from "../support/standby.ts";
import { replayed, Running, Site, standbyOf } from "./support.ts";

const work = (name: string) =>
  `CREATE TABLE ${name} AS SELECT g, 'private' v FROM generate_series(1, 30000) g; VACUUM FULL pg_class;`;

const segmentsIn = (folder: string) =>
  Array.from(Deno.readDirSync(folder), ({ name }) => name).filter((name) => /^\w{24}$/.test(name))
    .sort();

testOnOneMajor(
  0,
  "A standby replays a live folder, through a kill and a promotion",
  async (major) => {
    await using site = await Site.create(major, { settings: { wal_keep_size: "128MB" } });
    await installAmcheck(site.cluster);
    await using next = await standbyOf(site.cluster);
    site.conninfo = `host=${site.cluster.folder},${next.folder} user=postgres dbname=postgres`;
    const out = `${site.cluster.folder}/filtered`;
    const start = () => new Running(site.args("filter", "--out-dir", out));
    await using first = start();
    await first.sees("ready");
    await using shadow = await catalogsOnly(site.cluster);
    await site.sql(work("a"));
    await first.kill();
    await site.sql(work("b"));
    await using second = start();
    await second.sees("ready");
    await replayed(site.cluster, next);
    await site.cluster.stop();
    await next.sql(`SELECT pg_promote(); ${work("c")}`);
    const [lsn, last] = (await next.sql("SELECT l, pg_walfile_name(l) FROM pg_switch_wal() l"))
      .split("|");
    await second.reaches("the last segment", () => existsSync(`${out}/${last}`));
    await second.stop();
    Deno.chmodSync(site.cluster.folder, 0o755);
    await replay(shadow, out, lsn);
    await assertShadows(next, shadow);
    for (const name of segmentsIn(out)) {
      assert(!Deno.readTextFileSync(`${out}/${name}`).includes("\x11private"), name);
    }
  },
);

Deno.test("With no state it pipes whole segments, and leaves nothing behind", async () => {
  await using site = await Site.create(newestMajor, { archive: true });
  const { folder, archive } = site.cluster;
  const snapshot = `${folder}/snapshot`;
  await walsieve(["snapshot", "--source", site.conninfo, "--out", snapshot]);
  Deno.mkdirSync(`${folder}/tmp`);
  await using daemon = new Running(["filter", "--source", site.conninfo], undefined, {
    TMPDIR: `${folder}/tmp`,
  });
  const output = Array.fromAsync(daemon.child.stdout);
  await daemon.sees("ready");
  await site.sql(work("a"));
  const lsn = await site.cluster.switchWal();
  await site.sql("INSERT INTO t VALUES (1)");
  const end = await site.sql("SELECT pg_current_wal_flush_lsn()");
  await site.cluster.waitFor(
    `SELECT write_lsn >= '${end}' AND '${end}'::pg_lsn > '${lsn}' FROM pg_stat_replication`,
  );
  await daemon.stop();
  const live = concat(await output);
  const offline = (await walsieve(["filter", archive, "--catalog", snapshot])).bytes;
  const whole = live.subarray(0, -(2 ** 20));
  assert(whole.length >= 2 * 2 ** 20 && whole.length % 2 ** 20 === 0);
  assert.equal(Buffer.compare(whole, offline.subarray(-whole.length)), 0);
  assert.equal((await walsieve(["classify"], { input: live })).code, 0);
  await site.cluster.waitFor("SELECT NOT EXISTS (SELECT FROM pg_replication_slots)");
  assert.deepEqual([...Deno.readDirSync(`${folder}/tmp`)], []);
});
