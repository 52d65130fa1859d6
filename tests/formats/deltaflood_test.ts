import assert from "node:assert/strict";
import { formatOptions } from "../../cli/change_options.ts";
import { Deltaflood } from "../../src/formats/deltaflood.ts";
import { fromRoot } from "../../tools/root.ts";
import { BIG, Source } from "../support/decoding.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";

const recording = (name: string) => Deno.readTextFileSync(fromRoot(`fixtures/deltaflood/${name}`));
const SHORT = { "include-xids": false, separator: " " };

testOnEachMajor("deltaflood output equals the plugin's recordings", async (major) => {
  await using source = await Source.create(major);
  await source.takeSnapshot();
  await source.sql(recording("workload.sql"));
  const cases = recording("options.list").trim().split("\n").map((line) =>
    line.replaceAll("'", "").split(" -o ")
  );
  assert.equal(cases.length, 8);
  for (const [name, ...options] of cases) {
    const { text, warnings } = await source.print(
      formatOptions(["plugin-exact", ...options]),
    );
    // Transaction ids count from the first.
    const relative = (lines: string) => {
      const first = Number(/_xid\t(\d+)/.exec(lines)?.[1]);
      return lines.replace(/_xid\t(\d+)/g, (_, xid) => `_xid\t${xid - first}`);
    };
    assert.equal(relative(text), relative(recording(`${name}.txt`)), name);
    if (name !== "defaults") continue;
    assert.deepEqual(warnings.map((warning) => warning.split(": ", 2).join(" ")), [
      "CHANGE_WITHOUT_KEY Table public.keyless",
      "VALUE_UNCHANGED Table public.doc",
      "TRUNCATE_SKIPPED Table public.doc",
    ]);
  }
});

Deno.test("deltaflood where it goes beyond the plugin", async (t) => {
  await using source = await Source.create(newestMajor);
  await source.sql(
    "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE quiet (); CREATE SCHEMA s; CREATE TABLE s.t (id int)",
  );
  const run = async (script: string, options = {}) => {
    await source.takeSnapshot();
    await source.sql(script);
    return await source.print({ ...SHORT, ...options });
  };

  await t.step("control characters are octal", async () => {
    const { lines } = await run(
      String.raw`INSERT INTO t VALUES (1, E'a\r\x01\x1f\x7f é ~ long enough for words\b')`,
      { escape_chars: "YES" },
    );
    assert.deepEqual(lines, [
      String.raw`_table t _action insert id 1 v a\015\001\037\177 é ~ long enough for words\010`,
    ]);
  });

  await t.step("_lsn is the commit's", async () => {
    const { lines } = await run("INSERT INTO t VALUES (2), (3)", { "include-lsn": true });
    const [{ transaction }] = await Array.fromAsync(await source.batches());
    const dump = await source.cluster.tool("pg_waldump", [
      "-p",
      source.cluster.archive,
      "-s",
      lines[0].split(" ")[3],
      "-n",
      "1",
    ]);
    assert.match(dump.stdout, new RegExp(`tx: +${transaction.xid},.* COMMIT `));
    assert.equal(lines[1].split(" ")[3], lines[0].split(" ")[3]);
  });

  await t.step("a rewrite is a truncate and the new rows, or else a warning", async () => {
    const rewrite = "ALTER TABLE t ALTER id TYPE numeric USING id * 1.5; VACUUM FULL t";
    const shown = await run(`DELETE FROM t WHERE id < 3; ${rewrite}`);
    assert.deepEqual(shown.lines.slice(2), [
      "_table t _action truncate",
      "_table t _action insert id 4.5",
    ]);
    assert.deepEqual(shown.warnings, []);
    for (const option of ["plugin-exact", "include-truncate=off", "include-rewrites=off"]) {
      const { lines, warnings } = await source.print({ ...SHORT, ...formatOptions([option]) });
      assert.deepEqual(lines, shown.lines.slice(0, 2));
      assert.match(warnings.join(), /^REWRITE_SKIPPED: Table public.t: .*include-rewrites/);
    }
  });

  await t.step("tables takes schemas, and its lists add up", async () => {
    const script = "INSERT INTO t VALUES (7); INSERT INTO s.t VALUES (8); INSERT INTO quiet SELECT";
    const { lines } = await run(script, formatOptions(["tables=s.t", "tables= quiet"]));
    assert.deepEqual(lines, ["_table t _action insert id 8", "_table quiet _action insert"]);
  });

  await t.step("_unchanged quotes the names that need it", async () => {
    await source.sql(
      `${BIG} CREATE TABLE doc (id int PRIMARY KEY, a text, "b,""c" text, "é\t" text);
      INSERT INTO doc VALUES (1, big(500), big(501), big(502))`,
    );
    assert.deepEqual((await run("UPDATE doc SET id = 2")).lines, [
      "_table doc _action replace id 1",
      String.raw`_table doc _action update id 2 _unchanged a,"b,""c","é\t"`,
    ]);
  });
});

Deno.test("a wrong deltaflood option is an error that suggests the right one", () => {
  const refuses = (options: Record<string, string | boolean>, remedy: RegExp) =>
    assert.throws(() => new Deltaflood(options), { code: "USAGE", remedy });
  refuses({ "skip-null": true }, /^Did you mean skip-nulls\?/);
  refuses({ "format_version": "2" }, /^Pass --format wal2json/);
  refuses({ "include-xid": "on" }, /^Did you mean include-xids\?/);
  refuses({ constructor: "x" }, /^The options are: include-xids, /);
  refuses({ "full-name": "ture" }, /^Did you mean true\?/);
  refuses({ "full-name": "o" }, /^The values are: /);
  refuses({ null: true }, /null=VALUE/);
  refuses({ separator: "" }, /at least one/);
  refuses({ tables: "," }, /tables=NAME/);
  for (
    const [words, meaning] of [["t TRUE yes Y on 1", true], [
      "f False NO n of OFF 0",
      false,
    ]] as const
  ) {
    for (const word of words.split(" ")) {
      assert.equal(new Deltaflood({ include_rewrites: word }).selection.wantsRewrites, meaning);
    }
  }
});
