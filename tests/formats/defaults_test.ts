// `include-default` against pg_get_expr, which is what the plugin calls.

import assert from "node:assert/strict";
import { ChangeStream, openCatalog, Wal2jsonStream } from "../../mod.ts";
import { fromRoot } from "../../tools/root.ts";
import { Source } from "../support/decoding.ts";
import { testOnTwoMajors, variantFor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { defaultCases, randomDefault } from "./default_cases.ts";

const OPTIONS = { "format-version": "1", "include-default": true };

/**
 * Each call adds a row to a table, and then one to `truth` with that table's defaults as they are now.
 * The first has only NULLs where it may, so that no default is evaluated.
 */
const PROBE = `
  CREATE TABLE truth (defaults json);
  CREATE PROCEDURE probe(t regclass) LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE (SELECT format('INSERT INTO %s (%s) VALUES (%s)', t,
        string_agg(quote_ident(attname), ','), string_agg('NULL', ','))
      FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT (attnotnull OR attisdropped) AND attgenerated = '');
    INSERT INTO truth SELECT json_agg(CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, t) END ORDER BY attnum)
      FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
      WHERE attrelid = t AND attnum > 0 AND NOT attisdropped;
  END $$;`;

/** Each changes the text of some default in the table `early`, and most do not touch that table. */
const ALTERATIONS = [
  "ALTER SEQUENCE counter RENAME TO tally",
  'ALTER SEQUENCE tally SET SCHEMA "Odd Schema"',
  'ALTER SCHEMA "Odd Schema" RENAME TO plain',
  "ALTER FUNCTION next_id RENAME TO fresh_id",
  "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'",
  "ALTER DOMAIN code RENAME TO tag",
  "ALTER COLLATION plain.plain RENAME TO bytes",
  "ALTER OPERATOR plain.+ (int, int) SET SCHEMA information_schema",
  "CREATE FUNCTION fresh_id(int DEFAULT 1) RETURNS int LANGUAGE sql RETURN 1",
  "CREATE FUNCTION public.to_jsonb(int) RETURNS int LANGUAGE sql RETURN 1",
  "ALTER TABLE early ALTER c5 SET DEFAULT 8, ALTER c6 DROP DEFAULT, DROP c7, ADD more int DEFAULT 3",
];

function createTable(name: string, columns: string[]) {
  return `CREATE TABLE ${name} (${columns.map((column, index) => `c${index} ${column}`)});`;
}

/** Compares each probe's defaults with the truth that follows it, and returns how many there were. */
function compare(lines: string[]) {
  const changes = lines.flatMap((line) => JSON.parse(line).change);
  const inserts = changes.filter(({ kind }) => kind === "insert");
  for (let at = 0; at < inserts.length; at += 2) {
    assert.deepEqual(inserts[at].columndefaults, JSON.parse(inserts[at + 1].columnvalues[0]));
  }
  return inserts.length / 2;
}

testOnTwoMajors(0, "defaults are printed as pg_get_expr prints them", async (major, test) => {
  await using source = await Source.create(major, {
    settings: { wal_level: variantFor(major, ["logical", "replica"]) },
  });
  const cases = defaultCases(major);
  await source.sql(Deno.readTextFileSync(fromRoot("tests/formats/defaults.sql")) + PROBE);
  await source.sql(createTable("early", cases));
  await source.takeSnapshot();
  const printed = async () => (await source.print(OPTIONS, { json: true })).lines;

  await test.step("from the snapshot and from the WAL, through DDL", async () => {
    const random = new Random(major);
    await source.sql(`CALL probe('early'); ${createTable("late", cases)} CALL probe('late');
      ${createTable("random", Array.from({ length: 200 }, () => randomDefault(random)))}
      CALL probe('random');
      BEGIN; ALTER TABLE late ALTER c5 SET DEFAULT 1; ROLLBACK; CALL probe('late');
      VACUUM FULL pg_attrdef, pg_cast; CALL probe('late');
      ${
      ALTERATIONS.map((sql) => `BEGIN; ${sql}; CALL probe('early'); COMMIT; CALL probe('early');`)
        .join("")
    }`);
    assert.equal(compare(await printed()), 5 + 2 * ALTERATIONS.length);
  });

  await test.step("in the library, if the format can ask for them", async () => {
    const text = async (batches: ReadableStream) =>
      await new Response(batches.pipeThrough(new Wal2jsonStream(OPTIONS))).text();
    Deno.removeSync(source.snapshot);
    await source.takeSnapshot();
    await source.sql("CALL probe('late')");
    const batches = async () =>
      (await source.wal()).pipeThrough(
        new ChangeStream({ catalog: await openCatalog(source.snapshot) }),
      );
    assert.equal(compare((await text(await batches())).trim().split("\n")), 1);
    const indirect = (await batches()).pipeThrough(new TransformStream());
    await assert.rejects(text(indirect), { code: "USAGE", remedy: /straight/ });
  });

  await test.step("one that cannot be printed exactly is an error for its table alone", async () => {
    await source.sql(`
      CREATE FUNCTION same(bigint) RETURNS int LANGUAGE sql RETURN 1; CALL probe('random');
      CREATE TABLE markup (id int, body xml DEFAULT xmlelement(name a)); CALL probe('markup');
      CALL probe('late')`);
    const print = (tables: string) =>
      source.print({ ...OPTIONS, "add-tables": `*.truth,${tables}` }, { json: true });
    await assert.rejects(print("*.markup"), {
      code: "DEFAULT_UNPRINTABLE",
      message: /^Table public.markup, column body: .* XMLEXPR/,
      printed: /\n$/,
    });
    await assert.rejects(print("*.late"), { code: "DEFAULT_UNPRINTABLE", message: /calls same/ });
    assert.match((await print("*.random")).text, /"table":"random"/);
    const { text } = await source.print({ ...OPTIONS, "include-default": "off" }, { json: true });
    assert.match(text, /"table":"markup"/);
  });
});
