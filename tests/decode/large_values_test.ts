// Values so large that they take ways of their own through the decoder and the formats.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { LARGE_BYTES } from "../../src/base/large.ts";
import { noisyText } from "../../tools/bench/large_values.ts";
import { peakBytesOf } from "../../tools/bench/timing.ts";
import { REPLICA } from "../destinations/levels.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";
import { fullBuildMajor } from "../support/majors.ts";

const MEGABYTE = 2 ** 20;
const NOISE = noisyText(LARGE_BYTES + MEGABYTE);
/** Eleven bytes, so that the pieces of a text end at every place in its characters and escapes. */
const ESCAPES = `repeat(E'a"\\\\\\t\\n日\\x01é', ${MEGABYTE})`;

const md5 = (text: string) => createHash("md5").update(text).digest("hex");
const unescaped = (text: string) =>
  text.replace(
    /\\(\d{3}|.)/g,
    (_, code) => ({ n: "\n", t: "\t", "001": "\x01" })[code as string] ?? code,
  );

Deno.test("large values", async (t) => {
  await using source = await Source.create(fullBuildMajor(2), { ...REPLICA, segmentMegabytes: 16 });
  const { cluster } = source;
  const changes = ["changes", cluster.archive, "--catalog", source.snapshot];
  await source.sql(`CREATE TABLE doc (id int PRIMARY KEY, body text COMPRESSION lz4,
      data bytea COMPRESSION lz4, tree jsonb COMPRESSION lz4, tail text DEFAULT 'end');
    CREATE TABLE keyless (body text COMPRESSION lz4)`);

  await t.step("are printed whole, in both formats and on both threads", async () => {
    await source.takeSnapshot();
    await source.sql(`BEGIN; INSERT INTO doc (id, body) VALUES (1, 'short'), (2, ${NOISE});
      SAVEPOINT lost; INSERT INTO doc (id, body) VALUES (3, ${NOISE}); ROLLBACK TO lost;
      SAVEPOINT kept; INSERT INTO doc (id, body, data) VALUES (4, ${ESCAPES}, ${NOISE}::bytea)
        ON CONFLICT DO NOTHING;
      INSERT INTO doc (id, tree) VALUES (5, jsonb_build_array(${ESCAPES})), (6, '1'); COMMIT;
      INSERT INTO keyless VALUES (${NOISE}); DELETE FROM keyless;
      SELECT pg_logical_emit_message(true, 'large', ${NOISE})`);
    const noise = await source.sql(`SELECT md5(${NOISE})`);
    const expected = (prefix: string) =>
      source.sql(`SELECT md5(concat(id, body, '${prefix}' || encode(data, 'hex'), tree, tail))
        FROM doc ORDER BY id`).then((rows) => [...rows.split("\n"), noise, noise]);

    const tabbed = await source.print({ "include-xids": false });
    const valuesIn = (line: string) => line.split("\t").filter((_, at) => at > 4 && at % 2 === 1);
    assert.deepEqual(
      tabbed.lines.map((line) => md5(unescaped(valuesIn(line).join("")))),
      await expected("\\x"),
    );

    const json = await source.print({ "include-transaction": false }, { json: true });
    assert.deepEqual(
      json.lines.map((line) => {
        const { columns, identity, content } = JSON.parse(line);
        return md5(content ?? (columns ?? identity).map(({ value }: never) => value).join(""));
      }),
      [...await expected(""), noise],
    );

    // With this much WAL, the command prints on its second thread.
    const { stdout, stderr } = await walsieve([...changes, "-o", "include-xids=off"]);
    assert.equal(md5(stdout), md5(tabbed.text), stderr);
  });

  await t.step("take less than twice their size in memory, and little if not chosen", async () => {
    const size = 128 * MEGABYTE;
    const peakAfter = async (script: string, ...options: string[]) => {
      await source.sql(script);
      await cluster.switchWal();
      return await peakBytesOf([...WALSIEVE, ...changes, ...options]);
    };
    await source.takeSnapshot();
    const usual = await peakAfter("INSERT INTO doc (id, body) VALUES (7, 'short')");
    const chosen = await peakAfter(
      `INSERT INTO doc (id, data) VALUES (8, ${noisyText(size)}::bytea)`,
    );
    assert(chosen - usual < 2 * size, `${chosen} bytes against ${usual}`);
    const inJson = await peakBytesOf([...WALSIEVE, ...changes, "--format", "json"]);
    assert(inJson - usual < 2 * size, `${inJson} bytes against ${usual}`);
    const message = `SELECT pg_logical_emit_message(true, 'large', ${noisyText(size)})`;
    const unchosen = await peakAfter(message, "-o", "tables=keyless");
    assert(unchosen - usual < size / 2, `${unchosen} bytes against ${usual}`);
  });
});
