// Random DDL from several sessions, one statement at a time. A statement that the server refuses, or
// that would wait for a lock, is rolled back, and that is part of the test.

import { ServerError } from "../../src/pg/connection.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import type { Random } from "../support/random.ts";
import { look, type Probe, probe } from "./probes.ts";
import { openSession, type Session } from "./support.ts";

const ID = "id int DEFAULT nextval('public.ids')";

export const FIRST_OBJECTS = `
  CREATE SEQUENCE ids; CREATE SCHEMA s0; CREATE TYPE e0 AS ENUM ('a'); CREATE TYPE k0 AS (a int);
  CREATE TABLE t0 (${ID} PRIMARY KEY, e e0, k k0); CREATE TABLE s0.t1 (${ID}, note text);`;

/** `{new}` is a fresh name. The other words in braces stand for a random object of that kind. */
const STATEMENTS = [
  `CREATE TABLE {schema}.{new} (${ID} PRIMARY KEY, a {type}, b {builtin})`,
  `CREATE TABLE {schema}.{new} (a {type}, ${ID} NOT NULL, g int GENERATED ALWAYS AS (id) {stored})`,
  "ALTER TABLE {table} ADD {new} {type}",
  "ALTER TABLE {table} ADD {new} {type}[]",
  "ALTER TABLE {table} ADD {new} {builtin}",
  "ALTER TABLE {table} ADD {new} int NOT NULL DEFAULT {number}",
  "ALTER TABLE {table} ADD {new} text DEFAULT repeat('{new}', {number})",
  "ALTER TABLE {table} ADD {new} float8 DEFAULT random()",
  "ALTER TABLE {table} ADD {new} numeric(9, 2) DEFAULT 1.5",
  "ALTER TABLE {table} DROP {column}",
  "ALTER TABLE {table} RENAME {column} TO {new}",
  "ALTER TABLE {table} ALTER {column} TYPE text",
  "ALTER TABLE {table} ALTER {column} SET STATISTICS 5, ALTER {column} SET (n_distinct = 3)",
  "GRANT SELECT ({column}) ON {table} TO pg_monitor",
  "ALTER TABLE {table} ALTER id SET NOT NULL",
  "ALTER TABLE {table} RENAME TO {new}",
  "ALTER TABLE {table} SET SCHEMA {schema}",
  "ALTER TABLE {table} REPLICA IDENTITY {identity}",
  "ALTER TABLE {table} ADD {new} int NOT NULL DEFAULT 0, ADD PRIMARY KEY ({new}, id) {deferrable}",
  "CREATE UNIQUE INDEX {new} ON {table} (id) INCLUDE (id); " +
  "ALTER TABLE {table} ALTER id SET NOT NULL, REPLICA IDENTITY USING INDEX {new}",
  "ALTER TABLE {table} DROP CONSTRAINT {key}",
  "CREATE TABLE {new} (LIKE {anyTable} INCLUDING GENERATED) PARTITION BY LIST (id); " +
  "ALTER TABLE {new} ATTACH PARTITION {anyTable} DEFAULT",
  "ALTER TABLE {parent} DETACH PARTITION {child}",
  "ALTER TABLE {parent} RENAME TO {new}",
  "ALTER TABLE {parent} ADD {new} int DEFAULT {number}",
  "TRUNCATE {table}",
  "DROP TABLE {table}",
  "VACUUM FULL {table}",
  "ANALYZE {table}",
  "CREATE SCHEMA {new}",
  "ALTER SCHEMA {ownSchema} RENAME TO {new}",
  "CREATE TYPE {schema}.{new} AS ENUM ('a', 'b')",
  "ALTER TYPE {enum} ADD VALUE '{new}'",
  "ALTER TYPE {enum} ADD VALUE '{new}'; ALTER TYPE {enum} RENAME VALUE '{new}' TO 'was {new}'",
  "CREATE TYPE {schema}.{new} AS (a {type}, b {builtin})",
  "ALTER TYPE {composite} ADD ATTRIBUTE {new} {builtin}",
  "ALTER TYPE {composite} DROP ATTRIBUTE a",
  "CREATE DOMAIN {schema}.{new} AS {type}",
  "CREATE TYPE {schema}.{new} AS RANGE (subtype = {enum})",
  "ALTER TYPE {type} RENAME TO {new}",
  "ALTER TYPE {type} SET SCHEMA {schema}",
  "VACUUM FULL {catalog}",
  "VACUUM (FREEZE) {catalog}",
  "CHECKPOINT",
];

const CHOICES: Record<string, string[]> = {
  builtin: ["bool", "int2", "int8", "varchar(9)", "uuid", "box[]", "name", "int4multirange"],
  identity: ["FULL", "NOTHING", "DEFAULT"],
  deferrable: ["", "", "DEFERRABLE"],
  number: ["1", "70", "900"],
  catalog: ["class", "attribute", "type", "namespace", "enum", "index", "inherits", "range", "proc"]
    .map((name) => `pg_${name}`),
};

const tables = (test: string) => `SELECT oid::regclass FROM pg_class WHERE oid > 16383 AND ${test}`;
const types = (test: string) => `SELECT oid::regtype FROM pg_type WHERE oid > 16383 AND ${test}`;
const COMPOSITE = "typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c')";

/** In the order in which they are filled in. */
const QUERIES: Record<string, string> = {
  table: tables("relkind = 'r'"),
  anyTable: tables("relkind IN ('r', 'p') AND NOT relispartition"),
  parent: tables("relkind = 'p'"),
  child: "SELECT inhrelid::regclass FROM pg_inherits WHERE inhparent = '{parent}'::regclass",
  column: `SELECT attname FROM pg_attribute
    WHERE attrelid = '{table}'::regclass AND attnum > 0 AND attname <> 'id' AND NOT attisdropped`,
  key: "SELECT conname FROM pg_constraint WHERE conrelid = '{table}'::regclass AND contype = 'p'",
  type: types(`(typtype IN ('e', 'd', 'r', 'm') OR ${COMPOSITE})`),
  enum: types("typtype = 'e'"),
  composite: types(COMPOSITE),
  schema: "SELECT nspname FROM pg_namespace WHERE nspname ~ '^(public|[sn]\\d+)$'",
  ownSchema: "SELECT nspname FROM pg_namespace WHERE nspname ~ '^[sn]\\d+$'",
};

interface Actor {
  readonly session: Session;
  readonly isProbed: boolean;
  /** 0 outside a transaction, and 1 more for each savepoint. */
  depth: number;
}

export class RandomDdl implements AsyncDisposable {
  readonly probes: Probe[] = [];
  #actors: Actor[] = [];
  readonly #prepared: { name: string; isProbed: boolean }[] = [];
  #count = 0;
  /** Statements that match this are left out. */
  excluded: RegExp | undefined;

  constructor(readonly cluster: Cluster, readonly random: Random) {}

  /** The first database is probed. The other only gets DDL. */
  async connect(probed: string, other: string) {
    await this[Symbol.asyncDispose]();
    for (const database of [probed, probed, probed, other]) {
      const session = await openSession(this.cluster, database);
      await session.sql("SET lock_timeout = 2");
      this.#actors.push({ session, isProbed: database === probed, depth: 0 });
    }
  }

  async run(steps: number) {
    for (let step = 0; step < steps; step++) {
      const actor = this.random.pick(this.#actors);
      if (this.random.chance(30)) await this.#steer(actor);
      else await this.#attempt(actor, () => this.#change(actor));
      if (actor.isProbed) await this.#attempt(actor, () => this.#probe(actor));
    }
  }

  async [Symbol.asyncDispose]() {
    for (const { session } of this.#actors.splice(0)) await session[Symbol.asyncDispose]();
  }

  async #steer(actor: Actor) {
    const { session, isProbed } = actor;
    const name = `p${this.#count++}`;
    const waiting = this.#prepared.findIndex((prepared) => prepared.isProbed === isProbed);
    const outcome = this.random.pick(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]);
    if (actor.depth === 0 && waiting >= 0) {
      await session.sql(`${outcome} PREPARED '${this.#prepared.splice(waiting, 1)[0].name}'`);
    } else if (actor.depth === 0 || this.random.chance(30)) {
      await session.sql(actor.depth++ === 0 ? "BEGIN" : "SAVEPOINT s");
    } else if (actor.depth > 1 && this.random.chance(60)) {
      await session.sql(this.random.pick(["RELEASE s", "ROLLBACK TO s; RELEASE s"]));
      actor.depth--;
    } else {
      const prepares = this.random.chance(25);
      await session.sql(prepares ? `PREPARE TRANSACTION '${name}'` : outcome);
      if (prepares) this.#prepared.push({ name, isProbed });
      actor.depth = 0;
    }
  }

  /** Some statements go without a savepoint of their own, so that top transactions write too. */
  async #attempt(actor: Actor, work: () => Promise<unknown>) {
    const isGuarded = actor.depth > 0 && this.random.chance(70);
    if (isGuarded) await actor.session.sql("SAVEPOINT guard");
    try {
      await work();
      if (isGuarded) await actor.session.sql("RELEASE guard");
    } catch (error) {
      if (!(error instanceof ServerError) || error.sqlState === "42601") throw error;
      await actor.session.sql(isGuarded ? "ROLLBACK TO guard; RELEASE guard" : "ROLLBACK");
      if (!isGuarded) actor.depth = 0;
    }
  }

  async #change(actor: Actor) {
    const statement = await this.#fill(actor, this.random.pick(STATEMENTS));
    if (statement && !this.excluded?.test(statement)) await actor.session.sql(statement);
  }

  async #probe(actor: Actor) {
    const table = await this.#fill(actor, "{table}");
    if (table) this.probes.push(await probe(actor.session, table, actor.depth > 0));
  }

  /** Returns undefined if there is no object of some kind. */
  async #fill({ session, depth }: Actor, template: string) {
    const values: Record<string, string> = {
      new: `n${this.#count++}`,
      stored: this.cluster.major >= 18 && this.random.chance(50) ? "VIRTUAL" : "STORED",
    };
    const fill = (text: string) => text.replace(/\{(\w+)\}/g, (_, kind) => values[kind]);
    for (const kind in CHOICES) values[kind] = this.random.pick(CHOICES[kind]);
    for (const kind in QUERIES) {
      if (!template.includes(`{${kind}}`)) continue;
      const query = `SELECT string_agg(x::text, ' ' ORDER BY x) FROM (${
        fill(QUERIES[kind])
      }) q (x)`;
      values[kind] = this.random.pick((await look(session, query, depth > 0)).split(" "));
      if (!values[kind]) return undefined;
    }
    return fill(template);
  }
}
