// The JSON in the journal's rows. Anyone who may write to the database can change it.

import { WalsieveError } from "../../base/errors.ts";
import { checked, INTEGER, v } from "../../base/json.ts";
import { STEP } from "./steps.ts";
import { TARGET, type Target } from "./target.ts";

export const VERSIONED = v.object({ format: INTEGER });

export const HEAD = v.object({
  ...VERSIONED.entries,
  /** The source's system identifier and database. */
  owner: v.string(),
  /** The slot of the stream that wrote this, if it has one. */
  slot: v.optional(v.pipe(v.string(), v.regex(/^[a-z0-9_]{1,63}$/))),
  cluster: v.optional(v.string()),
  position: v.pipe(v.string(), v.regex(/^\d{1,39}$/)),
  steps: v.array(STEP),
});

export type Head = v.InferOutput<typeof HEAD>;

/** A retired table is known only by its name, since its source may come back and need another. */
export function keyOfTarget({ oid, name, isRetired }: Target): string {
  return isRetired ? `retired ${name}` : keyOfSource(oid);
}

export function keyOfSource(root: number): string {
  return `table ${root}`;
}

/** The schema of the entry with this key. Null stands for a target that has been removed. */
export function targetEntry(key: string): v.GenericSchema<Target | null> {
  return v.nullable(v.pipe(
    TARGET,
    v.check((target) => keyOfTarget(target) === key, "Expected the table that its key names"),
    v.check(({ columns, key }) => {
      const ids = new Set(columns.map(({ id }) => id));
      return ids.size === columns.length && !ids.has(0) && key.every((id) => ids.has(id));
    }, "Expected distinct columns that include the key"),
  ));
}

/** Reads an entry, which is null if it is absent. `table` is for the message. */
export function readEntry<Value>(
  entries: ReadonlyMap<string, string>,
  key: string,
  schema: v.GenericSchema<Value>,
  table: string,
): Value {
  try {
    return checked(schema, JSON.parse(entries.get(key) ?? "null"));
  } catch (error) {
    throw new WalsieveError(
      "CLICKHOUSE_STATE",
      `Entry "${key}" of ${table} is damaged: ${(error as Error).message}`,
      "Put the entry right. Or run `walsieve drop`, and then a new stream to another database with --initial-load",
    );
  }
}
