import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { formatOptions } from "../../cli/change_options.ts";
import { Wal2json } from "../../src/formats/wal2json.ts";
import { aptInstall } from "../../tools/postgres/install.ts";
import { fromRoot } from "../../tools/root.ts";
import { BIG, Source } from "../support/decoding.ts";

const DEBIAN = "/usr/lib/postgresql/15";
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

Deno.test("wal2json output equals that of Debian's plugin", async () => {
  if (!existsSync(`${DEBIAN}/lib/wal2json.so`)) {
    await aptInstall(["postgresql-15", "postgresql-15-wal2json"]);
  }
  assert(
    existsSync(`${DEBIAN}/lib/wal2json.so`),
    "This test needs Debian's postgresql-15-wal2json",
  );
  await using source = await Source.create(15, { bin: `${DEBIAN}/bin` });
  await source.sql(BIG);
  // Newer minor releases take only the plugins that this setting lists.
  if (await source.sql("SELECT current_setting('output_plugin_libraries', true)")) {
    source.cluster.configure({ output_plugin_libraries: "wal2json" });
    await source.sql("SELECT pg_reload_conf()");
    await source.cluster.waitFor("SELECT current_setting('output_plugin_libraries') = 'wal2json'");
  }
  await source.attach("wal2json");
  await source.sql(workload("workloads/types") + workload("workloads/transactions") + MORE);
  await source.sql(workload("deltaflood/workload").replaceAll("keyless", "keyless2"));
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
      const mended = line.replace('"Odd Schema".mood', JSON.stringify('"Odd Schema".mood'));
      assert.equal(lines[index], mended, `${options}`);
      JSON.parse(lines[index]);
    }
    assert.equal(lines.length, theirs.length);
  }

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
});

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
