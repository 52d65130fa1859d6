// Tables made in `postgres --single` straight after initdb, which have OIDs below 16384.

import assert from "node:assert/strict";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { caughtUp, inDatabase, query, startShadow } from "../run/shadow_support.ts";
import { Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { holdsText, MARKER } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { runFilter } from "../support/sieve.ts";
import { snapshot, tablespaceFolder, withCatalog } from "./support.ts";

const MARK = "'CANARY_IN' || '_THE_MINE'";
/** It has the name of a table of information_schema. */
const TABLE = "CREATE TABLE sql_parts (id int PRIMARY KEY, note text, body text)";
const INITDB_ROWS = "SELECT count(*), max(comments) FROM information_schema.sql_sizing";

function insert(id: number) {
  return `INSERT INTO sql_parts VALUES (${id}, ${MARK}, repeat(${MARK}, 500));`;
}

function linesIn(text: string) {
  const lines = text.matchAll(/^_table\t(\w+)\t.*?_action\t(?:insert|update)(?:\tid\t(\d+))?/gm);
  return Array.from(lines, ([, table, id]) => `${table} ${id}`);
}

testOnOneMajor(1, "A table with an OID below 16384 is a user table", async (major, t) => {
  const source = await Cluster.create(major, {
    archive: true,
    beforeStart: (cluster) =>
      cluster.tool("postgres", ["--single", "-D", cluster.data, "postgres"], {
        input: `${TABLE}\nALTER TABLE sql_parts ALTER body SET STORAGE EXTERNAL\n${insert(1)}\n`,
      }),
  });
  await using site = new Site(source);
  assert.equal(await source.sql("SELECT 'sql_parts'::regclass::oid < 16384"), "t");
  const { path } = await snapshot(source);
  await site.catchUp("--initial-load");
  const shadowSite = new Site(source);
  shadowSite.state = `${source.folder}/shadow-state`;
  await using daemon = startShadow(shadowSite);
  await daemon.sees("ready");
  await source.sql(`
    ${insert(2)} UPDATE information_schema.sql_sizing SET comments = 'changed'; VACUUM FREEZE;
    CREATE TABLESPACE ts LOCATION '${tablespaceFolder(source, "ts")}';
    \\c template1
    CREATE DATABASE copy TEMPLATE postgres STRATEGY wal_log;
    \\c postgres
    ALTER TABLE sql_parts SET TABLESPACE ts; ${insert(3)}
    VACUUM FULL sql_parts, information_schema.sql_sizing; ${insert(4)}
    UPDATE information_schema.sql_sizing SET comments = 'changed again'`);
  await source.switchWal();

  await t.step("changes and stream print its rows, and none of information_schema", async () => {
    const expected = [1, 2, 3, 4].map((id) => `sql_parts ${id}`);
    const { stdout, stderr } = await walsieve(["changes", source.archive, "--catalog", path]);
    assert.deepEqual(linesIn(stdout), expected.slice(1), stderr);
    await site.catchUp();
    assert.deepEqual(linesIn(Deno.readTextFileSync(site.file)), expected);
  });

  await t.step("filter drops its rows, with or without a catalog", async () => {
    for (const options of [withCatalog(path), {}]) {
      const { output, stats } = await runFilter([source.archive], options);
      assert(!holdsText(output, MARKER));
      assert.equal(stats.guessed, 0);
    }
  });

  await t.step("the shadow has information_schema, and none of the table's rows", async () => {
    const url = await caughtUp(shadowSite, daemon);
    for (const database of ["postgres", "copy"]) {
      const found = await query(source, inDatabase(url, database), INITDB_ROWS);
      assert.equal(found, await source.sql(INITDB_ROWS, database));
    }
    await daemon.stop();
    const data = `${shadowSite.state}/shadow/data`;
    const { code } = await new Deno.Command("grep", { args: ["-rq", MARKER, data] }).output();
    assert.equal(code, 1);
  });
});
