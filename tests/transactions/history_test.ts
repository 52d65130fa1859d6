// `walsieve changes --key`, with SELECT and a trigger's history as the judges.

import assert from "node:assert/strict";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { commit, evidenceOf, serverAt, succeed } from "./support.ts";

/** A type, the values of some rows, and the key as a user might type it. */
const TYPES: [string, string[], string][] = [
  ["numeric(9,2)", ["5", "50", "0.5"], "5"],
  ["numeric", ["12345678901234567890.10", "12345678901234567891.1"], "+12345678901234567890.1"],
  ["bigint", ["9007199254740993", "9007199254740992"], "09007199254740993"],
  ["real", ["0.1", "0.2"], "0.100"],
  ["money", ["1234.5", "1234"], "1234.50"],
  [
    "uuid",
    ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
  ],
  ["text", ["a=b, é", "A=b, é", "a=b, é "], "a=b, é"],
  ["char(5)", ["ab", "abc"], "ab"],
  ["bool", ["t", "f"], "TRUE"],
  ["bytea", ["\\xab", "\\xac"], "\\xAB"],
  ["date", ["2026-03-01", "infinity"], "2026-03-01"],
  ["timestamptz", ["2026-03-01 11:00:00.5+00", "2026-03-01 11:00+00"], "2026-03-01T12:00:00.50+01"],
  ["positive", ["7", "70"], "7.0"],
];

const SCHEMA = `${BIG} CREATE DOMAIN positive AS int CHECK (VALUE > 0);
  CREATE TABLE typed (n int, ${TYPES.map(([type], at) => `c${at} ${type}`)});
  CREATE TABLE line (shop int, "No = ""x""" int, note text) PARTITION BY LIST (shop);
  CREATE TABLE line_1 PARTITION OF line FOR VALUES IN (1);
  CREATE TABLE line_2 PARTITION OF line FOR VALUES IN (2);
  CREATE TABLE account (id int PRIMARY KEY, balance int, body text);
  INSERT INTO account SELECT g, 0 FROM generate_series(1, 8) g;
  CREATE TABLE history (n serial, xid xid, action text, old int[], new int[]);
  CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO history (xid, action, old, new) VALUES (pg_current_xact_id()::xid, left(TG_OP, 1),
      ARRAY[OLD.id, OLD.balance], ARRAY[NEW.id, NEW.balance]);
    RETURN NULL; END $$;
  CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON account
    FOR EACH ROW EXECUTE FUNCTION note();
  CREATE TRIGGER empty AFTER TRUNCATE ON account EXECUTE FUNCTION note();
  CREATE TABLE doc (id int PRIMARY KEY, n int, body text); INSERT INTO doc VALUES (1, 0, big(500));
  CREATE TABLE twin (id int); CREATE SCHEMA s; CREATE TABLE s.twin (id int);`;

function randomWork() {
  const random = new Random();
  const key = () => 3 + random.below(5);
  const statement = () =>
    random.pick([
      `INSERT INTO account VALUES (${key()}, 0) ON CONFLICT DO NOTHING`,
      `UPDATE account SET balance = balance + 1 WHERE id <= ${key()}`,
      `DELETE FROM account WHERE id = ${key()}`,
      ((to) =>
        `UPDATE account SET id = ${to} WHERE id = ${key()}
          AND NOT EXISTS (SELECT FROM account WHERE id = ${to})`)(key()),
    ]);
  const transactions = Array.from(
    { length: 80 },
    () => `BEGIN; ${statement()}; ${statement()}; ${random.chance(80) ? "COMMIT" : "ROLLBACK"};`,
  );
  // The last has the row in the middle of many batches.
  return `${transactions.join("\n")} TRUNCATE account;
    INSERT INTO account SELECT g, 0, repeat('x', 200) FROM generate_series(-9000, 9000) g`;
}

testOnOneMajor(2, "changes --key gives one row's history", async (major, test) => {
  await using source = await serverAt(major, "replica");
  await source.sql(SCHEMA);
  await source.takeSnapshot();
  await source.sql(randomWork());
  for (let n = 0; n < 3; n++) {
    const values = TYPES.map(([, rows]) => rows[n] === undefined ? "NULL" : `'${rows[n]}'`);
    await source.sql(`INSERT INTO typed VALUES (${n}, ${values})`);
  }
  const xids = [
    await commit(source, "INSERT INTO line VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 1, 'c')"),
    await commit(source, `ALTER TABLE line RENAME "No = ""x""" TO no`),
    await commit(source, "UPDATE line SET note = 'd' WHERE no = 2"),
    await commit(source, "DELETE FROM line"),
  ];
  await source.sql("UPDATE doc SET n = 1; ALTER TABLE doc ADD m int DEFAULT 1");
  await source.cluster.switchWal();
  const command = (
    table: string,
    ...keys: string[]
  ) => ["changes", ...evidenceOf(source), "--table", table, ...keys.map((key) => `--key=${key}`)];
  const json = async (table: string, ...keys: string[]) => {
    const { stdout } = await succeed([...command(table, ...keys), "--format", "wal2json"]);
    return stdout.split("\n").slice(0, -1).map((line) => JSON.parse(line));
  };

  await test.step("it equals a trigger's history, by the old or the new key", async () => {
    const lines = await json("account", "ID=5");
    const pairOf = (columns: { value: number }[] | undefined) =>
      columns ? `{${columns[0].value},${columns[1].value}}` : "{NULL,NULL}";
    const changes = lines.filter(({ action }) => !"BC".includes(action));
    const expected = await source.sql(`SELECT xid, action, old, new FROM history
      WHERE 5 IN (old[1], new[1]) OR action = 'T' ORDER BY n`);
    const found = changes.map(({ xid, action, identity, columns }) =>
      [xid, action, pairOf(identity), pairOf(columns)].join("|")
    );
    assert.deepEqual(found, expected.split("\n"));
    assert(found.length > 15 && changes.every(({ timestamp }) => timestamp));
    assert.match(lines.map(({ action }) => action).join(""), /^(B[IUDT]+C)+$/);
  });

  await test.step("values compare as they do in SQL", async () => {
    const conditions = TYPES.map(([type, , typed], at) =>
      `c${at} = '${typed}'::${type === "positive" ? "numeric" : type}`
    );
    assert.equal(await source.sql(`SELECT n FROM typed WHERE ${conditions.join(" OR ")}`), "0");
    const numbers = async (...keys: string[]) =>
      (await succeed(command("typed", ...keys))).stdout.match(/(?<=\tinsert\tn\t)\d/g);
    assert.deepEqual(await numbers(...TYPES.map(([, , typed], at) => `c${at}=${typed}`)), ["0"]);
    // The types that have near misses, each by itself.
    for (const at of [0, 1, 2, 6, 11]) {
      assert.deepEqual(await numbers(`c${at}=${TYPES[at][2]}`), ["0"], TYPES[at][0]);
    }
  });

  await test.step("a composite key works across partitions and a rename", async () => {
    const { stdout } = await succeed(command("line", "shop=1", '"No = ""x"""=2'));
    const lines = stdout.trimEnd().split("\n").map((line) => line.split("\t"));
    assert.deepEqual(lines.map((fields) => [Number(fields[3]), fields[5], fields.at(-1)]), [
      [xids[0], "insert", "b"],
      [xids[2], "replace", "b"],
      [xids[2], "update", "d"],
      [xids[3], "delete", "d"],
    ]);
  });

  await test.step("--table works without a key, in either format", async () => {
    const tables = (await json("public.line")).flatMap(({ table }) => table ?? []);
    assert.deepEqual(new Set(tables), new Set(["line_1", "line_2"]));
    assert.equal((await succeed(command("typed"))).stdout.match(/^_table\ttyped\t/gm)!.length, 3);
  });

  await test.step("what cannot work is refused, and the remedies work", async () => {
    const cases: [string[], number, RegExp][] = [
      [command("account", "ident=5"), 1, /COLUMN_UNKNOWN.* columns are: id, balance, body/],
      [command("s.twin", "ident=5"), 1, /COLUMN_UNKNOWN/],
      [command("acount", "id=5"), 1, /TABLE_UNKNOWN/],
      [command("doc", "id=five"), 2, /has type int4, and "five" is not one/],
      [command("doc", "id"), 2, /takes column=value/],
      [command("doc", "id=1", "ID=2"), 2, /one column twice/],
      [command("doc", "body=x"), 1, /KEY_UNREADABLE/],
      [command("twin", "id=5"), 2, /for one table, but the choice is .*twin, .*twin/],
      [command("doc|account", "id=5"), 2, /for one table/],
      [["changes", ...evidenceOf(source), "--key", "id=5"], 2, /needs the row's table/],
      [[...command("doc", "id=1"), "--clickhouse", "http://"], 2, /cannot be used with --click/],
    ];
    for (const [args, status, message] of cases) {
      const { code, stdout, stderr } = await walsieve(args);
      assert.match(stderr, message);
      assert.deepEqual([code, stdout], [status, ""]);
    }
    const { stdout, stderr } = await succeed(command("doc", "id=1"));
    assert.match(stdout, /\tupdate\tid\t1\tn\t1\t/);
    assert.match(stderr, /ROWS_MISSING: .* The row's history has no line for that\n/);
    assert.equal((await succeed(command("s.twin", "id=5"))).stdout, "");
  });
});
