// Seeded changes by several sessions whose transactions overlap.

import { connect, type Connection, ServerError } from "../../src/pg/connection.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import type { Random } from "../support/random.ts";

export const TABLES = ["item", "spaced", "part"];

const COLUMNS = "id int PRIMARY KEY, n int, note text, body text";
/** Text of about this many bytes, which compresses only if it repeats. */
const text = (bytes: number, repeats: boolean) =>
  repeats
    ? `repeat(md5(id::text) || '",', ${bytes >> 5})`
    : `(SELECT string_agg(md5(id || '.' || g), ' ') FROM generate_series(0, ${bytes >> 5}) g)`;

export const SCHEMA = `
  SET allow_in_place_tablespaces = on;
  CREATE TABLESPACE far LOCATION '';
  CREATE TABLE item (${COLUMNS}) WITH (fillfactor = 80);
  CREATE TABLE spaced (${COLUMNS}) TABLESPACE far;
  CREATE TABLE part (${COLUMNS}) PARTITION BY RANGE (id);
  CREATE TABLE part_low PARTITION OF part FOR VALUES FROM (MINVALUE) TO (200);
  CREATE TABLE part_high (body text, note text, n int, id int NOT NULL);
  ALTER TABLE part ATTACH PARTITION part_high FOR VALUES FROM (200) TO (MAXVALUE);
  ${
  TABLES.map((table) =>
    `INSERT INTO ${table} SELECT id, id, repeat('x', id % 300),
      CASE WHEN id % 50 = 0 THEN ${text(9000, false)} END FROM generate_series(1, 1500) id;`
  ).join("\n")
}`;

export class Workload implements AsyncDisposable {
  readonly #open = new Set<Connection>();
  readonly #prepared: string[] = [];
  #serial = 0;

  private constructor(readonly random: Random, readonly sessions: Connection[]) {}

  static async on(cluster: Cluster, random: Random) {
    const sessions = await Promise.all([1, 2, 3, 4].map(() => connect(cluster.conninfo())));
    for (const session of sessions) {
      await session.query("SET lock_timeout = 5; SET search_path = public");
    }
    return new Workload(random, sessions);
  }

  async run(steps: number, { ddl = true } = {}) {
    const { random } = this;
    const [keeper, ...writers] = this.sessions;
    for (let step = 0; step < steps; step++) {
      if (ddl && random.chance(2)) {
        await this.settle();
        await attempt(keeper, this.#ddl());
      } else if (random.chance(6)) await attempt(keeper, this.#chore());
      else await this.#write(random.pick(writers));
    }
  }

  /** Ends every open transaction. */
  async settle() {
    for (const session of [...this.#open]) await this.#end(session, false);
    while (this.#prepared.length > 0) await this.#finishPrepared();
  }

  /** A transaction that is sure to commit, whatever the others hold. Returns its xid. */
  async mark() {
    const id = 100_000 + this.#serial++;
    const [[xid]] = await this.sessions[0].query(
      `INSERT INTO item (id) VALUES (${id}) RETURNING pg_current_xact_id()`,
    );
    return Number(xid);
  }

  /** Leaves open transactions that share rows, so that those have multixacts with and without an updater. */
  async entangle() {
    await this.settle();
    const [, locker, ...updaters] = this.sessions;
    const low = this.random.below(1400);
    for (const session of [locker, ...updaters]) await this.#begin(session);
    for (const table of TABLES) {
      await locker.query(
        `SELECT FROM ${table} WHERE id BETWEEN ${low} AND ${low + 90} FOR KEY SHARE`,
      );
      for (const [half, updater] of updaters.entries()) {
        const rows = `id BETWEEN ${low} AND ${low + 60} AND id % 2 = ${half}`;
        // The next update then passes a multixact with an updater on to its new rows.
        await updater.query(`SAVEPOINT undone;
          UPDATE ${table} SET n = 0 WHERE ${rows} AND id % 3 = 0; ROLLBACK TO undone`);
        await updater.query(`UPDATE ${table} SET n = n + 1 WHERE ${rows}`);
      }
    }
  }

  async [Symbol.asyncDispose]() {
    for (const session of this.sessions) await session.close();
  }

  async #begin(session: Connection) {
    if (!this.#open.has(session)) await session.query("BEGIN");
    this.#open.add(session);
  }

  async #write(session: Connection) {
    const { random } = this;
    await this.#begin(session);
    await session.query("SAVEPOINT step");
    const isKept = await attempt(session, this.#change()) && random.chance(85);
    await session.query(isKept ? "RELEASE step" : "ROLLBACK TO step");
    if (random.chance(25)) await this.#end(session, true);
    if (this.#prepared.length > 0 && random.chance(15)) await this.#finishPrepared();
  }

  async #end(session: Connection, mayPrepare: boolean) {
    this.#open.delete(session);
    if (mayPrepare && this.#prepared.length < 3 && this.random.chance(15)) {
      this.#prepared.push(`'p${this.#serial++}'`);
      await session.query(`PREPARE TRANSACTION ${this.#prepared.at(-1)}`);
    } else await session.query(this.random.chance(75) ? "COMMIT" : "ROLLBACK");
  }

  async #finishPrepared() {
    const verb = this.random.chance(70) ? "COMMIT" : "ROLLBACK";
    await this.sessions[0].query(`${verb} PREPARED ${this.#prepared.shift()}`);
  }

  #change() {
    const { random } = this;
    const table = random.pick(TABLES);
    const low = random.below(random.chance(70) ? 400 : 2000);
    const high = low + random.pick([0, 3, 20, 80]);
    const rows = `id BETWEEN ${low} AND ${high}`;
    const long = text(random.pick([500, 3000, 20_000]), random.chance(50));
    return random.pick([
      `INSERT INTO ${table} (id, n, note) SELECT id, 0, 'new' FROM generate_series(${low}, ${high}) id
        ON CONFLICT (id) DO UPDATE SET n = ${table}.n - 1`,
      `INSERT INTO ${table} (id, body) SELECT id, ${long} FROM generate_series(${low}, ${
        low + 2
      }) id
        ON CONFLICT DO NOTHING`,
      `COPY ${table} (id) FROM PROGRAM 'seq ${5000 + 300 * this.#serial++} ${
        4800 + 300 * this.#serial
      }'`,
      `UPDATE ${table} SET n = n + 1 WHERE ${rows}`,
      `UPDATE ${table} SET note = repeat(E'a,"\\n', ${random.below(60)}) WHERE ${rows}`,
      `UPDATE ${table} SET body = ${long} WHERE id BETWEEN ${low} AND ${low + 4}`,
      `UPDATE ${table} SET id = 2000 - id WHERE id = ${low}`,
      `DELETE FROM ${table} WHERE ${rows}`,
      `DELETE FROM ${table} WHERE id > 5000`,
      `SELECT FROM ${table} WHERE ${rows} FOR KEY SHARE`,
      `SELECT FROM ${table} WHERE ${rows} FOR ${random.pick(["SHARE", "UPDATE"])} SKIP LOCKED`,
    ]);
  }

  #chore() {
    const table = this.random.pick(TABLES);
    return this.random.pick([
      "CHECKPOINT",
      `VACUUM (TRUNCATE ${this.#open.size + this.#prepared.length === 0}) ${table}`,
      `VACUUM (FREEZE, TRUNCATE false) ${table}`,
      `SELECT count(*) FROM ${table}`,
    ]);
  }

  #ddl() {
    const { random } = this;
    const table = random.pick(TABLES);
    const heap = table === "part" ? random.pick(["part_low", "part_high"]) : table;
    const name = `c${this.#serial++}`;
    return random.pick([
      `VACUUM FULL ${table}`,
      `VACUUM FULL pg_class, pg_attribute`,
      `VACUUM ${table}`,
      `ALTER TABLE ${heap} SET TABLESPACE ${random.pick(["far", "pg_default"])}`,
      `ALTER TABLE ${table} ADD ${name} text DEFAULT '${name}'`,
      `ALTER TABLE ${table} ADD ${name} int DEFAULT 7, ADD ${name}_ text; ALTER TABLE ${table} DROP ${name}`,
      `ALTER TABLE ${table} ALTER n TYPE ${random.pick(["bigint", "numeric", "int"])}`,
      `ALTER TABLE ${table} DROP body, ADD body text`,
      `TRUNCATE ${heap}; COPY ${heap} (id) FROM PROGRAM 'seq ${
        heap === "part_low" ? 199 : "200 900"
      }' FREEZE`,
      `DROP TABLE spaced; CREATE TABLE spaced (${COLUMNS}); INSERT INTO spaced SELECT generate_series(1, 500)`,
    ]);
  }
}

/** Returns false if the statement met a lock or a taken key. */
async function attempt(session: Connection, statement: string) {
  try {
    await session.query(statement);
    return true;
  } catch (error) {
    if (error instanceof ServerError && /lock timeout|duplicate key/.test(error.message)) {
      return false;
    }
    throw error;
  }
}
