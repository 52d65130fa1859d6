// `changes` prints on a second thread when it is given 64 MB of files, and never for a pipe.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { run } from "../../tools/process.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { BIG, Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";

Deno.test("a long run of files prints what a pipe of the same WAL does", async (test) => {
  await using source = await Source.create(newestMajor, { segmentMegabytes: 16 });
  const { cluster } = source;
  await source.sql("CREATE DATABASE shop ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
  source.database = "shop";
  await source.sql(`${BIG} CREATE EXTENSION isn; CREATE TABLE book (code isbn13)`);
  await source.takeSnapshot();
  for (
    const script of [
      `CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, body text, m mood[]);
      INSERT INTO t SELECT g, repeat(chr(233), 200), '{ok}' FROM generate_series(1, 30000) g`,
      `INSERT INTO t VALUES (0, big(50000)); UPDATE t SET id = -id WHERE id < 9;
      SELECT pg_logical_emit_message(true, 'note', 'caf' || chr(233))`,
      `ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'; ALTER TABLE t ADD n int DEFAULT 7;
      ALTER TABLE t REPLICA IDENTITY FULL; DELETE FROM t WHERE id < 20; TRUNCATE t`,
      "BEGIN; INSERT INTO t VALUES (1); INSERT INTO book VALUES ('9780306406157'); COMMIT",
    ]
  ) {
    await source.sql(script);
    await cluster.switchWal();
  }
  const input = await new Response(await source.wal()).bytes();
  assert(input.length >= 64 * 2 ** 20);
  const command = ["changes", "--catalog", source.snapshot, "--quiet"];

  const cases: [string[], number, string][] = [
    [["--unknown-as-hex", "-o", "include-lsn"], 0, "{fine}"],
    [["--unknown-as-hex", "--format", "wal2json"], 0, "café"],
    [[], 1, "VALUE_NO_CODEC"],
  ];
  for (const [options, code, sign] of cases) {
    await test.step(`up to ${sign}`, async () => {
      const files = await walsieve([...command, ...options, cluster.archive]);
      const piped = await walsieve([...command, ...options], { input });
      assert.deepEqual([files.code, piped.code], [code, code]);
      assert((files.stdout + files.stderr).includes(sign));
      assert.equal(Buffer.compare(files.bytes, piped.bytes), 0);
    });
  }

  await test.step("and stops quietly when its reader leaves", async () => {
    const shell = ["-c", '"$@" | head -n 1', "sh", ...WALSIEVE, ...command, cluster.archive];
    const { stdout, stderr } = await run("sh", shell);
    assert.match(stdout, /^_table\tt\t.*\n$/);
    assert.match(stderr, /^(walsieve: warning .*\n)?$/);
  });
});
