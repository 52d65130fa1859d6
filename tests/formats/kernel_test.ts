import assert from "node:assert/strict";
import { StoredBatch, storedBatchOf } from "../../src/decode/change_batch.ts";
import { Action, EntryCursor } from "../../src/decode/entry.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { type FormatName, makeFormat } from "../../src/formats/formats.ts";
import { RowKernel } from "../../src/formats/kernel/row_kernel.ts";
import { Template } from "../../src/formats/kernel/template.ts";
import type { FormatOptions } from "../../src/formats/options.ts";
import { ByteWriter } from "../../src/base/byte_writer.ts";
import { BIG, Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { randomTables } from "../values/random_values.ts";
import { latin1 } from "../values/stored_values.ts";

type Style = readonly [FormatName, FormatOptions];

const STYLES: readonly Style[] = [
  ["deltaflood", {}],
  ["deltaflood", { "skip-nulls": false, "escape-unicode": true, "convert-bool": false }],
  ["deltaflood", { "escape-chars": false, "include-lsn": true, separator: "-".repeat(33) }],
  ["wal2json", {}],
  ["wal2json", { "include-pk": true, "include-not-null": true, "include-timestamp": true }],
  ["wal2json", { "numeric-data-types-as-string": true, "include-types": false }],
  ["wal2json", { "format-version": "1", "include-pk": true }],
  ["json", {}],
];

const powers = (type: string, digits: number) =>
  `SELECT (sign * (10::numeric ^ n + step))::${type} FROM generate_series(0, ${digits}) n,
    generate_series(-1, 1) step, unnest('{1,-1}'::int[]) sign`;
const listed = (type: string, values: string) => `SELECT unnest('{${values}}'::${type}[])`;
const MOMENTS = `0001-01-01, 9999-12-31 23:59:59.999999, 1999-12-31 23:59:59.999999, 2000-01-01,
  2000-01-01 23:59:59.999999, 2000-01-02, 1900-02-28 12:00:00.5, 2024-02-29 01:02:03.000001`;
const moments = (type: string) =>
  `${listed(type, MOMENTS)} UNION ALL SELECT timestamp '0001-01-01' +
    n * interval '1234 days 05:06:07' + 10 ^ (n % 7) * interval '7 us' FROM generate_series(0, 2950) n`;

/** For each type, values that the kernel must print itself. */
const USUAL: Readonly<Record<string, string>> = {
  bool: listed("bool", "t, f"),
  int2: `${powers("int2", 4)} UNION ALL ${listed("int2", "32767, -32768")}`,
  int4: `${powers("int4", 9)} UNION ALL ${listed("int4", "2147483647, -2147483648")}`,
  int8: `${powers("int8", 18)} UNION ALL
    ${listed("int8", "9223372036854775807, -9223372036854775808")}`,
  oid: listed("oid", "0, 2147483648, 4294967295"),
  numeric: `SELECT (digits || 'e' || n)::numeric FROM generate_series(-58, 240) n,
    unnest('{0, 1, -1.0, 9999.9999, -100000001.00001}'::text[]) digits`,
  uuid: "SELECT md5(n::text)::uuid FROM generate_series(1, 200) n",
  date: `SELECT date '1999-01-01' + n FROM generate_series(0, 2000) n UNION ALL
    SELECT make_date(year, 3, 1) - n FROM generate_series(100, 9900, 100) year, generate_series(0, 1) n
    UNION ALL ${listed("date", "0001-01-01, 9999-12-31")}`,
  timestamp: moments("timestamp"),
  timestamptz: moments("timestamptz"),
  text: `SELECT repeat('a', n % 35) || chr(n) || repeat('z', n % 19) FROM generate_series(1, 400) n
    UNION ALL SELECT repeat('"', n) FROM generate_series(0, 130) n
    UNION ALL SELECT repeat('a', n) || E'\\t' || repeat('z', 330 - n) FROM generate_series(0, 330) n
    UNION ALL VALUES (big(500)), (repeat('in line', 500)), (repeat(big(50), 60))`,
  jsonb: `SELECT jsonb_build_object(chr(n), jsonb_build_array(n / 8.0, 'a' || chr(n), n > 9, NULL))
    FROM generate_series(1, 300) n UNION ALL
    SELECT jsonb_object_agg(repeat('k', key), key) FROM generate_series(1, 70) n,
      generate_series(0, n) key GROUP BY n UNION ALL
    SELECT jsonb_agg(jsonb_build_object('n', n, 'e', '{}'::jsonb)) FROM generate_series(1, 3000) n
    UNION ALL VALUES ('[]'::jsonb), ('""'), ('-0.10'), ('null'),
      ((repeat('[', 101) || repeat(']', 101))::jsonb)`,
};

/** Values just beyond those. */
const RARE: Readonly<Record<string, string>> = {
  jsonb: `1e300, ${"[".repeat(102)}${"]".repeat(102)}`,
  numeric: "NaN, Infinity, -Infinity, 1e-64, 1e256",
  date: "0001-12-31 BC, 10000-01-01, infinity, -infinity",
  timestamp: "0001-12-31 23:59:59.999999 BC, 10000-01-01, 294276-12-31, infinity, -infinity",
};

const CHANGES = `
  CREATE DOMAIN flag AS bool;
  CREATE TABLE keyed (a bool, id int8 PRIMARY KEY, b text, gone int2, c numeric, d flag, e uuid,
    f varchar(300), g date, h timestamptz, i float8 DEFAULT 0.5, j text[] DEFAULT '{a b}');
  CREATE TABLE whole (LIKE keyed); ALTER TABLE whole REPLICA IDENTITY FULL;
  CREATE TABLE keyless (LIKE keyed);
  INSERT INTO keyed SELECT n % 2 = 0, n, nullif(repeat(E'é\\n', n % 5), ''), n, nullif(n % 7, 0) / 8.0,
    nullif(n % 3, 0) = 1, md5(n::text)::uuid, repeat('x', n * 5), date '2020-01-01' + n, now()
    FROM generate_series(1, 50) n;
  INSERT INTO keyed (id, b) VALUES (51, big(500)), (52, repeat('compressed', 500)), (53, NULL);
  INSERT INTO whole TABLE keyed; INSERT INTO keyless TABLE keyed;
  ${
  ["keyed", "whole", "keyless"].map((table) =>
    `ALTER TABLE ${table} DROP gone, ADD added int; DELETE FROM ${table} WHERE id % 5 = 0;
    UPDATE ${table} SET added = 1 WHERE id % 3 = 0; UPDATE ${table} SET id = -id WHERE id % 4 = 0;
    ALTER TABLE ${table} ADD filled text DEFAULT 'default'; DELETE FROM ${table} WHERE id % 2 = 0;`
  ).join("")
}
  SELECT pg_replication_origin_create('elsewhere');
  BEGIN; INSERT INTO keyed (id) VALUES (60);
  SELECT pg_replication_origin_session_setup('elsewhere'); INSERT INTO keyed (id) VALUES (61);
  SELECT pg_replication_origin_session_reset(); INSERT INTO keyed (id) VALUES (62);
  SELECT pg_logical_emit_message(true, 'prefix', 'content'); TRUNCATE keyless; COMMIT;
  SELECT pg_replication_origin_session_setup('elsewhere'); INSERT INTO keyed (id) VALUES (63);
  SELECT pg_replication_origin_session_reset();
  ALTER TABLE keyed ALTER id TYPE int4;`;

/** All that a format gives, and how many changes it printed without the kernel. */
function print(batches: readonly StoredBatch[], [name, options]: Style, usesKernel: boolean) {
  const { next } = RowKernel.prototype;
  let declined = 0;
  RowKernel.prototype.next = function (cursor, out, drain) {
    const isChange = usesKernel ? next.call(this, cursor, out, drain) : cursor.next();
    if (isChange) declined++;
    return isChange;
  };
  const out = new ByteWriter();
  const messages: string[] = [];
  const format = makeFormat(name, options, ({ message }) => messages.push(message));
  try {
    for (const batch of batches) {
      try {
        format.write(batch, out);
      } catch (error) {
        if (!(error instanceof WalsieveError)) throw error;
        messages.push(error.message);
      }
    }
  } finally {
    RowKernel.prototype.next = next;
  }
  return { lines: latin1(out.written()).split("\n"), messages, declined };
}

function assertSameBothWays(batches: readonly StoredBatch[], style: Style) {
  const [fast, general] = [true, false].map((usesKernel) => print(batches, style, usesKernel));
  general.lines.forEach((line, index) => assert.equal(fast.lines[index], line));
  assert.equal(fast.lines.length, general.lines.length);
  assert.deepEqual(fast.messages, general.messages);
  return { ...fast, taken: general.declined - fast.declined };
}

/** How many changes the kernel declines if it may not call the codecs of src/values. */
function declinedUnaided(batches: readonly StoredBatch[]): number {
  const { value } = Template.prototype;
  Template.prototype.value = function (column, style) {
    value.call(this, column, { ...style, amend: () => false });
  };
  try {
    return print(batches, STYLES[0], true).declined;
  } finally {
    Template.prototype.value = value;
  }
}

/** Each row alone in a batch, with some bytes of its tuples changed. */
function* damaged(batches: readonly StoredBatch[], random: Random): Generator<StoredBatch> {
  for (const batch of batches) {
    const cursor = batch.entries(new EntryCursor());
    for (let start = 0; cursor.next(); start = cursor.nextStart) {
      const size = cursor.oldEnd - cursor.newStart;
      if (cursor.action > Action.delete || size === 0 || size > 1000) continue;
      const bytes = cursor.bytes.slice(start, cursor.nextStart);
      for (let edits = 1 + random.below(2); edits > 0; edits--) {
        const at = cursor.newStart - start +
          random.below(Math.min(size, random.pick([8, 60, size])));
        bytes[at] = random.pick([
          0,
          1,
          2,
          0xff,
          bytes[at] ^ 1 << random.below(8),
          random.below(256),
        ]);
      }
      const block = { bytes, view: new DataView(bytes.buffer), length: bytes.length };
      yield new StoredBatch(batch, true, true, block);
    }
  }
}

Deno.test("the row kernel prints what the formats print", async (t) => {
  await using source = await Source.create(newestMajor, { settings: { TimeZone: "UTC" } });
  const run = async (script: string) => {
    await source.takeSnapshot();
    await source.sql(script);
    return (await Array.fromAsync(await source.batches({ rewrites: true }))).map(storedBatchOf);
  };
  await source.sql(BIG);
  let samples: StoredBatch[] = [];

  await t.step("it takes usual values, and prints them as the server does", async () => {
    for (const [type, query] of Object.entries(USUAL)) {
      const table = `usual_${type}`;
      const batches = await run(`CREATE TABLE ${table} (v ${type}); INSERT INTO ${table} ${query}`);
      samples = samples.concat(batches);
      for (const style of STYLES) {
        // The line of JSON's null needs the member `exact`.
        const inexact = Number(style[0] === "json" && type === "jsonb");
        assert.equal(assertSameBothWays(batches, style).declined, inexact, type);
      }
      assert.equal(declinedUnaided(batches), 0, type);
      const options = { "escape-chars": false, "convert-bool": false, "include-xids": false };
      const expected = await source.sql(
        `SELECT encode(convert_to(string_agg(format(E'_table\\t${table}\\t_action\\tinsert\\tv\\t%s\\n', v),
          ''), 'UTF8'), 'hex') FROM ${table}`,
      );
      assert.deepEqual(
        print(batches, ["deltaflood", options], true).lines.sort(),
        latin1(Uint8Array.fromHex(expected)).split("\n").sort(),
      );
    }
  });

  await t.step("it has the codecs print rare values", async () => {
    const batches = await run(
      Object.entries(RARE).map(([type, values]) =>
        `INSERT INTO usual_${type} ${listed(type, values)}`
      )
        .join(";"),
    );
    for (const style of STYLES) assertSameBothWays(batches, style);
    assert.equal(declinedUnaided(batches), assertSameBothWays(batches, STYLES[0]).taken);
  });

  await t.step("updates, deletes, NULLs, long values, altered tables and origins", async () => {
    const batches = await run(CHANGES);
    samples = samples.concat(...Array.from({ length: 30 }, () => batches));
    const selective: Style[] = [
      ["deltaflood", { "only-local": true, "include-rewrites": true, tables: "keyed" }],
      ["wal2json", { "filter-origins": "1", actions: "update,insert" }],
    ];
    for (const style of [...STYLES, ...selective]) {
      const { taken, declined } = assertSameBothWays(batches, style);
      assert.ok(taken > 0 && declined > 0);
    }
    assertSameBothWays(batches, ["wal2json", { "include-lsn": true }]);
  });

  await t.step("damaged tuples give the same text or the same error", () => {
    const batches = [...damaged(samples, new Random())];
    for (const style of [STYLES[1], STYLES[3], STYLES.at(-1)!]) {
      const { taken, messages } = assertSameBothWays(batches, style);
      assert.ok(taken > 1000 && messages.length > 1000);
    }
  });

  await t.step("rows and labels that outgrow its buffers", async () => {
    const batches = await run(
      `CREATE TABLE wide (${Array.from({ length: 1600 }, (_, index) => `c${index} int2`)});
      INSERT INTO wide (c0, c1599) VALUES (1, 2), (NULL, 3);
      INSERT INTO keyed (id, b) VALUES (70, big(9000)), (71, repeat('a', 600000));
      INSERT INTO usual_text SELECT repeat(chr(1), n) FROM generate_series(140000, 160000, 5000) n;
      INSERT INTO usual_jsonb SELECT jsonb_agg(1e250) FROM generate_series(1, 9000);
      INSERT INTO usual_jsonb VALUES (to_jsonb(repeat(chr(1), 200000))),
        (jsonb_build_object(repeat(chr(1), 200000), 1))`,
    );
    for (const length of [1, 100, 200, 600, 40_000]) {
      const options = { separator: "-".repeat(length), "skip-nulls": length > 1000 };
      assertSameBothWays(batches, ["deltaflood", options]);
    }
    assertSameBothWays(batches, ["json", {}]);
    assertSameBothWays(batches, ["deltaflood", { null: "-".repeat(70_000) }]);
  });

  await t.step("more tables than it has room for", async () => {
    const each = (statement: string) =>
      `DO $$ BEGIN FOR n IN 1..1100 LOOP EXECUTE format('${statement}', n); END LOOP; END $$;`;
    const batches = await run(
      each("CREATE TABLE many_%1$s (v_%1$s int)") + each("INSERT INTO many_%1$s VALUES (%1$s)"),
    );
    assert.equal(assertSameBothWays(batches, STYLES[0]).taken, 1024);
    const bulky: Style = ["deltaflood", { "skip-nulls": false, null: "-".repeat(3000) }];
    const { taken } = assertSameBothWays(batches, bulky);
    assert.ok(taken > 0 && taken < 1024);
    // After enough transactions it starts again, and has room for the table that is now in use.
    const [again] = (await run("INSERT INTO many_1100 VALUES (1)")).slice(-1);
    const later = assertSameBothWays([...batches, ...Array(100_010).fill(again)], bulky);
    assert.equal(later.taken, taken + 10);
    // Tables that differ only in name share their templates.
    const equal = await run(
      each("CREATE TABLE equal_%s (v int)") + each("INSERT INTO equal_%1$s VALUES (%1$s)"),
    );
    assert.equal(assertSameBothWays(equal, bulky).taken, 1024);
  });

  await t.step("random values", async () => {
    const batches = await run(randomTables(newestMajor));
    for (const style of STYLES) assert.ok(assertSameBothWays(batches, style).taken > 40_000);
  });
});
