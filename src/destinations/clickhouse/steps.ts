// The steps of a change to ClickHouse's tables, as the journal keeps them. Each does no harm if it
// runs twice in a row. Those that are not plain statements depend on what users have added to the
// tables, so their statements are worked out only when they run.

import { listOf, objectOf, pairOf, type Shape, shapeOf, TEXT } from "../../base/json_shape.ts";
import type { ColumnFates } from "./table_definition.ts";
import { tablesIn, tokensOf } from "./tokens.ts";
import type { Moves } from "./views.ts";

export type Step = string | CreateStep | CopyStep | ExchangeStep | ViewsStep;

/** Runs a CREATE statement for `to`, with all that users have added to `from`. */
export interface CreateStep {
  readonly kind: "create";
  readonly from: string;
  readonly to: string;
  readonly statement: string;
  readonly fates: ColumnFates;
}

/** Copies rows. Users' columns that both tables have are copied too. */
export interface CopyStep {
  readonly kind: "copy";
  readonly from: string;
  readonly to: string;
  /** The sink's columns in `to`, each with an expression for its value. */
  readonly values: readonly (readonly [column: string, value: string])[];
  readonly condition: string;
}

/** Swaps two tables' names, if `from` still has the comment {@link REPLACED}. */
export interface ExchangeStep {
  readonly kind: "exchange";
  readonly from: string;
  readonly to: string;
}

/** Has every materialized view fed from the right table. */
export interface ViewsStep {
  readonly kind: "views";
  readonly moves: Moves;
  /** The views that got no rows even before this change, and so must not stop it. */
  readonly brokenViews: readonly string[];
}

/** A second exchange would undo the first, so the old table is marked beforehand. */
export const REPLACED = "walsieve is replacing this table";

const TEXT_OR_NULL = shapeOf("a string or null", (value) => value === null || !TEXT(value));
const NEW_NAMES = listOf(pairOf(TEXT, TEXT_OR_NULL));
const TWO_TABLES = { from: TEXT, to: TEXT };
const SHAPES = new Map<unknown, Shape>([
  ["create", objectOf({ ...TWO_TABLES, statement: TEXT, fates: NEW_NAMES })],
  ["copy", objectOf({ ...TWO_TABLES, values: listOf(pairOf(TEXT, TEXT)), condition: TEXT })],
  ["exchange", objectOf(TWO_TABLES)],
  ["views", objectOf({ moves: NEW_NAMES, brokenViews: listOf(TEXT) })],
]);

export const STEP: Shape = (value) =>
  (SHAPES.get((value as { kind?: unknown } | null)?.kind) ?? TEXT)(value);

/** The tables that a step reads or changes. A `views` step changes only views. */
export function tablesOf(step: Step, database: string): string[] {
  if (typeof step !== "string") return step.kind === "views" ? [] : [step.from, step.to];
  return tablesIn(tokensOf(step), database);
}
