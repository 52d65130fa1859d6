// Asks ClickHouse whether it takes a rule's expression, before a real table depends on the answer.

import type { Database } from "../database.ts";
import { OWN_PREFIX } from "../names.ts";
import { isRefusal } from "../refusals.ts";

const PROBE_TABLE = `${OWN_PREFIX}_new_probe`;

/** A probe is what follows the name in a CREATE TABLE. */
export class Probes {
  /** ClickHouse's reason for each that it has refused, and undefined for each that it has taken. */
  readonly #refusals = new Map<string, string | undefined>();
  readonly #waiting = new Set<string>();

  /** One that has not been run yet passes for now, and waits for {@link run}. */
  refusalOf(probe: string): string | undefined {
    if (!this.#refusals.has(probe)) this.#waiting.add(probe);
    return this.#refusals.get(probe);
  }

  /** Returns whether any was refused. What was planned with it must then be planned again. */
  async run(database: Database): Promise<boolean> {
    const table = database.sql.table(PROBE_TABLE);
    const drop = `DROP TABLE IF EXISTS ${table} SYNC`;
    let isAnyRefused = false;
    for (const probe of this.#waiting) {
      await database.command(drop);
      try {
        await database.command(`CREATE TABLE IF NOT EXISTS ${table} ${probe}`);
        this.#refusals.set(probe, undefined);
      } catch (error) {
        if (!isRefusal(error)) throw error;
        this.#refusals.set(probe, error.message);
        isAnyRefused = true;
      }
      this.#waiting.delete(probe);
      if (this.#waiting.size === 0) await database.command(drop);
    }
    return isAnyRefused;
  }
}
