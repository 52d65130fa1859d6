// Seeded random DML and DDL on a few tables, whose names are reused.

import type { Random } from "../support/random.ts";

/** Each has `id`, `n` and `body`, which may be long. `c` columns come and go. */
export const SET_UP = `
  CREATE FUNCTION long(seed int) RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(md5(seed || '.' || g), '') FROM generate_series(1, 90) g $$;
  CREATE SEQUENCE ids;
  CREATE TABLE template (id int NOT NULL, n int, body text);
  ALTER TABLE template ALTER body SET STORAGE EXTERNAL;`;

const NAMES = ["a", "b", "c", "d", "e"];
/** Each type, with an expression that gives it a value from `n`. */
const TYPES = Object.entries({
  "int": "n",
  "text": "'v' || n",
  "numeric(8,2)": "n / 4.0",
  "date": "date '2020-01-01' + n",
  "bool": "n % 2 = 0",
  "int[]": "ARRAY[n]",
});

interface Table {
  hasKey: boolean;
  /** For a partitioned table, the name of the partition for each remainder that has one. */
  partitions?: Map<number, string>;
  /** By name, an expression for a value of each further column. */
  columns: Map<string, string>;
}

export class Workload {
  /** By name. */
  readonly tables = new Map<string, Table>();
  /** How often each kind of statement has been made. */
  readonly counts = new Map<string, number>();
  #serial = 0;

  constructor(private readonly random: Random) {}

  /** Makes one table of each kind, with rows. */
  start() {
    const kinds = ["keyed", "keyless", "partitioned", "full"];
    return kinds.map((kind, index) => this.#create(NAMES[index], kind)).join("\n");
  }

  transaction(ddlPercent: number) {
    const { random } = this;
    const statements = Array.from({ length: 1 + random.below(4) }, () => {
      const name = random.pick(NAMES);
      const table = this.tables.get(name);
      if (!table) {
        return this.#create(name, random.pick(["keyed", "keyless", "partitioned", "full"]));
      }
      const choices = random.chance(ddlPercent) ? this.#ddl(name, table) : this.#dml(name, table);
      const [kind, make] = random.pick(Object.entries(choices).filter(([, each]) => each));
      this.counts.set(kind, (this.counts.get(kind) ?? 0) + 1);
      return (make as () => string)();
    });
    return `BEGIN; ${statements.join(";\n")}; COMMIT;`;
  }

  #create(name: string, kind: string) {
    const table: Table = { hasKey: kind !== "keyless", columns: new Map() };
    const key = table.hasKey ? `, CONSTRAINT key${this.#serial++} PRIMARY KEY (id)` : "";
    const statements = [`CREATE TABLE ${name} (LIKE template INCLUDING STORAGE${key})`];
    if (kind === "full") statements.push(`ALTER TABLE ${name} REPLICA IDENTITY FULL`);
    if (kind === "partitioned") {
      statements[0] += " PARTITION BY HASH (id)";
      table.partitions = new Map();
      for (const remainder of [0, 1]) statements.push(this.#addPartition(name, table, remainder));
    }
    this.tables.set(name, table);
    return [...statements, this.#insert(name, table), ""].join(";\n");
  }

  #addPartition(name: string, { partitions }: Table, remainder: number) {
    const partition = `part${this.#serial++}`;
    partitions!.set(remainder, partition);
    return `CREATE TABLE ${partition} PARTITION OF ${name} ${boundsOf(remainder)}`;
  }

  /** A table with no key gets each row twice. */
  #insert(name: string, { hasKey, columns }: Table) {
    const values = ["id", "n", "CASE n % 3 WHEN 0 THEN long(id) WHEN 1 THEN 's' || id END"];
    return `INSERT INTO ${name} SELECT ${[...values, ...columns.values()]}
      FROM (SELECT nextval('ids')::int AS id, g AS n FROM generate_series(1, 6) g) s,
        generate_series(1, ${hasKey ? 1 : 2}) copy`;
  }

  #dml(name: string, table: Table) {
    const { random } = this;
    const some = `id % 4 = ${random.below(4)}`;
    // An update that leaves a long value alone has a table with no key loaded again.
    const short = table.hasKey || random.chance(15) ? "" : "AND coalesce(length(body), 0) < 99";
    const update = (set: string) => () => `UPDATE ${name} SET ${set} WHERE ${some} ${short}`;
    return {
      insert: () => this.#insert(name, table),
      update: update("n = n + 1"),
      "update of the key": update("id = nextval('ids')"),
      "update of a long value": update(`body = long(id + ${random.below(99)})`),
      "update to NULL": update("body = NULL"),
      delete: () => `DELETE FROM ${name} WHERE ${some} AND n % 2 = 0`,
      "delete of one": !table.partitions &&
        (() => `DELETE FROM ${name} WHERE ctid = (SELECT max(ctid) FROM ${name})`),
      "delete and insert": table.hasKey &&
        (() =>
          `WITH gone AS (DELETE FROM ${name} WHERE ${some} RETURNING id)
         INSERT INTO ${name} (id, n) SELECT id, 7 FROM gone`),
    };
  }

  #ddl(name: string, table: Table) {
    const { random, tables } = this;
    const { columns, partitions } = table;
    const alter = `ALTER TABLE ${name}`;
    const [type, value] = random.pick(TYPES);
    const column = random.pick([...columns.keys()]);
    const fresh = ["c1", "c2", "c3"].find((each) => !columns.has(each));
    const free = NAMES.find((each) => !tables.has(each));
    const remainder = random.below(2);
    const partition = partitions?.get(remainder);
    const add = (clause: string) => () => {
      columns.set(fresh!, value);
      return `${alter} ADD ${fresh} ${type} ${clause}`;
    };
    return {
      truncate: () => `TRUNCATE ${name}; ${this.#insert(name, table)}`,
      "add column": fresh && add(""),
      "add column with default": fresh && add(`DEFAULT (${value.replace(/\bn\b/, "5")})`),
      "drop column": column && (() => (columns.delete(column), `${alter} DROP ${column}`)),
      "rename column": column && fresh && (() => {
        const renamed = [...columns].map(([key, each]) => [key === column ? fresh : key, each]);
        table.columns = new Map(renamed as [string, string][]);
        return `${alter} RENAME ${column} TO ${fresh}`;
      }),
      "change type": column && (() => {
        columns.set(column, value);
        return `${alter} ALTER ${column} DROP DEFAULT, ALTER ${column} TYPE ${type} USING ${value}`;
      }),
      "rename table": free && (() => {
        tables.delete(name);
        tables.set(free, table);
        return `${alter} RENAME TO ${free}`;
      }),
      drop: () => (tables.delete(name), `DROP TABLE ${name}`),
      "add key": !table.hasKey && (() => {
        table.hasKey = true;
        return `DELETE FROM ${name} x USING ${name} y WHERE x.id = y.id AND x.ctid < y.ctid;
          ${alter} ADD CONSTRAINT key${this.#serial++} PRIMARY KEY (id)`;
      }),
      "drop partition": partition &&
        (() => `DROP TABLE ${partition}; ${this.#addPartition(name, table, remainder)}`),
      "detach partition": partition && free && (() => {
        tables.set(free, { hasKey: true, columns: new Map(columns) });
        return `${alter} DETACH PARTITION ${partition}; ALTER TABLE ${partition} RENAME TO ${free};
          ${this.#addPartition(name, table, remainder)}`;
      }),
      "detach and attach": partition &&
        (() =>
          `${alter} DETACH PARTITION ${partition}; UPDATE ${partition} SET n = n + 1;
         ${alter} ATTACH PARTITION ${partition} ${boundsOf(remainder)}`),
    };
  }
}

function boundsOf(remainder: number) {
  return `FOR VALUES WITH (MODULUS 2, REMAINDER ${remainder})`;
}
