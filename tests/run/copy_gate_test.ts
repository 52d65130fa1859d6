// Databases that are copied file by file, or moved, and a shadow that then crashes.

import assert from "node:assert/strict";
import { CopyGate } from "../../src/destinations/shadow/copy_gate.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import { FolderCopies } from "../../src/destinations/shadow/folder_copies.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { open } from "../pg/support.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { assertSameSchemas, caughtUp, inDatabase, query, startShadow } from "./shadow_support.ts";
import { type Running, Site, until } from "./support.ts";

const COPY = "CREATE DATABASE twin TEMPLATE model STRATEGY file_copy";
const CHANGE = "\\c model\nCREATE TABLE later ()";
const move = (tablespace: string) => `ALTER DATABASE model SET TABLESPACE ${tablespace}`;

async function siteWithModel(major: number) {
  const site = await Site.create(major, { settings: { allow_in_place_tablespaces: "on" } });
  await site.sql(`CREATE TABLESPACE ts LOCATION ''; CREATE DATABASE model;
    \\c model
    CREATE TABLE earlier ()`);
  return site;
}

async function assertOutlastsCrash(site: Site, daemon: Running) {
  await caughtUp(site, daemon);
  await site.crashShadow(daemon);
  return await assertSameSchemas(site, daemon);
}

testOnOneMajor(0, "A shadow that crashes keeps the databases that were copied", async (major) => {
  await using site = await siteWithModel(major);
  await using daemon = startShadow(site);
  await daemon.sees("ready");
  await site.sql(`${COPY};\n${CHANGE}; VACUUM FULL pg_class`);
  await assertOutlastsCrash(site, daemon);
  await site.sql(`${move("ts")}; ${move("pg_default")}; ${move("ts")}`);
  if (major >= 17) {
    const asked = "SELECT restartpoints_req > 0 FROM pg_stat_checkpointer";
    assert.equal(await query(site.cluster, await caughtUp(site, daemon), asked), "t");
  }
  await assertOutlastsCrash(site, daemon);
  await daemon.stop();
  assert.doesNotMatch(daemon.log, /SHADOW_NO_RESTARTPOINT/);
});

testOnOneMajor(1, "A stop outlasts a kill, and ends even if we cannot log in", async (major) => {
  await using site = await siteWithModel(major);
  await site.sql("CREATE DATABASE brief");
  site.conninfo = site.cluster.conninfo("brief");
  await using first = startShadow(site);
  await first.sees("ready");
  // We log in only to the database that the first run was given.
  await site.sql("DROP DATABASE brief");
  site.conninfo = site.cluster.conninfo();
  const url = inDatabase((await site.status()).shadow.url, "postgres");
  const receiver = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walreceiver'";
  let pid = 0;
  await first.reaches("streaming", async () => pid = +await query(site.cluster, url, receiver));
  Deno.kill(pid, "SIGSTOP");
  try {
    const end = parseLsn(await site.sql(`${move("ts")}; SELECT pg_current_wal_flush_lsn()`))!;
    const released = () => cursorIn(site.state)!.progress!.outputs.shadow!.releasedLsn;
    await first.reaches("the release", () => released() >= end);
    await first.kill();
  } finally {
    Deno.kill(pid, "SIGKILL");
  }
  await using second = startShadow(site);
  await assertOutlastsCrash(site, second);
  assert.doesNotMatch(second.log, /SHADOW_NO_RESTARTPOINT/);
});

Deno.test("A bootstrap is refused if a folder was copied under it and then changed", async () => {
  await using site = await siteWithModel(newestMajor);
  // The shadow's backup waits, just after its start, for whoever has this lock.
  await site.sql(`ALTER FUNCTION pg_backup_start RENAME TO real_start;
    CREATE FUNCTION pg_catalog.pg_backup_start(text, bool) RETURNS pg_lsn LANGUAGE plpgsql AS $$
    DECLARE lsn pg_lsn := real_start($1, $2);
    BEGIN PERFORM pg_advisory_xact_lock(1) WHERE $1 = 'walsieve shadow'; RETURN lsn; END $$`);
  await using holder = await open(site.conninfo);
  const during = async (script: string) => {
    await holder.query("SELECT pg_advisory_lock(1)");
    const daemon = startShadow(site);
    await site.cluster.waitFor("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    await site.sql(script);
    await holder.query("SELECT pg_advisory_unlock(1)");
    return daemon;
  };
  for (const script of [move("ts"), `${COPY};\n${CHANGE}`]) {
    await using daemon = await during(script);
    assert.equal(await daemon.exited, 1);
    assert.match(daemon.log, /SHADOW_SETUP.*A database was moved/);
  }
  await using daemon = await during(`DROP DATABASE twin; ${COPY}`);
  await daemon.sees("ready");
  await site.sql("\\c model\nDROP TABLE earlier");
  await assertOutlastsCrash(site, daemon);
});

Deno.test("A shadow that makes no restartpoint goes on at last, with a warning", async () => {
  const [stops, warnings]: unknown[][] = [[], []];
  const shadow = {
    replayedLsn: 200n,
    server: { redoLsn: () => 50n },
    store: { stopAt: (lsn?: bigint) => stops.push(lsn) },
  };
  new CopyGate({
    shadow: shadow as never,
    copies: new FolderCopies(400n, [
      { lsn: 100n, database: 5, checkpointLsn: 200n, changeLsn: 300n },
    ]),
    connect: () => Promise.reject(new Error("No login")),
    onWarning: ({ code }) => warnings.push(code),
    onFailure: assert.ifError,
    timeoutMilliseconds: 50,
  });
  await until("the warning", () => warnings.length > 0);
  assert.deepEqual([stops[0], stops.at(-1)], [300n, undefined]);
  assert.deepEqual(warnings, ["SHADOW_NO_RESTARTPOINT"]);
});
