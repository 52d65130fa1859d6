import assert from "node:assert/strict";
import { WalsieveError } from "../../src/base/errors.ts";
import { ByteWriter } from "../../src/base/byte_writer.ts";
import { type Transcoder, transcoderFor } from "../../src/values/encoding.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import { assertPrintsLikeServer, print, storedValues } from "./stored_values.ts";

const UNCONVERTED = ["SQL_ASCII", "UTF8"];
const REFUSED = ["EUC_TW", "EUC_JIS_2004", "MULE_INTERNAL"];

/** Every byte; for EUC also every pair of high bytes, and for EUC_JP those after its shift. */
const CONVERSIONS = `
  CREATE FUNCTION converted(source bytea, encoding name) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    RETURN encode(convert(source, encoding, 'UTF8'), 'hex');
  EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN RETURN 'none';
  END $$;
  WITH pairs AS (
    SELECT to_hex(a) || to_hex(b) AS hex
    FROM generate_series(128, 255) a, (SELECT generate_series(160, 255) UNION VALUES (65), (128)) s(b)
  ), codes AS (
    SELECT lpad(to_hex(a), 2, '0') AS hex, '%' AS pattern FROM generate_series(1, 255) a
    UNION ALL SELECT hex, 'EUC%' FROM pairs
    UNION ALL SELECT '8f' || hex, 'EUC_JP' FROM pairs
  )
  SELECT id, hex, converted(decode(hex, 'hex'), name)
  FROM generate_series(0, 34) id, pg_encoding_to_char(id) name, codes
  WHERE name LIKE pattern AND name <> ALL ('{${[...UNCONVERTED, ...REFUSED]},""}')`;

/** Converts bytes that lie among others, which must not be read. */
function convert(transcode: Transcoder, source: Uint8Array): Uint8Array {
  const bytes = new Uint8Array(source.length + 3).fill(0xb0);
  bytes.set(source, 1);
  const out = new ByteWriter(1);
  transcode(bytes, 1, 1 + source.length, out);
  return out.written();
}

function outcome(transcode: Transcoder, hex: string): string {
  try {
    return convert(transcode, Uint8Array.fromHex(hex)).toHex();
  } catch (error) {
    if (error instanceof WalsieveError && error.code === "VALUE_ENCODING") return "none";
    throw error;
  }
}

testOnEachMajor("every character converts as it does on the server", async (major) => {
  await using cluster = await Cluster.create(major, { settings: { jit: "off" } });
  const rows = (await cluster.sql(CONVERSIONS)).split("\n").map((line) => line.split("|"));
  const encodings = Map.groupBy(rows, ([id]) => Number(id));
  assert.equal(encodings.size, 30);
  for (const [id, codes] of encodings) {
    const transcode = transcoderFor(id)!;
    const wrong = codes.filter(([, hex, expected]) => outcome(transcode, hex) !== expected);
    assert.deepEqual(wrong.slice(0, 20), []);
    // One long text meets the cache, and has characters across the steps in which room is made.
    const valid = codes.filter(([, , expected]) => expected !== "none");
    const joined = (column: number) => valid.map((row) => row[column]).join("");
    assert.equal(outcome(transcode, joined(1)), joined(2));
  }
});

Deno.test("databases in other encodings", async (t) => {
  await using cluster = await Cluster.create(newestMajor);
  const idOf = async (name: string) =>
    Number(await cluster.sql(`SELECT pg_char_to_encoding('${name}')`));

  await t.step("some need no conversion, and some are refused", async () => {
    for (const name of UNCONVERTED) assert.equal(transcoderFor(await idOf(name)), undefined);
    for (const name of REFUSED) {
      if (name === "MULE_INTERNAL" && cluster.major >= 19) continue;
      const id = await idOf(name);
      assert.throws(() => transcoderFor(id), { code: "VALUE_ENCODING", message: RegExp(name) });
    }
    assert.throws(() => transcoderFor(99), { code: "VALUE_ENCODING" });
  });

  const script = (word: string) =>
    `CREATE EXTENSION hstore; CREATE TYPE word AS ENUM ('${word}');
    CREATE TYPE pair AS (a text, b word[]);
    CREATE TABLE t AS SELECT v::char(20) AS a, ARRAY[v, v || ' "'] AS b, to_jsonb(v) AS c,
      (v, ARRAY[v::word])::pair AS d, hstore(v, v) AS e, v::tsvector AS f, v::tsquery AS g,
      ('$."' || v || '"')::jsonpath AS h, v::name AS i
    FROM (VALUES ('${word}')) s(v)`;
  const words = {
    LATIN1: "naïve\u0085\u00a0",
    WIN1251: "слово",
    EUC_JP: "日本ｶﾅ丂",
    EUC_TW: "中文",
  };
  for (const [encoding, word] of Object.entries(words)) {
    await t.step(encoding, async () => {
      const values = await storedValues(cluster, script(word), { encoding });
      assertPrintsLikeServer(values);
      if (REFUSED.includes(encoding)) return;
      const transcode = transcoderFor(await idOf(encoding))!;
      const inUtf8 = await storedValues(cluster, script(word));
      assert.deepEqual(
        values.map(({ printer, payload }) => convert(transcode, print(printer, payload))),
        inUtf8.map(({ text }) => text),
      );
    });
  }
});
