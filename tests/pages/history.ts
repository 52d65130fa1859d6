// A seeded workload whose triggers keep a history, and the comparison of a stream's lines with that.

import assert from "node:assert/strict";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { BIG } from "../support/decoding.ts";
import type { Random } from "../support/random.ts";

const TABLES = ["keyed", "keyless"];
const COLUMNS = "id, n, note, body";

/** One body in eight is out of line, and one is compressed. The rows are older than any stream. */
export const SET_UP = `${BIG}
  CREATE FUNCTION body(k int) RETURNS text LANGUAGE sql RETURN CASE k % 8
    WHEN 0 THEN big(70 + k % 130) WHEN 1 THEN repeat(k::text, 1500) WHEN 2 THEN NULL ELSE md5(k::text) END;
  CREATE TABLE keyed (id int PRIMARY KEY, n int, note text, body text) WITH (fillfactor = 80);
  CREATE TABLE keyless (LIKE keyed);
  CREATE INDEX keyless_n ON keyless (n);
  INSERT INTO keyed SELECT g, g, 'first', body(g) FROM generate_series(1, 600) g;
  INSERT INTO keyless TABLE keyed;
  CREATE TABLE history (serial serial, xid text, name text, old jsonb, new jsonb);
  CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO history (xid, name, old, new)
      VALUES (pg_current_xact_id(), TG_TABLE_NAME, to_jsonb(OLD), to_jsonb(NEW));
    RETURN NULL;
  END $$;
  CREATE TRIGGER remember AFTER UPDATE OR DELETE ON keyed FOR EACH ROW EXECUTE FUNCTION remember();
  CREATE TRIGGER remember AFTER UPDATE OR DELETE ON keyless FOR EACH ROW EXECUTE FUNCTION remember();`;

export const CHOSEN = ["-o", `tables=${TABLES}`];

export function rowChange(random: Random) {
  const table = random.pick(TABLES);
  const [k, first] = [random.below(1e6), random.below(600)];
  const some = `id BETWEEN ${first} AND ${first + random.pick([3, 10, 40])}`;
  const rows = `SELECT g, ${k}, 'new', body(g + ${k}) FROM generate_series(${first}, ${
    first + 30
  }) g`;
  const copied = Array.from(
    { length: 60 },
    (_, n) => `${first + n}\t${k}\tcopied\t${"c".repeat(n * 70)}\n`,
  );
  return random.pick([
    `UPDATE ${table} SET n = n + 1 WHERE ${some};`,
    `UPDATE ${table} SET n = n + 1 WHERE id = ${first};`.repeat(30),
    `UPDATE ${table} SET note = left(md5(note), ${k % 30}) WHERE id % 37 = ${k % 37};`,
    `UPDATE ${table} SET body = body(id + ${k}), note = NULL WHERE ${some};`,
    `DELETE FROM ${table} WHERE ${some};`,
    `SELECT FROM ${table} WHERE ${some} FOR SHARE;`,
    `INSERT INTO keyed ${rows} ON CONFLICT (id) DO UPDATE SET body = excluded.body;`,
    `INSERT INTO ${table} ${rows} ON CONFLICT DO NOTHING;`,
    `COPY keyless (${COLUMNS}) FROM STDIN;\n${copied.join("")}\\.`,
  ]) + "\n";
}

/** What moves, removes or logs again the rows of a table, with no trigger firing. */
export function upheavals(random: Random) {
  const table = () => random.pick(TABLES);
  const emptied = table();
  return [
    `VACUUM ${table()};`,
    `VACUUM FREEZE ${table()};`,
    `VACUUM FULL ${table()};`,
    random.pick(["CLUSTER keyed USING keyed_pkey;", "CLUSTER keyless USING keyless_n;"]),
    `ALTER TABLE ${table()} ALTER n TYPE ${random.pick(["int4", "int8"])} USING n + 1;`,
    `ALTER TABLE ${table()} ADD added${random.below(1e9)} text DEFAULT 'older than its column';`,
    `BEGIN; TRUNCATE ${emptied};
      INSERT INTO ${emptied} SELECT g, g, 'again', body(g) FROM generate_series(1, 600) g; COMMIT;`,
  ];
}

/** Transactions with savepoints, and these statements at random places among them. */
export function script(random: Random, others: readonly string[], count = 10) {
  const change = () => rowChange(random);
  const parts = Array.from({ length: count }, () =>
    random.pick([
      change,
      () => `BEGIN; ${change()} SAVEPOINT s; ${change()} ROLLBACK TO s; ${change()} COMMIT;`,
      () => `BEGIN; SAVEPOINT s; ${change()} RELEASE s; ${change()} COMMIT;`,
      () => `BEGIN; ${change()} ROLLBACK; ${change()}`,
    ])());
  for (const other of others) parts.splice(random.below(parts.length), 0, other);
  return parts.join("\n");
}

type Row = Record<string, string>;

/**
 * Asserts that the updates and deletes among deltaflood lines are those of the history, with whole old
 * rows, but for the long values that an update left alone.
 *
 * @param tables Those that have whole old rows.
 */
export async function assertHistory(cluster: Cluster, path: string, tables = TABLES) {
  const texts = (row: string) =>
    `(SELECT json_object_agg(key, value) FROM jsonb_each_text(${row}) WHERE value IS NOT NULL)`;
  const history = (await cluster.sql(
    `SELECT json_build_array(xid, name, ${texts("old")}, ${texts("new")}) FROM history
    WHERE name = ANY ('{${tables}}') ORDER BY xid::int, serial`,
  )).split("\n").map((line) => JSON.parse(line));

  const found: [xid: string, table: string, old: Row, next: Row | null, unchanged: string[]][] = [];
  let replaced: Row = {};
  for (const line of Deno.readTextFileSync(path).split("\n").slice(0, -1)) {
    const fields = line.split("\t");
    const { _table, _xid, _action, _unchanged, ...row } = Object.fromEntries(
      fields.flatMap((name, at) => at % 2 ? [] : [[name, fields[at + 1]]]),
    );
    if (!tables.includes(_table)) continue;
    if (_action === "replace") replaced = row;
    else if (_action === "delete") found.push([_xid, _table, row, null, []]);
    else if (_action === "update") {
      found.push([_xid, _table, replaced, row, _unchanged?.split(",") ?? []]);
    }
  }
  found.sort(([a], [b]) => Number(a) - Number(b));
  for (const [index, [xid, table, old, next]] of history.entries()) {
    const [unchanged = [], ...ours] = [found[index]?.[4], ...found[index]?.slice(0, 4) ?? []];
    for (const name of unchanged as string[]) {
      assert(old[name] === next[name] && old[name].length > 1000, `${name} in change ${index}`);
      delete old[name];
      delete next[name];
    }
    assert.deepEqual(ours, [xid, table, old, next]);
  }
  assert.equal(found.length, history.length);
  const longValues = found.filter(([, , old]) => old.body?.length > 2000).length;
  assert(found.length > 200 && longValues > 10, `${found.length} changes, ${longValues} long`);
}
