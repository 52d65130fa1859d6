import assert from "node:assert/strict";
import { fromRoot } from "../../tools/root.ts";
import { SEED } from "../support/random.ts";
import { majorFor, Replica } from "./replica.ts";

/** Both ends of each native type, and random values between them. */
const NATIVE = `
  CREATE TABLE native (a numeric(9,0), b numeric(18,18), c numeric(38,5), d numeric(76,9), e numeric(70,66),
    f date, g timestamp, h timestamptz, i float4, j float8, k int2[], l numeric(5,2)[], m text[],
    n timestamptz[], o bytea[], p uuid[], q bool[], r xid8, s int2, t int8, u text);
  INSERT INTO native VALUES
    (999999999, 0.999999999999999999, 1e33 - 1e-5, 1e67 - 1e-9, 1e-66, '2299-12-31',
     '2299-12-31 23:59:59.999999', '2299-12-31 23:59:59.999999+00', '7.038531e-26', '-0', '{-32768,NULL}',
     '{-999.99,0}', ARRAY['', 'NULL', NULL, 'a,b', 'q"\\', '{', ' é'], '{"1969-12-31 23:59:59.5+00"}',
     ARRAY['\\x00ff'::bytea], ARRAY[gen_random_uuid()], '{t,f,NULL}', '18446744073709551615', -1, -1),
    (-999999999, -1e-18, 1e-5 - 1e33, 1e-9 - 1e67, -9999, '1900-01-01', '1900-01-01', '1900-01-01 00:00+00',
     '-7.038531e-26', 'NaN', '{}', NULL, ARRAY[repeat('compressible', 900)], '{}', NULL, NULL, NULL, '0', 0, 0);
  INSERT INTO native (k) SELECT array_agg(g) FROM generate_series(1, 300) g;
  INSERT INTO native (u) SELECT repeat('x', n) FROM generate_series(0, 140) n;
  SELECT setseed(${SEED % 1000 / 1000});
  CREATE FUNCTION any_number(digits int) RETURNS numeric LANGUAGE sql AS $$
    SELECT (random() - 0.5)::numeric * 10::numeric ^ floor(random() * digits) + (random() / 1e12)::numeric $$;
  CREATE FUNCTION any_time() RETURNS timestamp LANGUAGE sql AS $$
    SELECT timestamp '1900-01-01' + random() * interval '146000 days' $$;
  INSERT INTO native (a, b, c, d, e, f, g, h, i, j, s, t)
  SELECT any_number(9), any_number(0), any_number(33), any_number(67), any_number(4), any_time(), any_time(),
    date_trunc('second', any_time()), any_number(30), any_number(300), any_number(4), any_number(18)
  FROM generate_series(1, 500);`;

const TOUCH_ALL = `
  SELECT format('UPDATE %I SET %I = %2$I', tablename, (SELECT attname FROM pg_attribute
    WHERE attrelid = quote_ident(tablename)::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum LIMIT 1))
  FROM pg_tables WHERE schemaname = 'public' \\gexec`;

const ADD_KEYS = `
  SELECT format('ALTER TABLE %I ADD id serial PRIMARY KEY, REPLICA IDENTITY FULL', tablename)
  FROM pg_tables WHERE schemaname = 'public' \\gexec`;

const DROP_KEYS = `
  SELECT format('ALTER TABLE %I DROP id', tablename) FROM pg_tables WHERE schemaname = 'public' \\gexec`;

Deno.test(`every type arrives whole, streamed, rewritten or loaded (PostgreSQL ${majorFor(2)})`, async () => {
  await using replica = await Replica.create(majorFor(2));
  await replica.catchUp();
  await replica.sql(Deno.readTextFileSync(fromRoot("fixtures/workloads/types.sql")) + NATIVE);
  // The WAL does not tell of a renamed label inside a composite's text.
  assert.match(await replica.catchUp(), /public\.nested is loaded again/);
  await replica.assertEqual();
  const typesOf = (table: string) =>
    replica.engine.sql(
      `SELECT arrayStringConcat(groupArray(replaceRegexpOne(type, 'Nullable\\\\((.*)\\\\)', '\\\\1')), ' ')
       FROM system.columns WHERE database = 'copy' AND table = '${table}' AND length(name) = 1`,
    );
  assert.equal(await typesOf("ints"), "Int16 Int32 Int64 UInt32 Bool String String");
  assert.equal(await typesOf("numerics"), "Decimal(76, 20) Decimal(8, 3) Decimal(6, 0)");

  await replica.sql(ADD_KEYS);
  await replica.catchUp();
  await replica.assertEqual();
  const contents = async () => {
    const queries = (await replica.tableNames()).map((name) =>
      `SELECT * EXCEPT _version FROM ${replica.database}.${name} FINAL ORDER BY id`
    );
    return await Promise.all(queries.map((query) => replica.engine.sql(query)));
  };
  const streamed = await contents();
  const first = { state: replica.state, database: replica.database };
  Object.assign(replica, { state: `${replica.state}-loaded`, database: "loaded" });
  await replica.catchUp();
  assert.deepEqual(await contents(), streamed);

  // Once a key is lost, the sink's hash of each old row must be the one that ClickHouse has worked out.
  await replica.sql(DROP_KEYS + TOUCH_ALL);
  assert.doesNotMatch(await replica.catchUp(), /loaded again/);
  await replica.assertEqual();
  assert.match(await replica.engine.sql("SHOW CREATE loaded.native"), /_walsieve_hash/);

  // The rows that ClickHouse already has become PostgreSQL's text too.
  Object.assign(replica, first);
  await replica.catchUp(
    "--as-text",
    Array.from("abcdefghklmnopqrst", (name) => `native.${name}`).join(),
  );
  await replica.assertEqual(["native"]);
  assert.match(await typesOf("native"), /^(String ){8}Float32 Float64( String){11}$/);
});

Deno.test(`values that others lose (PostgreSQL ${majorFor(3)})`, async (t) => {
  await using replica = await Replica.create(majorFor(3));
  await replica.catchUp();

  await t.step("big integers keep every digit, in jsonb too", async () => {
    await replica.sql(
      `CREATE TABLE big AS SELECT 9007199254740993::int8 a, '{"k":9007199254740993}'::jsonb b`,
    );
    await replica.catchUp();
    assert.equal(await replica.live("big"), '9007199254740993,{"k": 9007199254740993}');
  });

  await t.step(
    "a stored generated column has its value, and a virtual one is left out",
    async () => {
      const virtual = replica.cluster.major >= 18
        ? "w int GENERATED ALWAYS AS (a * 3) VIRTUAL,"
        : "";
      await replica.sql(`
      CREATE TABLE g (a int PRIMARY KEY, s int GENERATED ALWAYS AS (a * 2) STORED, ${virtual} z text);
      INSERT INTO g (a, z) VALUES (2, 'z');`);
      await replica.catchUp();
      assert.equal(await replica.live("g"), "2,4,z");
    },
  );
});

Deno.test(`text and names in another encoding become UTF-8 (PostgreSQL ${majorFor(0)})`, async () => {
  await using replica = await Replica.create(majorFor(0), { initdbArgs: ["-E", "LATIN1"] });
  const sql = (script: string) => replica.sql(`SET client_encoding = 'UTF8'; ${script}`);
  await sql(`CREATE TABLE "é\`" ("ü'" varchar(9) PRIMARY KEY); INSERT INTO "é\`" VALUES ('lö')`);
  await replica.catchUp();
  await sql(`INSERT INTO "é\`" VALUES ('ß'); ALTER TABLE "é\`" ADD "à" varchar(3) DEFAULT 'ñ'`);
  await replica.catchUp();
  assert.equal(await replica.live('"é`"', `"ü'", "à"`), "lö,ñ ß,ñ");
});
