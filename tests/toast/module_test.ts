// The module, in an ordinary primary that preloads it. SELECT says what the right bytes are.

import assert from "node:assert/strict";
import { connect, type Connection, ServerError } from "../../src/pg/connection.ts";
import type { Datum } from "../../src/destinations/shadow/toast/dialect.ts";
import {
  isUnknownType,
  ModuleDialect,
} from "../../src/destinations/shadow/module/module_dialect.ts";
import { FETCH, PROBE, RENDER } from "../../src/destinations/shadow/module/protocol.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { assertSameBytes, MEGABYTE } from "../support/fixtures.ts";
import { majors, testOnEachMajor } from "../support/majors.ts";
import { faultOf } from "../support/sieve.ts";
import { words } from "../support/wal_builder.ts";
import { builtModule } from "./module_support.ts";

const dialect = new ModuleDialect();

/** A value as plain SQL finds it in a TOAST table. */
interface Stored {
  relationId: number;
  valueId: number;
  bytes: Uint8Array;
}

async function open(cluster: Cluster, database = "postgres", user = "postgres") {
  const connection = await connect(`${cluster.conninfo(database)} user=${user}`);
  await connection.query("SET search_path = public");
  return Object.assign(connection, { [Symbol.asyncDispose]: () => connection.close() });
}

async function storedIn(connection: Connection, table: string): Promise<Stored[]> {
  const [[id, toast]] = await connection.query(
    "SELECT reltoastrelid, reltoastrelid::regclass FROM pg_class WHERE oid = $1::regclass",
    [table],
  );
  const values: Stored[] = [];
  for (
    const [valueId] of await connection.query(`SELECT DISTINCT chunk_id FROM ${toast} ORDER BY 1`)
  ) {
    const bytes = await connection.queryBytes(
      `SELECT string_agg(chunk_data, '' ORDER BY chunk_seq) FROM ${toast} WHERE chunk_id = $1`,
      [valueId],
    );
    values.push({ relationId: Number(id), valueId: Number(valueId), bytes: bytes! });
  }
  return values;
}

/** Makes a table with one value of three chunks. They leave room, so no read prunes their page. */
async function oneValue(connection: Connection, table: string): Promise<Stored> {
  await connection.query(`
    CREATE TABLE ${table}(n int, v text); ALTER TABLE ${table} ALTER v SET STORAGE EXTERNAL;
    INSERT INTO ${table} VALUES (1, repeat('0123456789', 500))`);
  return (await storedIn(connection, table))[0];
}

async function assertFetches(connection: Connection, ...values: Stored[]) {
  const wanted = values.map(({ valueId, bytes }) => ({
    valueId,
    target: new Uint8Array(bytes.length),
  }));
  await dialect.fetch(connection, values[0].relationId, wanted);
  wanted.forEach(({ target }, at) => assertSameBytes(target, values[at].bytes));
}

async function assertRefused(work: Promise<unknown>, sqlState: string) {
  await assert.rejects(work, (error) => {
    assert(error instanceof ServerError, `${error}`);
    assert.equal(error.sqlState, sqlState, error.message);
    assert.equal(isUnknownType(error), sqlState === "WS001");
    return true;
  });
}

/** The stored bytes of a value, which pageinspect takes from a page, and its text. */
async function datumOf(connection: Connection, type: string, literal: string) {
  await connection.query(`DROP TABLE IF EXISTS one; CREATE TABLE one(v ${type})`);
  await connection.query("INSERT INTO one VALUES ($1)", [literal]);
  const [[oid, length]] = await connection.query(
    "SELECT oid, typlen FROM pg_type WHERE oid = $1::regtype",
    [type],
  );
  const data = (await connection.queryBytes(
    "SELECT t_data FROM heap_page_items(get_raw_page('one', 0))",
  ))!;
  const text = await connection.queryBytes(
    "SELECT convert_to(v::text, getdatabaseencoding()) FROM one",
  );
  const headerBytes = Number(length) > 0 ? 0 : data[0] & 1 ? 1 : 4;
  return { typeOid: Number(oid), bytes: data.subarray(headerBytes), text: text! };
}

async function assertRenders(connection: Connection, values: (Datum & { text: Uint8Array })[]) {
  const texts = await dialect.render(connection, values);
  assert.deepEqual(texts.map((text) => [...text]), values.map(({ text }) => [...text]));
}

async function fetchSteps(test: Deno.TestContext, cluster: Cluster, db: Connection) {
  await test.step("it reads many values, compressed and large ones too, in the order asked", async () => {
    await db.query(`
      CREATE TABLE many(v text);
      INSERT INTO many SELECT string_agg(repeat(md5(n::text), 8), '') FROM generate_series(1, 30000) n;
      ALTER TABLE many ALTER v SET STORAGE EXTERNAL;
      INSERT INTO many SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200000) n;
      INSERT INTO many SELECT repeat(chr(n % 26 + 65), 3970 + n) FROM generate_series(1, 50) n`);
    const values = await storedIn(db, "many");
    assert.equal(values.length, 52);
    assert(values[0].bytes.length < 2 * MEGABYTE && values[1].bytes.length === 6_400_000);
    await assertFetches(db, ...values.toReversed());
    await dialect.fetch(db, values[0].relationId, []);
  });

  await test.step("it reads a value after its deletion has committed, until a vacuum", async () => {
    const value = await oneValue(db, "deleted");
    await db.query("DELETE FROM deleted");
    assert.deepEqual(await storedIn(db, "deleted"), []);
    await assertFetches(db, value);
    await db.query("VACUUM deleted");
    await assertRefused(assertFetches(db, value), "XX001");
  });

  await test.step("it reads a value whose creator has not committed", async () => {
    await oneValue(db, "early");
    await using writer = await open(cluster);
    await writer.query("BEGIN; INSERT INTO early VALUES (2, repeat('y', 9000))");
    assert.equal((await storedIn(db, "early")).length, 1);
    await assertFetches(db, (await storedIn(writer, "early"))[1]);
  });

  await test.step("a concurrent reindex hides a deleted value, with no vacuum", async () => {
    const value = await oneValue(db, "reindexed");
    const [[toast]] = await db.query("SELECT $1::oid::regclass", [value.relationId]);
    await db.query("DELETE FROM reindexed");
    await assertFetches(db, value);
    await db.query(`REINDEX TABLE CONCURRENTLY ${toast}`);
    await assertRefused(assertFetches(db, value), "XX001");
  });

  await test.step("it fails after TRUNCATE, a rewriting ALTER or DROP", async () => {
    const cases = [
      ["TRUNCATE gone", "XX001"],
      ["ALTER TABLE gone ALTER n TYPE bigint", "42P01"],
      ["DROP TABLE gone", "42P01"],
    ];
    for (const [command, sqlState] of cases) {
      await db.query("DROP TABLE IF EXISTS gone");
      const value = await oneValue(db, "gone");
      await assertFetches(db, value);
      await db.query(command);
      await assertRefused(assertFetches(db, value), sqlState);
    }
  });

  await test.step("it fails on a wrong size, id or relation, and the session goes on", async () => {
    const value = await oneValue(db, "sized");
    const refused = (change: Partial<Stored>, sqlState: string) =>
      assertRefused(assertFetches(db, { ...value, ...change }), sqlState);
    // 1996 bytes fill a chunk.
    for (const size of [1, 1996, 2 * 1996, 4999, 5001, 4 * 1996]) {
      await refused({ bytes: new Uint8Array(size) }, "XX001");
    }
    await refused({ bytes: new Uint8Array() }, "22023");
    await refused({ valueId: 2 ** 32 - 1 }, "XX001");
    await refused({ relationId: 1259 }, "42809");
    await refused({ relationId: value.relationId + 1 }, "42809");
    await db.query("CREATE TEMP TABLE fleeting AS TABLE sized");
    const [[temporary]] = await db.query(
      "SELECT reltoastrelid FROM pg_class WHERE relname = 'fleeting'",
    );
    await refused({ relationId: Number(temporary) }, "42809");
    await assertRefused(assertFetches(db, value, { ...value, valueId: 1 }), "XX001");
    await assertFetches(db, value);
  });

  await test.step("the server's memory follows the largest value, not their sum", async () => {
    const [, { relationId, valueId, bytes }] = await storedIn(db, "many");
    await using reader = await open(cluster);
    const [[pid]] = await reader.query("SELECT pg_backend_pid()");
    const wanted = { valueId, target: new Uint8Array(bytes.length) };
    await dialect.fetch(reader, relationId, Array(32).fill(wanted));
    assertSameBytes(wanted.target, bytes);
    if (Deno.build.os !== "linux") return;
    const [, peak] = /VmHWM:\s*(\d+)/.exec(Deno.readTextFileSync(`/proc/${pid}/status`))!;
    assert(Number(peak) * 1024 < 16 * bytes.length, `${peak} kB`);
  });

  await test.step("a long fetch can be cancelled", async () => {
    const [, { relationId, valueId, bytes }] = await storedIn(db, "many");
    await using reader = await open(cluster);
    await reader.query("SET statement_timeout = 200");
    const wanted = Array(20_000).fill({ valueId, target: bytes });
    await assertRefused(dialect.fetch(reader, relationId, wanted), "57014");
  });
}

async function renderSteps(test: Deno.TestContext, cluster: Cluster, db: Connection) {
  await test.step("it renders types that are by value, of fixed length and varlena", async () => {
    await db.query(
      ["pageinspect", "cube", "seg", "isn", "citext"].map((n) => `CREATE EXTENSION ${n};`).join(""),
    );
    const cases = [
      ["isbn13", "978-0-393-04002-9"],
      ['"char"', "x"],
      ["int2", "-2"],
      ["float4", "-1.5"],
      ["seg", "1.5 .. 2.25"],
      ["macaddr", "08:00:2b:01:02:03"],
      ["cube", "(1, 2.5),(3, 4)"],
      ["cube", `(${Array.from({ length: 60 }, (_, n) => n / 4)})`],
      ["citext", "Café"],
      ["citext", ""],
      ["seg[]", "{1 .. 2,NULL}"],
    ];
    const values = [];
    for (const [type, literal] of cases) values.push(await datumOf(db, type, literal));
    await assertRenders(db, values);
    await assertRenders(db, []);
  });

  await test.step("it renders in the database's encoding", async () => {
    await db.query("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    await using latin = await open(cluster, "latin");
    await latin.query("SET client_encoding = 'UTF8'");
    const bytes = Uint8Array.of(0x63, 0x61, 0x66, 0xe9);
    await assertRenders(latin, [{ typeOid: 25, bytes, text: bytes }]);
  });

  await test.step("it refuses a wrong length, and a type that is unknown or not a base type", async () => {
    await db.query("CREATE TYPE shell; CREATE TYPE mood AS ENUM ('calm')");
    const render = async (type: string, length: number) => {
      const [[oid]] = await db.query("SELECT oid FROM pg_type WHERE typname = $1", [type]);
      return dialect.render(db, [{ typeOid: Number(oid), bytes: new Uint8Array(length) }]);
    };
    await assertRefused(render("seg", 11), "22P03");
    await assertRefused(render("isbn13", 9), "22P03");
    await assertRefused(render("mood", 4), "42809");
    await assertRefused(render("cstring", 4), "42809");
    await assertRefused(render("shell", 4), "WS001");
    await assertRefused(dialect.render(db, [{ typeOid: 4e9, bytes: words(0) }]), "WS001");
  });
}

async function withModule(major: number) {
  return Cluster.create(major, {
    settings: { shared_preload_libraries: await builtModule(major) },
  });
}

for (const major of majors) {
  Deno.test(`The module answers (PostgreSQL ${major})`, async (test) => {
    await using cluster = await withModule(major);
    await using db = await open(cluster);
    await dialect.probe(db);
    await fetchSteps(test, cluster, db);
    await renderSteps(test, cluster, db);
  });
}

testOnEachMajor("The module checks who asks and how, and is missed when absent", async (major) => {
  await using cluster = await withModule(major);
  await using db = await open(cluster);
  const value = await oneValue(db, "t");
  const datum = { typeOid: 23, bytes: words(7) };
  await db.query(`
    CREATE ROLE reader LOGIN IN ROLE pg_read_all_data;
    CREATE ROLE owner LOGIN; ALTER TABLE t OWNER TO owner`);
  await using reader = await open(cluster, "postgres", "reader");
  await using owner = await open(cluster, "postgres", "owner");
  await dialect.probe(owner);
  await assertFetches(reader, value);
  await assertRefused(assertFetches(owner, value), "42501");
  await assertRefused(dialect.render(reader, [datum]), "42501");

  const ask = (text: string, ...parameters: (number | Uint8Array | null)[]) =>
    db.queryEach(text, parameters, () => assert.fail("Expected no row"));
  await assertRefused(ask(PROBE.replace("int4", "text")), "0A000");
  await assertRefused(ask(FETCH.replace("$2::bytea", "$2::int4"), 1, 1), "0A000");
  await assertRefused(ask(FETCH, value.relationId, null), "0A000");
  await assertRefused(ask(FETCH, value.relationId, words(1)), "08P01");
  await assertRefused(ask(FETCH, value.relationId, words(1, 2 ** 32 - 1)), "22023");
  await assertRefused(ask(RENDER, words(1, 1)), "08P01");
  await assertRefused(ask(RENDER, words(1, 2 ** 32 - 1)), "08P01");
  await ask("/*walsieve:probe*/ CREATE TABLE copied AS SELECT 5");
  assert.deepEqual(await db.query("TABLE copied"), [["5"]]);

  await cluster.stop();
  cluster.configure({ shared_preload_libraries: "" });
  await cluster.start();
  await using bare = await open(cluster);
  const { message, remedy } = await faultOf(dialect.probe(bare), "TOAST_MODULE");
  assert.match(message, /not loaded/);
  assert(remedy.includes(`walsieve module build --major ${major}`));
  await faultOf(assertFetches(bare, value), "TOAST_UNREADABLE");
  await faultOf(dialect.render(bare, [datum]), "TOAST_MODULE");
});

testOnEachMajor("The module works on a standby whose primary does not have it", async (major) => {
  await using primary = await Cluster.create(major);
  await using db = await open(primary);
  const value = await oneValue(db, "t");
  await db.query("DELETE FROM t");
  await using standby = await primary.backup(["--write-recovery-conf"]);
  standby.configure({ shared_preload_libraries: await builtModule(major) });
  await standby.start();
  await using reader = await open(standby);
  assert(reader.isStandby);
  await dialect.probe(reader);
  assert.deepEqual(await storedIn(reader, "t"), []);
  await assertFetches(reader, value);
  await assertRenders(reader, [{ typeOid: 23, bytes: words(7), text: Uint8Array.of(0x37) }]);
});

Deno.test("The dialect believes no answer but the one that it asked for", async () => {
  const number = (value: number) => words(value).reverse();
  const answering = (...rows: Uint8Array[][]) =>
    ({
      major: 17,
      queryEach: (_text, _parameters, visit) => Promise.resolve().then(() => rows.forEach(visit)),
    }) as Connection;
  const probe = (protocol: number, major: number) =>
    faultOf(dialect.probe(answering([number(protocol), number(major)])), "TOAST_MODULE");
  assert.match((await probe(99, 17)).message, /expected protocol version \d+, found 99/);
  assert.match((await probe(1, 16)).message, /PostgreSQL 17, found one for PostgreSQL 16/);

  const value = { relationId: 5, valueId: 6, bytes: words(9) };
  const right = [number(6), words(9)];
  await assertFetches(answering(right), value);
  for (const rows of [[], [right, right], [[number(7), words(9)]], [[number(6), words(9, 9)]]]) {
    await faultOf(assertFetches(answering(...rows), value), "TOAST_UNREADABLE");
  }
});
