// The members of the json format's lines.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { type ChangeOptions, JsonStream } from "../../mod.ts";
import { LARGE_BYTES } from "../../src/base/large.ts";
import type { FormatOptions } from "../../src/formats/options.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { duckdb } from "../../tools/duckdb.ts";
import { fromRoot } from "../../tools/root.ts";
import { restartAt } from "../destinations/levels.ts";
import { walsieve } from "../support/cli.ts";
import { BIG, Source } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { jq, type Line, linesOf } from "./support.ts";

const md5 = (text: string) => createHash("md5").update(text).digest("hex");
const rowsOf = (lines: Line[]) =>
  lines.map(({ op, key, before, after, unchanged }) => [op, key, before, after, ...unchanged]);

testOnOneMajor(0, "Lines of the json format", async (major, test) => {
  const settings = { track_commit_timestamp: "on", TimeZone: "UTC" };
  await using source = await Source.create(major, { settings });
  const { cluster } = source;
  const warnings: string[] = [];
  /** What the library prints. */
  const printed = async (options: Partial<ChangeOptions> = {}, format: FormatOptions = {}) => {
    const stream = new JsonStream(format, ({ code }) => warnings.push(code));
    return linesOf(await new Response((await source.batches(options)).pipeThrough(stream)).bytes());
  };
  const after = async (script: string, ...options: Parameters<typeof printed>) => {
    await source.takeSnapshot();
    await source.sql(script);
    return await printed(...options);
  };
  const command = async (...args: string[]) => {
    const changes = ["changes", cluster.archive, "--catalog", source.snapshot, "--format=json"];
    const { code, bytes, stderr } = await walsieve([...changes, ...args]);
    assert.equal(code, 0, stderr);
    return linesOf(bytes);
  };
  await source.sql(`${BIG} CREATE TABLE t (id int PRIMARY KEY, n int, body text);
    CREATE TABLE keyless (n int); CREATE SCHEMA old;
    CREATE TABLE root (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY RANGE (id);
    CREATE TABLE old.leaf PARTITION OF middle DEFAULT`);

  await test.step("name the transaction, the table and a partition", async () => {
    const [line] = await after("INSERT INTO root VALUES (1, 2)");
    const { lsn, position, ...rest } = line;
    const commit = await source.sql(`SELECT json_build_object('xid', xmin::text::int8,
      'time', pg_xact_commit_timestamp(xmin)) FROM root`);
    assert.deepEqual(rest, {
      op: "insert",
      database: "postgres",
      schema: "public",
      table: "root",
      partition_schema: "old",
      partition: "leaf",
      ...JSON.parse(commit),
      key: { id: 1 },
      before: null,
      after: { id: 1, n: 2 },
      unchanged: [],
    });
    const record = BigInt(`0x${position.split("-")[1]}`);
    const records = await source.sql(`CREATE EXTENSION pg_walinspect;
      SELECT record_type, xid FROM pg_get_wal_record_info('${lsn}');
      SELECT record_type, xid FROM pg_get_wal_record_info('0/0'::pg_lsn + ${record})`);
    assert.equal(records, `COMMIT|${line.xid}\nINSERT+INIT|${line.xid}`);
    assert.equal(BigInt(`0x${position.split("-")[0]}`), parseLsn(lsn));
  });

  await test.step("have the key of the row that is changed, its old row and what it lacks", async () => {
    const body = await source.sql("SELECT big(300)");
    const lines = await after(`INSERT INTO t VALUES (1, 1, big(300)); UPDATE t SET n = 2;
      UPDATE t SET id = 2; ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 3;
      ALTER TABLE t REPLICA IDENTITY DEFAULT; DELETE FROM t;
      INSERT INTO keyless VALUES (1); UPDATE keyless SET n = 2; DELETE FROM keyless`);
    assert.deepEqual(rowsOf(lines), [
      ["insert", { id: 1 }, null, { id: 1, n: 1, body }],
      ["update", { id: 1 }, null, { id: 1, n: 2 }, "body"],
      ["update", { id: 1 }, { id: 1 }, { id: 2, n: 2 }, "body"],
      ["update", { id: 2 }, { id: 2, n: 2, body }, { id: 2, n: 3, body }],
      ["delete", { id: 2 }, { id: 2 }, null],
      ["insert", null, null, { n: 1 }],
      ["update", null, { n: 1 }, { n: 2 }],
      ["delete", null, { n: 2 }, null],
    ]);
    const whole = await printed({ oldRows: true });
    assert.deepEqual([whole[1].before, whole[4].before], [{ id: 1, n: 1 }, { id: 2, n: 3, body }]);
    assert.deepEqual(warnings, []);
    assert.deepEqual(rowsOf(await printed({ oldRows: false })).at(-1), [
      "delete",
      null,
      null,
      null,
    ]);
    assert.deepEqual(warnings.splice(0), ["CHANGE_WITHOUT_KEY"]);
    const narrow = await command("--table=t", "--exclude-column=t.body");
    assert.deepEqual(narrow.map(({ unchanged }) => unchanged).flat(), []);
    assert.deepEqual(narrow[3].before, { id: 2, n: 2 });
    assert.deepEqual(await command("--table=t", "--key=id=2"), whole.slice(2, 5));
  });

  await test.step("have positions that no choice of tables or limit on memory changes", async () => {
    const lines = await after(`BEGIN; INSERT INTO keyless VALUES (1);
      COPY t (id) FROM PROGRAM 'seq 100000'; SAVEPOINT s; INSERT INTO keyless VALUES (2);
      INSERT INTO t VALUES (0, 0, NULL), (1, 0, NULL) ON CONFLICT (id) DO UPDATE SET n = 1;
      TRUNCATE t, keyless, root; COMMIT`);
    assert(lines.length > 100_006 && lines[2].position.endsWith("-0000000001"));
    const positionsOf = (some: Line[]) => some.map(({ position }) => position);
    const ofT = lines.filter(({ table }) => table === "t");
    const chosen = await printed({ tablePatterns: ["t"], memoryBytes: 1024 * 1024 });
    assert.deepEqual(positionsOf(chosen), positionsOf(ofT));
  });

  await test.step("have no key if the WAL lacks a part of it", async () => {
    await source.sql(`CREATE TABLE long (id text PRIMARY KEY, n int);
      ALTER TABLE long ALTER id SET STORAGE EXTERNAL; INSERT INTO long VALUES (big(70), 1)`);
    const id = await source.sql("SELECT big(70)");
    const logged = await after("UPDATE long SET n = 2");
    assert.deepEqual(rowsOf(logged), [["update", { id }, { id }, { id, n: 2 }]]);
    await source.sql("ALTER TABLE long REPLICA IDENTITY FULL");
    await restartAt(cluster, "replica");
    const fromPage = await after("UPDATE long SET n = 3");
    assert.deepEqual(rowsOf(fromPage), [["update", null, { n: 2 }, { n: 3 }, "id"]]);
  });

  await test.step("give a schema change's columns before and after, ahead of its rows", async () => {
    const lines = await after(`CREATE TABLE s (id int PRIMARY KEY, a varchar(5), secret text);
      BEGIN; ALTER TABLE s RENAME a TO b; ALTER TABLE s ADD c numeric(4, 1)[];
      INSERT INTO s (id) VALUES (1); COMMIT;
      CREATE INDEX ON s (b); VACUUM FULL s; ALTER TABLE keyless ADD m int; DROP TABLE s`);
    const id = { id: 1, name: "id", type: "integer", nullable: false };
    const a = { id: 2, name: "a", type: "character varying(5)", nullable: true };
    const secret = { id: 3, name: "secret", type: "text", nullable: true };
    const c = { id: 4, name: "c", type: "numeric(4,1)[]", nullable: true };
    const table = (...columns: object[]) => ({
      schema: "public",
      table: "s",
      columns,
      key: ["id"],
    });
    const [first, second] = [table(id, a, secret), table(id, { ...a, name: "b" }, secret, c)];
    assert.deepEqual(rowsOf(lines.filter(({ table }) => table === "s")), [
      ["schema", null, null, first],
      ["schema", null, first, second],
      ["insert", { id: 1 }, null, { id: 1, b: null, secret: null, c: null }],
      ["schema", null, second, null],
      ["truncate", null, null, null],
    ]);
    const chosen = await command("--table=s", "--exclude-column=s.secret");
    assert.deepEqual([chosen.length, chosen[0].after], [5, table(id, a)]);
    assert.deepEqual(await printed({}, { "follow-ddl": false }), lines.slice(0, -1));
    const ops = (await printed({}, { "include-schema-changes": false })).map(({ op }) => op);
    assert.deepEqual(ops, ["insert", "truncate"]);
    assert.deepEqual(new Set(warnings.splice(0)), new Set(["ROWS_MISSING"]));
  });

  await test.step("give logical messages on request", async () => {
    const script = `SELECT pg_logical_emit_message(true, 'outbox', E'a\\n"b"');
      SELECT pg_logical_emit_message(false, 'raw', '\\x41ff'::bytea)`;
    assert.deepEqual(await after(script), []);
    const [first, second] = await printed({}, { "include-messages": true });
    assert.deepEqual([first.op, first.message], ["message", {
      prefix: "outbox",
      content: 'a\n"b"',
    }]);
    assert.deepEqual([second.xid, second.time, second.message!.content], [null, null, "A\\xff"]);
    assert.deepEqual(second.exact, { message: { content: { bytes: "\\x41ff" } } });
  });

  await test.step("give what the docs' jq and DuckDB examples promise", async () => {
    await source.takeSnapshot();
    await source.sql(`CREATE TABLE customer (id int PRIMARY KEY, name text);
      INSERT INTO customer VALUES (99, 'gone'); TRUNCATE customer;
      INSERT INTO customer SELECT g, 'é' || g FROM generate_series(1, 30) g;
      UPDATE customer SET id = id + 100 WHERE id % 2 = 0; DELETE FROM customer WHERE id IN (3, 104);
      UPDATE customer SET name = NULL WHERE id % 5 = 0; INSERT INTO customer VALUES (2, 'again')`);
    const file = `${cluster.folder}/shop.jsonl`;
    await Deno.writeFile(file, (await source.batches()).pipeThrough(new JsonStream()));
    const page = Deno.readTextFileSync(fromRoot("docs/reference/json.md"));
    const queries = Array.from(page.matchAll(/```sql\n([^`]*)/g), ([, sql]) => sql).join("");
    assert.deepEqual(
      await duckdb(queries.replace("shop.jsonl", file)),
      JSON.parse(await source.sql("SELECT jsonb_agg(c ORDER BY id) FROM customer c")),
    );
    const [deleted, counted, keyed] = await Promise.all(
      Array.from(
        page.matchAll(/^ *jq (-[-\w ]+) '(.*?)'/gm),
        ([, flags, filter]) => jq(...flags.split(" "), filter, file),
      ),
    );
    assert.equal(deleted, '{"id":3}\n{"id":104}\n');
    assert.match(counted, /^customer\tschema\ncustomer\tinsert\ncustomer\ttruncate\n/);
    assert.equal(keyed, Deno.readTextFileSync(file).replace(/^\{/gm, "public.customer\t{"));
  });

  await test.step("have large values whole, on the second thread too", async () => {
    // Each repeats an odd number of bytes, so that parts end at every place in characters and escapes.
    const many = (text: string) => `repeat(${text}, ${Math.ceil(LARGE_BYTES / 11)})`;
    const text = many(`E'a"\\\\\\t\\n日\\x01é'`);
    const lines = await after(
      `CREATE TABLE large (text text, data bytea, doc json, list text[], long jsonb);
      INSERT INTO large SELECT ${text}, convert_to(${text}, 'UTF8'),
        ('[' || ${many(`E'"\\\\ud83d\\\\ude00é",\\n\\t'`)} || '0]')::json,
        (SELECT array_agg(repeat('é"', CASE WHEN g % 10000 = 0 THEN 90000 ELSE 99 END)) FROM generate_series(1, 30000) g),
        (SELECT jsonb_agg(1e100000) FROM generate_series(1, 90))`,
    );
    const { after: row, exact } = lines[1];
    assert.equal(
      [row!.text, row!.data, exact!.after.doc, row!.list.join()].map(md5).join("|"),
      await source.sql(`SELECT md5(text), md5(data::text), md5(doc::text),
        md5(array_to_string(list, ',')) FROM large`),
    );
    assert.deepEqual([row!.doc, row!.long.length], [JSON.parse(exact!.after.doc), 90]);
    // The command uses the thread once it has 64 MB of files.
    await source.sql("SELECT pg_logical_emit_message(false, 'filler', repeat('x', 64 << 20))");
    await cluster.switchWal();
    assert.equal(md5(JSON.stringify(await command())), md5(JSON.stringify(lines)));
  });
});
