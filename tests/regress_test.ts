// `deno task regress`, on a few scripts of our own.

import assert from "node:assert/strict";
import { Cluster } from "../tools/postgres/cluster.ts";
import { run, type RunResult } from "../tools/process.ts";
import { compareCatalogs } from "../tools/regress/catalogs.ts";
import { hazardIn } from "../tools/regress/hazards.ts";
import { fromRoot } from "../tools/root.ts";
import { newestMajor } from "./support/majors.ts";

async function regress(files: Record<string, string>, ...options: string[]): Promise<RunResult> {
  const folder = Deno.makeTempDirSync();
  try {
    for (const name of ["sql", "data"]) Deno.mkdirSync(`${folder}/${name}`);
    for (const [path, text] of Object.entries(files)) {
      Deno.writeTextFileSync(`${folder}/${path}`, text);
    }
    const args = ["task", "regress", "--major", String(newestMajor), ...options, folder];
    return await run(Deno.execPath(), args, { cwd: fromRoot("."), check: false });
  } finally {
    Deno.removeSync(folder, { recursive: true });
  }
}

Deno.test("regress runs a folder in order, and fails on the one row that has no codec", async () => {
  const { code, stdout, stderr } = await regress({
    "parallel_schedule": "test: tables absent\n",
    "data/pets.data": "1\tfox\n2\ttwo\\nlines\n",
    "sql/tables.sql": `CREATE TABLE pet (id int PRIMARY KEY, name text); CREATE TABLE "a, b" ();`,
    "sql/shell.sql": "INSERT INTO pet VALUES (9);\n\\! true\n",
    "sql/rows.sql": String.raw`\getenv abs_srcdir PG_ABS_SRCDIR
      \set file :abs_srcdir '/data/pets.data'
      COPY pet FROM :'file';
      UPDATE pet SET id = 3 WHERE id = 1;
      SELECT 1 / 0;
      SELECT pg_logical_emit_message(false, 'note', 'hello');
      TRUNCATE pet, "a, b";`,
    "sql/unknown.sql": "CREATE EXTENSION seg; CREATE TABLE t AS SELECT '1 .. 2'::seg s;",
  });
  assert.equal(code, 1, stdout + stderr);
  assert.match(stdout, /shell\.sql, line 2 runs a shell command/);
  assert.match(stdout, /Files: 3 run, 1 left out; 1 statements failed/);
  assert.match(stdout, /Changes: 5 transactions, 7 lines of test_decoding, 6 of deltaflood/);
  assert.match(stdout, /Catalogs: \d{5} rows of \d{3} catalogs in 3 databases, \d{3} indexes/);
  assert.match(stdout, /expected "table public.t: INSERT: s\[seg\]:'1 .. 2'"\n +found +"VALUE_NO_/);
  assert.match(stdout, /walsieve changes failed/);
  assert.match(stdout, /Differences: 2\n/);
});

Deno.test("regress at replica leaves out only what varies, and finds what differs", async () => {
  const { code, stdout, stderr } = await regress(
    {
      "sql/a.sql": `CREATE TABLE pet (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
      CREATE TABLE rest PARTITION OF pet DEFAULT; ALTER TABLE rest REPLICA IDENTITY FULL;
      INSERT INTO pet SELECT 1, string_agg(md5(g::text), '') FROM generate_series(1, 200) g;
      INSERT INTO pet VALUES (2, random());`,
      "sql/b.sql": `UPDATE pet SET id = -id; TRUNCATE pet;
      INSERT INTO pet VALUES (1, gen_random_uuid()), (2, 'fox');`,
      "sql/c.sql": "INSERT INTO pet VALUES (3, current_setting('wal_level'));",
    },
    "--wal-level=replica",
    "--checksums=off",
    "--wal-compression=pglz",
  );
  assert.equal(code, 1, stdout + stderr);
  assert.match(stdout, /Changes: 5 transactions, 7 lines of test_decoding, 10 of deltaflood/);
  assert.match(stdout, /Not deterministic: 1 more transactions, 2 lines\n +b\.sql: 1 /);
  assert.match(stdout, /c\.sql: Transaction .*\n +expected .*'logical'"\n +found .*'replica'"/);
  assert.match(stdout, /Differences: 1\n/);
});

Deno.test("regress finds the one catalog row that differs", async () => {
  await using source = await Cluster.create(newestMajor);
  await source.sql("CREATE EXTENSION amcheck;\n\\c template1\nCREATE EXTENSION amcheck");
  await using copy = await source.backup();
  await copy.start();
  await source.sql("COMMENT ON EXTENSION amcheck IS 'here'", "template1");
  await copy.sql("COMMENT ON EXTENSION amcheck IS 'there'", "template1");
  const differences: string[] = [];
  const url = `postgresql://postgres@/postgres?host=${copy.folder}`;
  await compareCatalogs(source, url, (difference) => differences.push(difference));
  assert.equal(differences.length, 1);
  assert.match(differences[0], /^Catalog pg_description of template1.*\n.*there"\n.*tthere"$/);
});

Deno.test("regress tells scripts that reach beyond the cluster from those that do not", () => {
  const reasons: Record<string, string | undefined> = {
    "\\set today `date`": "runs a shell command",
    "SELECT 1 \\g |cat": "runs a program",
    "COPY t FROM\n  PROGRAM 'true';": "runs a program",
    "\\ir other.sql": "runs another script",
    "CREATE EXTENSION dblink;": "opens a connection",
    "CREATE SUBSCRIPTION s CONNECTION '' PUBLICATION p;": "opens a connection",
    "\\c - - elsewhere": "opens a connection",
    "\\connect host=elsewhere": "opens a connection",
    "COPY t TO '/var/t';": "writes outside the cluster",
    "\\copy t to ../t": "writes outside the cluster",
    "\\set f '/var/t'\n\\o :f": "writes outside the cluster",
    "SELECT lo_export(1, '/var/t');": "writes outside the cluster",
    "CREATE TABLESPACE s LOCATION '/';": "writes outside the cluster",
    "\\set f :abs_builddir '/results/t'\nCOPY t TO :'f';": undefined,
    "\\c template1\n\\copy t to stdout\nSELECT 'ab\\c d e f', '`';": undefined,
    "-- dblink is not used\nCREATE TABLESPACE s LOCATION '';": undefined,
  };
  for (const [script, reason] of Object.entries(reasons)) {
    assert.equal(hazardIn(script)?.replace(/^line \d+ /, ""), reason, script);
  }
});
