// Under pgbench and DDL, the tools, the shadow and the source are killed at seeded moments, and a
// standby takes over. The file must equal test_decoding's account, and the shadow's schema the source's.

import assert from "node:assert/strict";
import { pause } from "../../src/base/waiting.ts";
import { clearShadow } from "../../src/destinations/shadow/shadow.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { testOnTwoMajors, variantFor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { assertSameSchemas, isAlive, startShadow } from "./shadow_support.ts";
import { account, assertLines, ORACLE, replayed, Site, standbyOf } from "./support.ts";

/** test_decoding says nothing of rows that leave a table by DDL. */
const AS_PLUGIN = ["-o", "plugin-exact"];

const STRIKES = ["stream", "shadow tool", "shadow", "source"] as const;

/** Any statement may be cut short by a crash, so none counts on an earlier one. */
function statement(random: Random, serial: number) {
  const name = `d${random.below(4)}`;
  const rows = `INSERT INTO ${name} (id) SELECT generate_series(${serial}00, ${serial}20);`;
  return `CREATE TABLE IF NOT EXISTS ${name} (id int PRIMARY KEY);` + random.pick([
    `BEGIN; ${rows} ALTER TABLE ${name} ADD c${serial} int DEFAULT ${serial}; UPDATE ${name} SET id = id WHERE id % 7 = 0; COMMIT`,
    `BEGIN; SAVEPOINT s; ${rows} ROLLBACK TO s; ${rows} SELECT pg_sleep(0.3); COMMIT`,
    `BEGIN; INSERT INTO t VALUES (${serial}, repeat(md5('${serial}'), 40)); PREPARE TRANSACTION 'p${serial}'`,
    SETTLE_PREPARED,
    `${rows} DROP TABLE ${name}`,
    `${rows} CREATE INDEX ON ${name} (id); VACUUM FULL ${
      random.pick(["pg_class", "pg_attribute", name])
    }`,
    `${rows} CHECKPOINT`,
  ]);
}

const SETTLE_PREPARED = `SELECT format('COMMIT PREPARED %L', gid) FROM pg_prepared_xacts \\gexec`;

/** Keeps a server busy, through its crashes, until the function that it returns is called. */
function load(cluster: Cluster, random: Random, firstSerial: number) {
  let isOver = false;
  const repeat = async (work: (serial: number) => Promise<unknown>) => {
    for (let serial = firstSerial; !isOver; serial++) await work(serial).catch(() => pause(100));
  };
  const loops = Promise.all([
    repeat(() => cluster.tool("pgbench", ["-n", "-c", "2", "-R", "200", "-T", "1"])),
    repeat((serial) => cluster.sql(statement(random, serial)).then(() => pause(50))),
  ]);
  return () => (isOver = true, loops);
}

testOnTwoMajors(0, "Kills, crashes and a promotion lose and repeat nothing", async (major) => {
  const random = new Random(major);
  await using site = await Site.create(major, { settings: { wal_keep_size: "512MB" } });
  const { cluster: primary } = site;
  await primary.tool("pgbench", ["-i", "-I", "dtGp"]);
  await using standby = await standbyOf(primary);
  // A crash can leave a primary's readers ahead of its standby, so then the tools read the standby.
  const isPlanned = variantFor(major, [true, false]);
  const hosts = isPlanned ? [primary.folder, standby.folder] : [standby.folder];
  site.conninfo = `host=${hosts} user=postgres dbname=postgres`;
  const shadowSite = Object.assign(new Site(primary), {
    conninfo: site.conninfo,
    state: `${site.state}2`,
  });
  let [stream, shadow] = [site.start(...AS_PLUGIN), startShadow(shadowSite)];
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(async () => {
    for (const daemon of [stream, shadow]) await daemon[Symbol.asyncDispose]();
    await clearShadow(`${shadowSite.state}/shadow`);
  });
  await Promise.all([stream.sees("ready"), shadow.sees("ready")]);

  const torment = async (source: Cluster, firstSerial: number) => {
    const stop = load(source, new Random(firstSerial + major), firstSerial);
    try {
      const strikes = [...STRIKES, "stream", random.pick(STRIKES)].map((name) => ({
        name,
        rank: random.below(100),
      }));
      for (const { name } of strikes.sort((a, b) => a.rank - b.rank)) {
        await pause(200 + random.below(1200));
        for (const daemon of [stream, shadow]) assert.equal(daemon.code, undefined, daemon.log);
        if (name === "stream") {
          await stream[Symbol.asyncDispose]();
          stream = site.start(...AS_PLUGIN);
        } else if (name === "shadow tool") {
          await shadow[Symbol.asyncDispose]();
          shadow = startShadow(shadowSite);
        } else if (name === "shadow") {
          await shadow.reaches("a shadow to kill", async () => {
            const { pid, state } = (await shadowSite.status()).shadow;
            return state === "ready" && isAlive(pid) && (Deno.kill(pid, "SIGKILL"), true);
          });
        } else {
          await source.stop("immediate");
          await source.start();
        }
      }
    } finally {
      if (source === primary && !isPlanned) await primary.stop("immediate");
      await stop();
    }
  };

  await primary.sql(ORACLE);
  await torment(primary, 1);
  if (isPlanned) {
    await replayed(primary, standby);
    await primary.stop();
  }
  await standby.promote();
  const fork = Deno.readTextFileSync(`${standby.data}/pg_wal/00000002.history`).split("\t")[1];
  // A slot cannot be made while a transaction is prepared, and does not come along in a promotion.
  await standby.sql(`${SETTLE_PREPARED.replace("COMMIT", "ROLLBACK")}\n${ORACLE}`);
  await torment(standby, 10_000);
  await standby.sql(SETTLE_PREPARED);
  await assertSameSchemas(shadowSite, shadow, standby);
  await stream.sees("ready");
  await stream.stop();
  await site.catchUp(...AS_PLUGIN);
  await shadow.stop();
  await primary.start();
  const expected = [...await account(primary, fork), ...await account(standby)];
  assert(expected.length > 500, `${expected.length} lines`);
  assertLines(Deno.readTextFileSync(site.file), expected);
});
