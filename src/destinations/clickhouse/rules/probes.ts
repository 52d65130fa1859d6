// Asks ClickHouse whether it takes a rule's expression, before a real table depends on the answer.

import type { Database } from "../database.ts";
import { OWN_PREFIX } from "../names.ts";
import { quoteName, quoteText } from "../quote.ts";
import { isRefusal } from "../refusals.ts";

const PROBE_TABLE = `${OWN_PREFIX}_new_probe`;

export interface Probe {
  readonly clause: "PARTITION BY" | "TTL";
  readonly sql: string;
  /** The columns that it uses. */
  readonly columns: readonly [name: string, type: string][];
}

export class Probes {
  /** By the JSON of each probe that has been run, ClickHouse's reason if it has refused it. */
  readonly #refusals = new Map<string, string | undefined>();
  readonly #waiting = new Map<string, Probe>();

  /** One that has not been run yet passes for now, and waits for {@link run}. */
  refusalOf(probe: Probe): string | undefined {
    const key = JSON.stringify(probe);
    if (!this.#refusals.has(key)) this.#waiting.set(key, probe);
    return this.#refusals.get(key);
  }

  /** Returns whether any was refused. What was planned with it must then be planned again. */
  async run(database: Database): Promise<boolean> {
    if (this.#waiting.size === 0) return false;
    const table = database.sql.table(PROBE_TABLE);
    const drop = `DROP TABLE IF EXISTS ${table} SYNC`;
    const isAnyRefused = await this.#ask(async ({ clause, sql, columns }) => {
      const definitions = columns.map(([name, type]) => `${quoteName(name)} ${type}`);
      await database.command(drop);
      await database.command(
        `CREATE TABLE IF NOT EXISTS ${table} (${definitions.join(", ")}) ENGINE = MergeTree ` +
          `ORDER BY tuple() ${clause} ${sql} SETTINGS allow_nullable_key = 1`,
      );
    });
    await database.command(drop);
    return isAnyRefused;
  }

  /** As {@link run}, but it makes no table. So it finds wrong names and types, and not `rand()`. */
  rehearse(database: Database): Promise<boolean> {
    return this.#ask(({ sql, columns }) => {
      const values = columns.map(([name, type]) =>
        `materialize(defaultValueOfTypeName(${quoteText(type)})) AS ${quoteName(name)}`
      );
      return database.query(`DESCRIBE (SELECT ${sql} FROM (SELECT ${values.join(", ")}))`);
    });
  }

  async #ask(attempt: (probe: Probe) => Promise<unknown>): Promise<boolean> {
    let isAnyRefused = false;
    for (const [key, probe] of this.#waiting) {
      try {
        await attempt(probe);
        this.#refusals.set(key, undefined);
      } catch (error) {
        if (!isRefusal(error)) throw error;
        this.#refusals.set(key, error.message);
        isAnyRefused = true;
      }
      this.#waiting.delete(key);
    }
    return isAnyRefused;
  }
}
