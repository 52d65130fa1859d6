// Values that their ClickHouse types do not hold.

import assert from "node:assert/strict";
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
