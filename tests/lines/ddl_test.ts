// What `changes` prints for DDL that moves rows, and which choices of tables it refuses.

import assert from "node:assert/strict";
import { formatOptions } from "../../cli/change_options.ts";
import { DeltafloodStream, Wal2jsonStream } from "../../mod.ts";
import { Source } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { faultOf } from "../support/sieve.ts";

const RESET =
  `DROP SCHEMA IF EXISTS public, s, repack CASCADE; CREATE SCHEMA public; CREATE SCHEMA s;
  CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY);
  INSERT INTO t VALUES (1); INSERT INTO u VALUES (2);`;
const PARTITIONED = `CREATE TABLE p (id int) PARTITION BY LIST (id);
  ALTER TABLE p ATTACH PARTITION u FOR VALUES IN (2, 3)`;

interface Case {
  before?: string;
  ddl: string;
  options?: string[];
  /** Each as `table action id`. */
  lines: string[];
  /** Each as `CODE table`. */
  warnings?: string[];
}

const CASES: Record<string, Case> = {
  "truncate": { ddl: "TRUNCATE t", lines: ["t truncate"] },
  "drop": { ddl: "DROP TABLE t", lines: ["t truncate"] },
  "drop with its schema": {
    ddl: "DROP SCHEMA public CASCADE",
    options: ["tables=t"],
    lines: ["t truncate"],
  },
  "rewrite": {
    ddl: "ALTER TABLE t ALTER id TYPE bigint USING id + 5",
    lines: ["t truncate", "t insert 6"],
  },
  "drop, and rename a filled table to its name": {
    ddl: "BEGIN; DROP TABLE t; ALTER TABLE u RENAME TO t; COMMIT",
    options: ["tables=t"],
    lines: ["t truncate"],
    warnings: ["ROWS_MISSING public.t"],
  },
  "drop and make again": {
    ddl: `BEGIN; INSERT INTO t VALUES (3); DROP TABLE t; CREATE TABLE t (id int);
      INSERT INTO t VALUES (4); COMMIT`,
    lines: ["t insert 3", "t truncate", "t insert 4"],
  },
  "a table that lasts one transaction": {
    ddl: "BEGIN; CREATE TABLE v AS SELECT 5 AS id; DROP TABLE v; COMMIT",
    lines: ["v insert 5", "v truncate"],
  },
  "a drop that is rolled back": {
    ddl: "BEGIN; SAVEPOINT s; DROP TABLE t; ROLLBACK TO s; INSERT INTO t VALUES (3); COMMIT",
    lines: ["t insert 3"],
  },
  "detach a partition": {
    before: PARTITIONED,
    ddl: "ALTER TABLE p DETACH PARTITION u CONCURRENTLY",
    options: ["tables=p"],
    lines: ["u truncate"],
  },
  "a grandchild leaves with its parent": {
    before: "CREATE TABLE v (id int); ALTER TABLE t INHERIT v; ALTER TABLE u INHERIT t",
    ddl: "INSERT INTO u VALUES (3); ALTER TABLE t NO INHERIT v; INSERT INTO u VALUES (4)",
    options: ["tables=v"],
    lines: ["u insert 3", "t truncate", "u truncate"],
  },
  "made unlogged, and logged again": {
    ddl: "ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (3); ALTER TABLE t SET LOGGED",
    lines: ["t truncate", "t truncate", "t insert 1", "t insert 3"],
    warnings: ["TABLE_WITHOUT_WAL public.t"],
  },
  "emptied while it is unlogged": {
    ddl: "BEGIN; ALTER TABLE t SET UNLOGGED; TRUNCATE t; ALTER TABLE t SET LOGGED; COMMIT",
    lines: ["t truncate"],
  },
  "an unlogged partition is added": {
    before: PARTITIONED,
    ddl: "CREATE UNLOGGED TABLE v PARTITION OF p FOR VALUES IN (9); INSERT INTO p VALUES (3)",
    options: ["tables=p"],
    lines: ["u insert 3"],
    warnings: ["TABLE_WITHOUT_WAL public.v"],
  },
  "a refresh that leaves no rows": {
    before: "CREATE MATERIALIZED VIEW m AS TABLE t",
    ddl: "DELETE FROM t; REFRESH MATERIALIZED VIEW m",
    lines: ["t delete 1", "m truncate"],
  },
  "another schema, where lines have none": {
    ddl: "ALTER TABLE t SET SCHEMA s; INSERT INTO s.t VALUES (3)",
    lines: ["t insert 3"],
  },
  "a schema is renamed": {
    before: "ALTER TABLE t SET SCHEMA s",
    ddl: "DROP SCHEMA IF EXISTS s2 CASCADE; ALTER SCHEMA s RENAME TO s2; DROP SCHEMA s2 CASCADE",
    options: ["full-name"],
    lines: ["t truncate", "t truncate"],
    warnings: ["ROWS_MISSING s2.t"],
  },
  "DDL that leaves the rows as they are": {
    before: "ALTER TABLE t ADD v varchar(5)",
    ddl: `ALTER TABLE t ADD n int, ALTER v TYPE text; CREATE INDEX ON t (n); VACUUM FULL t;
      CREATE TEMP TABLE u AS TABLE t; CREATE UNLOGGED TABLE w (); INSERT INTO t VALUES (3)`,
    lines: ["t insert 3"],
  },
  "a default for the old rows": {
    ddl: "ALTER TABLE t ADD n int DEFAULT 1; INSERT INTO u VALUES (3)",
    lines: ["u insert 3"],
    warnings: ["ROWS_MISSING public.t"],
  },
  "pg_repack's working tables": {
    ddl: "CREATE SCHEMA repack; CREATE TABLE repack.table_1 AS TABLE t; INSERT INTO u VALUES (3)",
    lines: ["u insert 3"],
  },
};

const OTHER_METHOD = "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;";
const FOREIGN = "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER far FOREIGN DATA WRAPPER w;";

/** Each is refused with this message and remedy, and `mend` does what the remedy says. */
const REFUSALS = [
  {
    before: "ALTER TABLE t SET UNLOGGED",
    tables: "t",
    error: /public.t is chosen, but is unlogged.*SET LOGGED/,
    mend: "ALTER TABLE t SET LOGGED",
  },
  {
    before: `${PARTITIONED}; ALTER TABLE u SET UNLOGGED`,
    tables: "t,p",
    error: /public.u is chosen, but is unlogged.*SET LOGGED/,
    mend: "ALTER TABLE u SET LOGGED",
  },
  {
    before: `${OTHER_METHOD} ALTER TABLE t SET ACCESS METHOD other`,
    tables: "t",
    error: /another access method.*SET ACCESS METHOD heap/,
    mend: "ALTER TABLE t SET ACCESS METHOD heap",
  },
  {
    before: `${FOREIGN} CREATE TABLE v (id int); ALTER TABLE t INHERIT v;
      CREATE FOREIGN TABLE f () INHERITS (v) SERVER far`,
    tables: "v",
    error: /public.f is chosen, but is a foreign table.*Name the tables beside it/,
    mended: "t",
  },
  {
    before: "CREATE VIEW v AS TABLE t",
    tables: "v",
    error: /is a view.*that the view reads/,
    mended: "t",
  },
  { tables: "public.*", error: /No table matches "public.\*".*no \*/, mended: "public.t" },
  { tables: "u,T", error: /No table matches "T".*as the catalog spells it/, mended: "u,t" },
];

testOnOneMajor(1, "DDL and choices of tables", async (major, t) => {
  await using source = await Source.create(major);
  const run = async (before = "", script = "") => {
    await source.sql(`SET client_min_messages = warning; ${RESET} ${before}`);
    await source.takeSnapshot();
    await source.sql(script);
  };
  const print = (...options: string[]) => source.print(formatOptions(options));
  const brief = (lines: string[]) =>
    lines.map((line) =>
      /^_table\t(\w+).*_action\t(\w+)(?:\tid\t(\d+))?/.exec(line)!.slice(1).join(" ").trim()
    );

  for (const [name, { before, ddl, options = [], lines, warnings = [] }] of Object.entries(CASES)) {
    await t.step(name, async () => {
      await run(before, ddl);
      const printed = await print(...options);
      assert.deepEqual(brief(printed.lines), lines);
      const told = printed.warnings.map((text) =>
        /^(\w+): Table (\S+)/.exec(text)?.slice(1).join(" ")
      );
      assert.deepEqual(told, warnings);
      assert.doesNotMatch((await print("plugin-exact", ...options)).text, /truncate/);
      if (options.length > 0) return;
      const library = (await source.batches()).pipeThrough(new DeltafloodStream());
      assert.equal(await new Response(library).text(), printed.text);
      const json = (await source.batches()).pipeThrough(new Wal2jsonStream());
      assert.equal(await new Response(json).text(), (await source.print({}, { json: true })).text);
    });
  }

  await t.step(
    "a choice that cannot give its rows is refused, with a remedy that works",
    async () => {
      for (const { before, tables, error, mend, mended = tables } of REFUSALS) {
        await run(before);
        const fault = await print(`tables=${tables}`).then(
          () => assert.fail(tables),
          (error) => error,
        );
        assert.match(`${fault.message}. ${fault.remedy}`, error);
        assert.match(fault.remedy, /-o strict-names=off$/);
        const { warnings } = await print(`tables=${tables}`, "strict-names=off");
        assert.equal(warnings[0], `${fault.code}: ${fault.message}`);
        await source.sql(mend ?? "");
        await source.takeSnapshot();
        await source.sql("INSERT INTO t VALUES (3)");
        const good = await print(`tables=${mended}`);
        assert.deepEqual([brief(good.lines), good.warnings], [["t insert 3"], []]);
      }
    },
  );

  await t.step("a table that the WAL goes on to create may be chosen", async () => {
    await run("", "CREATE TABLE v AS SELECT 3 AS id; CREATE TABLE w (); DROP TABLE w");
    assert.deepEqual(brief((await print("tables=v,w")).lines), ["v insert 3", "w truncate"]);
  });

  await t.step("a table that the WAL goes on to drop may be chosen", async () => {
    await run("", "DROP TABLE t");
    const { lines, warnings } = await print("tables=t", "include-truncate=off");
    assert.deepEqual([lines, warnings.filter((text) => text.startsWith("TABLE"))], [[], []]);
  });

  await t.step("two tables of one name are never mixed", async () => {
    const younger = "CREATE TABLE s.t (id int)";
    await run(younger, "INSERT INTO t VALUES (3); DROP TABLE public.t; INSERT INTO s.t VALUES (4)");
    assert.deepEqual(brief((await print()).lines), ["t insert 3", "t truncate", "t insert 4"]);
    await run(younger, "DROP TABLE s.t; INSERT INTO t VALUES (3)");
    assert.deepEqual(brief((await print()).lines), ["t insert 3"]);
    for (
      const [before, script] of [
        [younger, "INSERT INTO s.t VALUES (4)"],
        [younger, "BEGIN; INSERT INTO s.t VALUES (4); DROP TABLE s.t; COMMIT"],
        ["", "CREATE TABLE s.t AS TABLE t"],
        ["", "BEGIN; CREATE TABLE s.t AS TABLE t; DROP TABLE s.t; COMMIT"],
        [
          `CREATE TABLE s.t (id int) PARTITION BY LIST (id); CREATE TABLE v PARTITION OF s.t DEFAULT`,
          "TRUNCATE s.t",
        ],
        ["CREATE TABLE s.v AS TABLE t", "ALTER TABLE t RENAME TO v"],
      ]
    ) {
      await run(before, `INSERT INTO u VALUES (3); ${script}`);
      const fault = await faultOf(print(), "TABLE_AMBIGUOUS");
      assert.deepEqual(brief(fault.printed.split("\n").slice(0, -1)), ["u insert 3"], script);
      assert.match(fault.remedy, /^Pass -o full-name.*schema.table$/);
      assert((await print("full-name")).lines.length > 1);
      await print("tables=public.t,u");
    }
  });
});
