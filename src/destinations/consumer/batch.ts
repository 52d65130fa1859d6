// What `follow` gives to the user's code.

import type { Change, Transaction } from "../../decode/change_batch.ts";
import type { ChangeEvent } from "../../decode/events.ts";
import { type ReadValue, textValue } from "../../decode/row_values.ts";
import { typedValues } from "../../decode/typed_values.ts";
import type { TypedOptions, TypedValue } from "../../values/typed/javascript.ts";

/**
 * A change, with the transaction that made it.
 *
 * @example Say where a change comes from
 * ```ts
 * import type { LiveChange } from "@walsieve/walsieve";
 *
 * const originOf = (change: LiveChange) => change.isLoaded ? "a load" : change.transaction.xid;
 * ```
 */
export type LiveChange<Value = string> = Change<Value> & {
  readonly transaction: Transaction;
  /** Whether it comes from a load: a row that a table already had, or the truncate before those. */
  readonly isLoaded: boolean;
};

/**
 * The changes that have come since the last batch, in commit order, with values as PostgreSQL's text.
 *
 * @example Add up a column, with its values as numbers
 * ```ts
 * import type { LiveBatch } from "@walsieve/walsieve";
 *
 * function total(batch: LiveBatch): bigint {
 *   let sum = 0n;
 *   for (const change of batch.typed()) {
 *     if (change.action === "insert") sum += change.row.get("cents") as bigint;
 *   }
 *   return sum;
 * }
 * ```
 */
export interface LiveBatch extends Iterable<LiveChange> {
  /** The same as events, among which are schema changes and the start and end of each load. */
  readonly events: readonly ChangeEvent[];
  /** An empty batch asks for an acknowledgement. One comes only while something lacks it. */
  readonly isEmpty: boolean;
  /** Whether a transaction or a load that is too large for one batch goes on in the next. */
  readonly isPartial: boolean;
  /** The same changes with typed values. */
  typed(options?: TypedOptions): Iterable<LiveChange<TypedValue>>;
  /**
   * Acknowledges this batch and all before it. Once it resolves, the transactions that have ended in
   * them never come again. Call it before the loop ends.
   */
  ack(): Promise<void>;
}

/** Each caches a reader for every column. */
const readTyped = typedValues({});
const readTypedJson = typedValues({ parseJson: true });

export function liveBatch(
  events: readonly ChangeEvent[],
  isPartial: boolean,
  ack: () => Promise<void>,
): LiveBatch {
  return {
    events,
    isEmpty: events.length === 0,
    isPartial,
    [Symbol.iterator]: () => changesIn(events, textValue),
    typed: (options) => ({
      [Symbol.iterator]: () => changesIn(events, options?.parseJson ? readTypedJson : readTyped),
    }),
    ack,
  };
}

function* changesIn<Value>(
  events: readonly ChangeEvent[],
  readValue: ReadValue<Value>,
): Generator<LiveChange<Value>> {
  for (const event of events) {
    if (!("block" in event)) continue;
    const origin = { transaction: event.transaction, isLoaded: event.kind === "loaded" };
    for (const change of event.changes(readValue)) yield Object.assign(change, origin);
  }
}
