// `--table`: patterns, which may have the names of the time of the mistake or today's.

import { WalsieveError } from "../../base/errors.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { NamedTable } from "../../catalog/shape.ts";
import { userRelations } from "../../catalog/tables.ts";
import { Choice } from "../../decode/choice.ts";

export class TableFilter {
  readonly #choice: Choice;

  /** @param patterns At least one. */
  constructor(patterns: readonly string[]) {
    this.#choice = new Choice({ tablePatterns: patterns });
  }

  /** Comes before any table is asked about. */
  bind(today: Mirror, database: number): void {
    this.#choice.bind(today, database);
  }

  /** @param names What one table has been called. */
  hasAny(names: readonly NamedTable[]): boolean {
    // Every name is asked, since the list remembers which of its entries have matched.
    return names.map((name) => this.#choice.named!.chooses(name)).includes(true);
  }

  /** Throws for a pattern that has matched no table so far, and matches none of today's. */
  requireMatches(today: Mirror, database: number): void {
    const list = this.#choice.named!;
    if (list.unmatched.length > 0) this.hasAny([...userRelations(today, database)]);
    const [entry] = list.unmatched;
    if (!entry) return;
    throw new WalsieveError("TABLE_UNKNOWN", `No table matches "${entry.text}"`, entry.spelling);
  }
}
