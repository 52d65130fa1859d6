// The JSON in the journal's rows. Anyone who may write to the database can change it.

import {
  FLAG,
  INTEGER,
  listOf,
  objectOf,
  optional,
  parseJson,
  recordOf,
  type Shape,
  shapeOf,
  TEXT,
  UINT32,
  UINT64_TEXT,
} from "../../base/json_shape.ts";
import { WalsieveError } from "../../base/errors.ts";
import { STEP, type Step } from "./steps.ts";
import type { Target } from "./target.ts";
import { COLUMN_TYPE } from "./types.ts";
import { v } from "../../base/json.ts";

export interface Head {
  readonly format: number;
  /** The source's system identifier and database. */
  readonly owner: string;
  readonly cluster?: string;
  readonly position: string;
  readonly steps: readonly Step[];
}

export const VERSIONED: Shape = objectOf({ format: INTEGER });

export const HEAD: Shape = objectOf({
  owner: TEXT,
  cluster: optional(TEXT),
  position: shapeOf("a position", (value) => typeof value === "string" && /^\d{1,39}$/.test(value)),
  steps: listOf(STEP),
});

const TARGET_MEMBERS = objectOf({
  oid: UINT32,
  name: TEXT,
  columns: listOf(objectOf({
    id: UINT32,
    name: TEXT,
    flagName: optional(TEXT),
    type: shapeOf("a type", (value) => v.is(COLUMN_TYPE, value)),
    isNullable: FLAG,
    isText: optional(FLAG),
    form: TEXT,
    labels: optional(recordOf(TEXT)),
  })),
  key: listOf(UINT32),
  isLog: FLAG,
  isPartitioned: FLAG,
  sources: recordOf(
    objectOf({ ids: listOf(UINT32), shapeLsn: optional(UINT64_TEXT), lacksRows: optional(FLAG) }),
  ),
  shapeLsn: optional(UINT64_TEXT),
  isRetired: optional(FLAG),
  isReplaceable: optional(FLAG),
});

const CONSISTENT = shapeOf("a table with distinct columns that include its key", (value) => {
  const { columns, key } = value as Target;
  const ids = new Set(columns.map(({ id }) => id));
  return ids.size === columns.length && !ids.has(0) && key.every((id) => ids.has(id));
});

/** Null stands for one that is removed. */
export const TARGET: Shape = (value) =>
  value === null ? undefined : TARGET_MEMBERS(value) ?? CONSISTENT(value);

/** How many of the head's steps have run. */
export function doneOf({ steps }: Head): Shape {
  return shapeOf(
    `a count up to ${steps.length}`,
    (value) => !UINT32(value) && value as number <= steps.length,
  );
}

/** `table` is for the message. */
export function readEntry<Value>(
  entries: ReadonlyMap<string, string>,
  key: string,
  shape: Shape,
  table: string,
): Value {
  try {
    return parseJson(new TextEncoder().encode(entries.get(key) ?? "null"), shape);
  } catch (error) {
    throw new WalsieveError(
      "CLICKHOUSE_STATE",
      `Entry "${key}" of ${table} is damaged: ${(error as Error).message}`,
      "Put the entry right. Or run `walsieve drop`, and then a new stream to another database with --initial-load",
    );
  }
}
