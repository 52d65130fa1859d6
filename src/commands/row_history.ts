// `walsieve changes --key`: narrows an output to the changes of one row of one table.

import { usageError, type WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { NamedTable } from "../catalog/shape.ts";
import { loggedTable, userRelations } from "../catalog/tables.ts";
import { labelOf } from "../decode/row_text.ts";
import type { TableList } from "../decode/table_list.ts";
import type { Output } from "../destinations/plugin.ts";
import { Key, type KeyPart } from "../recover/history/key.ts";
import { KeyFilter } from "../recover/history/key_filter.ts";
import type { Destination } from "../run/destination.ts";
import type { Run } from "../run/stage.ts";

/** The output must have been made with `oldRows`, so that a key can be of any columns. */
export function narrowToRow(output: Output, parts: readonly KeyPart[]): Output {
  const { selection } = output;
  const { named } = selection;
  if (!named) throw usageError("--key needs the row's table", "Pass --table with its name");
  if (named.entries.length > 1 || named.hasWildcards) throw severalTables(named.entries);
  const key = new Key(parts);
  const requireOneTable = oneTableCheck(named);
  const survey = (catalog: Mirror, database: number | undefined): void => {
    for (const relation of database === undefined ? [] : userRelations(catalog, database)) {
      if (relation.kind === "v" || !selection.selects(relation)) continue;
      requireOneTable(relation);
      const shape = loggedTable(catalog, database!, relation.oid);
      if (shape) key.note(shape);
    }
  };
  const narrow = (run: Run, destination: Destination): Destination => {
    const filter = new KeyFilter(key);
    return {
      get delivered() {
        return destination.delivered;
      },
      // It is neither started nor paced, as a second thread for printing would have nothing to do.
      write(event) {
        if (event.kind !== "rows") return undefined;
        if (event.isFirst) event.tables.forEach(({ shape }) => requireOneTable(shape));
        const kept = filter.filter(event);
        return kept && destination.write(kept);
      },
      prepare(checkpoint) {
        survey(run.mirror, run.classifier.followed);
        key.requireFit();
        return destination.prepare(checkpoint);
      },
      hasDelivered: (lsn) => destination.hasDelivered(lsn),
      close: () => destination.close(),
    };
  };
  return {
    selection,
    open(run, changes) {
      survey(run.mirror, run.mirror.database);
      const attach = (destination: Destination): ReturnType<typeof changes.attach> =>
        changes.attach(narrow(run, destination));
      return output.open(run, { ...changes, attach });
    },
  };
}

/**
 * Makes a check that throws at the second table that the list names. A partition counts as the table
 * above it that is named, and a table that is dropped and made again as the same one.
 */
function oneTableCheck(list: TableList): (table: NamedTable) => void {
  const passed = new WeakSet<NamedTable>();
  let first: NamedTable | undefined;
  return (table) => {
    if (passed.has(table)) return;
    const { database, encoding, ancestors, inheritsFrom = [] } = table;
    const named = [table, ...ancestors, ...inheritsFrom]
      .map(({ oid, schema, name }) => ({ database, oid, schema, name, encoding, ancestors: [] }))
      .findLast((each) => list.entriesNaming(each).length > 0);
    if (named && first && named.oid !== first.oid && labelOf(named) !== labelOf(first)) {
      throw severalTables([labelOf(first), labelOf(named)]);
    }
    first ??= named;
    passed.add(table);
  };
}

function severalTables(names: readonly string[]): WalsieveError {
  return usageError(
    `--key is for one table, but the choice is ${names.join(", ")}`,
    "Name exactly one, as in --table public.customer",
  );
}
