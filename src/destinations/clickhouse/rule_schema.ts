// What a user can choose for one table, as `[tables."schema.table"]` of the configuration file has it.

import { v } from "../../base/json.ts";

const TEXT = v.pipe(v.string(), v.nonEmpty("Expected some text, found none"));

export const TABLE_RULE = v.strictObject({
  /** The table's name in ClickHouse. */
  "name": v.optional(TEXT),
  /** The source's columns that the sorting key starts with. */
  "order-by": v.optional(v.array(TEXT)),
  /** A ClickHouse expression, as is `ttl`. */
  "partition-by": v.optional(TEXT),
  "ttl": v.optional(TEXT),
  /** The name of a further column, which holds the commit time of each row's last change. */
  "commit-time-column": v.optional(TEXT),
  /** ClickHouse's types, by the source's columns. */
  "types": v.optional(v.record(v.string(), TEXT)),
});

export type TableRule = v.InferOutput<typeof TABLE_RULE>;
