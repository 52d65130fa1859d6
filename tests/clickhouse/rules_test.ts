// Rules for single tables: names, types, order, partitions, TTLs and commit times.

import assert from "node:assert/strict";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import type { TableRule } from "../../src/destinations/clickhouse/rule_schema.ts";
import { Rules } from "../../src/destinations/clickhouse/rules/rules.ts";
import { walsieve } from "../support/cli.ts";
import { Scratch } from "../support/fixtures.ts";
import { majorFor, Replica } from "./replica.ts";

const major = majorFor(2);
const LOADS = true;

const ORDERS: TableRule = {
  "name": "sales",
  "order-by": ["customer", "day"],
  "partition-by": "toYYYYMM(day)",
  "ttl": "toDateTime(due) + INTERVAL 1 day",
  "commit-time-column": "committed_at",
  "types": { price: "Decimal(18, 4)", status: "LowCardinality(String)" },
};
const COLUMNS = "customer int, day date, due timestamptz, price numeric, status text";
const ROWS = `SELECT g, nullif(g % 4, 0), CASE WHEN g % 5 > 0 THEN date '2020-01-01' + 20 * g END,
  ('{2099-01-01,2110-01-01,NULL}'::timestamptz[])[g % 3 + 1], g / 8.0 / 8, 's' || g % 2
  FROM generate_series(1, 12) g`;

/** Moves rows in every way, and removes some. */
function churn(table: string) {
  return `UPDATE ${table} SET customer = nullif((coalesce(customer, 0) + 1) % 4, 0);
    UPDATE ${table} SET day = CASE WHEN id % 3 > 0 THEN coalesce(day + 9, 'infinity') END;
    UPDATE ${table} SET status = status || '+', due = due + '1 hour' WHERE id % 2 = 0;
    DELETE FROM ${table} WHERE id = (SELECT min(id) FROM ${table});`;
}

Deno.test(`tables follow their rules (PostgreSQL ${major})`, async (t) => {
  await using replica = await Replica.create(major);
  const { engine } = replica;
  const placed = { "order-by": ["customer"], "partition-by": "toYear(day)" };
  const rules: Record<string, TableRule> = { "public.orders": ORDERS, "p": placed, "bag": placed };
  replica.names = { orders: "sales" };
  const follow = async (script: string, commitTimeColumn?: string) => {
    await replica.sql(script);
    const warnings = await replica.streamHere({ rules, commitTimeColumn }, LOADS);
    await replica.assertEqual();
    return warnings;
  };
  const definitionOf = (table: string, what = "create_table_query") =>
    engine.sql(
      `SELECT ${what} FROM system.tables WHERE database = 'copy' AND name = '${table}'`,
      "TabSeparatedRaw",
    );

  await t.step("rows move with the columns that place them", async () => {
    await follow(`
      CREATE TABLE orders (id int PRIMARY KEY, ${COLUMNS}); INSERT INTO orders ${ROWS};
      CREATE TABLE bag AS TABLE orders; INSERT INTO bag TABLE orders;
      CREATE TABLE p (id int PRIMARY KEY, ${COLUMNS}) PARTITION BY RANGE (id);
      CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (6);
      CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p TABLE orders`);
    assert.equal(await replica.live("sales", "count(committed_at)"), "0");
    const before = await replica.sql("SELECT extract(epoch FROM now())");
    assert.equal(await follow(["orders", "bag", "p"].map(churn).join("")), "");
    assert.equal(
      await definitionOf("sales", "sorting_key, partition_key"),
      "customer, day, id, due\ttoYYYYMM(day)",
    );
    const isRecent = `committed_at BETWEEN toDateTime64(${before}, 6) AND now64(6)`;
    assert.equal(await replica.live("sales", `countIf(${isRecent})`), "11");
    // No merge or pruning may bring an older version back.
    await engine.sql("OPTIMIZE TABLE copy.sales FINAL");
    await replica.assertEqual(["orders"]);
    const apart = await engine.sql(`SELECT count() FROM copy.sales FINAL WHERE NOT _is_deleted
      SETTINGS do_not_merge_across_partitions_select_final = 1`);
    assert.equal(apart, "11");
  });

  await t.step("through renames, truncations and a dropped column", async () => {
    const warnings = await follow(`
      ALTER TABLE orders RENAME customer TO client; ALTER TABLE orders RENAME due TO "due at";
      UPDATE orders SET client = client + 1, "due at" = NULL WHERE id < 9;
      TRUNCATE p1; UPDATE p SET id = 1 WHERE id = 12; ALTER TABLE p DETACH PARTITION p2;
      ALTER TABLE bag DROP customer; UPDATE bag SET day = day + 400`);
    assert.match(warnings, /^CLICKHOUSE_RULE: .* bag .*order-by has "customer"[^\n]*\n$/);
    assert.equal(await definitionOf("sales", "sorting_key"), "client, day, id, `due at`");
  });

  await t.step("a row expires, and no older version takes its place", async () => {
    await replica.sql(`UPDATE orders SET "due at" = '2001-01-01' WHERE id = 5`);
    await replica.streamHere({ rules }, LOADS);
    await engine.sql("OPTIMIZE TABLE copy.sales FINAL");
    assert.equal(await replica.live("sales", "count(), countIf(id = 5)"), "10,0");
    // Without its TTL, the table has to get that row again.
    rules["public.orders"] = { ...ORDERS, ttl: undefined };
    await follow("");
  });

  await t.step("a bad rule is refused before anything changes", async () => {
    const before = await definitionOf("sales");
    const bad: [TableRule, RegExp][] = [
      [{ "order-by": ["nothing"] }, /order-by has "nothing", which is no copied column/],
      [{ "partition-by": "toYYYYMM(status)" }, /partition-by .* does not fit the table/],
      [{ "partition-by": "rand() + id" }, /partition-by .* does not fit the table/],
      [{ ttl: "id" }, /ttl "id" does not fit the table/],
      [{ ttl: "t", "commit-time-column": "t" }, /only a log/],
      [{ types: { status: "Int32" } }, /types cannot make "status" Int32/],
      [{ name: "bag" }, /name "bag" is that of public\.bag/],
      [{ name: "n".repeat(300) }, /longer than/],
    ];
    for (const [rule, message] of bad) {
      const attempt = replica.streamHere({ rules: { ...rules, "public.orders": rule } }, LOADS);
      await assert.rejects(attempt, { code: "USAGE", message });
    }
    assert.equal(await definitionOf("sales"), before);
  });

  await t.step("rules are added, changed and removed", async () => {
    await replica.sql(churn("p2"));
    Object.assign(rules, { "public.orders": {}, "p2": placed, "p": { "order-by": ["status"] } });
    replica.names = {};
    await follow(`${churn("p2")} UPDATE p SET status = 'new'`, "committed");
    assert.doesNotMatch(await definitionOf("orders"), /TTL|LowCard|PARTITION|committed_at|18, 4/);
    assert.equal(await definitionOf("p2", "sorting_key"), "customer, id");
    assert.equal(await replica.live("p", "count(committed)"), "1");
  });

  await t.step("a rebuild converts values as the stream would write them", async () => {
    const numbers = `'{0,-0.5,0.49,127.5,-128.4,1.23455,-99999.99995,1e40,NaN,NULL}'::numeric[]`;
    const times = `'{1969-12-31 23:59:59.9995,1970-01-01,2020-02-29 12:30:00.25,2149-06-07,
      2262-04-12,1899-12-31,2000-01-01 BC,12345-01-01,-infinity,NULL}'::timestamptz[]`;
    const types = {
      ...{ a: "Int8", b: "UInt64", c: "Decimal(9, 4)", d: "Decimal(76, 40)", e: "UInt8" },
      ...{ f: "Date", g: "DateTime", h: "DateTime64(3)", i: "DateTime64(9)", j: "DateTime" },
    };
    const create = (table: string) =>
      `CREATE TABLE ${table} AS SELECT id, n::numeric(50, 5) a, n::numeric(50, 5) b,
        n::numeric(50, 5) c, n::numeric(50, 5) d, id * 40 - 100 e, t f, t g, t h, t::timestamp i, t::date j
      FROM unnest(${numbers}, ${times}) WITH ORDINALITY u (n, t, id);`;
    await follow(create("converted"));
    Object.assign(rules, { converted: { types }, written: { types } });
    const versions = await replica.live("converted", "_version");
    await follow(create("written"));
    assert.equal(await replica.live("converted", "_version"), versions, "it was loaded again");
    assert.equal(await replica.live("converted"), await replica.live("written"));
    const exact = "id, COLUMNS('^_exact')";
    assert.equal(await replica.live("converted", exact), await replica.live("written", exact));
    assert.equal(
      await engine.sql(
        "SELECT a, c, _exact_c, f, h FROM copy.written WHERE id IN (1, 4) ORDER BY id",
      ),
      "0\t0\t\t1970-01-01\t1969-12-31 23:59:59.999\n127\t127.5\t\t2149-06-06\t2149-06-07 00:00:00.000",
    );
    rules.converted = {};
    rules.written = { types: { a: "Float32", c: "Float64", f: "String" } };
    await follow("");
  });
});

Deno.test("a rule's mistakes that show without its table", () => {
  const bad: [TableRule, RegExp][] = [
    [{ ttl: "a) SETTINGS x = (1" }, /brackets that do not match/],
    [{ ttl: "a; DROP TABLE t" }, /has ; outside/],
    [{ ttl: "a -- note" }, /has -- outside/],
    [{ "partition-by": "concat(a, 'x)" }, /has ' outside/],
    [{ "order-by": ["a", "a"] }, /"a" twice/],
    [{ types: { a: "Decimal(77, 1)" } }, /cannot write/],
    [{ types: { a: "String, b String" } }, /cannot write/],
    [{ name: "_walsieve_journal" }, /only walsieve's own/],
    [{ name: "taken" }, /in the rule for other too/],
    [{ "commit-time-column": "_version" }, /walsieve's or ClickHouse's own/],
  ];
  for (const [t, message] of bad) {
    assert.throws(() => new Rules({ rules: { other: { name: "taken" }, t } }), { message });
  }
  new Rules({ rules: { t: { "partition-by": "concat(`a;b`, '--\\'')" } } });
});

Deno.test(`rules hold with no server, for equal rows and for logs (PostgreSQL ${major})`, async () => {
  using scratch = new Scratch();
  await using replica = await Replica.create(major, { archive: true });
  const { cluster, engine } = replica;
  const [snapshot, config] = [scratch.path(), scratch.path()];
  await replica.sql(`CREATE TABLE bag (id int, ${COLUMNS});
    CREATE TABLE keyed (id int PRIMARY KEY, ${COLUMNS}); CREATE TABLE log (LIKE keyed INCLUDING ALL)`);
  await takeSnapshot(cluster.conninfo(), snapshot, { force: false });
  const tables = ["bag", "keyed", "log"];
  await replica.sql(tables.map((table) => `INSERT INTO ${table} ${ROWS};`).join(""));
  await replica.sql(`INSERT INTO bag TABLE bag; ${tables.map(churn).join("")}`);
  await cluster.switchWal();
  const placed =
    `order-by = ["customer"]\npartition-by = "toYear(day)"\ntypes = { price = "Int8" }`;
  Deno.writeTextFileSync(
    config,
    `commit-time-column = "committed"\nappend-only = "log"
    [tables.bag]\n${placed}\n[tables.keyed]\n${placed}
    [tables.log]\norder-by = ["id"]\npartition-by = "toYYYYMM(committed)"`,
  );
  await walsieve([
    ...["stream", "--archive", cluster.archive, "--catalog", snapshot, "--endpos", "now"],
    ...["--state", replica.state, "--clickhouse", engine.url("copy"), "--config", config],
  ], { check: true });
  await replica.assertEqual(["bag", "keyed"]);
  assert.equal(await engine.sql("SELECT countIf(committed IS NULL) FROM copy.bag"), "0");
  assert.equal(
    await engine.sql(`SELECT groupArray(_action) FROM
      (SELECT _action FROM copy.log FINAL WHERE id = 1 AND committed > '2020-01-01' ORDER BY _version)`),
    "['insert','update','update','delete']",
  );
});
