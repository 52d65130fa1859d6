// Random transactions, rewrites and vacuums on tables with long values.

import { range } from "../run/support.ts";
import type { Random } from "../support/random.ts";

export const TABLES = ["a", "b", "c"];
export const ROWS = 16;

export class Workload {
  /** By table, whether a prepared transaction has it. Nothing else may touch it meanwhile. */
  readonly #prepared = new Set<string>();

  constructor(readonly random: Random) {}

  fill(name: string) {
    return `INSERT INTO ${name} SELECT g, 0, ${this.#value("g")} FROM generate_series(1, ${ROWS}) g
      ON CONFLICT (id) DO UPDATE SET n = ${name}.n + 1;`;
  }

  next() {
    const { random } = this;
    const name = random.pick(TABLES);
    if (this.#prepared.has(name)) return random.chance(30) ? this.#resolve(name) : "";
    if (random.chance(20)) {
      return `${random.pick(["VACUUM", "VACUUM", "VACUUM FREEZE", "VACUUM FULL"])} ${name};`;
    }
    if (random.chance(3)) return "CHECKPOINT;";
    // PostgreSQL leaves deleted chunks out of the new index, and then cannot itself rewrite the table
    // while an older transaction keeps their rows.
    if (this.#prepared.size === 0 && random.chance(5)) return `REINDEX TABLE CONCURRENTLY ${name};`;
    const end = random.pick([
      "COMMIT",
      "COMMIT",
      "COMMIT",
      "ROLLBACK",
      `PREPARE TRANSACTION '${name}'`,
    ]);
    if (end.startsWith("PREPARE")) this.#prepared.add(name);
    return `BEGIN; ${this.#statements(name, 2)} ${end};`;
  }

  finish() {
    return [...this.#prepared].map((name) => this.#resolve(name)).join("");
  }

  #resolve(name: string) {
    this.#prepared.delete(name);
    return `${this.random.chance(75) ? "COMMIT" : "ROLLBACK"} PREPARED '${name}';`;
  }

  #statements(name: string, depth: number): string {
    const { random } = this;
    return range(0, random.below(4)).map(() => {
      const some = `WHERE id % 4 = ${random.below(4)}`;
      if (depth > 0 && random.chance(20)) {
        const undo = random.chance(50) ? "ROLLBACK TO s;" : "";
        return `SAVEPOINT s; ${this.#statements(name, depth - 1)} ${undo} RELEASE s;`;
      }
      if (random.chance(10)) {
        return random.pick([
          `CLUSTER ${name} USING ${name}_pkey;`,
          `ALTER TABLE ${name} ALTER n TYPE int USING n + 0;`,
          `ALTER TABLE ${name} ALTER body SET STORAGE ${random.pick(["EXTERNAL", "EXTENDED"])};`,
          `ALTER TABLE ${name} REPLICA IDENTITY ${random.pick(["FULL", "DEFAULT", "DEFAULT"])};`,
          `TRUNCATE ${name};`,
        ]);
      }
      return random.pick([
        `UPDATE ${name} SET n = n + 1 ${some};`,
        `UPDATE ${name} SET n = n + 1;`,
        `UPDATE ${name} SET body = ${this.#value("id")} ${some};`,
        `DELETE FROM ${name} ${some};`,
        this.fill(name),
      ]);
    }).join(" ");
  }

  /** There are few sizes, so that a value of the wrong generation would often fit. */
  #value(id: string) {
    const { random } = this;
    return `${random.pick(["big(100", "big(500", "squeezable(200"])}, '${
      random.below(1e9)
    }' || ${id})`;
  }
}
