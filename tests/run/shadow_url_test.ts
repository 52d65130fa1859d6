// `shadow.url`, and walsieve's own sessions, under settings of the source that the shadow cannot honour.

import assert from "node:assert/strict";
import { CatalogOid } from "../../src/catalog/system_catalogs.ts";
import { readSnapshot, writeSnapshot } from "../../src/seed/snapshot.ts";
import { testOnOneMajor, testOnTwoMajors } from "../support/majors.ts";
import { openSession, type Session } from "../catalog/support.ts";
import { caughtUp, query, schemaOf, startShadow } from "./shadow_support.ts";
import { type Running, Site } from "./support.ts";

/** Each of these alone would break a session on the shadow. */
const SETTINGS = [
  "session_preload_libraries = absent",
  "local_preload_libraries = absent",
  "default_transaction_isolation = serializable",
  "statement_timeout = 1",
  "idle_session_timeout = 1",
  "role = weak",
];

const LOGIN_TRIGGER = `
  CREATE FUNCTION note_login() RETURNS event_trigger LANGUAGE plpgsql
    AS $$ BEGIN INSERT INTO public.logins VALUES (1); END $$;
  CREATE EVENT TRIGGER note_login ON login EXECUTE FUNCTION note_login();
  ALTER DATABASE postgres SET event_triggers = on;
  ALTER DATABASE postgres SET transaction_timeout = 1;`;

/** Makes a source on which walsieve's role is no superuser. */
async function createSite(major: number) {
  const site = await Site.create(major);
  await site.sql(`
    CREATE ROLE "the replica" LOGIN REPLICATION; CREATE ROLE app LOGIN; CREATE ROLE weak;
    GRANT weak TO app, "the replica"; CREATE TABLE logins (n int);
    ALTER TABLE t ADD n int, ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t VALUES (1, repeat('long', 3000));`);
  site.conninfo += " user='the replica'";
  return site;
}

/** Afterwards the source takes no new session, so only `session` can reach it. */
async function assertUrlWorks(site: Site, daemon: Running, session: Session, major: number) {
  const { cluster } = site;
  await daemon.sees("ready");
  const { url } = (await site.status()).shadow;
  const ask = (more: string, sql: string) => query(cluster, url + more, sql);
  assert.equal(await ask("", "SELECT session_user"), "the replica");
  assert.equal(await ask("&user=app", "SELECT session_user"), "app");
  const schema = await schemaOf(cluster, cluster.conninfo());
  assert.equal(await schemaOf(cluster, `${url}&user=postgres`), schema);

  await session.sql(`
    ${SETTINGS.map((setting) => `ALTER DATABASE postgres SET ${setting};`).join("")}
    ALTER ROLE postgres SET search_path = nowhere; ALTER ROLE app CONNECTION LIMIT 0;
    ALTER DATABASE postgres CONNECTION LIMIT 0; REVOKE CONNECT ON DATABASE postgres FROM PUBLIC;
    ${major >= 17 ? LOGIN_TRIGGER : ""}`);
  const lsn = await session.sql("SELECT pg_current_wal_flush_lsn()");
  const isThere = `SELECT pg_last_wal_replay_lsn() >= '${lsn}'`;
  await daemon.reaches("replay", async () => await ask("&dbname=template1", isThere) === "t");

  const slowly = "SELECT current_user FROM pg_sleep(0.05)";
  assert.equal(await ask("", slowly), "the replica");
  assert.equal(await ask("&user=app", slowly), "app");
  assert.equal(await ask("&user=postgres", slowly), "postgres");
  assert.equal(await ask("&options=-cstatement_timeout%3D9s", "SHOW statement_timeout"), "9s");
  assert.match(await schemaOf(cluster, `${url}&user=postgres`), /CREATE TABLE public.logins/);
  await assert.rejects(ask("&user=stranger", "SELECT"), /role "stranger" does not exist/);

  // Ctrl-C reaches the server, as a request on a connection of its own.
  const sleeper = new Deno.Command(`${cluster.bin}/psql`, {
    args: ["-X", url, "-c", "SELECT pg_sleep(100)"],
    stdout: "null",
    stderr: "piped",
  }).spawn();
  const sleeps = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
  await daemon.reaches("a query", async () => await ask("&user=postgres", sleeps) === "1");
  sleeper.kill("SIGINT");
  assert.match(new TextDecoder().decode((await sleeper.output()).stderr), /canceling statement/);
}

testOnTwoMajors(1, "The URL of `stream --toast shadow` works under any settings", async (major) => {
  await using site = await createSite(major);
  await using daemon = site.start(
    ...["--toast", "shadow", "--pg-bin", site.cluster.bin, "--pg-user", "nobody"],
  );
  await using session = await openSession(site.cluster);
  await assertUrlWorks(site, daemon, session, major);

  // After a crash, walsieve must log in again to read the value that this update leaves alone.
  await site.crashShadow(daemon);
  await session.sql("UPDATE t SET n = 1");
  await daemon.reaches("the update", () => site.ids().includes(1));
  assert(Deno.readTextFileSync(site.file).includes("long".repeat(3000)));
  await daemon.stop();
});

testOnTwoMajors(0, "The URL of `shadow` works under any settings", async (major) => {
  await using site = await createSite(major);
  await using daemon = startShadow(site);
  await using session = await openSession(site.cluster);
  await assertUrlWorks(site, daemon, session, major);

  // The new name is not in the shadow's files yet. Only a superuser may ask for a restartpoint.
  await session.sql(`CREATE ROLE admin SUPERUSER; SET SESSION AUTHORIZATION admin;
    ALTER ROLE postgres RENAME TO chief; ALTER ROLE chief SET log_statement = 'all'`);
  await session.sql("CREATE DATABASE original STRATEGY file_copy");
  await session.sql("CREATE DATABASE copied TEMPLATE original STRATEGY file_copy");
  await session.sql("DROP DATABASE original");
  const log = () => Deno.readTextFileSync(`${site.state}/shadow/postgres.log`);
  await daemon.reaches("a CHECKPOINT", () => log().includes("statement: CHECKPOINT"));
  const { url } = (await site.status()).shadow;
  assert.equal(await query(site.cluster, url, "SELECT session_user"), "chief");
  await daemon.stop();
});

/** Version 0.1.0 saved the mirror of a `shadow` without the rows of `pg_authid`. */
async function forgetRoles(state: string) {
  for (const { name } of [...Deno.readDirSync(state)]) {
    if (!name.startsWith("mirror-")) continue;
    const mirror = readSnapshot(`${state}/${name}`);
    for (const file of mirror.storage.directories(0)[0].files.values()) {
      if (file.catalogOid === CatalogOid.authid) file.heap = undefined;
    }
    await writeSnapshot(`${state}/${name}`, mirror);
  }
}

testOnOneMajor(3, "The URL of a shadow that version 0.1.0 made works too", async (major) => {
  await using site = await createSite(major);
  // With no page images, the WAL never shows the rows that the mirror lacks.
  await site.sql(`ALTER SYSTEM SET full_page_writes = off; SELECT pg_reload_conf();
    VACUUM FULL pg_authid; CHECKPOINT`);
  await using old = startShadow(site);
  await caughtUp(site, old);
  await old.stop();
  await forgetRoles(site.state);

  await using daemon = startShadow(site);
  await site.sql(`ALTER ROLE "the replica" CONNECTION LIMIT 0`);
  const url = await caughtUp(site, daemon);
  assert.equal(
    await query(site.cluster, url, "SELECT session_user, current_user"),
    "postgres|the replica",
  );
  await daemon.stop();
});
