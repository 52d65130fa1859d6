// Values and transactions that are larger than the memory that they are given.

import assert from "node:assert/strict";
import { MIN_THREADED_BYTES } from "../../src/destinations/lines/buffered_output.ts";
import { range } from "../run/support.ts";
import { type Case, rows, runCases, spreadFrom, table, ToastSite, TOUCH } from "./support.ts";

const test = spreadFrom(5);

const CASES: Case[] = [
  {
    name: "A transaction reads its own values back from disk, less those that it rolled back",
    work: `BEGIN; ${
      rows(3, 200)
    } SAVEPOINT s; UPDATE t SET body = big(500, 'no' || id); ROLLBACK TO s;
      ${rows(201, 300)} ${TOUCH} COMMIT`,
    counts: { own_hits: 298, fetched_values: 2 },
  },
  {
    name: "The values of a transaction that is larger than the window come from the shadow",
    work: `${rows(3, 200)} ${TOUCH} DELETE FROM t; VACUUM t`,
    counts: { fetched_values: 200, window_hits: 0 },
  },
  {
    name: "Values leave the window in the order of their commits",
    work: `BEGIN; ${rows(3)} PREPARE TRANSACTION 'p'; ${
      range(4, 100).map((id) => rows(id)).join("")
    }
      COMMIT PREPARED 'p'; ${TOUCH}`,
    rising: ["window_hits", "fetched_values"],
  },
  {
    name: "One transaction needs a value again after it has left the window",
    before: rows(3, 40),
    work: `BEGIN; ${TOUCH.repeat(3)} COMMIT`,
    counts: { fetched_values: 120 },
  },
  {
    name:
      "Memory for values is used again only when the window and all waiting rows are done with it",
    before: rows(3, 900),
    work: `BEGIN; ${
      range(0, 112).map((step) =>
        `UPDATE t SET n = n + 1 WHERE id BETWEEN ${step * 8 - 2} AND ${step * 8 + 8};`
      ).join("")
    } COMMIT`,
    rising: ["window_hits", "fetched_values"],
  },
];

test(
  "Small limits change no value",
  (s, t) => runCases(s, t, CASES, "--memory", "1", "--toast-window", "1"),
);

test("Values of megabytes are updated by several sessions at once", async (setting) => {
  // The build of a major may lack lz4.
  await using site = await ToastSite.with(
    setting,
    `${table()} INSERT INTO t VALUES (1, 0, big(70000)), (2, 0, squeezable(20000));
     SELECT set_config(name, enumvals[cardinality(enumvals)], false) FROM pg_settings
       WHERE name = 'default_toast_compression';
     INSERT INTO t VALUES (3, 0, big(70000, 'b')), (4, 0, squeezable(20000, 'b'))`,
  );
  await using daemon = site.start("--toast-window", "1");
  await daemon.sees("ready");
  await Promise.all(
    range(1, 4).map((id) => {
      const touch = `UPDATE t SET n = n + 1 WHERE id = ${id};`.repeat(2);
      return site.sql(
        `${touch} UPDATE t SET body = body || 'x' WHERE id = ${id}; VACUUM t; ${touch}`,
      );
    }),
  );
  assert.equal((await site.counts(daemon)).fetched_values, 16);
  await site.compare();
});

test("A backlog that is long enough for the second thread is printed as wal2json", async (setting) => {
  await using site = await ToastSite.with(
    setting,
    `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ${rows(1, 100)}
     CREATE TABLE noise (body text); ALTER TABLE noise ALTER body SET STORAGE EXTERNAL`,
    { segmentMegabytes: 16 },
  );
  site.flags.push(
    "--format",
    "wal2json",
    "-o",
    "add-tables=public.t",
    "--toast-window",
    "1",
  );
  await site.catchUp();
  const noise = "INSERT INTO noise VALUES (repeat('x', 8000000)); TRUNCATE noise;";
  await site.sql((noise + TOUCH).repeat(Math.ceil(MIN_THREADED_BYTES / 8e6) + 6));
  await site.catchUp();
  const source = (await site.sql("SELECT id, n, body FROM t")).split("\n").map((row) =>
    row.split("|")
  );
  const lines = Deno.readTextFileSync(site.file).trimEnd().split("\n").map((line) =>
    JSON.parse(line)
  );
  assert.match(lines.map(({ action }) => action).join(""), /^(BU{100}C|BC)+$/);
  const changes = lines.filter(({ action }) => action === "U")
    .map(({ columns }) => columns.map(({ value }: { value: unknown }) => value) as unknown[]);
  for (const [id, last, body] of source) {
    const own = changes.filter((values) => values[0] === Number(id));
    assert.deepEqual(own.map(([, n, text]) => text === body && n), range(1, Number(last)));
  }
  assert.equal(source.length, 100);
});

test("A value of 100 MB is fetched whole", async (setting) => {
  await using site = await ToastSite.with(
    setting,
    `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
     INSERT INTO t VALUES (1, 0, repeat(big(31250), 100));
     CREATE TRIGGER note AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()`,
    { segmentMegabytes: 16 },
  );
  await site.catchUp();
  await site.sql(`${TOUCH} DELETE FROM t; VACUUM t`);
  await site.catchUp();
  assert.equal((await site.compare())[0].body.length, 100e6);
});
