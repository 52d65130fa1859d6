// Base types whose functions are built-in ones under other names.

import assert from "node:assert/strict";
import { Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";

const borrowed = (name: string, model: string, argument = "") => `
  CREATE TYPE ${name};
  CREATE FUNCTION ${name}_read(cstring) RETURNS ${name} LANGUAGE internal STRICT AS '${model}in';
  CREATE FUNCTION ${name}_show(${argument} ${name}) RETURNS cstring LANGUAGE internal STRICT
    AS '${model}out';
  CREATE TYPE ${name} (INPUT = ${name}_read, OUTPUT = ${name}_show, LIKE = ${model});`;

Deno.test("a type that borrows a built-in output function prints by that function", async () => {
  await using source = await Source.create(newestMajor);
  await source.sql(borrowed("label", "text"));
  await source.attach();
  await source.sql(`${borrowed("tally", "int4", "amount")}
    CREATE TABLE t (a label, b tally, c tally[]);
    INSERT INTO t VALUES ('from the snapshot', '-7', '{1,2}');
    ALTER FUNCTION tally_show RENAME TO float4out;
    CREATE TABLE later (b tally);
    INSERT INTO later VALUES ('8')`);
  assert.equal(await source.assertEqualsTestDecoding(), 2);
});
