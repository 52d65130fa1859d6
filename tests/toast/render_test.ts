// With the module, the shadow prints the values of types that have no codec here.

import assert from "node:assert/strict";
import { type Case, runCases, spreadFrom, ToastSite, TOUCH, watch } from "./support.ts";

const test = spreadFrom(2);

const odd = (type: string) =>
  `CREATE TABLE u (id int PRIMARY KEY, n int, body ${type}); ${watch("u")}`;
const rendered = (name: string, before: string, work: string): Case => (
  { name, before, work, rising: ["rendered_values"] }
);

const CASES: Case[] = [
  rendered(
    "alone, with every digit whatever the database's settings",
    `CREATE EXTENSION cube SCHEMA public; ${
      odd("cube")
    } ALTER DATABASE shop SET extra_float_digits = -9`,
    "SET extra_float_digits = 1; INSERT INTO u VALUES (1, 0, cube(pi(), 4)), (2, 0, NULL)",
  ),
  rendered(
    "in an array",
    odd("cube[]"),
    "INSERT INTO u VALUES (1, 0, ARRAY[cube(1), NULL, cube(2, 3)])",
  ),
  rendered(
    "in a composite and a domain",
    `CREATE DOMAIN d AS cube; CREATE TYPE pair AS (a d, b cube[], c int); ${odd("pair")}`,
    "INSERT INTO u VALUES (1, 0, ROW(cube(1), ARRAY[cube(2)], 3))",
  ),
  {
    name: "out of line and unchanged",
    before: `${odd("cube[]")} INSERT INTO u
      SELECT 1, 0, array_agg(cube(hashint4(g), hashint4(-g))) FROM generate_series(1, 2000) g`,
    work: "UPDATE u SET n = 1",
    counts: { fetched_values: 1, rendered_values: 2000 },
  },
  rendered(
    "as the default of an added column",
    "CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u VALUES (1, 0)",
    `ALTER TABLE u ADD body cube DEFAULT '(7)'; ${watch("u")} UPDATE u SET n = 1`,
  ),
  rendered(
    "of a type that the same transaction creates, and beside a value that it deletes",
    "",
    `BEGIN; ${TOUCH} DELETE FROM t; CREATE EXTENSION seg; ${odd("seg")}
     INSERT INTO u VALUES (1, 0, '1 .. 2'); COMMIT; VACUUM t`,
  ),
  rendered(
    "of a type that is dropped soon after",
    "",
    `CREATE EXTENSION isn; ${odd("ean13")} INSERT INTO u VALUES (1, 0, '978-0-393-04002-9');
     DROP EXTENSION isn CASCADE`,
  ),
];

test("A type with no codec is printed", (s, t) => runCases(s, t, CASES), "module");

test("It is printed in old keys, and converted from the database's encoding", async (setting) => {
  await using site = await ToastSite.with(
    setting,
    `CREATE TYPE word; CREATE FUNCTION word_in(cstring) RETURNS word STRICT LANGUAGE internal AS 'textin';
     CREATE FUNCTION word_out(word) RETURNS cstring STRICT LANGUAGE internal AS 'textout';
     CREATE TYPE word (INPUT = word_in, OUTPUT = word_out, LIKE = text);
     CREATE EXTENSION cube; CREATE TABLE u (key cube PRIMARY KEY, body word)`,
    { createDatabase: "ENCODING 'LATIN1' TEMPLATE template0" },
  );
  await site.catchUp();
  await site.sql("INSERT INTO u VALUES ('(1)', 'café'); UPDATE u SET key = '(2)'; DELETE FROM u");
  await site.catchUp();
  assert.deepEqual(site.takeRows().map(({ _action, key, body }) => [_action, key, body]), [
    ["insert", "(1)", "café"],
    ["replace", "(1)", undefined],
    ["update", "(2)", "café"],
    ["delete", "(2)", undefined],
  ]);

  // The commit cannot be replayed before its rows are durable, since it takes files away.
  await site.sql(
    `BEGIN; CREATE EXTENSION seg; CREATE TABLE v (body seg); INSERT INTO v VALUES ('1');
    DROP TABLE u; COMMIT`,
  );
  await site.refuses(/VALUE_NO_CODEC: .*or creates that and also drops[^]*--unknown-as-hex/);
  await site.catchUp("--unknown-as-hex");
  assert.match(site.takeRows()[0].body, /^\\+x0000803f/);
}, "module");
