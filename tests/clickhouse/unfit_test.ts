// Values that their ClickHouse types do not hold.

import assert from "node:assert/strict";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { LOGICAL } from "../destinations/levels.ts";
import { Running } from "../run/support.ts";
import { WALSIEVE } from "../support/cli.ts";
import { Scratch } from "../support/fixtures.ts";
import { majorFor, Replica } from "./replica.ts";

const major = majorFor(1);
const LOADS = true;

Deno.test(`values that do not fit are kept (PostgreSQL ${major})`, async (t) => {
  await using replica = await Replica.create(major);
  const { engine } = replica;
  const follow = async (script: string, asText?: string[]) => {
    await replica.sql(`SET TimeZone = 'UTC'; ${script}`);
    const warnings = await replica.streamHere({ asText }, LOADS);
    await replica.assertEqual();
    return warnings;
  };
  const typesOf = (table: string) =>
    engine.sql(
      `SELECT arrayStringConcat(groupArray(type), '; ') FROM system.columns
       WHERE database = 'copy' AND table = '${table}' AND length(name) = 1`,
      "TabSeparatedRaw",
    );

  await t.step("loaded or streamed, the column has the nearest value", async () => {
    const row = `'-infinity', '0044-03-15 BC', 'NaN', '[-2:-1]={4,5}', '{{x,NULL},{"NULL",""}}',
      '2300-01-01 00:00+00', '{infinity,2000-01-01}', 2 / 3e10`;
    await follow(`
      CREATE TABLE v (id int PRIMARY KEY, a timestamp, b date, c numeric(5,2), d int[], e text[],
        f timestamptz, g date[], h numeric);
      INSERT INTO v VALUES (1, ${row})`);
    await follow(`INSERT INTO v VALUES (2, ${row}); INSERT INTO v (id) VALUES (3)`);
    const expected = "1900-01-01 00:00:00.000000,1900-01-01,0,[4,5],['x',NULL,'NULL','']," +
      "2299-12-31 23:59:59.999999,['2299-12-31','2000-01-01'],0.00000000006666666667,-infinity";
    const rows = await engine.sql(
      "SELECT a, b, c, d, e, f, g, h, _exact_a FROM copy.v FINAL WHERE id < 3",
    );
    assert.deepEqual(rows.replaceAll("\t", ",").split("\n"), [expected, expected]);
  });

  await t.step("defaults, renames and drops take the text along", async () => {
    await follow(`
      ALTER TABLE v ADD i date NOT NULL DEFAULT 'infinity', ADD j int[] DEFAULT '{{1},{2}}',
        ADD k numeric DEFAULT '-Infinity', ADD l timestamp DEFAULT '1969-12-31 23:59:59.5', DROP c;
      ALTER TABLE v RENAME b TO c; INSERT INTO v (id, i, j) VALUES (4, '2001-01-01', NULL)`);
    assert.equal(await replica.live("v", "id, _exact_i"), "1,infinity 2,infinity 3,infinity 4,");
  });

  await t.step("keys that have the same nearest value stay apart", async () => {
    await follow(`
      CREATE TABLE k (a timestamp, b numeric, n int, PRIMARY KEY (a, b));
      INSERT INTO k SELECT a, b, 0 FROM unnest('{infinity,9999-12-31,2299-12-31 23:59:59.999999}'::timestamp[]) a,
        unnest('{0,NaN,1e-30}'::numeric[]) b;
      CREATE TABLE keyless AS TABLE k`);
    for (const table of ["k", "keyless"]) {
      await follow(`DELETE FROM ${table} WHERE a = 'infinity' AND b = 0;
        UPDATE ${table} SET a = '3000-01-01' WHERE a = '9999-12-31' AND b = 'NaN'`);
      await follow(`ALTER TABLE ${table} ALTER a TYPE timestamptz;
        DELETE FROM ${table} WHERE a = '3000-01-01'`);
    }
  });

  await t.step("a label is renamed in an array's text", async () => {
    await follow(`CREATE TYPE mood AS ENUM ('a b', 'c', 'cc');
      CREATE TABLE m (id int PRIMARY KEY, a mood[]);
      INSERT INTO m VALUES (1, '{{a b,c},{cc,NULL}}'), (2, '{c}')`);
    await follow(`BEGIN; ALTER TYPE mood RENAME VALUE 'c' TO 'q"';
      ALTER TYPE mood RENAME VALUE 'a b' TO 'c'; COMMIT`);
  });

  await t.step("every numeric is a number", async () => {
    await follow(`
      CREATE DOMAIN price AS numeric(12, 2); CREATE DOMAIN cheap AS price; CREATE DOMAIN prices AS numeric(6, 1)[];
      CREATE TABLE n (id int PRIMARY KEY, a numeric, b cheap, c cheap[], d prices, e numeric(78), f numeric(2, 5));
      INSERT INTO n VALUES (1, 5, 5, '{1}', '{1}', 1e77, 0.00012),
        (2, 19.990000000000000000000000, 19.99, NULL, NULL, 7, NULL)`);
    assert.deepEqual((await typesOf("n")).replace(/Nullable|Decimal|[() ]/g, "").split(";"), [
      ...["76,20", "12,2", "Array12,2", "Array6,1", "76,0", "5,5"],
    ]);
    assert.equal(await replica.live("n", "sum(a), max(b), max(_exact_a)"), "24.99,19.99,");
    assert.equal(await follow("ALTER TABLE n ALTER b TYPE numeric, ALTER e TYPE numeric"), "");
  });

  await t.step("--as-text takes the exact text", async () => {
    await follow("", Array.from("acdefgijl", (name) => `v.${name}`));
    assert.equal(await replica.live("v", "min(a), max(d)"), "-infinity,[-2:-1]={4,5}");
  });
});

Deno.test(`tables of version 0.1.0 keep their types, and gain exact texts (PostgreSQL ${major})`, async () => {
  using scratch = new Scratch();
  const folder = scratch.folder({});
  await run("tar", ["-xzf", fromRoot("fixtures/releases/0.1.0.tar.gz"), "-C", folder]);
  await using replica = await Replica.create(major, LOGICAL);
  const runOld = async () => {
    const args = replica.args("--toast", "disabled", "--endpos", "now");
    await using old = new Running(args, WALSIEVE.with(-1, `${folder}/cli/main.ts`));
    assert.equal((await old.child.status).code, 0, old.log);
  };
  await runOld();
  await replica.sql(`CREATE DOMAIN price AS numeric(12, 2);
    CREATE TABLE d (a date PRIMARY KEY, b timestamp, c numeric, e price, f int[], g date);
    INSERT INTO d VALUES ('2299-12-31', '2000-01-01', 1.50, 2, '{1}');
    CREATE TABLE p (id int PRIMARY KEY, c numeric, t date) PARTITION BY LIST (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); INSERT INTO p VALUES (1, 'NaN');
    ALTER TABLE d REPLICA IDENTITY FULL; ALTER TABLE p1 REPLICA IDENTITY FULL`);
  await runOld();
  await replica.sql(`INSERT INTO d VALUES ('infinity', 'infinity', 'NaN', 3, '{{1}}');
    ALTER TABLE d ADD h numeric DEFAULT 5; ALTER TABLE p DETACH PARTITION p1;
    CREATE TABLE p2 (LIKE p INCLUDING ALL); INSERT INTO p2 VALUES (2, 1.10, 'infinity');
    ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2)`);
  await replica.catchUp("--toast", "disabled");
  await replica.assertEqual();
  assert.equal(
    await replica.engine.sql(`SELECT groupArray(name), groupArrayIf(name, type LIKE '%Decimal%')
      FROM system.columns WHERE database = 'copy' AND table = 'd' AND match(name, '^(_exact_)?.$')`),
    "['a','_exact_a','b','_exact_b','c','e','f','_exact_f','g','h','_exact_h']\t['h']",
  );
});
