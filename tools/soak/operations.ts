// What an administrator or a deployment does to the source, by name.

import { existsSync, readdirSync } from "node:fs";
import type { Cluster } from "../postgres/cluster.ts";
import { run } from "../process.ts";
import { pick } from "./random.ts";
import type { Tally } from "./tally.ts";

export type Operations = Record<string, () => Promise<unknown>>;

/** Each can run again and again, on the tables of routine.sql. */
const SCRIPTS: Readonly<Record<string, string>> = {
  "join table": `INSERT INTO j SELECT g, random() * 9 FROM generate_series(1, 20) g
    ON CONFLICT DO NOTHING; DELETE FROM j WHERE b = 2`,
  "equal rows": `INSERT INTO equal_rows SELECT 1, 'same' FROM generate_series(1, 5);
    DELETE FROM equal_rows WHERE ctid = (SELECT min(ctid) FROM equal_rows WHERE a = 1)`,
  "deferrable key": "UPDATE deferred SET id = id + 1",
  "copy, mend and swap": `DROP TABLE IF EXISTS city2; CREATE TABLE city2 AS TABLE city;
    UPDATE city2 SET name = upper(name) WHERE id < 5; ALTER TABLE city2 ADD PRIMARY KEY (id);
    BEGIN; DROP TABLE city; ALTER TABLE city2 RENAME TO city; COMMIT`,
  "another key": `SELECT CASE cardinality(conkey) WHEN 1 THEN 'id, state' ELSE 'id' END AS key
    FROM pg_constraint WHERE conname = 'k_pkey' \\gset
    BEGIN; ALTER TABLE k DROP CONSTRAINT k_pkey;
    DELETE FROM k WHERE id = (SELECT min(id) FROM k) OR id IN (SELECT id FROM k GROUP BY 1 HAVING count(*) > 1);
    ALTER TABLE k ADD PRIMARY KEY (:key); COMMIT`,
  "refresh concurrently": "REFRESH MATERIALIZED VIEW CONCURRENTLY totals",
  "refresh": `SELECT format('REFRESH MATERIALIZED VIEW %s', oid::regclass) FROM pg_class
    WHERE relkind = 'm' \\gexec`,
  "sentinels": `INSERT INTO plan (born, starts, ends, cost)
    VALUES ('1899-12-30', '0001-01-01', 'infinity', 'NaN')`,
  "PostGIS": "INSERT INTO zone (area) VALUES ('SRID=4326;POLYGON((0 0,1 0,1 1,0 0))')",
  "SET LOGGED":
    `ALTER TABLE staging SET UNLOGGED; INSERT INTO staging (body) VALUES (soak.long_text());
    ALTER TABLE staging SET LOGGED`,
  "partman maintenance": ["event", "reading", "hit"].map((table) => `
    INSERT INTO ${table} (body)
    SELECT CASE WHEN g % 50 = 0 THEN soak.long_text() END FROM generate_series(1, 500) g;
    DELETE FROM ${table}_default WHERE id > (SELECT last_value FROM ${table}_id_seq);
    SELECT partman.partition_data_id('routine.${table}', p_batch_count := 10);
    SELECT partman.run_maintenance('routine.${table}');`).join(""),
  "drop detached partitions": `SELECT format('DROP TABLE %s', oid::regclass) FROM pg_class
    WHERE relname ~ '^reading_p\\d+$' AND NOT relispartition \\gexec`,
  "VACUUM FULL": `SELECT format('VACUUM FULL %s', name) FROM soak.tables
    ORDER BY random() LIMIT 3 \\gexec`,
};

/** What pgbench writes to all the time. */
export const BUSY_TABLES = ["pgbench_accounts", "pgbench_tellers", "routine.doc", "routine.j"];

export function routineOperations(cluster: Cluster): Operations {
  const operations: Operations = {};
  for (const [name, script] of Object.entries(SCRIPTS)) {
    operations[name] = () => cluster.sql(`SET search_path = routine, public;\n${script}`);
  }
  operations["pg_repack"] = async () => {
    const other = await cluster.sql(`SELECT name FROM soak.tables JOIN pg_index ON indrelid = name
      WHERE indisprimary AND relkind = 'r' ORDER BY random() LIMIT 1`);
    const tables = ["-t", pick(BUSY_TABLES), "-t", other];
    await cluster.tool("pg_repack", [...tables, "--no-kill-backend"]);
  };
  return operations;
}

/** A pg_repack that loses its server leaves its trigger and tables behind. This is its manual's remedy. */
export async function cleanUpRepack(cluster: Cluster): Promise<void> {
  await cluster.sql(`SELECT 'DROP EXTENSION pg_repack CASCADE', 'CREATE EXTENSION pg_repack'
    FROM pg_class WHERE relname ~ '^log_\\d+$' LIMIT 1 \\gexec`);
}

/** Runs a folder's SQL files in the order of their names. */
export async function runScripts(cluster: Cluster, folder: string): Promise<void> {
  for (const name of readdirSync(folder).filter((name) => name.endsWith(".sql")).sort()) {
    await cluster.sql(Deno.readTextFileSync(`${folder}/${name}`));
  }
}

/**
 * For a folder with a Django project, a step that takes an app to one of its migrations, forwards or
 * backwards, and gives rows to the new tables. Every fourth step applies all migrations.
 */
export async function djangoStep(
  cluster: Cluster,
  folder: string,
  tally: Tally,
): Promise<(() => Promise<void>) | undefined> {
  if (!existsSync(`${folder}/manage.py`)) return undefined;
  const env = { PGHOST: cluster.folder, PGPORT: `${cluster.port}`, PGUSER: "postgres" };
  const manage = (...args: string[]): ReturnType<typeof run> =>
    run("/usr/bin/python3", ["manage.py", ...args, "--skip-checks"], { cwd: folder, env });
  const { stdout } = await manage("showmigrations", "--plan");
  const targets = Array.from(stdout.matchAll(/(\w+)\.(\w+)/g), ([, app, name]) => [app, name]);
  for (const app of new Set(targets.map(([app]) => app))) targets.push([app, "zero"]);
  let count = 0;
  return async () => {
    const { stdout } = await manage("migrate", ...count++ % 4 === 0 ? [] : pick(targets));
    for (const [, verb] of stdout.matchAll(/(Applying|Unapplying) /g)) {
      tally.count("Django's migrations", verb === "Applying" ? "forwards" : "backwards");
    }
    await cluster.sql("CALL soak.fill(20)");
  };
}
