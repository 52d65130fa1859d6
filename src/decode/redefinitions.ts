// For a format that prints schema changes. It may run on the second thread, which gets only batches,
// so the shapes that a commit replaces go with that commit's first batch.

import type { TableShape } from "../catalog/shape.ts";
import type { Definitions } from "../classify/definitions.ts";
import { type Redefinition, StoredBatch } from "./change_batch.ts";
import type { DecodedEvent } from "./events.ts";

/** Sets `redefined`, to the tables that `selects` chooses before or after the commit. */
export function* withRedefinitions(
  events: Iterable<DecodedEvent>,
  selects: (table: TableShape) => boolean,
): Generator<DecodedEvent> {
  for (const event of events) {
    if (event.kind === "rows" && event.isFirst && event.commit?.definitions) {
      const redefined = redefinitionsIn(event.commit.definitions)
        .filter(({ before, after }) => (before && selects(before)) || (after && selects(after)));
      yield new StoredBatch({ ...event, redefined }, true, event.isLast, event.block);
    } else yield event;
  }
}

function redefinitionsIn({ before, tables }: Definitions): Redefinition[] {
  return [...new Set([...before.keys(), ...tables.keys()])].sort((a, b) => a - b)
    .map((oid) => ({ before: before.get(oid), after: tables.get(oid)?.shape }))
    .filter(({ before, after }) => before !== after);
}
