// What the source can do in the middle of a snapshot, each at a chosen point of the copy.

import assert from "node:assert/strict";
import { openCatalog } from "../../mod.ts";
import { until } from "../../tools/poll.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { replayed, standbyOf } from "../run/support.ts";
import { freezeAll, setCounters } from "../support/counters.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { faultOf } from "../support/sieve.ts";
import { assertCatalogsServe, ORACLE } from "./probes.ts";
import { openSession, snapshot } from "./support.ts";

/**
 * Takes a snapshot through a relay. When `word` first passes after the backup has been asked for, the
 * relay holds it back until `work` is done. Returns the file, and the reasons for further attempts.
 */
async function interrupted(
  cluster: Cluster,
  role: "postgres" | "streamer",
  word: string,
  work: () => Promise<unknown>,
) {
  const host = Deno.makeTempDirSync({ dir: cluster.folder });
  const socket = (folder: string) =>
    ({ transport: "unix", path: `${folder}/.s.PGSQL.${cluster.port}` }) as const;
  const awaited = ["walsieve snapshot", word];
  let working: Promise<unknown> | undefined;
  const forward = (from: Deno.Conn, to: Deno.Conn) => {
    let text = "";
    const transform = async (bytes: Uint8Array, out: TransformStreamDefaultController) => {
      if (!working) text = text.slice(-100) + new TextDecoder("latin1").decode(bytes);
      if (!working && text.includes(awaited[0])) {
        awaited.shift();
        if (awaited.length === 0) await (working = work());
      }
      out.enqueue(bytes);
    };
    return from.readable.pipeThrough(new TransformStream({ transform })).pipeTo(to.writable);
  };
  const listener = Deno.listen(socket(host));
  const relaying = (async () => {
    const pipes = [];
    for await (const client of listener) {
      const server = await Deno.connect(socket(cluster.folder));
      pipes.push(Promise.allSettled([forward(client, server), forward(server, client)]));
    }
    await Promise.all(pipes);
  })();
  try {
    const { path, warnings } = await snapshot(
      cluster,
      `host=${host} user=${role} dbname=template1`,
    );
    assert(working, `${word} never passed`);
    const retries = warnings.filter(({ code }) => code === "SNAPSHOT_RETRY");
    return { path, retries: retries.map(({ message }) => message).join("\n") };
  } finally {
    listener.close();
    await relaying;
    await working;
  }
}

const SCHEMA = `${ORACLE} CREATE ROLE streamer LOGIN REPLICATION;
  CREATE TYPE e AS ENUM ('a'); CREATE TABLE a (e e);`;

for (const [turn, role] of (["postgres", "streamer"] as const).entries()) {
  const how = role === "postgres" ? "SQL" : "BASE_BACKUP";
  testOnOneMajor(
    turn,
    `Catalogs may be rewritten at any point of a copy by ${how}`,
    async (major) => {
      await using cluster = await Cluster.create(major, { archive: true });
      await cluster.sql(SCHEMA);
      const paths = [];
      const rewrite = (n: number) =>
        `ALTER TABLE a ADD before${n} int DEFAULT 1; CLUSTER pg_class USING pg_class_oid_index;
      CLUSTER pg_attribute USING pg_attribute_relid_attnum_index; CLUSTER pg_enum USING pg_enum_oid_index;
      ALTER TABLE a ADD after${n} int DEFAULT 2;`;
      const pathOf = (name: string) => `pg_relation_filepath('${name}')`;
      const first = how === "SQL" ? "'PG_VERSION'" : "'backup_label'";
      for (
        const point of [
          first,
          "'base/5/pg_filenode.map'",
          pathOf("pg_class"),
          pathOf("pg_attribute"),
        ]
      ) {
        const word = await cluster.sql(`SELECT ${point}`);
        const work = () => cluster.sql(rewrite(paths.length));
        paths.push((await interrupted(cluster, role, word, work)).path);
      }
      // This rewrite outlasts the snapshot.
      await using session = await openSession(cluster);
      const open = () => session.sql(`BEGIN; ${rewrite(9)}`);
      paths.push((await interrupted(cluster, role, "base/5/pg_filenode.map", open)).path);
      await session.sql("CREATE TABLE b (e e); COMMIT");

      const copy = () =>
        cluster.sql("CREATE DATABASE copied TEMPLATE template0 STRATEGY file_copy");
      const again = await interrupted(cluster, role, "base/5/pg_filenode.map", copy);
      assert.match(again.retries, /^A database was copied or moved[^\n]*Trying again$/);
      await assertCatalogsServe(cluster, [...paths, again.path]);
    },
  );
}

testOnOneMajor(
  2,
  "A snapshot starts again if vacuum takes away a commit log that it needs",
  async (major) => {
    await using cluster = await Cluster.create(major, { archive: true });
    // Nothing reads the label, so its row gets no hint of its commit.
    await cluster.sql(`${SCHEMA} CREATE TYPE other AS ENUM (); ALTER TYPE e ADD VALUE 'b'`);
    await setCounters(cluster, { xid: 3 * 2 ** 20 + 10 });
    const { path, retries } = await interrupted(cluster, "postgres", "PG_VERSION", async () => {
      await cluster.sql("ALTER TYPE other ADD VALUE 'on the same page'");
      await freezeAll(cluster);
      assert.equal(await cluster.sql("SELECT pg_ls_dir('pg_xact')"), "0003");
    });
    await assertCatalogsServe(cluster, [path]);
    assert.match(retries, /^The commit log/);
  },
);

testOnOneMajor(
  3,
  "A standby's map may be ahead of a rewrite that its restartpoint is in",
  async (major) => {
    const settings = { wal_keep_size: "100MB", shared_buffers: "64MB", bgwriter_lru_maxpages: 0 };
    await using cluster = await Cluster.create(major, { archive: true, settings });
    // The rewrite writes some pages, and then needs the TOAST index for the long default.
    await cluster.sql(`${ORACLE}
    DO $$ BEGIN FOR i IN 1..700 LOOP EXECUTE format('CREATE DOMAIN d%s int', i); END LOOP; END $$;
    SELECT format('CREATE DOMAIN long text DEFAULT %L', string_agg(md5(g::text), ''))
      FROM generate_series(1, 500) g \\gexec
    CREATE TYPE e AS ENUM ('a'); CREATE TABLE a (e e)`);
    await using standby = await standbyOf(cluster);
    const elsewhere = (server: Cluster, script: string) => server.sql(script, "template1");
    const setDelay = async (delay: string) => {
      await elsewhere(
        standby,
        `ALTER SYSTEM SET recovery_min_apply_delay = '${delay}'; SELECT pg_reload_conf()`,
      );
      await standby.waitFor(
        `SELECT current_setting('recovery_min_apply_delay') = '${delay}'`,
        "template1",
      );
    };
    await using blocker = await openSession(cluster);
    await blocker.sql(`SET allow_system_table_mods = on;
    BEGIN; ALTER TABLE pg_toast.pg_toast_1247_index RENAME TO locked`);
    const rewriting = cluster.sql("VACUUM FULL pg_type");
    await cluster.waitFor("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted", "template1");
    const lsn = await elsewhere(cluster, "CHECKPOINT; SELECT pg_current_wal_flush_lsn()");
    await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`, "template1");
    // Replay will wait at the commit, which follows the new map.
    await setDelay("1h");

    const copy = `${cluster.folder}/copy`;
    const mapOf = ({ data }: Cluster) => Deno.readFileSync(`${data}/base/5/pg_filenode.map`).join();
    await using backup = await openSession(standby, "template1");
    await backup.sql("SELECT pg_backup_start('test', true)");
    const { path, retries } = await interrupted(standby, "postgres", "PG_VERSION", async () => {
      await blocker.sql("ROLLBACK");
      await rewriting;
      await until("the new map", () => mapOf(standby) === mapOf(cluster));
      await run("cp", ["-R", standby.data, copy]);
      const label = await backup.sql("SELECT labelfile FROM pg_backup_stop(false)");
      Deno.writeTextFileSync(`${copy}/backup_label`, label);
    });
    await setDelay("0");
    await replayed(cluster, standby);
    const file = await cluster.sql("SELECT pg_relation_filepath('pg_type')");
    const [copied, whole] = [copy, cluster.data].map((data) =>
      Deno.readFileSync(`${data}/${file}`)
    );
    const countPages = (bytes: Uint8Array) =>
      bytes.filter((byte, at) => at % 8192 === 12 && byte !== 0).length;
    assert(countPages(copied) > 0 && countPages(copied) < countPages(whole));
    await faultOf(openCatalog(copy), "CATALOG_UNSTABLE");
    assert.match(retries, /^The standby had replayed only part[^\n]*Trying again$/);
    await assertCatalogsServe(cluster, [path]);
  },
);
