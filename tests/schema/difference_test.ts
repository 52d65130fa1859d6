import assert from "node:assert/strict";
import type { TableShape } from "../../src/catalog/shape.ts";
import { printsOldRowsAlike, schemaDifferences } from "../../src/schema/difference.ts";
import { Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";

const SPELLING = {
  major: newestMajor,
  decode: (name: Uint8Array) => new TextDecoder().decode(name),
};

/** Each statement, what it changes, and whether old rows keep their text. */
const CASES: [string, string, boolean][] = [
  ["COMMENT ON TABLE t IS 'x'", "", true],
  ["ALTER TYPE mood RENAME TO feeling", "", true],
  ["ALTER TABLE t ADD a int", "+a integer", true],
  ["ALTER TABLE t ADD é numeric(5,2) DEFAULT 1", "+é numeric(5,2) with default", false],
  ["ALTER TABLE t DROP a", "-a", false],
  ["ALTER TABLE t RENAME é TO b", "é>b", false],
  ["ALTER TABLE t ALTER b SET NOT NULL", "b>b not null", true],
  ["ALTER TABLE t ALTER s TYPE text", "s>s retyped", true],
  ["ALTER TABLE t ALTER n TYPE inet", "n>n retyped new text", false],
  ["ALTER TYPE feeling ADD VALUE 'glad'", "m>m +glad", true],
  ["ALTER TYPE feeling RENAME VALUE 'sad' TO 'low'", "m>m new text sad,low", false],
  ["ALTER TYPE pair ADD ATTRIBUTE y int", "p>p new text", false],
  ["ALTER TYPE pair RENAME ATTRIBUTE x TO z", "", true],
  ["ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (b, id)", "key b,id", true],
  ["CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s", "moved to s", true],
  ["ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u", "renamed to u", true],
];

function differences(before: TableShape | undefined, shape?: TableShape, hasNewFile = false) {
  const definition = { shape: shape!, hasNewFile, isNew: !before, isEmpty: false };
  return schemaDifferences({
    before: new Map(before && [[before.oid, before]]),
    tables: new Map(shape && [[shape.oid, definition]]),
  }, SPELLING);
}

function summary(before: TableShape, shape: TableShape) {
  return differences(before, shape).map((table) =>
    [
      table.isRenamed && `renamed to ${table.after!.name}`,
      table.isMoved && `moved to ${table.after!.schema}`,
      table.hasNewKey && `key ${table.after!.key}`,
      table.added.map((c) => `+${c.name} ${c.type}${c.hasMissingValue ? " with default" : ""}`),
      table.dropped.map(({ name }) => `-${name}`),
      table.altered.map((column) => [
        `${column.before.name}>${column.after.name}`,
        column.before.isNullable && !column.after.isNullable && "not null",
        column.isRetyped && "retyped",
        column.hasNewText && "new text",
        column.addedLabels.map((label) => `+${label}`),
        column.renamedLabels.map(String),
      ]),
    ].flat(3).filter(Boolean).join(" ") || "no change"
  ).join();
}

Deno.test(`each kind of DDL gives its own difference (PostgreSQL ${newestMajor})`, async () => {
  await using source = await Source.create(newestMajor);
  await source.takeSnapshot();
  const insert = "INSERT INTO t DEFAULT VALUES;";
  await source.sql(`SET client_encoding = 'UTF8'; SET search_path = public, s;
    CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (x int);
    CREATE TABLE t (id serial PRIMARY KEY, s varchar(3), n cidr, m mood[], p pair); ${insert}
    ${CASES.map(([statement]) => `${statement}; ${insert}`).join("\n")}`);
  const shapes = (await source.changes()).flatMap((c) => c.action === "insert" ? c.shape : []);
  const found = CASES.map(([statement], index) => {
    const [before, after] = shapes.slice(index);
    return [statement, summary(before, after), printsOldRowsAlike(before, after, false)];
  });
  assert.deepEqual(found, CASES);

  const [shape] = shapes;
  const [[created], [dropped]] = [differences(undefined, shape, true), differences(shape)];
  assert.deepEqual([created.before, created.isRewritten, created.added.length], [
    undefined,
    false,
    5,
  ]);
  assert.deepEqual([dropped.after, dropped.before], [undefined, created.after]);
  assert(differences(shape, shape, true)[0].isRewritten);
});
