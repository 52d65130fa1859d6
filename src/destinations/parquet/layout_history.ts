// Tells whether a table's rows can still be read together after a transaction with DDL.

import { remember } from "../../base/remember.ts";
import { Action } from "../../decode/entry.ts";
import type { Layout } from "./layout.ts";
import type { Cause } from "./reloads.ts";

/** The layouts of a table's rows since its last truncate. */
interface History {
  readonly all: Set<Layout>;
  /** Those in which an update or a delete may have named a row by its key. */
  readonly keyed: Set<Layout>;
  /** Whether the rows from before the transaction are still there. */
  hasOldRows: boolean;
}

/** For one transaction. */
export class LayoutHistory {
  /** By OID. */
  readonly #tables = new Map<number, History>();

  has(oid: number): boolean {
    return this.#tables.has(oid);
  }

  note(oid: number, layout: Layout, action: number): void {
    const history = this.#of(oid);
    if (action === Action.truncate || action === Action.rewrite) {
      history.all.clear();
      history.keyed.clear();
      history.hasOldRows = false;
      return;
    }
    history.all.add(layout);
    if (action !== Action.insert) history.keyed.add(layout);
  }

  /** Why the table's rows cannot be read with its final layout, if that is so. */
  conflict(oid: number, before: Layout | undefined, final: Layout): Cause | undefined {
    const { all, keyed, hasOldRows } = this.#of(oid);
    const old = before && hasOldRows ? [before] : [];
    if ([...old, ...keyed].some((layout) => keyOf(layout) !== keyOf(final))) return "new key";
    return [...old, ...all].every((layout) => hasSameTypes(layout, final)) ? undefined : "new type";
  }

  #of(oid: number): History {
    return remember(this.#tables, oid, () => ({
      all: new Set(),
      keyed: new Set(),
      hasOldRows: true,
    }));
  }
}

function keyOf({ keyFields }: Layout): string {
  return keyFields.map(({ index }) => index).join();
}

/** A decimal may have become wider. */
function hasSameTypes(earlier: Layout, final: Layout): boolean {
  const types = new Map(final.fields.map(({ index, value }) => [index, value.type]));
  return earlier.fields.every(({ index, value: { type } }) => {
    const { kind, scale } = types.get(index) ?? type;
    return kind === type.kind && scale === type.scale;
  });
}
