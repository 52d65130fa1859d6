// The steps of a change to ClickHouse's tables, as the journal keeps them. Each does no harm if it
// runs twice in a row. Those that are not plain statements depend on what users have added to the
// tables, so their statements are worked out only when they run.

import { v } from "../../base/json.ts";
import { tablesIn, tokensOf } from "./tokens.ts";

/** Pairs of an old name and the new one, which is null for what is dropped. */
const NEW_NAMES = v.array(v.tuple([v.string(), v.nullable(v.string())]));
const TWO_TABLES = { from: v.string(), to: v.string() };

/** Runs a CREATE statement for `to`, with all that users have added to `from`. */
const CREATE = v.object({
  kind: v.literal("create"),
  ...TWO_TABLES,
  statement: v.string(),
  fates: NEW_NAMES,
  /** What `from` has by its rule, and `to` is not to inherit. */
  ruled: v.optional(v.object({ hasTtl: v.boolean(), compactColumns: v.array(v.string()) })),
});

/** Copies rows. Users' columns that both tables have are copied too. */
const COPY = v.object({
  kind: v.literal("copy"),
  ...TWO_TABLES,
  /** The sink's columns in `to`, each with an expression for its value. */
  values: v.array(v.tuple([v.string(), v.string()])),
  condition: v.string(),
  /** Set if rows are copied as they are stored, without FINAL. */
  keepsTombstones: v.optional(v.boolean()),
});

/** Swaps two tables' names, if `from` still has the comment {@link REPLACED}. */
const EXCHANGE = v.object({ kind: v.literal("exchange"), ...TWO_TABLES });

/** Has every materialized view fed from the right table. */
const VIEWS = v.object({
  kind: v.literal("views"),
  moves: NEW_NAMES,
  /** The views that got no rows even before this change, and so must not stop it. */
  brokenViews: v.array(v.string()),
});

/** Gives the materialized views of a table that has been staged the rows that they have not seen. */
const FEED = v.object({ kind: v.literal("feed"), table: v.string() });

export const STEP = v.union([v.string(), CREATE, COPY, EXCHANGE, VIEWS, FEED]);

export type Step = v.InferOutput<typeof STEP>;
export type CreateStep = v.InferOutput<typeof CREATE>;
export type CopyStep = v.InferOutput<typeof COPY>;
export type ExchangeStep = v.InferOutput<typeof EXCHANGE>;

/** A second exchange would undo the first, so the old table is marked beforehand. */
export const REPLACED = "walsieve is replacing this table";

/** The tables that a step reads or changes. The other kinds change only views. */
export function tablesOf(step: Step, database: string): string[] {
  if (typeof step !== "string") return "from" in step ? [step.from, step.to] : [];
  return tablesIn(tokensOf(step), database);
}
