// What `changes` says when the WAL, the catalog or a codec does not suffice.

import assert from "node:assert/strict";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Source } from "../support/decoding.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import { faultOf } from "../support/sieve.ts";

const SHORT = { "include-xids": false, separator: " " };
const ids = ({ lines }: { lines: string[] }) => lines.map((line) => Number(line.split(" ").at(-1)));

/** The archive's files from the one that holds the catalog's LSN on. */
async function segmentsFrom(source: Source, catalog: string) {
  await source.cluster.switchWal();
  const { lsn } = await openMirror(catalog, {});
  return [...Deno.readDirSync(source.cluster.archive)].map(({ name }) => name)
    .filter((name) => name.length === 24 && BigInt(`0x${name.slice(16)}`) >= lsn >> 20n)
    .map((name) => `${source.cluster.archive}/${name}`);
}

testOnEachMajor(
  "a transaction that spans the catalog's point is printed whole or not at all",
  async (major) => {
    await using source = await Source.create(major);
    await source.sql(
      "CREATE TABLE t (id int); CREATE TABLE u (id int); INSERT INTO t VALUES (0); CHECKPOINT",
    );
    const session = await source.session();
    const [[xid]] = await session.query(
      "BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t VALUES (2); SELECT txid_current()",
    );
    await source.takeSnapshot();
    await source.sql("INSERT INTO t VALUES (3)");
    await session.query("INSERT INTO t VALUES (4); COMMIT");
    await source.sql("INSERT INTO t VALUES (5)");
    assert.deepEqual(ids(await source.print(SHORT)), [3, 1, 2, 4, 5]);

    const inputs = await segmentsFrom(source, source.snapshot);
    assert.deepEqual(ids(await source.print(SHORT, { inputs, siblings: true })), [3, 1, 2, 4, 5]);
    const fault = await faultOf(source.print(SHORT, { inputs }), "TRANSACTION_INCOMPLETE");
    assert(fault.message.includes(`Transaction ${xid} `));
    assert.match(fault.remedy, /from before segment 0000000100000000\w{8}/);
    assert.equal(Reflect.get(fault, "printed"), "_table t _action insert id 3\n");
    const skipping = await source.print(SHORT, { inputs, skipIncomplete: true });
    assert.deepEqual(ids(skipping), [3, 5]);
    assert.match(skipping.warnings[0], new RegExp(`^TRANSACTION_INCOMPLETE: Transaction ${xid} `));

    await session.query("BEGIN; INSERT INTO u VALUES (6); ALTER TABLE u RENAME id TO other");
    await source.takeSnapshot();
    await session.query("COMMIT");
    assert.match(
      (await faultOf(source.print(SHORT), "TRANSACTION_INCOMPLETE")).message,
      /changing definitions/,
    );
  },
);

Deno.test("a prepared transaction in a stopped data directory is printed whole or not at all", async () => {
  await using source = await Source.create(newestMajor);
  const { cluster } = source;
  await source.sql(
    "CREATE TABLE t (id int); CHECKPOINT; BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'; SELECT pg_switch_wal()",
  );
  await cluster.stop();
  const copy = `${cluster.folder}/stopped`;
  await new Deno.Command("cp", { args: ["-r", cluster.data, copy] }).output();
  await cluster.start();
  await source.sql("INSERT INTO t VALUES (2); COMMIT PREPARED 'p'");
  assert.deepEqual(ids(await source.print(SHORT, { catalog: await openMirror(copy, {}) })), [2, 1]);
  const inputs = await segmentsFrom(source, copy);
  await faultOf(
    source.print(SHORT, { inputs, catalog: await openMirror(copy, {}) }),
    "TRANSACTION_INCOMPLETE",
  );
});

Deno.test("commits from before the catalog are never guessed at", async () => {
  await using source = await Source.create(newestMajor);
  const startLsn = parseLsn(
    await source.sql("CREATE TABLE t (id int); SELECT pg_current_wal_lsn()"),
  );
  await source.sql("INSERT INTO t VALUES (1)");
  await source.cluster.switchWal();
  const inputs = [...Deno.readDirSync(source.cluster.archive)].map(({ name }) =>
    `${source.cluster.archive}/${name}`
  );
  await source.sql("INSERT INTO t VALUES (2)");
  await source.takeSnapshot();
  // With nothing to print, the commits that were wanted are likely to be the earlier ones.
  assert.match((await source.print(SHORT)).warnings.join(), /^CATALOG_TOO_NEW: .*older snapshot/);
  await source.sql("INSERT INTO t VALUES (3)");
  const good = await source.print(SHORT);
  assert.deepEqual([ids(good), good.warnings], [[3], []]);
  assert(good.startsAtLsn! > startLsn!);
  await faultOf(source.print(SHORT, { startLsn }), "CATALOG_TOO_NEW");
  await faultOf(source.print(SHORT, { startTime: 0n }), "CATALOG_TOO_NEW");
  await faultOf(source.print(SHORT, { inputs }), "CATALOG_TOO_NEW");
});

Deno.test("a type without a codec stops the run only where it matters", async () => {
  await using source = await Source.create(newestMajor);
  await source.sql(
    "CREATE EXTENSION isn; CREATE TABLE book (id int, code isbn13); CREATE TABLE t (id int)",
  );
  await source.takeSnapshot();
  await source.sql(`
    BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO book VALUES (1, '9780306406157'); ROLLBACK TO s; COMMIT;
    BEGIN; INSERT INTO t VALUES (2); INSERT INTO book VALUES (2, '9780306406157'); COMMIT;`);
  const fault = await faultOf(source.print(SHORT), "VALUE_NO_CODEC");
  assert.match(fault.message, /Table public.book, column code: .*public.isbn13/);
  assert.match(fault.remedy, /--unknown-as-hex/);
  assert.equal(Reflect.get(fault, "printed"), "_table t _action insert id 1\n");
  assert.deepEqual(ids(await source.print({ ...SHORT, tables: "t" })), [1, 2]);
  // An isbn13 is stored as twice its number.
  const stored = new Uint8Array(BigInt64Array.of(9780306406157n * 2n).buffer).toHex();
  assert.equal(
    (await source.print(SHORT, { unknownAsHex: true })).lines[2],
    `_table book _action insert id 2 code \\\\x${stored}`,
  );
});

Deno.test("a database that is dropped and made again is not silently lost", async () => {
  await using source = await Source.create(newestMajor);
  const fill = (id: number) =>
    `CREATE DATABASE shop;\n\\c shop\nCREATE TABLE t AS SELECT ${id} AS id;\n\\c postgres\n`;
  await source.takeSnapshot();
  await source.sql(`${fill(1)} DROP DATABASE shop; ${fill(2)}`);
  const catalog = await openMirror(source.snapshot, { database: "shop" });
  const result = await source.print(SHORT, { catalog, database: "shop" });
  assert.deepEqual(ids(result), [1]);
  assert.match(result.warnings.join(), /^DATABASE_DROPPED/);
});

Deno.test("databases that are not UTF-8", async () => {
  await using source = await Source.create(newestMajor);
  const text = async (encoding: string, name: string, job = {}) => {
    source.database = "postgres";
    await source.sql(
      `DROP DATABASE IF EXISTS other; CREATE DATABASE other ENCODING '${encoding}' TEMPLATE template0`,
    );
    source.database = "other";
    await source.takeSnapshot();
    await source.sql(
      `SET client_encoding = 'UTF8'; CREATE TABLE "${name}" ("${name}" text[]); INSERT INTO "${name}" VALUES ('{${name}}')`,
    );
    return await source.print({ ...SHORT, ..."rawEncoding" in job ? {} : { tables: name } }, job);
  };
  for (
    const [encoding, name] of [["LATIN1", "café"], ["WIN1251", "стол"], ["EUC_JP", "日本"], [
      "SQL_ASCII",
      "naïve",
    ]]
  ) {
    assert.deepEqual((await text(encoding, name)).lines, [
      `_table ${name} _action insert ${name} {${name}}`,
    ]);
  }
  const raw = await text("LATIN1", "é", { rawEncoding: true });
  assert.equal(String.fromCharCode(...raw.bytes), "_table é _action insert é {é}\n");
  assert.match((await faultOf(text("EUC_TW", "t"), "VALUE_ENCODING")).remedy, /--raw-encoding/);
});
