// `--table`: names and patterns, which may be those of the time of the mistake or today's.

import { WalsieveError } from "../../base/errors.ts";
import type { NamedTable } from "../../catalog/shape.ts";
import { splitList, TableList } from "../../decode/table_list.ts";

export class TableFilter {
  readonly #lists: readonly TableList[];

  /** Each text has `table` or `schema.table` between commas. With a schema, `*` is any name. */
  constructor(texts: readonly string[]) {
    this.#lists = texts.flatMap((text) => {
      const entries = splitList(text);
      return (entries.length > 0 ? entries : [text]).map((entry) =>
        /[*\\]/.test(entry)
          ? TableList.ofPatterns("--table", entry, true)
          : TableList.ofNames([entry])
      );
    });
  }

  /** @param names What one table has been called. */
  hasAny(names: readonly NamedTable[]): boolean {
    // Every list is asked, since each remembers whether it has matched.
    return names.flatMap((name) => this.#lists.filter((list) => list.has(name))).length > 0;
  }

  /** Throws for an entry that has matched no table so far, and matches none of these. */
  requireMatches(tables: Iterable<NamedTable>): void {
    const unmatched = (): TableList | undefined =>
      this.#lists.find((list) => list.unmatched.length > 0);
    if (unmatched()) this.hasAny([...tables]);
    const list = unmatched();
    if (!list) return;
    throw new WalsieveError(
      "TABLE_UNKNOWN",
      `No table matches "${list.unmatched[0]}"`,
      "Write table, schema.table or schema.* as the catalog spells it, with no quotes",
    );
  }
}
