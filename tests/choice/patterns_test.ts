// Patterns of tables, judged by pg_dump and by PostgreSQL's own regular expressions.

import assert from "node:assert/strict";
import { nameRegex } from "../../src/catalog/name_regex.ts";
import { columnPattern, tablePattern } from "../../src/catalog/name_pattern.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";

/** No two have one name, so with every schema on its search path pg_dump sees them all. */
const TABLES = [
  ...["orders", "order_1", "order_22", "Orders", "ORDER_3", "a.b", "a b", "a,b", 'a"b', "a$b"],
  ...["a*b", "a?b", "a+b", "aab", "ab", "a|b", "a[]", "a{b", "a\\b", "a\nb", "é", "Éa", "😀", "]"],
].map((name) => ["public", name]).concat([["sales", "line"], ["Sales", "Line"], ["s.t", "u"]]);

const PATTERNS = [
  ...["orders", "ORDERS", '"Orders"', '"O"RDERS', "order", "order*", "order_?", "*", "?", "??"],
  ...["order_[0-9]+", "order_\\d{2}", "order_\\D", "order_[^1]*", "order(s|_1)", "ab|orders"],
  ...['"a.b"', "a.b", "a b", "a,b", '"a""b"', 'a""b', '"a b', "a$b", "a*b", '"a*b"', '"a?b"'],
  ...["a?b", "a+b", '"a+b"', "a\\+b", '"a|b"', "a[]", "a{b", '"a\\b"', "a\\\\b", "a\\nb", "a\\*"],
  ...["É*", "é", "[[:lower:]]", "\\w+", "[]a]", "a)|(b", "^ab", "*\\yb", "a[*]b", "a[+-?]b"],
  ...["sales.*", '"Sales".*', "*.line", "s*.*", '"s.t".u', "postgres.sales.*", "POSTGRES.*.u"],
  ...["a(", "a[b", "+a", "a++", "a{3,2}", "a{256}", "[b-a]", "[[:odd:]]", "a\\q", "a.b.c.d"],
];

const quote = (text: string, mark: string) => mark + text.replaceAll(mark, mark + mark) + mark;

function ours(text: string) {
  try {
    const { matches } = tablePattern(text);
    return TABLES.flatMap(([schema, name], index) => matches(schema, name) ? [index] : []);
  } catch (error) {
    assert.equal((error as { code?: string }).code, "USAGE", `${error}`);
    return "refused";
  }
}

testOnOneMajor(0, "patterns match what they do in PostgreSQL", async (major, test) => {
  const initdbArgs = ["--encoding=UTF8", "--locale=C.UTF-8"];
  await using cluster = await Cluster.create(major, { initdbArgs });

  await test.step("odd names and patterns, against pg_dump", async () => {
    const create = TABLES.map((names, index) =>
      `CREATE TABLE ${names.map((name) => quote(name, '"')).join(".")} AS SELECT 'row ${index}';`
    );
    await cluster.sql(`CREATE SCHEMA sales; CREATE SCHEMA "Sales"; CREATE SCHEMA "s.t";
      ALTER DATABASE postgres SET search_path = public, sales, "Sales", "s.t"; ${create.join("")}`);
    for (const pattern of PATTERNS) {
      const args = ["--data-only", `--table=${pattern}`];
      const env = { LC_ALL: "C.UTF-8" };
      const { code, stdout, stderr } = await cluster.tool("pg_dump", args, { check: false, env });
      const rows = Array.from(stdout.matchAll(/^row (\d+)$/gm), ([, index]) => Number(index));
      const isRefused = code !== 0 && !stderr.includes("no matching tables");
      const theirs = isRefused ? "refused" : rows.sort((a, b) => a - b);
      assert.deepEqual(ours(pattern), theirs, `${pattern} ${stderr}`);
    }
  });

  await test.step("random regular expressions, against the operator ~", async () => {
    const random = new Random();
    const pieces = [
      ..."aaabb1.(())|+^",
      ".*",
      "[ab]",
      "[^a]",
      "{2}",
      "{0,2}",
      "{1,}",
      "\\d",
      "\\y",
    ];
    const some = (from: readonly string[], most: number) =>
      Array.from({ length: random.below(most) }, () => random.pick(from)).join("");
    const names = Array.from({ length: 12 }, () => some([..."aaabb1 "], 6));
    const regexes = Array.from({ length: 3000 }, () => `^(${some(pieces, 9)})$`);
    const list = (texts: string[]) => `ARRAY[${texts.map((text) => quote(text, "'"))}]`;
    const answers = await cluster.sql(`
      CREATE FUNCTION matches(regex text) RETURNS text LANGUAGE plpgsql AS $body$ BEGIN
        RETURN (SELECT string_agg((name ~ regex)::int::text, '') FROM unnest(${list(names)}) name);
      EXCEPTION WHEN invalid_regular_expression THEN RETURN 'refused'; END $body$;
      SELECT matches(regex) FROM unnest(${list(regexes)}) regex`);
    assert(new Set(answers.split("\n")).size > 20);
    for (const [index, theirs] of answers.split("\n").entries()) {
      let answer = "refused";
      try {
        answer = names.map(nameRegex(regexes[index])).map(Number).join("");
      } catch (error) {
        assert(error instanceof SyntaxError);
      }
      assert.equal(answer, theirs, `${regexes[index]} on ${JSON.stringify(names)}`);
    }
  });
});

Deno.test("patterns that would make a backtracking matcher run for years come to an end", () => {
  const nested = (depth: number, count: string) => `${"(".repeat(depth)}a${count.repeat(depth)}`;
  const bodies = ["(a+)+", "(a|aa|a?)+", "*a".repeat(40), nested(30, "|){255}"), nested(99, ")+")];
  for (const body of bodies) {
    const { matches } = tablePattern(`${body}b`);
    assert.equal(matches("public", "a".repeat(63)), false);
    assert.equal(matches("public", `${"a".repeat(62)}b`), true);
  }
  assert.throws(() => tablePattern("(".repeat(100_000)), { code: "USAGE", message: /over 1000/ });
});

Deno.test("a pattern of a column has a table, and perhaps a schema and a database", () => {
  const pattern = columnPattern('Shop.s*."T.1".SSN');
  assert.equal(pattern.database, "shop");
  assert.deepEqual([pattern.matches("sales", "T.1"), pattern.matches("hr", "T.1")], [true, false]);
  assert.deepEqual(["ssn", "SSN"].map(pattern.matchesColumn), [true, false]);
  assert.throws(() => columnPattern("ssn"), { code: "USAGE", remedy: /\*\.ssn$/ });
  for (const text of ["t.", ".c", "a.b.c.d.e", "t.(a)\\1"]) {
    assert.throws(() => columnPattern(text), { code: "USAGE", message: /Cannot read the pattern/ });
  }
});
