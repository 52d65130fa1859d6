import assert from "node:assert/strict";
import { formatOptions } from "../../cli/change_options.ts";
import { Wal2json } from "../../src/formats/wal2json.ts";
import { clusterWithWal2json } from "../../tools/postgres/wal2json.ts";
import { fromRoot } from "../../tools/root.ts";
import { RUNS_ALL } from "../../tools/rotation.ts";
import { randomTransaction, REPLENISH, SET_UP } from "../lines/random_workload.ts";
import { BIG, Source } from "../support/decoding.ts";
import { Random } from "../support/random.ts";
import { randomDefault } from "./default_cases.ts";

const workload = (name: string) => Deno.readTextFileSync(fromRoot(`fixtures/${name}.sql`));

const MORE = String.raw`
  CREATE DOMAIN "Loud" AS int; CREATE TYPE "Odd Schema".mood AS ENUM ('a');
  CREATE TABLE modifiers (a time(2), b timetz(0), c timestamp(3), d timestamptz(6), e interval(2), f interval year,
    g interval day to second(3), h interval hour to minute, i interval second(1), j bit(2), k varbit(5), l bpchar, m "bit",
    n varchar(3)[], o numeric(5), p "Loud", q "Loud"[], r "Odd Schema".mood, s int2vector, t interval year to month,
    "u""\" text NOT NULL DEFAULT E'\b\f\r\x01"\\/', PRIMARY KEY (p, a));
  INSERT INTO modifiers (a, p) VALUES ('1:00', 1);
  UPDATE modifiers SET o = 5;
  CREATE TABLE parted (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT;
  CREATE TABLE mother (id int); CREATE TABLE daughter () INHERITS (mother);
  INSERT INTO parted VALUES (1); INSERT INTO daughter VALUES (1); TRUNCATE parted, mother;
  SELECT pg_logical_emit_message(true, 'app', E'in "a" transaction\n');
  SELECT pg_logical_emit_message(false, 'beat', 'outside');
  BEGIN; SELECT pg_logical_emit_message(true, 'app', 'undone'); ROLLBACK;
  INSERT INTO keyless VALUES ('flushes the WAL');`;

const DOMAINS = String.raw`
  CREATE DOMAIN toggle AS bool; CREATE DOMAIN price AS numeric(5,2); CREATE DOMAIN blob AS bytea;
  CREATE DOMAIN cost AS price DEFAULT 1; CREATE DOMAIN list AS varchar(2)[];
  CREATE TABLE domains (a price PRIMARY KEY, b toggle, c blob, d cost, e list, f price[], g serial,
    h int GENERATED ALWAYS AS (g * 2) STORED, i int DEFAULT CASE WHEN true THEN 1 END);
  INSERT INTO domains VALUES (1.5, true, '\x01', 2, '{a}', '{3}'), ('NaN', NULL, NULL, NULL, NULL, NULL);
  UPDATE domains SET a = 2 WHERE b; DELETE FROM domains;
  CREATE TABLE entire (a int, b text DEFAULT '"\', c float8); ALTER TABLE entire REPLICA IDENTITY FULL;
  INSERT INTO entire VALUES (1, NULL, 'NaN'); UPDATE entire SET a = NULL, b = 'x'; DELETE FROM entire;
  CREATE TABLE late_key (a int PRIMARY KEY DEFERRABLE); INSERT INTO late_key VALUES (1); DELETE FROM late_key;
  CREATE TABLE no_columns (); INSERT INTO no_columns DEFAULT VALUES;
  SELECT pg_logical_emit_message(true, 'app', '\x410042'::bytea);`;

/** For `narrow`, the first change comes in a later batch, and a batch's text outgrows the buffer. */
const LARGE = `
  CREATE TABLE narrow (a int, ${Array.from({ length: 30 }, (_, index) => `column_${index} int`)});
  CREATE TABLE other (id int); BEGIN; INSERT INTO other SELECT generate_series(1, 9000);
  UPDATE other SET id = 0; INSERT INTO narrow SELECT generate_series(1, 4000); COMMIT;`;

const SWITCHES =
  `include-xids include-lsn include-timestamp include-origin include-schemas include-types
  include-typmod include-type-oids include-not-null include-column-positions include-pk include-default
  include-domain-data-type include-transaction pretty-print write-in-chunks`.split(/\s+/);
const FILTERS = ["actions=update,truncate", "add-tables=public.*,*.d", "filter-tables=*.a,s.*"];

/** More options for version 1 alone. */
const VERSION_1 = [
  SWITCHES,
  ["include-domain-data-type", "include-typmod=0", "include-pk", "write-in-chunks"],
  ["include-domain-data-type", "include-types=0", "include-not-null", "pretty-print"],
];

/** Each has the values of `-o`. */
const OPTIONS = [
  [],
  ["include-xids", "include-lsn", "include-timestamp", "include-origin", "include-pk"],
  ["include-types=0", "include-transaction=0", "include-schemas=0", "include-pk"],
  ["include-type-oids", "include-not-null", "include-column-positions", "include-typmod=0"],
  [
    String.raw`add-tables=*.keyed, Odd\ Schema.*,Sales.order`,
    "filter-tables=*.high",
    "add-msg-prefixes=app",
  ],
  ["actions=delete, truncate", "filter-msg-prefixes=app", "filter-origins=1"],
];

/** These need pg_recvlogical, whose search path gives types other names. */
const LISTS = [
  // Lists that are repeated, empty, or have no value.
  ["filter-tables=*.keyed", "filter-tables=*.pet", "filter-origins=1", "filter-origins=2"],
  ["filter-msg-prefixes=app", "filter-msg-prefixes=beat", "actions=insert", "actions=update"],
  ["add-msg-prefixes=app", "add-msg-prefixes=beat", "add-tables=*.keyed", "add-tables=*.pet"],
  ["filter-tables=*.keyed", "filter-tables", "filter-origins=1", "filter-origins"],
  ["filter-tables=", "add-msg-prefixes=", "filter-msg-prefixes=", "filter-origins="],
  ["add-tables="],
  ["add-tables"],
  ["actions=", "include-xids=on", "include-xids=off"],
  // The plugin takes a name for that table alone.
  ["add-tables=*.parted,*.mother"],
  ["filter-tables=*.parted,*.mother"],
];

Deno.test("wal2json output equals that of Debian's plugin", async (test) => {
  await using source = new Source(await clusterWithWal2json({ archive: true }));
  await source.sql(BIG);
  await source.attach("wal2json");
  await source.sql(workload("workloads/types") + workload("workloads/transactions") + MORE);
  await source.sql(workload("deltaflood/workload").replaceAll("keyless", "keyless2"));
  await source.sql(DOMAINS);
  await test.step("version 2", () => compareVersion2(source));
  await test.step("version 1", async () => {
    for (const options of [...OPTIONS, ...VERSION_1]) await assertSameBytes(source, 1, options);
  });
  await test.step("version 1 is JSON by default, and loses nothing", () => checkDefaults(source));
  await test.step("what we add to version 2", () => checkAdditions(source));
  await test.step("random changes and DDL, with random options", () => compareRandom(source));
  await test.step("a transaction of many batches", async () => {
    await source.sql(LARGE);
    await assertSameBytes(source, 1, ["add-tables=*.narrow"]);
    await assertSameBytes(source, 1, ["add-tables=*.narrow,*.other", "pretty-print"]);
  });
});

async function assertSameBytes(source: Source, version: number, options: string[]) {
  const given = formatOptions([`format-version=${version}`, ...options]);
  const { text } = await source.print({ ...given, "plugin-exact": true }, { json: true });
  // pg_recvlogical ends each of the plugin's messages with a newline.
  const theirs = (await source.pluginOutput(given)).map((message) => `${message}\n`).join("");
  let at = 0;
  while (at < theirs.length && text[at] === theirs[at]) at++;
  const near = (whole: string) => `${options}: ${whole.slice(Math.max(0, at - 300), at + 100)}`;
  assert.equal(near(text), near(theirs));
  return theirs;
}

async function compareRandom(source: Source) {
  const random = new Random(1);
  await source.sql("CREATE DATABASE random");
  source.database = "random";
  // The plugin's session must have the default search path.
  await source.sql(SET_UP.replace(/ALTER DATABASE.*/, ""));
  await source.sql(`CREATE DOMAIN code AS text;
    CREATE FUNCTION total(VARIADIC int[]) RETURNS int LANGUAGE sql RETURN 1`);
  Deno.removeSync(source.snapshot);
  await source.attach("wal2json");
  for (let round = 0; round < 4; round++) {
    const transactions = Array.from({ length: 25 }, () => randomTransaction(random));
    // Adding a column runs its default, which may fail.
    const column = `DO $$ BEGIN ALTER TABLE c ADD z${round} ${randomDefault(random)};
      EXCEPTION WHEN OTHERS THEN NULL; END $$;`;
    await source.sql(
      ["SET search_path = public, s, s2;", REPLENISH, column, ...transactions].join("\n"),
    );
  }
  for (let round = 0; round < (RUNS_ALL ? 100 : 10); round++) {
    const switches = SWITCHES.map((name) => `${name}=${random.chance(50)}`);
    const filters = FILTERS.filter(() => random.chance(20));
    const text = await assertSameBytes(source, round % 5 === 4 ? 2 : 1, [...switches, ...filters]);
    assert(filters.length > 0 || text.length > 100_000);
  }
}

async function checkDefaults(source: Source) {
  const options = ["format-version=1", "include-default", "include-not-null", "include-types=0"];
  const { lines } = await source.print(formatOptions(options), { json: true });
  const changes = lines.flatMap((line) => JSON.parse(line).change);
  const of = (name: string) => changes.filter(({ table }) => table === name);
  assert.deepEqual(of("part").map(({ kind }) => kind), ["insert", "truncate"]);
  const [inserted, , deleted] = of("entire");
  assert.deepEqual(inserted.columndefaults, [null, `'"\\'::text`, null]);
  assert.deepEqual(inserted.columnoptionals, [true, true, true]);
  assert.deepEqual(deleted.oldkeys, { keynames: ["a", "b", "c"], keyvalues: [null, "x", "NaN"] });
  assert(changes.some(({ content }) => content === "A\0B"));

  const exact = formatOptions(["format-version=1", "plugin-exact", "add-tables=*.part"]);
  assert.match(`${(await source.print(exact, { json: true })).warnings}`, /TRUNCATE_SKIPPED/);
  const { text } = await source.print({ ...exact, "include-truncate": true }, { json: true });
  assert(text.includes('{"change":[{"kind":"truncate","schema":"public","table":"part"}]}\n'));

  // Debian's version of the plugin is older than this option.
  const quoted = ["format-version=1", "numeric-data-types-as-string", "add-tables=*.entire"];
  assert.match(
    (await source.print(formatOptions(quoted), { json: true })).text,
    /\["1",null,"NaN"]/,
  );
}

async function compareVersion2(source: Source) {
  for (const options of [...OPTIONS, ...LISTS.map((list) => [...list, "include-types=0"])]) {
    const { lines } = await source.print(formatOptions(["plugin-exact", ...options]), {
      json: true,
    });
    const theirs = OPTIONS.includes(options)
      ? await source.pluginOutput(formatOptions(["format-version=2", ...options]))
      : await source.streamedByPlugin(["format-version=2", ...options]);
    assert(theirs.length > 50);
    for (const [index, line] of theirs.entries()) {
      // The plugin writes this type's name so that the line is no JSON.
      const mended = line.replaceAll('"Odd Schema".mood', JSON.stringify('"Odd Schema".mood'));
      assert.equal(lines[index], mended, `${options}`);
      JSON.parse(lines[index]);
    }
    assert.equal(lines.length, theirs.length);
  }
  const added = ["include-default", "include-domain-data-type", "include-type-oids", "include-pk"];
  await assertSameBytes(source, 2, [...added, "filter-tables=*.modifiers"]);
}

async function checkAdditions(source: Source) {
  const inserted = async (...options: string[]) => {
    const given = formatOptions(["actions=insert", "include-transaction=off", ...options]);
    const { lines } = await source.print(given, { json: true });
    return [...new Set(lines.map((line) => JSON.parse(line).table))].filter(Boolean);
  };
  // By default, every name that is given yields all the rows that SELECT gives for it.
  assert.deepEqual(await inserted("add-tables=*.parted", "add-tables=*.mother"), [
    "part",
    "daughter",
  ]);
  const both = "add-tables=*.parted,*.daughter";
  assert.deepEqual(await inserted(both, "filter-tables=*.part,*.mother"), ["daughter"]);
  assert(!(await inserted("filter-tables=*.mother")).includes("daughter"));
  assert.deepEqual(await inserted("add-tables="), []);

  // Debian's version of the plugin is older than this option.
  const options = {
    "numeric-data-types-as-string": true,
    "add-tables": "*.floats,*.ints,*.numerics",
    "add-msg-prefixes": "none",
    "include-transaction": false,
  };
  const values = (await source.print(options, { json: true })).lines.map((line) =>
    JSON.parse(line).columns.slice(0, 2)
  );
  assert(values.flat().every(({ value }) => value === null || typeof value === "string"));
  assert.equal(
    values.map((row) => row.map(({ value }: { value: string }) => value).join("|")).join("\n"),
    await source.sql("SELECT a, b FROM ints; SELECT a, b FROM floats; SELECT a, b FROM numerics"),
  );
}

Deno.test("a wrong wal2json option is an error that suggests the right one", () => {
  const refuses = (options: Record<string, string>, remedy: RegExp) =>
    assert.throws(() => new Wal2json(options), { code: "USAGE", remedy });
  refuses({ "include-pks": "1" }, /^Did you mean include-pk\?/);
  refuses({ actions: "insert,updat" }, /^Did you mean update\?/);
  refuses({ "add-tables": "t" }, /^Did you mean \*\.t\?/);
  refuses({ "partition-root": "1" }, /^Leave it out/);
  new Wal2json({ "partition-root": "0" });
  refuses({ "format-version": "3" }, /version 2/);
  refuses({ "filter-origins": "upstream" }, /roident/);
});
