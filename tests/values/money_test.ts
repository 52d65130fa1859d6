// `money` under locales with no, two and three fraction digits. The server's own `::numeric` is the judge.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { ChangeStream, openCatalog } from "../../mod.ts";
import { namesIn } from "../../src/fs/files.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { readSnapshot, writeSnapshot } from "../../src/seed/snapshot.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { aptInstall } from "../../tools/postgres/install.ts";
import { run } from "../../tools/process.ts";
import { Replica } from "../clickhouse/replica.ts";
import { Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { holdsText } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";

const [YEN, DINAR, EURO] = ["ja_JP.UTF-8", "ar_KW.UTF-8", "de_DE.UTF-8"];

let locales: Promise<string> | undefined;

/** A folder for LOCPATH, so that the host's own locales stay as they are. */
async function makeLocales() {
  if (!existsSync("/usr/share/i18n/locales/ja_JP")) assert(await aptInstall(["locales"]));
  const folder = Deno.makeTempDirSync({ dir: "/tmp", prefix: "walsieve-locales-" });
  addEventListener("unload", () => Deno.removeSync(folder, { recursive: true }));
  Deno.chmodSync(folder, 0o755);
  for (const name of [YEN, DINAR, EURO]) {
    await run("localedef", ["-f", "UTF-8", "-i", name.slice(0, 5), `${folder}/${name}`]);
  }
  return folder;
}

async function withLocale(lc_monetary: string) {
  const LOCPATH = await (locales ??= makeLocales());
  const beforeStart = (cluster: Cluster) => {
    const tool = cluster.tool.bind(cluster);
    cluster.tool = (name, args, options) => tool(name, args, { ...options, env: { LOCPATH } });
    return Promise.resolve();
  };
  return { archive: true, settings: { lc_monetary }, beforeStart };
}

/** A table with amounts of this type in every kind of container, in a schema named after the type. */
const tableOf = (type: string) => `
  CREATE SCHEMA of_${type}; SET search_path = of_${type};
  CREATE DOMAIN price AS ${type};
  CREATE TYPE span AS RANGE (subtype = ${type});
  CREATE TYPE one AS (a ${type});
  CREATE TYPE item AS (gone int, label text, cost price, costs ${type}[], part one, during span);
  ALTER TYPE item DROP ATTRIBUTE gone;
  CREATE TABLE of_${type} (id int PRIMARY KEY, a ${type}, b price[], c item, d item[], e one[],
    f span, g span_multirange, h text);`;

/** Fills the tables of both types with the same amounts. */
const rowsOf = (type: string) => {
  const amount = (text: string) => `(${text})::numeric::money::${type}`;
  const [large, debt, zero] = ["1000", "-1234567.891", "0"].map(amount);
  const item = `ROW('a "$1,000.00" \\ (x)', ${large}, ARRAY[${debt}, NULL], ROW(${zero}),
    span(${debt}, ${large}))::item`;
  return `SET search_path = of_${type}; INSERT INTO of_${type} VALUES
    (1, ${large}, array_fill(${debt}::price, '{2,2}', '{0,5}'), ${item}, ARRAY[${item}, NULL],
      ARRAY[ROW(${large})::one, ROW(NULL)::one], span(NULL, ${large}),
      span_multirange(span(${debt}, ${zero}), span(${large}, NULL)), '$10.00'),
    (2, ${
    amount("-0.007")
  }, '{}', ROW('', NULL, NULL, NULL, 'empty'), NULL, NULL, 'empty', '{}', NULL);`;
};

const TABLES = tableOf("money") + tableOf("numeric");
const ROWS = rowsOf("money") + rowsOf("numeric");

/** The lines of the table of money must be those of the table of numbers. */
function assertAmounts(text: string, thousand: string) {
  const valuesOf = (table: string) =>
    text.split("\n").filter((line) =>
      line.startsWith(`_table\t${table}\t`) && line.includes("\tinsert\t")
    )
      .map((line) => line.slice(line.indexOf("\tid\t")));
  assert.equal(valuesOf("of_money").length, 2, text);
  assert.deepEqual(valuesOf("of_money"), valuesOf("of_numeric"));
  assert(valuesOf("of_money")[0].startsWith(`\tid\t1\ta\t${thousand}\t`), text);
}

/** Leaves out of a snapshot what version 0.1.0 did not store. */
async function makeOld(path: string) {
  const mirror = readSnapshot(path);
  mirror.monetary = mirror.timeline = undefined;
  mirror.storage.find({ tablespace: 1664, database: 0, relNumber: 2964 })!.heap!.truncate(0);
  await writeSnapshot(path, mirror);
}

const PRICES = "CREATE TABLE p (id int PRIMARY KEY, m money);";
const thousand = (id: number) => `INSERT INTO p VALUES (${id}, 1000);`;
const amountsIn = (text: string) => Array.from(text.matchAll(/\tm\t(.*)/g), ([, amount]) => amount);

/** What the library makes of column `m`. */
async function amountsBy(cluster: Cluster, path: string, options = {}) {
  await cluster.switchWal();
  const catalog = await openCatalog(path, { database: "postgres", ...options });
  const wal = namesIn(cluster.archive).filter((name) => name.length === 24)
    .map((name) => Deno.readFileSync(`${cluster.archive}/${name}`));
  const stream = new ChangeStream({ catalog, database: options.database });
  const batches = await Array.fromAsync(ReadableStream.from(wal).pipeThrough(stream));
  return batches.flatMap((batch) => [...batch]).map((change) => change.row.get("m"));
}

testOnOneMajor(0, "Amounts are the server's, loaded, streamed and archived", async (major) => {
  await using site = await Site.create(major, await withLocale(YEN));
  const { cluster } = site;
  await site.sql(`CREATE DATABASE kuwait; ALTER DATABASE kuwait SET lc_monetary = '${DINAR}'`);
  const snapshot = `${cluster.folder}/snapshot`;
  await takeSnapshot(cluster.conninfo("kuwait"), snapshot, { force: false });
  for (const [database, amount] of [["postgres", "1000"], ["kuwait", "1000.000"]]) {
    const stream = async (state: string, ...more: string[]) => {
      const ends = ["--source", cluster.conninfo(database), "--state", `${site.state}-${state}`];
      return (await walsieve(["stream", ...ends, "--endpos=now", ...more], { check: true })).stdout;
    };
    await cluster.sql(TABLES, database);
    await stream(database);
    await cluster.sql(ROWS, database);
    assertAmounts(await stream(database), amount);
    assertAmounts(await stream(`${database}-load`, "--initial-load"), amount);
    await cluster.switchWal();
    const args = ["changes", cluster.archive, "--catalog", snapshot, "--dbname", database];
    assertAmounts((await walsieve(args, { check: true })).stdout, amount);
  }
});

testOnOneMajor(1, "ClickHouse gets the server's amounts", async (major) => {
  await using replica = await Replica.create(major, await withLocale(YEN));
  const row = (id: number) => `INSERT INTO p VALUES (${id}, 1000, '{1234567}');`;
  await replica.sql(`CREATE TABLE p (id int PRIMARY KEY, m money, n money[]); ${row(1)}`);
  await replica.catchUp("--initial-load");
  await replica.sql(`${row(2)} ALTER TABLE p ADD o money DEFAULT 5`);
  await replica.catchUp("--initial-load");
  assert.equal(await replica.live("p"), "1,1000,['1234567'],false,5 2,1000,['1234567'],false,5");
});

testOnOneMajor(
  2,
  "The digits follow the settings, and no other setting is stored",
  async (major) => {
    await using site = await Site.create(major, await withLocale(EURO));
    const { cluster } = site;
    const snapshot = `${cluster.folder}/snapshot`;
    await site.sql(`${PRICES} ALTER DATABASE postgres SET app.key = 'SECRET_ONE';
    ALTER DATABASE postgres SET lc_time = '${YEN}';
    CREATE ROLE reader SUPERUSER LOGIN; ALTER ROLE reader SET app.key = 'SECRET_TWO';
    ALTER ROLE reader SET lc_monetary = '${DINAR}'`);
    await takeSnapshot(`${cluster.conninfo()} user=reader`, snapshot, { force: false });
    assert(!holdsText(Deno.readFileSync(snapshot), "SECRET_"));
    // Each script is a new session, which has the settings that the one before it made.
    const changes = [
      `ALTER DATABASE postgres SET lc_monetary = '${YEN}'`,
      `ALTER ROLE ALL SET lc_monetary = '${DINAR}'; VACUUM FULL pg_db_role_setting`,
      "BEGIN; ALTER DATABASE postgres RESET ALL; ROLLBACK",
      "ALTER DATABASE postgres RESET lc_monetary",
      "ALTER ROLE ALL RESET ALL",
      `CREATE DATABASE later; ALTER DATABASE later SET lc_monetary = '${YEN}'`,
    ];
    for (const [id, change] of changes.entries()) await site.sql(thousand(id) + change);
    await cluster.sql(PRICES + thousand(1), "later");
    const expected = ["$1,000.00", "1000", "1000", "1000", "1000.000", "$1,000.00"];
    assert.deepEqual(await amountsBy(cluster, snapshot), expected);
    assert.deepEqual(await amountsBy(cluster, snapshot, { database: "later" }), ["1000"]);

    // So many settings are stored compressed, and only the server can read them.
    await site.sql(`ALTER DATABASE postgres SET lc_monetary = '${DINAR}';
    ALTER DATABASE postgres SET app.key = '${"SECRET_".repeat(1000)}'`);
    await takeSnapshot(cluster.conninfo(), snapshot, { force: false });
    assert(!holdsText(Deno.readFileSync(snapshot), "SECRET_"));
    await site.sql(thousand(10));
    assert.deepEqual(await amountsBy(cluster, snapshot), ["1000.000"]);
  },
);

testOnOneMajor(3, "A backup's configuration gives the digits, or the run stops", async (major) => {
  await using cluster = await Cluster.create(major, await withLocale(DINAR));
  Deno.mkdirSync(`${cluster.data}/more`);
  const files = {
    "more/1.conf": `lc_monetary = '${EURO}'`,
    "more/2.conf": "include '../money.settings'",
    "money.settings": `# lc_monetary = C\nLC_MONETARY '${YEN}' # yen`,
    "postgresql.conf": "include_dir = 'more'\ninclude_if_exists = 'absent.conf'\n",
  };
  for (const [name, text] of Object.entries(files)) {
    Deno.writeTextFileSync(`${cluster.data}/${name}`, text, { append: true });
  }
  await cluster.stop();
  await cluster.start();
  await cluster.sql(`${PRICES} CREATE DATABASE kuwait TEMPLATE postgres;
    ALTER DATABASE kuwait SET lc_monetary = '${DINAR}'`);
  await using backup = await cluster.backup();
  const tar = `${cluster.folder}/tar`;
  await cluster.tool("pg_basebackup", ["-D", tar, "-Ft", "-c", "fast", "--no-sync"]);
  for (const database of ["postgres", "kuwait"]) await cluster.sql(thousand(1), database);
  assert.equal(await cluster.sql("SELECT m::numeric FROM p"), "1000");
  for (const path of [backup.data, tar]) {
    assert.deepEqual(await amountsBy(cluster, path), ["1000"]);
    assert.deepEqual(await amountsBy(cluster, path, { database: "kuwait" }), ["1000.000"]);
  }

  // Debian keeps this file elsewhere.
  Deno.removeSync(`${backup.data}/postgresql.conf`);
  const args = ["changes", cluster.archive, "--catalog", backup.data, "--dbname", "postgres"];
  const { code, stdout, stderr } = await walsieve(args);
  assert.deepEqual([code, stdout], [1, ""]);
  const [, query, option] = /VALUE_NO_SCALE.*remedy: Run (.*) in that.* as (--\S+)\./s.exec(
    stderr,
  )!;
  const remedied = await walsieve([...args, option, await cluster.sql(query)], { check: true });
  assert.deepEqual(amountsIn(remedied.stdout), ["1000"]);
  Deno.writeTextFileSync(`${backup.data}/postgresql.auto.conf`, `lc_monetary = '${YEN}'\n`);
  assert.deepEqual(await amountsBy(cluster, backup.data), ["1000"]);
});

testOnOneMajor(0, "What version 0.1.0 stored goes on, and a state asks again", async (major) => {
  await using site = await Site.create(major, await withLocale(EURO));
  const { cluster } = site;
  await site.sql(`${PRICES} CREATE DATABASE japan TEMPLATE template0 LOCALE '${YEN}';
    ALTER DATABASE japan SET lc_monetary = '${YEN}'`);
  await cluster.sql(PRICES, "japan");
  const snapshot = `${cluster.folder}/snapshot`;
  await takeSnapshot(cluster.conninfo(), snapshot, { force: false });
  await makeOld(snapshot);
  await site.catchUp();
  for (const database of ["postgres", "japan"]) await cluster.sql(thousand(1), database);
  assert.deepEqual(await amountsBy(cluster, snapshot), ["$1,000.00"]);
  const inJapan = amountsBy(cluster, snapshot, { database: "japan" });
  await assert.rejects(inJapan, { code: "VALUE_NO_SCALE" });
  await site.catchUp();

  await site.sql(`ALTER SYSTEM SET lc_monetary = '${DINAR}'; SELECT pg_reload_conf()`);
  await cluster.waitFor("SELECT scale(0::money::numeric) = 3");
  await site.sql(`${thousand(2)} ALTER DATABASE postgres SET work_mem = '5MB'`);
  await site.catchUp();
  await site.sql(`ALTER DATABASE postgres SET lc_monetary = '${YEN}'`);
  await site.catchUp();
  for (const name of namesIn(site.state).filter((name) => name.startsWith("mirror-"))) {
    await makeOld(`${site.state}/${name}`);
  }
  await site.sql(thousand(3));
  await site.catchUp();
  assert.deepEqual(amountsIn(Deno.readTextFileSync(site.file)), ["$1,000.00", "1000.000", "1000"]);
});
