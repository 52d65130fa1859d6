// Debian's pg_partman, which makes each partition as a plain table and then attaches it.

import assert from "node:assert/strict";
import { debianWith } from "../../tools/postgres/install.ts";
import { BIG } from "../support/decoding.ts";
import { Replica } from "./replica.ts";

/** The first has its key on the parent, the second gets it from a template, and the third has none. */
const PARENTS = ["event", "reading", "hit"];

Deno.test("pg_partman's maintenance and pg_repack need no load (PostgreSQL 15)", async () => {
  await using replica = await Replica.create(15, {
    bin: await debianWith("pg_partman", "pg_repack"),
  });
  const onEach = (script: (table: string) => string) => replica.sql(PARENTS.map(script).join(""));
  await replica.sql(`${BIG} CREATE EXTENSION pg_repack;
    CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
    CREATE TABLE event (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
    CREATE TABLE reading (id int NOT NULL, n int, body text) PARTITION BY RANGE (id);
    CREATE TABLE hit (LIKE reading) PARTITION BY RANGE (id);
    CREATE TABLE template (LIKE event INCLUDING INDEXES)`);
  await onEach((table) => `
    SELECT partman.create_parent('public.${table}', 'id', 'native', '10', p_premake := 1,
      p_template_table := ${table === "reading" ? "'public.template'" : "NULL"});
    INSERT INTO ${table} SELECT id, 0, big(300 + id) FROM generate_series(5, 25, 5) id;`);
  await replica.catchUp();

  await replica.sql(`UPDATE partman.part_config
    SET retention = '10', retention_keep_table = parent_table <> 'public.event'`);
  await onEach((table) => `
    SELECT partman.partition_data_id('public.${table}'); UPDATE ${table} SET n = n + 1;
    SELECT partman.run_maintenance('public.${table}'); INSERT INTO ${table} VALUES (35, 0, big(400));`);
  await replica.cluster.tool("pg_repack", ["-I", "event", "-I", "reading", "--no-kill-backend"]);
  await onEach((table) => `UPDATE ${table} SET n = n + 1; DELETE FROM ${table} WHERE id = 20;`);

  assert.doesNotMatch(await replica.catchUp(), /Loading|loaded again/);
  assert.equal(await replica.live("event", "id, n"), "10,2 15,2 25,2 35,1");
  assert.equal(await replica.live("reading_p0", "id, n"), "5,1");
  await replica.assertEqual();
});
