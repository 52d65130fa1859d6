// What only wal_level=logical spells out must be worked out at replica: which subtransactions belong
// together, whose DDL a row sees, truncates and old keys. Each case runs beside a twin at logical.

import assert from "node:assert/strict";
import { Site } from "../run/support.ts";
import { testOnEachMajor, testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { assertSameChanges } from "../support/twins.ts";
import { Pair } from "./pair.ts";

/** Savepoints that nest, are released and are rolled back. An assignment record comes for every 64. */
function savepoints(random: Random, count: number) {
  const statements: string[] = [];
  for (let made = 0, depth = 0; made < count;) {
    const [roll, id] = [random.below(100), random.below(200)];
    const body = random.chance(5) ? `big(${70 + id})` : `'${made}'`;
    if (roll < 38) statements.push(`SAVEPOINT s${depth++}`), made++;
    else if (roll < 46 && depth > 0) {
      // Now and then this reaches back over several assignments.
      depth = Math.max(0, depth - 1 - random.below(random.chance(3) ? 200 : 5));
      statements.push(`${random.chance(30) ? `ROLLBACK TO s${depth}; ` : ""}RELEASE s${depth}`);
    } else {
      statements.push(random.pick([
        `INSERT INTO t VALUES (${id}, ${body}) ON CONFLICT (id) DO UPDATE SET body = excluded.body`,
        `UPDATE t SET body = ${body} WHERE id = ${id}`,
        `DELETE FROM t WHERE id = ${id}`,
        `INSERT INTO keyless VALUES (${id}, ${body})`,
        `DELETE FROM keyless WHERE id = ${id}`,
        `SELECT pg_logical_emit_message(true, 'note', '${made}')`,
      ]));
    }
  }
  return `${statements.join(";\n")};`;
}

testOnOneMajor(1, "Thousands of subtransactions come in order, across restarts", async (major) => {
  const random = new Random(major);
  await using pair = await Pair.create(
    major,
    `CREATE TABLE t (id int PRIMARY KEY, body text); CREATE TABLE keyless (LIKE t);
    CREATE TABLE other (LIKE t); CREATE TABLE ignored (LIKE t);
    INSERT INTO t SELECT g, big(g) FROM generate_series(1, 100) g; INSERT INTO keyless TABLE t;`,
    { max_locks_per_transaction: 256 },
  );
  const site = new Site(pair.replica.cluster);
  const options = ["-o", "tables=t,keyless,other", "-o", "include-xids=off"];
  await site.catchUp(...options);
  const long = await pair.session();
  const beside = `DO $$ BEGIN FOR n IN 1..150 LOOP BEGIN
      INSERT INTO other VALUES (n, 'kept unless it divides'); PERFORM 1 / (n % 7);
    EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$; CHECKPOINT`;

  // A restart point falls among subtransactions that have changed no chosen table yet.
  await long(`BEGIN; SAVEPOINT outermost;
    ${"SAVEPOINT early; INSERT INTO ignored VALUES (1);".repeat(100)}`);
  await pair.sql(beside);
  await site.catchUp(...options);
  await long(`${savepoints(random, 200)} ROLLBACK TO early; ${savepoints(random, 1000)}`);
  await pair.sql(beside);
  await site.catchUp(...options);
  await long(`SAVEPOINT wide; ${savepoints(random, 300)} ROLLBACK TO wide;
    ${savepoints(random, 500)} PREPARE TRANSACTION 'long'`);
  await pair.each(async ({ cluster }) => {
    await cluster.sql(beside);
    await cluster.sql(`COMMIT PREPARED 'long';
      BEGIN; ${savepoints(new Random(1), 200)} PREPARE TRANSACTION 'lost'; ROLLBACK PREPARED 'lost';
      BEGIN; ${savepoints(new Random(2), 200)} ROLLBACK;
      BEGIN; ${savepoints(new Random(3), 300)} COMMIT;`);
  });
  assert((await pair.assertSame()).length > 800);
  await site.catchUp(...options);
  const { text } = await pair.logical.print({ "tables": "t,keyless,other", "include-xids": false });
  assert.equal(Deno.readTextFileSync(site.file), text);
});

testOnOneMajor(2, "Rows see their own transaction's DDL, and no other's", async (major) => {
  await using pair = await Pair.create(
    major,
    `CREATE SCHEMA shop; CREATE TYPE mood AS ENUM ('a', 'b', 'c', 'd', 'e', 'f', 'g');
    CREATE DOMAIN price AS int; CREATE TYPE pair AS (x int, y int);
    CREATE TABLE parent (id int PRIMARY KEY, mood mood, price price, pair pair);
    CREATE TABLE shop.t (PRIMARY KEY (id)) INHERITS (parent);
    CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE leaf PARTITION OF root DEFAULT;`,
  );
  const [own, other, third] = [await pair.session(), await pair.session(), await pair.session()];
  let serial = 0;
  const rows = () =>
    `SAVEPOINT rows; INSERT INTO shop.t VALUES (${++serial}, enum_first(NULL::mood), 1, (1, 2));
    UPDATE shop.t SET id = -id WHERE id = ${serial}; INSERT INTO leaf VALUES (${serial}); RELEASE rows;`;
  const apart = (statement: string) => `SAVEPOINT ddl; ${statement}; RELEASE ddl;`;
  const foreign = [
    "ALTER SCHEMA shop RENAME TO store",
    "ALTER DOMAIN price RENAME TO cost",
    "ALTER TYPE mood RENAME VALUE 'a' TO 'theirs'",
    "ALTER TABLE parent RENAME TO ancestor",
    "ALTER TABLE root RENAME TO stem",
  ];
  const several = (make: (letter: string) => string) => [..."bcdefg"].map(make).map(apart).join("");
  const ownDdl = [
    () => apart(`ALTER TABLE shop.t ADD c${serial} int DEFAULT 7`),
    () => several((letter) => `ALTER TABLE shop.t ADD ${letter}${serial} text DEFAULT '${letter}'`),
    () => several((letter) => `ALTER TABLE shop.t ALTER id SET STATISTICS ${letter.charCodeAt(0)}`),
    () => `SAVEPOINT undone; ALTER TABLE shop.t ADD undone int; ${rows()} ROLLBACK TO undone;`,
  ];
  for (const statement of foreign) {
    await other(`BEGIN; ${statement}`);
    for (const ddl of ownDdl) await own(`BEGIN; ${rows()} ${ddl()} ${rows()} COMMIT`);
    await other("ROLLBACK");
  }
  // Many writers of each side bear on one shape.
  await other(`BEGIN; ${apart(foreign[1])} ${apart(foreign[3])}`);
  await third(`BEGIN; ${apart(foreign[0])} ${apart(foreign[4])}`);
  await own(
    `BEGIN; ${several((letter) => `ALTER TYPE mood RENAME VALUE '${letter}' TO 'own ${letter}'`)}
    ${apart("ALTER TYPE mood RENAME VALUE 'a' TO 'ours'")} ${rows()}`,
  );
  // What commits between a row and its own commit comes too late for it.
  await other("COMMIT");
  await own(`${rows()} COMMIT`);
  await third("COMMIT");
  await own("INSERT INTO store.t VALUES (0)");
  const lines = await pair.assertSame();
  assert.equal(lines.filter((line) => line.startsWith("table store.")).length, 1);
  assert.equal(lines.filter((line) => /:'ours' price\[\S*price\]/.test(line)).length, 2);

  // Beyond the number of writers that are told apart, it stops.
  const domains = [..."abcdefghi"];
  await pair.sql(`${domains.map((name) => `CREATE DOMAIN ${name} AS int;`).join("")}
    CREATE TABLE wide (${domains.map((name) => `${name} ${name}`)})`);
  const renames = domains.map((name) => apart(`ALTER DOMAIN ${name} RENAME TO ${name}2`));
  await other(`BEGIN; ${renames.pop()}`);
  await own(`BEGIN; ${renames.join("")} INSERT INTO wide DEFAULT VALUES; COMMIT`);
  await own("INSERT INTO leaf VALUES (0)");
  await assert.rejects(pair.replica.print(), /open changes to many definitions/);
  const skipping = await pair.replica.print({}, { skipIncomplete: true });
  assert.match(skipping.text, /\tleaf\t.*\tid\t0\n$/);
});

testOnOneMajor(
  3,
  "Every form of TRUNCATE is found, and nothing that is like one",
  async (major) => {
    await using pair = await Pair.create(
      major,
      `CREATE TABLESPACE other LOCATION '';
    CREATE TABLE a (id serial PRIMARY KEY, body text); CREATE TABLE b (id int REFERENCES a);
    CREATE TABLE root (id int) PARTITION BY LIST (id);
    CREATE TABLE one PARTITION OF root FOR VALUES IN (1); CREATE TABLE rest PARTITION OF root DEFAULT;
    CREATE TABLE parent (id int); CREATE TABLE child () INHERITS (parent);
    CREATE TABLE c (id int PRIMARY KEY, body text); CREATE UNLOGGED TABLE unlogged (id int);
    CREATE MATERIALIZED VIEW seen AS SELECT md5(body) AS id FROM c; CREATE UNIQUE INDEX ON seen (id);
    CREATE ACCESS METHOD heap2 TYPE TABLE HANDLER heap_tableam_handler;`,
      { allow_in_place_tablespaces: "on" },
    );
    const fill = "INSERT INTO c SELECT g, big(g * 40) FROM generate_series(1, 3) g;";
    const truncates = `
    TRUNCATE b; TRUNCATE a CASCADE; TRUNCATE b, a RESTART IDENTITY;
    TRUNCATE one; TRUNCATE parent; TRUNCATE ONLY parent;
    BEGIN; TRUNCATE c; ${fill} TRUNCATE c; TRUNCATE c; ${fill} DELETE FROM c WHERE id = 2; COMMIT;
    BEGIN; CREATE TABLE new (LIKE c); INSERT INTO new TABLE c; TRUNCATE new; TRUNCATE new, c; COMMIT;
    BEGIN; SAVEPOINT s; TRUNCATE c; ${fill} RELEASE s; TRUNCATE c; ${fill}
      SAVEPOINT s; TRUNCATE c; TRUNCATE c; ROLLBACK TO s; UPDATE c SET id = -id; COMMIT;
    BEGIN; ALTER TABLE c ALTER id TYPE int8; TRUNCATE c; ${fill} COMMIT;
    BEGIN; ALTER TABLE c SET TABLESPACE other; TRUNCATE c; COMMIT; CHECKPOINT; TRUNCATE c;
    BEGIN; ALTER TABLE new RENAME TO old; TRUNCATE old; ALTER TABLE old RENAME TO new; COMMIT;
    BEGIN; TRUNCATE new; DROP TABLE new; COMMIT;
    BEGIN; TRUNCATE c; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';
    BEGIN; TRUNCATE c; COPY c FROM STDIN (FREEZE);\n7\tfrozen\n\\.\nCOMMIT; DELETE FROM c;
    BEGIN; TRUNCATE c; CLUSTER c USING c_pkey; TRUNCATE c; COMMIT;`;
    const lookAlikes = `
    SELECT pg_logical_emit_message(true, 'look-alikes', '');
    ${fill} DELETE FROM c; VACUUM c; ${fill} VACUUM FULL c; CLUSTER c USING c_pkey; REINDEX TABLE c;
    REINDEX TABLE CONCURRENTLY c; VACUUM FULL b; VACUUM FULL pg_class; VACUUM FULL pg_attribute;
    ALTER TABLE c SET TABLESPACE pg_default; ALTER TABLE b SET TABLESPACE other;
    ALTER TABLE c SET ACCESS METHOD heap2; ALTER TABLE c ALTER id TYPE int4, SET TABLESPACE other;
    ALTER TABLE child ADD r float DEFAULT random(); ALTER SEQUENCE a_id_seq RESTART;
    REFRESH MATERIALIZED VIEW seen; REFRESH MATERIALIZED VIEW seen WITH NO DATA;
    REFRESH MATERIALIZED VIEW seen; DELETE FROM c WHERE id = 2; REFRESH MATERIALIZED VIEW CONCURRENTLY seen;
    TRUNCATE unlogged; INSERT INTO unlogged VALUES (1); ALTER TABLE unlogged SET LOGGED;
    DELETE FROM unlogged; BEGIN; ALTER TABLE unlogged SET UNLOGGED; TRUNCATE unlogged; COMMIT;
    CREATE TEMP TABLE temp (id int) ON COMMIT DELETE ROWS; INSERT INTO temp VALUES (1); TRUNCATE temp;
    BEGIN; TRUNCATE c; ROLLBACK; TRUNCATE pg_largeobject; UPDATE c SET id = -id;`;
    await pair.sql(`SET allow_system_table_mods = on; ${truncates} ${lookAlikes}`);
    const lines = await pair.assertSame();
    const places = lines.flatMap((line, index) => line.endsWith(": TRUNCATE") ? [index] : []);
    assert.equal(places.length, 26);
    assert(places.at(-1)! < lines.findIndex((line) => line.includes("look-alikes")));

    // A partitioned table has no file, so only its partitions show a truncate.
    await pair.sql("TRUNCATE root");
    assert.deepEqual((await assertSameChanges(pair.replica, pair.logical)).slice(-3), [
      "truncate public.one old() new()",
      "truncate public.rest old() new()",
      "commit",
    ]);
  },
);

testOnEachMajor("Old keys at replica are those that logical logs", async (major) => {
  await using pair = await Pair.create(
    major,
    `CREATE TABLE named (name text PRIMARY KEY, n int, body text);
    INSERT INTO named VALUES ('a', 1, big(100)), (repeat('b', 200), 2, NULL), (repeat('c', 5000), 3, '');
    CREATE TABLE composite (body text, b int8, gone text, a text, c bool, PRIMARY KEY (c, a, b) INCLUDE (gone));
    INSERT INTO composite SELECT big(g * 20), g, 'gone', g, true FROM generate_series(1, 6) g;
    CREATE TABLE long (name text PRIMARY KEY, n int, body text, dropped text);
    INSERT INTO long SELECT big(70 + g), g, big(200 + g), big(300) FROM generate_series(1, 4) g;
    ALTER TABLE long DROP dropped;
    CREATE TABLE late (n int); INSERT INTO late VALUES (1), (2), (3), (4);
    ALTER TABLE late ADD tenant text DEFAULT 'older', ADD zone int2 DEFAULT 5, ADD PRIMARY KEY (zone, tenant, n);
    CREATE TABLE indexed (id int PRIMARY KEY, code numeric NOT NULL UNIQUE);
    ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key;
    INSERT INTO indexed VALUES (1, 1.0), (2, 2.0);
    CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); INSERT INTO deferred VALUES (1), (2);
    CREATE TABLE moved (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF moved FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF moved DEFAULT; INSERT INTO moved VALUES (1, big(200));`,
    // Records then have images that redo does not apply.
    { wal_consistency_checking: "heap,heap2" },
  );
  await pair.sql(`
    UPDATE named SET n = -n; UPDATE named SET name = name || 'x'; DELETE FROM named;
    UPDATE composite SET gone = 'included' WHERE b < 3; UPDATE composite SET a = 'x' || a WHERE b % 2 = 0;
    UPDATE composite SET c = false, body = big(90) WHERE b > 4; DELETE FROM composite;
    UPDATE long SET name = big(75) WHERE n = 1; UPDATE long SET name = 'short', body = NULL WHERE n = 2;
    DELETE FROM long;
    UPDATE late SET n = n WHERE n = 1; UPDATE late SET tenant = 'newer' WHERE n = 2;
    UPDATE late SET zone = 6 WHERE n = 3; DELETE FROM late;
    UPDATE indexed SET id = 3 WHERE id = 1; UPDATE indexed SET code = 2.00 WHERE id = 2; DELETE FROM indexed;
    UPDATE deferred SET id = 3 - id; DELETE FROM deferred;
    UPDATE moved SET id = 11; DELETE FROM moved;`);
  // In 18.6, a record that clears a bit of the visibility map names the map's page too.
  await pair.sql(`INSERT INTO low VALUES (1, 'a'); VACUUM low; INSERT INTO low VALUES (2, 'b');
    VACUUM low; UPDATE low SET body = 'c'; VACUUM low; COPY low FROM STDIN;\n3\td\n\\.
    VACUUM low; CHECKPOINT; SELECT FROM low FOR UPDATE; VACUUM low; DELETE FROM low;`);
  const lines = await pair.assertSame();
  assert.equal(lines.filter((line) => line.includes("old-key")).length, 14);
});
