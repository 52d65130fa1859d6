// `walsieve check` beside what a real stream then does.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import type { Report } from "../../src/commands/check.ts";
import { quoteText } from "../../src/destinations/clickhouse/quote.ts";
import { majorFor, Replica } from "../clickhouse/replica.ts";
import { walsieve } from "../support/cli.ts";
import { Scratch } from "../support/fixtures.ts";

const SCHEMA = `
  CREATE SCHEMA hr; CREATE SCHEMA odd; CREATE DOMAIN price AS numeric(12, 2);
  CREATE TABLE customer (id int PRIMARY KEY, gone int, ssn text, tags text[], _version date NOT NULL);
  ALTER TABLE customer DROP gone;
  CREATE TABLE purchase (id bigint PRIMARY KEY, customer int NOT NULL, total price, n numeric,
    status text NOT NULL, made_at timestamptz NOT NULL);
  CREATE TABLE link (a int, b int);
  CREATE TABLE log (line text);
  CREATE TABLE hr.pay (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (id);
  CREATE TABLE hr.pay_1 PARTITION OF hr.pay FOR VALUES FROM (0) TO (9);
  CREATE TABLE hr.pay_2 PARTITION OF hr.pay DEFAULT;
  CREATE MATERIALIZED VIEW totals AS SELECT 1 n;
  INSERT INTO customer VALUES (1, 'secret', '{a}', '2026-01-01');
  ALTER TABLE link ENABLE ROW LEVEL SECURITY;
  CREATE ROLE weak LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public, hr TO weak;
  REVOKE SELECT ON purchase FROM weak;
  CREATE EXTENSION seg; CREATE EXTENSION cube;
  CREATE TABLE odd.shapes (id int PRIMARY KEY, s seg, c cube);
  CREATE UNLOGGED TABLE odd.loose (); CREATE TABLE odd.link (a int PRIMARY KEY);
  CREATE TABLE odd.a (id int PRIMARY KEY); CREATE TABLE odd_a (id int PRIMARY KEY);`;

const TRACES = `SELECT checkpoint_lsn, (SELECT count(*) FROM pg_replication_slots),
  pg_snapshot_xmax(pg_current_snapshot()) FROM pg_control_checkpoint()`;

async function check(...args: string[]) {
  const { code, stdout, stderr } = await walsieve(["check", "--json", ...args]);
  assert.equal(stderr, "");
  const report: Report = JSON.parse(stdout);
  assert.equal(code, report.ok ? 0 : 1);
  return report;
}

/** The problems are these, in any order, and each error has a remedy. */
function assertProblems({ problems }: Report, expected: RegExp[]) {
  const lines = problems.map((each) => `${each.severity} ${each.code} ${each.message}`);
  assert.deepEqual(
    expected.filter((form) => !lines.some((line) => form.test(line))),
    [],
    lines.join("\n"),
  );
  assert.deepEqual(lines.filter((line) => !expected.some((form) => form.test(line))), []);
  assert.deepEqual(problems.filter(({ severity, remedy }) => severity === "error" && !remedy), []);
}

Deno.test("check", async (test) => {
  await using replica = await Replica.create(majorFor(3));
  using scratch = new Scratch();
  const { cluster, engine, state } = replica;
  await replica.sql(SCHEMA);
  const source = ["--source", cluster.conninfo()];
  const config = `${scratch.root}/w.toml`;
  const settings = `source = "${cluster.conninfo()}"
    state = "${state}"
    clickhouse = "${engine.url("copy")}"

    exclude-table = "odd.*"
    exclude-column = "customer.ssn"
    append-only = "log"
    [tables."public.purchase"]
    name = "purchases"
    order-by = ["customer", "made_at"]
    partition-by = "toYYYYMM(made_at)"
    ttl = "toDateTime(made_at) + INTERVAL 3 YEAR"
    commit-time-column = "changed_at"
    types.status = "LowCardinality(String)"\n`;
  Deno.writeTextFileSync(config, settings);

  await test.step("lists every problem at once, and its remedies mend the grants", async () => {
    await engine.sql("CREATE DATABASE used");
    await engine.sql("CREATE TABLE used.totals (n Int8) ENGINE = Memory");
    const weak = ["--source", `${cluster.conninfo()} user=weak`, "--initial-load"];
    const args = [...weak, "--clickhouse", engine.url("used"), "--exclude-table", "odd.link"];
    const report = await check(
      ...[...args, "--exclude-table", "missing", "--exclude-table", "none*", "--cluster", "far"],
      ...[
        "--exclude-column",
        "customer.id",
        "--exclude-column",
        "customer.snn",
        "--as-text",
        "a.b",
      ],
    );
    const lasting = [
      /^error VALUE_NO_CODEC Table odd.shapes, column s/,
      /^error VALUE_NO_CODEC Table odd.shapes, column c/,
      /^error CLICKHOUSE_CLASH .* odd_a, found odd.a, public.odd_a/,
      /^error CLICKHOUSE_CLASH Table public.totals .* did not make/,
      /^warning TABLE_WITHOUT_WAL Table odd.loose/,
      /^warning SNAPSHOT_SLOW .*GRANT EXECUTE ON FUNCTION .* TO "weak";/,
    ];
    assertProblems(report, [
      ...lasting,
      /^error SOURCE_NOT_READY Role weak lacks the REPLICATION/,
      /^error SOURCE_NOT_READY Role weak may not read the TOAST/,
      /^error SOURCE_REFUSED Role weak may not use schema hr/,
      /^error SOURCE_REFUSED Role weak may not use schema odd/,
      /^error SOURCE_REFUSED Role weak may not read public.purchase/,
      /^error SOURCE_REFUSED Role weak may not read (odd\.|public.odd_a)/,
      /^error SOURCE_REFUSED .* row security of public.link/,
      /^error TABLE_UNKNOWN No table matches "missing"/,
      /^error COLUMN_IN_KEY "customer.id"/,
      /^error COLUMN_UNKNOWN No column matches "customer.snn"/,
      /^error CLICKHOUSE_REFUSED ClickHouse has no cluster far/,
      /^warning TABLE_UNKNOWN No table matches "none\*"/,
      /^warning COLUMN_UNKNOWN No column matches "a.b"/,
    ]);
    const fixes = report.problems.flatMap(({ remedy }) =>
      /^Run ([A-Z].*?;)/.exec(remedy ?? "")?.[1] ?? []
    );
    await replica.sql(fixes.join("\n"));
    assertProblems(await check(...args), lasting);
  });

  await test.step("finds what --unknown-as-hex lets through and no load can copy", async () => {
    const hex = [...source, "--table", "odd.shapes", "--unknown-as-hex"];
    assertProblems(await check(...hex), []);
    for (const loading of [["--initial-load"], ["--clickhouse", engine.url("copy")]]) {
      assertProblems(await check(...hex, ...loading), [/^error VALUE_NO_CODEC .*column s/]);
      assertProblems(await check(...hex, ...loading, "--exclude-column", "shapes.[sc]"), []);
    }
  });

  await test.step("goes on past a part that it cannot reach or ask", async () => {
    await engine.inject({ kind: "error", code: 62, match: "^CHECK GRANT" });
    const old = await check("--config", config);
    assertProblems(old, [/^warning NOT_CHECKED Not all of user default's rights/]);
    await engine.inject({ kind: "unavailable" });
    const down = await check("--config", config);
    assertProblems(down, [/^error CLICKHOUSE_UNAVAILABLE/]);
    assert.deepEqual(down.databases, old.databases);
    const nowhere = ["--source", `host=${scratch.root} password=hunter2`];
    const file = ["--file", `${scratch.root}/none/out`, "--state", scratch.root];
    const report = await check(...nowhere, ...file);
    assertProblems(report, [
      /^error SOURCE_CONNECTION/,
      /^error IO_FAILED .*none/,
      /^error STATE_INVALID .*w.toml/,
    ]);
    assert.doesNotMatch(JSON.stringify(report), /hunter2/);
  });

  await test.step("shows the columns of lines, and makes no file", async () => {
    const file = scratch.path();
    const choice = ["--table", "customer", "--table", "*.link", "--exclude-column", "customer.ssn"];
    const { code, stdout } = await walsieve(["check", ...source, ...choice, "--file", file]);
    assert.match(
      stdout,
      /\npublic.customer\n {2}id +integer\n {2}ssn +text +\(excluded\)\n {2}tags +text\[\]\n/,
    );
    assert.match(
      stdout,
      /\nNot chosen: hr.pay_1, .*\n\nerror TABLE_AMBIGUOUS: .*\n {2}remedy: Pass -o full-name/,
    );
    assert.match(stdout, /\n3 tables, 1 error, 0 warnings\n$/);
    assert.deepEqual([code, existsSync(file)], [1, false]);
  });

  await test.step("changes nothing, and maps the tables as a run then makes them", async () => {
    const before = await replica.sql(TRACES);
    const earlier = (await engine.history()).statements.length;
    const report = await check("--config", config);
    assertProblems(report, []);
    const statements = (await engine.history()).statements.slice(earlier);
    assert(statements.length > 0);
    assert.deepEqual(
      statements.filter((sql) => !/^(SELECT|CHECK GRANT|EXPLAIN|DESCRIBE) /.test(sql)),
      [],
    );
    assert.deepEqual([await replica.sql(TRACES), existsSync(state)], [before, false]);
    const { code, stderr } = await walsieve(["stream", "--config", config, "--endpos", "now"]);
    assert.equal(code, 0, stderr);
    await assertMade(report);
    const { columns } = report.databases[0].tables.find(({ table }) =>
      table === "public.customer"
    )!;
    assert.match(JSON.stringify(report), /"target":"copy.purchases".*?"TTL":"[^"]*INTERVAL 3 YEAR/);
    assert.deepEqual(columns[1], { column: "ssn", type: "text", left_out: "excluded" });
  });

  await test.step("takes the options of a running stream, and leaves it be", async () => {
    await using daemon = replica.start();
    await daemon.sees("ready");
    await replica.sql("ALTER TABLE customer RENAME ssn TO tin; ALTER TABLE customer ADD vip bool");
    const report = await check(...source, "--state", state);
    assertProblems(report, []);
    await replica.sql("INSERT INTO customer VALUES (2, 'secret', '{}', '2026-01-01', true)");
    await daemon.reaches(
      "the row",
      async () => await replica.live("customer", "count()").catch(() => "") === "2",
    );
    await assertMade(report);
    const other = await check("--source", cluster.conninfo("template1"), "--state", state);
    assertProblems(other, [
      /^error STATE_INVALID This state was made for database postgres/,
      /^error CLICKHOUSE_STATE Database copy follows another source/,
      /^warning TABLE_UNKNOWN/,
    ]);
    await daemon.stop();
    assert.deepEqual(daemon.entries.filter(({ level }) => level !== "info"), []);
  });

  await test.step("places each rule that does not fit, and maps those that change", async () => {
    const wrong =
      `[tables."public.link"]\norder-by = "c"\n[tables.totals]\n\nname = "log"\n[tables.nothing]\nname = "x"`;
    Deno.writeTextFileSync(config, settings.replace("toYYYYMM", "toYYYMM") + wrong);
    const report = await check("--config", config);
    const lines = Deno.readTextFileSync(config).split("\n");
    assert.deepEqual(
      report.problems.filter(({ severity }) => severity === "error")
        .map(({ at }) => lines[Number(/line (\d+)$/.exec(at!)?.[1]) - 1]?.trim()).sort(),
      ['name = "log"', 'order-by = "c"', 'partition-by = "toYYYMM(made_at)"'],
    );
    assert(report.problems.some(({ message }) => message === 'No table matches "nothing"'));
    const changed = settings.replace('"purchases"', '"orders"').replace('"customer", ', "");
    Deno.writeTextFileSync(config, `${changed}[tables."hr.pay"]\norder-by = "day"`);
    const planned = await check("--config", config);
    assertProblems(planned, []);
    const { code, stderr } = await walsieve(["stream", "--config", config, "--endpos", "now"]);
    assert.equal(code, 0, stderr);
    await assertMade(planned);
    assert((await replica.tableNames()).includes("orders"));
  });

  await test.step("takes the tables of an archive from its catalog", async () => {
    const catalog = scratch.path();
    await walsieve(["snapshot", ...source, "--out", catalog]);
    const archive = ["--archive", scratch.folder()];
    const report = await check(
      ...archive,
      "--catalog",
      catalog,
      "--table",
      "link",
      "--no-old-rows",
      "--clickhouse",
      engine.url("past"),
    );
    assertProblems(report, [/^error CLICKHOUSE_NO_KEY .*public.link/]);
    assert.deepEqual(report.databases[0].tables.map(({ target }) => target), [
      "past.odd_link",
      "past.link",
    ]);
    assertProblems(await check(...archive), [/^error USAGE A first run over an archive needs/]);
  });

  async function assertMade({ databases: [{ tables }] }: Report) {
    const rows = async (sql: string) => JSON.parse(await engine.sql(sql, "JSONCompact")).data;
    const names = tables.map(({ target }) => target!.replace("copy.", ""));
    assert.deepEqual(names.toSorted(), await replica.tableNames());
    for (const [index, { columns, clauses }] of tables.entries()) {
      const name = quoteText(names[index]);
      assert.deepEqual(
        columns.filter(({ target }) => target).map((each) => [each.target, each.target_type])
          .sort(),
        (await rows(
          `SELECT name, type FROM system.columns WHERE database = 'copy' AND table = ${name}`,
        )).sort(),
      );
      const bare = (text = "") => text.replace(/[`() ]/g, "");
      const [keys] = await rows(
        `SELECT sorting_key, partition_key FROM system.tables WHERE database = 'copy' AND name = ${name}`,
      );
      assert.deepEqual(
        [clauses!["ORDER BY"], clauses!["PARTITION BY"]].map(bare),
        keys.map(bare),
        name,
      );
    }
  }
});
