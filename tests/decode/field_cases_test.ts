// Faults that users of similar tools have met.

import assert from "node:assert/strict";
import { UNCHANGED } from "../../mod.ts";
import { BIG, Source } from "../support/decoding.ts";
import { Scratch } from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { faultOf } from "../support/sieve.ts";

const SHORT = { "include-xids": false, separator: " " };

Deno.test("field cases", async (t) => {
  await using source = await Source.create(newestMajor);
  await source.sql(BIG);
  const fieldCase = (name: string, before: string, after: string, check: () => Promise<void>) =>
    t.step(name, async () => {
      await source.sql(
        `DROP TABLE IF EXISTS t, v; CREATE TABLE t (id int PRIMARY KEY, n int, body text); ${before}`,
      );
      await source.takeSnapshot();
      await source.sql(after);
      await check();
    });
  const lines = async (options = {}) => (await source.print({ ...SHORT, ...options })).lines;

  await fieldCase(
    "an unchanged long value never looks like NULL",
    "INSERT INTO t VALUES (1, 0, big(500))",
    "UPDATE t SET n = 1; UPDATE t SET n = 2; UPDATE t SET body = NULL",
    async () => {
      const bodies = (await source.changes()).map((change) =>
        change.action === "update" && change.row.get("body")
      );
      assert.deepEqual(bodies, [UNCHANGED, UNCHANGED, null]);
      const told = await source.print({ ...SHORT, "skip-nulls": false });
      assert.deepEqual(told.lines.map((line) => line.slice(24)), [
        "id 1 n 1 _unchanged body",
        "id 1 n 2 _unchanged body",
        "id 1 n 2 body NULL",
      ]);
      assert.deepEqual(told.warnings, []);
      const { warnings } = await source.print({ "plugin-exact": true });
      assert.match(warnings.join("\n"), /^VALUE_UNCHANGED: Table public.t: [^\n]*$/);
    },
  );

  await fieldCase(
    "big integers, NaN, infinities and odd arrays survive in each format",
    "",
    `CREATE TABLE v AS SELECT 9007199254740993::int8 a, '{"k":9007199254740993}'::jsonb b, 'NaN'::numeric c,
      '-Infinity'::float8 d, '-infinity'::timestamp e, '0044-03-15 BC'::date f, '[-2:-1]={4,5}'::int[] g,
      ARRAY[['x', NULL], ['NULL', '']] h`,
    async () => {
      const { lines } = await source.print({ "include-transaction": false }, { json: true });
      const exact = (_: string, value: unknown, context?: { source: string }) =>
        typeof value === "number" ? context!.source : value;
      const values = JSON.parse(lines[0], exact).columns.map(({ value }: { value: string }) =>
        value
      );
      const expected = await source.sql("SELECT * FROM v");
      assert.equal(values.join("|"), expected);
      const fields = (await source.print({ "include-xids": false })).lines[0].split("\t").slice(4);
      assert.equal(fields.filter((_, index) => index % 2).join("|"), expected);
    },
  );

  await fieldCase(
    "generated columns",
    "",
    `
    CREATE TABLE v (a int PRIMARY KEY, s int GENERATED ALWAYS AS (a * 2) STORED,
      ${newestMajor >= 18 ? "w int GENERATED ALWAYS AS (a * 3) VIRTUAL," : ""} z text);
    INSERT INTO v (a, z) VALUES (2, 'z')`,
    async () => {
      assert.deepEqual(await lines({ "skip-nulls": false }), [
        "_table v _action insert a 2 s 4 z z",
      ]);
    },
  );

  await fieldCase(
    "a key update",
    "INSERT INTO t VALUES (1, 7, 'a')",
    "UPDATE t SET id = 2",
    async () => {
      assert.deepEqual(await lines(), [
        "_table t _action replace id 1",
        "_table t _action update id 2 n 7 body a",
      ]);
      const [update] = await source.changes();
      assert.deepEqual(update.action === "update" && update.old, new Map([["id", "1"]]));
    },
  );

  await fieldCase(
    "each row has the shape in force when it was written",
    "",
    `
    INSERT INTO t VALUES (1, 0, 'a');
    BEGIN; ALTER TABLE t ADD c int DEFAULT 9; INSERT INTO t VALUES (2, 0, 'b', 3);
    ALTER TABLE t RENAME n TO m; ALTER TABLE t DROP body; INSERT INTO t VALUES (3, 0, 4); COMMIT;
    ALTER TABLE t REPLICA IDENTITY FULL; DELETE FROM t WHERE id = 1`,
    async () => {
      assert.deepEqual((await lines()).map((line) => line.slice(17)), [
        "insert id 1 n 0 body a",
        "insert id 2 n 0 body b c 3",
        "insert id 3 m 0 c 4",
        "delete id 1 m 0 c 9",
      ]);
    },
  );

  await fieldCase(
    "DDL on other tables does not make a transaction hold a shape for each row",
    "",
    `DO $$ BEGIN FOR i IN 1..20 LOOP
      CREATE TEMP TABLE scratch (); INSERT INTO t VALUES (i); DROP TABLE scratch;
      IF i = 10 THEN ALTER TABLE t RENAME n TO m; END IF;
    END LOOP; END $$`,
    async () => {
      const shapes = (await source.changes()).map((change) => "shape" in change && change.shape);
      assert.deepEqual([shapes.length, new Set(shapes).size], [20, 2]);
    },
  );

  await fieldCase(
    "a partitioned table selects its partitions",
    "CREATE TABLE v (id int PRIMARY KEY) PARTITION BY LIST (id)",
    `
    CREATE TABLE v1 PARTITION OF v FOR VALUES IN (1);
    CREATE TABLE middle PARTITION OF v DEFAULT PARTITION BY RANGE (id);
    CREATE TABLE v2 PARTITION OF middle DEFAULT;
    INSERT INTO v VALUES (1), (3); INSERT INTO t VALUES (1); UPDATE v SET id = 2 WHERE id = 1; TRUNCATE v1;
    ALTER TABLE v DETACH PARTITION middle; INSERT INTO middle VALUES (4); DROP TABLE middle`,
    async () => {
      assert.deepEqual(await lines({ tables: "public.v" }), [
        "_table v1 _action insert id 1",
        "_table v2 _action insert id 3",
        "_table v1 _action delete id 1",
        "_table v2 _action insert id 2",
        "_table v1 _action truncate",
        "_table v2 _action truncate",
      ]);
    },
  );

  const fill = "INSERT INTO t SELECT g, 0, repeat('x', 1000) FROM generate_series(1, 8000) g";
  await fieldCase(
    "a transaction beyond the budget spills, and leaves no file",
    "",
    `BEGIN; ${fill}; ROLLBACK; ${fill}`,
    async () => {
      using scratch = new Scratch();
      const { lines, spilledBytes } = await source.print(SHORT, {
        memoryBytes: 2 ** 20,
        spillDir: scratch.root,
      });
      assert.deepEqual(
        lines,
        Array.from(
          { length: 8000 },
          (_, i) => `_table t _action insert id ${i + 1} n 0 body ${"x".repeat(1000)}`,
        ),
      );
      assert(spilledBytes > 14e6);
      assert.deepEqual([...Deno.readDirSync(scratch.root)], []);
      const fault = await faultOf(
        source.print(SHORT, { memoryBytes: 2 ** 20, spillDir: `${scratch.root}/none` }),
        "IO_FAILED",
      );
      assert.match(fault.message, /Cannot spill a large transaction to .*none/);
    },
  );

  await fieldCase(
    "rows that were compressed well are written a few at a time",
    "",
    "INSERT INTO t SELECT g, 0, repeat('x', 1000000) FROM generate_series(1, 12) g",
    async () => {
      for (const json of [false, true]) {
        const sizes: number[] = [];
        const write = ({ length }: Uint8Array) => void sizes.push(length);
        const { transactions } = await source.print({}, { json, write });
        assert.equal(transactions, 1);
        assert.equal(Math.floor(sizes.reduce((sum, size) => sum + size) / 1e6), 12);
        assert(Math.max(...sizes) < 4e6);
      }
    },
  );

  await fieldCase(
    "a missing segment stops the run after the commits before it",
    "",
    `
    INSERT INTO t VALUES (1); SELECT pg_switch_wal(); INSERT INTO t VALUES (2); SELECT pg_switch_wal(); INSERT INTO t VALUES (3)`,
    async () => {
      await source.cluster.switchWal();
      const middle = [...Deno.readDirSync(source.cluster.archive)].map(({ name }) => name).sort()
        .at(-2)!;
      Deno.removeSync(`${source.cluster.archive}/${middle}`);
      const fault = await faultOf(source.print(SHORT), "WAL_GAP");
      assert(fault.message.includes(middle));
      assert.equal(Reflect.get(fault, "printed"), "_table t _action insert id 1\n");
    },
  );
});
