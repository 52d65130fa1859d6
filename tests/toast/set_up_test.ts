// What the shadow is made of, who may read it, and what is refused before any row is printed.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { walsieve } from "../support/cli.ts";
import { builtModule } from "./module_support.ts";
import { hostFlags, rows, spreadFrom, table, ToastSite, TOUCH } from "./support.ts";

const test = spreadFrom(6);

test("The shadow has the followed database's TOAST, and no other user file", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1, 2));
  const plain = (name: string) =>
    `CREATE TABLE ${name} (id int PRIMARY KEY, body text);
     INSERT INTO ${name} SELECT 1, string_agg(md5(g::text), '') FROM generate_series(1, 500) g;`;
  await site.cluster.sql(plain("early"));
  await using daemon = site.start();
  await daemon.sees("ready");
  await site.cluster.sql(`${plain("late")} VACUUM FULL early`);
  await site.sql(`${table("u")} ${rows(1, 2, "u")} ${TOUCH} VACUUM FULL t; ${TOUCH} CHECKPOINT`);
  await site.replayed(daemon);
  await site.compare();
  assert((await site.counts(daemon)).stored_bytes > 32_000);
  await daemon.stop();

  const files = `SELECT pg_relation_filepath(oid), relnamespace = 'pg_toast'::regnamespace
    FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'i', 't')`;
  const hasPages = (path: string) => {
    const file = `${site.state}/shadow/data/${path}`;
    return existsSync(file) && Deno.readFileSync(file).some((byte) => byte !== 0);
  };
  const list = (text: string) => text.split("\n").map((line) => line.split("|"));
  const others = list(await site.cluster.sql(files));
  assert.equal(others.length, 8);
  const heaps = list(await site.sql(files)).filter(([, isToast]) => isToast === "f");
  assert.deepEqual([...others, ...heaps].filter(([path]) => hasPages(path)), []);
  assert([...await site.toastFiles("t"), ...await site.toastFiles("u")].every(hasPages));
});

test("A role with no superuser's rights will do, whatever its settings", async (setting) => {
  await using site = await ToastSite.with(
    setting,
    `${table()} ${rows(1, 2)} CREATE ROLE admin SUPERUSER LOGIN; CREATE ROLE weak;
     CREATE ROLE reader REPLICATION LOGIN IN ROLE weak`,
  );
  site.writer.user = "admin";
  site.conninfo = site.conninfo.replace("user=postgres", "user=reader");
  await site.sql("ALTER ROLE postgres NOLOGIN");
  await site.refuses(/role reader may not read TOAST tables[^]*GRANT pg_read_all_data TO/);
  const hostile = [
    "default_transaction_isolation = serializable",
    "statement_timeout = 1",
    "idle_session_timeout = 1",
    "enable_indexscan = off",
    "search_path = nowhere",
    "client_encoding = SJIS",
    "bytea_output = escape",
    "role = weak",
    ...setting.major >= 17 ? ["transaction_timeout = 1"] : [],
  ];
  await site.sql(`GRANT pg_read_all_data TO reader;
    ${
    hostile.map((text) => `ALTER ROLE reader SET ${text}; ALTER ROLE postgres SET ${text};`).join(
      "",
    )
  }
    ALTER DATABASE shop SET default_transaction_isolation = serializable`);
  await site.catchUp();
  await site.sql(`${TOUCH} VACUUM FULL t; ${TOUCH}`);
  await site.catchUp();
  await site.compare();

  if (setting.reader === "module") {
    await site.sql("CREATE EXTENSION cube; CREATE TABLE odd AS SELECT cube(1)");
    await site.refuses(/VALUE_NO_CODEC: .*that takes a superuser/);
    await site.catchUp("--unknown-as-hex");
    assert.equal(site.takeRows().length, 1);
  }

  // The shadow is now read as its first superuser, under another name and past a login trigger.
  await site.sql(`ALTER ROLE postgres LOGIN; ALTER ROLE postgres RENAME TO first;
    ALTER ROLE first SET session_preload_libraries = absent; REVOKE pg_read_all_data FROM reader`);
  if (setting.major >= 17) {
    await site.sql(`CREATE FUNCTION greet() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
      AS $$ BEGIN INSERT INTO public.mark VALUES (0); END $$;
      CREATE EVENT TRIGGER greet ON login EXECUTE FUNCTION greet()`);
  }
  await site.sql(`VACUUM FULL t; ${TOUCH}`);
  await site.catchUp();
  await site.compare();
});

test("The database is renamed between runs", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1, 2));
  await site.catchUp();
  for (const [from, to] of [["shop", "second"], ["second", "third"]]) {
    await site.sql("UPDATE t SET n = n + 1 WHERE id = 1");
    await site.cluster.sql(`ALTER DATABASE ${from} RENAME TO ${to}`);
    site.database = to;
    await site.sql(`VACUUM FULL t; ${TOUCH}`);
    await site.catchUp();
    await site.compare();
  }
});

test("A state that was made for something else is refused", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1));
  const run = async (...args: string[]) => {
    const { code, stderr } = await walsieve(args);
    assert.equal(code, 0, stderr);
  };
  const drop = () => run("drop", "--state", site.state);
  await run(...site.args("shadow", "--endpos", "now", ...hostFlags(site.cluster)));
  await site.refuses(/STATE_INVALID: This state was made by `walsieve shadow`/);
  await drop();
  await run(...site.args("stream", "--endpos", "now"));
  await site.refuses(/STATE_INVALID: This state was made with --toast disabled/);
  await drop();
  await site.catchUp();
  await site.sql(TOUCH);
  const { flags } = site;
  site.flags = ["--toast", "disabled"];
  await site.refuses(/STATE_INVALID: This state was made with --toast shadow/);
  site.flags = flags;
  await site.catchUp();
  await site.compare();
});

test("A module that is missing or for another major is refused", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1));
  const path = `${site.cluster.folder}/module.so`;
  const refusesBoth = async () => {
    await site.refuses(
      /expected a file, found none[^]*module build/,
      "--toast-module",
      `${path}.no`,
    );
    await site.refuses(/Cannot use the module .*14/, "--toast-module", path);
  };
  const bytes = Deno.readFileSync(await builtModule(setting.major));
  const marker = new TextDecoder("latin1").decode(bytes).indexOf(` major=${setting.major};`);
  bytes.set(new TextEncoder().encode(" major=14;"), marker);
  Deno.writeFileSync(path, bytes);
  await refusesBoth();
  assert.equal(await site.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  await site.catchUp();
  await site.sql(TOUCH);
  await refusesBoth();
  // With no reader named, it keeps to the module rather than fall back on SQL.
  site.flags = ["--toast", "shadow", ...hostFlags(site.cluster)];
  await refusesBoth();
  await site.catchUp("--toast-module", await builtModule(setting.major));
  await site.compare();
}, "module");

test("A TOAST index or heap that is missing or damaged stops the run", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1, 2));
  await site.catchUp();
  const [heap, index] = (await site.toastFiles()).map((path) =>
    `${site.state}/shadow/data/${path}`
  );
  Deno.renameSync(index, `${index}.away`);
  {
    await using daemon = site.start();
    assert.match((await daemon.sees("TOAST_UNREADABLE")).message, /lacks the file or the index/);
    assert.equal(await daemon.exited, 1);
  }
  await site.sql(TOUCH);
  await site.refuses(/TOAST_UNREADABLE/);
  Deno.renameSync(`${index}.away`, index);
  for (const file of [index, heap]) {
    const sound = Deno.readFileSync(file);
    Deno.writeFileSync(file, sound.slice().fill(0, 8192, 16384));
    await site.refuses(/TOAST_UNREADABLE: Cannot read a value/);
    Deno.writeFileSync(file, sound);
  }
  await site.catchUp();
  await site.compare();
});
