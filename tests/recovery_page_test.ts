// Runs every command of docs/recovery.md as it is written, on a server with default settings.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { Cluster } from "../tools/postgres/cluster.ts";
import { run } from "../tools/process.ts";
import { testOnOneMajor } from "./support/majors.ts";
import { bashFor, blocksIn } from "./support/manual.ts";
import { read } from "./support/sources.ts";

const SHOP = `
  CREATE TABLE customer (id int PRIMARY KEY, name text);
  CREATE TABLE purchase (customer int REFERENCES customer ON DELETE CASCADE, total numeric, id serial);
  INSERT INTO customer SELECT g, 'Shop ' || g FROM generate_series(1, 1001) g;
  INSERT INTO purchase SELECT 1 + g % 1000, g FROM generate_series(1, 4000) g;`;
const CONTENTS = `SELECT string_agg(t::text, '' ORDER BY id) FROM customer t;
  SELECT string_agg(t::text, '' ORDER BY total) FROM purchase t`;

/** The page's blocks in a language, by the heading that they are under. */
function blocksOf(language: string) {
  return new Map(
    read("docs/recovery.md").split(/^## /m).map((section) => [
      section.slice(0, section.indexOf("\n")),
      blocksIn(section).filter((block) => block.language === language).map(({ text }) => text),
    ]),
  );
}

testOnOneMajor(1, "The recovery page brings the rows back", async (major) => {
  await using cluster = await Cluster.create(major, {
    archive: true,
    settings: { wal_level: "replica", min_wal_size: "2MB" },
  });
  const sql = (script: string) => cluster.sql(script, "shop");
  await cluster.sql("CREATE DATABASE shop");
  await sql(SHOP);
  await using backup = await cluster.backup();
  const contents = await sql(CONTENTS);
  const commit = (script: string) => sql(`BEGIN; ${script}; SELECT pg_current_xact_id(); COMMIT`);

  let xid = "";
  const unused = blocksOf("sh");
  const next = (heading: string) => {
    const [, blocks] = [...unused].find(([title]) => title.startsWith(heading))!;
    const script = blocks.shift()!.replace("=759", `=${xid}`).replaceAll(
      "/archive",
      cluster.archive,
    )
      .replaceAll("/backup", backup.data)
      .replaceAll("/mnt/spare", `${cluster.folder}/spare`);
    const { args, cwd, env } = bashFor(cluster, script);
    return run("bash", args, { cwd, env: { ...env, XID: xid }, check: false });
  };
  const succeed = async (heading: string) => {
    const result = await next(heading);
    assert.equal(result.code, 0, result.stderr);
    return result;
  };
  const script = () => Deno.readTextFileSync(`${cluster.folder}/undo.sql`);

  xid = await commit("DELETE FROM customer");
  const listed = await succeed("1.");
  assert.match(listed.stdout, new RegExp(`^ *${xid} .*DELETE +1,001 .*\\n.*DELETE +4,000 `, "m"));
  const first = await sql(`SELECT pg_walfile_name('${await cluster.switchWal()}')`);
  await sql("CREATE TABLE later (id int)");
  assert.match((await succeed("1.")).stdout.split("\n")[1], new RegExp(`^ *${xid} `));
  await succeed("1.");
  // The server forgets the mistake.
  await sql("CHECKPOINT");
  assert(!existsSync(`${cluster.data}/pg_wal/${first}`));
  assert.match((await succeed("2.")).stderr, /1,001 +0 +0 +public\.customer/);

  await sql("INSERT INTO customer VALUES (1001, 'Newcomer')");
  assert.match((await next("3.")).stderr, /\(id\)=\(1001\)[^]*Nothing was changed/);
  await succeed("3.");
  assert.equal(
    await sql(CONTENTS),
    contents.replace("Shop 1001", "Newcomer").replace(/"(New\w+)"/, "$1"),
  );
  assert.match((await succeed("3.")).stdout, /delete\tid\t5\tname\tShop 5\n.*insert\tid\t5\t/);
  assert.match(Deno.readTextFileSync(`${cluster.folder}/lost.csv`), /^"?1001"?,"?Shop 1001"?$/m);

  await run("bash", ["-c", /rm -r .*/.exec(listed.stderr)![0]]);
  await cluster.switchWal();
  assert.match((await succeed("From an archive")).stdout, new RegExp(`^ *${xid} `, "m"));
  const withServer = script();
  assert.match(withServer, /Shop 1001/);
  await succeed("From an archive");
  assert.equal(script(), withServer);

  const before = await sql(CONTENTS);
  xid = await commit("DROP TABLE purchase");
  await succeed("After TRUNCATE");
  assert.equal(await sql(CONTENTS), before);
  xid = await commit("TRUNCATE purchase");
  const usedSince = Number(
    await sql("SELECT max(nextval('purchase_id_seq')) FROM generate_series(1, 100)"),
  );
  await succeed("After TRUNCATE");
  assert.equal(await sql(CONTENTS), before);
  assert.equal(Number(await sql("SELECT nextval('purchase_id_seq')")), usedSince + 1);

  await sql(`CREATE TABLE product (id int PRIMARY KEY, price int, stock int);
    INSERT INTO product VALUES (1, 10, 5), (2, 20, 5), (3, 30, 5)`);
  xid = await commit("UPDATE product SET price = 0");
  await sql("UPDATE product SET stock = 4 WHERE id = 1; UPDATE product SET price = 7 WHERE id = 2");
  await succeed("3.");
  assert.equal(await sql("TABLE product ORDER BY id"), "1|10|4\n2|7|5\n3|30|5");

  xid = await commit("INSERT INTO later SELECT generate_series(1, 20000)");
  Deno.mkdirSync(`${cluster.folder}/spare`);
  cluster.own(`${cluster.folder}/spare`);
  assert.match((await succeed("If the WAL")).stdout.split("\n")[1], new RegExp(`^ *${xid} `));
  assert.deepEqual([...unused.values()].flat(), []);
});
