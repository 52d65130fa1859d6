// Seeded random schemas, values and interleaved transactions. A seed does the same on any server.

import { type Connection, ServerError } from "../../src/pg/connection.ts";
import { BIG, type Source } from "../support/decoding.ts";
import { Random } from "../support/random.ts";

/** By type, an expression of `n`, a random integer. */
const VALUES: Record<string, string> = {
  "int2": "n % 30000",
  "int8": "n::int8 * n * -7919",
  "bool": "n % 2 = 0",
  "numeric": "n / 7.0",
  "float8": "ln(n + 1.5)",
  "text":
    "CASE n % 9 WHEN 0 THEN big(70 + n % 90) WHEN 1 THEN repeat(n::text, 900) ELSE E'it''s\\t' || n END",
  "varchar(12)": "n",
  "bytea": "decode(big(1 + n % 100), 'hex')",
  "timestamptz": "to_timestamp(n * 977.25)",
  "interval": "n * interval '7.5 min'",
  "uuid": "md5(n::text)",
  "jsonb": "jsonb_build_object('n', n, 'text', big(1 + n % 99))",
  "text[]": "ARRAY[n::text, NULL, 'a b']",
  "mood": "(enum_range(NULL::mood))[1 + n % 2]",
  "pair": "ROW(n, 'x' || n)",
  "int4range": "int4range(-n, n)",
};
const TYPES = Object.keys(VALUES);
const TABLES = ["a", "b", "c", "d"];

class Session {
  #savepoints = 0;
  #isOpen = false;

  constructor(readonly connection: Connection, readonly random: Random, readonly number: number) {}

  async step(stamp: number) {
    const { random } = this;
    const roll = random.below(100);
    if (!this.#isOpen) await this.#control("BEGIN", true);
    else if (roll < 9) {
      await this.#control(random.pick(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]), false);
    } else if (roll < 11) {
      await this.#control(`PREPARE TRANSACTION '${stamp}'`, false);
      await this.connection.query(`${random.pick(["COMMIT", "ROLLBACK"])} PREPARED '${stamp}'`);
    } else if (roll < 17) await this.connection.query(`SAVEPOINT s${this.#savepoints++}`);
    else if (roll < 22 && this.#savepoints > 0) {
      this.#savepoints = random.below(this.#savepoints);
      const name = `s${this.#savepoints}`;
      await this.connection.query(
        `${random.chance(60) ? `ROLLBACK TO ${name}; ` : ""}RELEASE ${name}`,
      );
    } else await this.#attempt(() => roll < 36 ? this.#definition(stamp) : this.#rowChange());
  }

  async finish() {
    if (this.#isOpen) await this.#control("COMMIT", false);
  }

  async #control(statement: string, isOpen: boolean) {
    await this.connection.query(statement);
    [this.#isOpen, this.#savepoints] = [isOpen, 0];
  }

  /** A statement may meet another session's lock, or make no sense for its table. */
  async #attempt(make: () => Promise<string>) {
    const isGuarded = this.random.chance(80);
    try {
      if (isGuarded) await this.connection.query("SAVEPOINT guard");
      await this.connection.query(await make() + (isGuarded ? "; RELEASE guard" : ""));
    } catch (error) {
      if (!(error instanceof ServerError)) throw error;
      if (isGuarded) await this.connection.query("ROLLBACK TO guard; RELEASE guard");
      else await this.#control("ROLLBACK", false);
    }
  }

  async #columns(table: string) {
    const rows = await this.connection.query(
      "SELECT attname, left(attname, -strpos(reverse(attname), '_')) FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 1 AND NOT attisdropped",
      [table],
    );
    return rows.map(([name, kind]) => ({ name: name!, type: TYPES[Number(kind!.slice(1))] }));
  }

  #value(type: string) {
    if (this.random.chance(15)) return "NULL";
    return `(${VALUES[type].replace(/(?<!')\bn\b/g, `(${this.random.below(1e6)})`)})::${type}`;
  }

  async #rowChange() {
    const { random } = this;
    const table = random.pick(TABLES);
    const columns = await this.#columns(table);
    const key = () => this.number * 1000 + random.below(12);
    const row = () => `(${[key(), ...columns.map(({ type }) => this.#value(type))]})`;
    const set = columns.filter(() => random.chance(30)).map(({ name, type }) =>
      `${name} = ${this.#value(type)}`
    );
    const near = `id BETWEEN ${key()} AND ${key() + 3}`;
    return random.pick([
      () => `INSERT INTO ${table} VALUES ${row()}, ${row()} ON CONFLICT DO NOTHING`,
      () =>
        `INSERT INTO ${table} VALUES ${row()} ON CONFLICT (id) DO UPDATE SET ${[
          "id = excluded.id",
          ...set,
        ]}`,
      () => `INSERT INTO ${table} VALUES ${row()}`,
      () => `UPDATE ${table} SET ${["id = id", ...set]} WHERE ${near}`,
      () => `UPDATE ${table} SET ${[`id = ${key()}`, ...set]} WHERE id = ${key()}`,
      () => `DELETE FROM ${table} WHERE id = ${key()}`,
    ])();
  }

  async #definition(stamp: number) {
    const { random } = this;
    const table = random.pick(TABLES);
    const column = random.pick(await this.#columns(table)) ?? { name: "none", type: "text" };
    const type = random.pick(TYPES);
    // A column's name says its type.
    const nameFor = (type: string) => `t${TYPES.indexOf(type)}_${stamp}`;
    return random.pick([
      `ALTER TABLE ${table} ADD ${nameFor(type)} ${type}`,
      `ALTER TABLE ${table} ADD ${nameFor(type)} ${type} DEFAULT ${this.#value(type)}`,
      `ALTER TABLE ${table} ADD ${nameFor(type)} ${type} DEFAULT ${this.#value(type)}`,
      `ALTER TABLE ${table} DROP ${column.name}`,
      `ALTER TABLE ${table} RENAME ${column.name} TO ${nameFor(column.type)}`,
      `ALTER TABLE ${table} ALTER ${column.name} DROP DEFAULT, ALTER ${column.name} TYPE text; ALTER TABLE ${table} RENAME ${column.name} TO ${
        nameFor("text")
      }`,
      `ALTER TABLE ${table} REPLICA IDENTITY ${
        random.pick(["FULL", "FULL", "DEFAULT", "NOTHING", `USING INDEX ${table}_pkey`])
      }`,
      `CLUSTER ${table} USING ${table}_pkey`,
      `TRUNCATE ${table}`,
      `ALTER TYPE mood RENAME VALUE 'v${stamp - 1 - random.below(40)}' TO 'w${stamp}'`,
      `DROP TABLE ${table}; CREATE TABLE ${table} (id int PRIMARY KEY, ${nameFor(type)} ${type})`,
      `ALTER TYPE mood ADD VALUE 'v${stamp}'`,
    ]);
  }
}

/** @param attach Is called once the tables exist. */
export async function runRandomSessions(
  source: Source,
  seed: number,
  attach: () => Promise<unknown>,
  steps = 2500,
) {
  const random = new Random(seed);
  const columns = () =>
    TYPES.flatMap((type, index) => random.chance(35) ? [`, t${index}_0 ${type}`] : []).join("");
  await source.sql(
    `${BIG} CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (n int, label text);
    ${TABLES.map((table) => `CREATE TABLE ${table} (id int PRIMARY KEY${columns()});`).join("")}`,
  );
  await attach();
  const sessions = [];
  for (const number of [1, 2, 3]) {
    sessions.push(new Session(await source.session(), random, number));
  }
  for (const { connection } of sessions) await connection.query("SET lock_timeout = '2ms'");
  for (let stamp = 1; stamp <= steps; stamp++) {
    if (stamp % 400 === 0) {
      await source.sql(
        `ALTER SYSTEM SET wal_compression = ${
          random.pick(["off", "pglz"])
        }; SELECT pg_reload_conf(); CHECKPOINT`,
      );
    }
    await random.pick(sessions).step(stamp);
  }
  for (const session of sessions) await session.finish();
}
