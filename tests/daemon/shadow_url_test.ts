// `shadow.url`, and walsieve's own sessions, under settings of the source that the shadow cannot honour.

import assert from "node:assert/strict";
import { testOnTwoMajors } from "../support/majors.ts";
import { openSession } from "../catalog/support.ts";
import { query, schemaOf } from "./shadow_support.ts";
import { Site } from "./support.ts";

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

testOnTwoMajors(1, "The shadow's URL works whatever the source's settings are", async (major) => {
  await using site = await Site.create(major);
  const { cluster } = site;
  await site.sql(`
    CREATE ROLE "the replica" LOGIN REPLICATION; CREATE ROLE app LOGIN; CREATE ROLE weak;
    GRANT weak TO app, "the replica"; CREATE TABLE logins (n int);
    ALTER TABLE t ADD n int, ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t VALUES (1, repeat('long', 3000));`);
  site.conninfo += " user='the replica'";
  await using daemon = site.start(
    ...["--toast", "shadow", "--pg-bin", cluster.bin, "--pg-user", "nobody"],
  );
  await daemon.sees("ready");
  const { url } = (await site.status()).shadow;
  const ask = (more: string, sql: string) => query(cluster, url + more, sql);
  assert.equal(await ask("", "SELECT session_user"), "the replica");
  assert.equal(await ask("&user=app", "SELECT session_user"), "app");
  const schema = await schemaOf(cluster, cluster.conninfo());
  assert.equal(await schemaOf(cluster, `${url}&user=postgres`), schema);

  // From here on, the source itself takes no new session.
  await using session = await openSession(cluster);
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

  // After a crash, walsieve must log in again to read the value that this update leaves alone.
  await site.crashShadow(daemon);
  await session.sql("UPDATE t SET n = 1");
  await daemon.reaches("the update", () => site.ids().includes(1));
  assert(Deno.readTextFileSync(site.file).includes("long".repeat(3000)));
  await daemon.stop();
});
