// Tables that an extension makes for its own work, and that hold no rows of their own.

import type { TableShape } from "./shape.ts";

/** pg_repack's schema, and that of pg_reorg, from which it was forked. */
const SCHEMAS: ReadonlySet<string> = new Set(["repack", "reorg"]);
/** The copy of the table with this OID, and the log of changes that are made while it is copied. */
const NAME = /^(table|log)_\d+$/;

const decoder = new TextDecoder();

/**
 * Whether a table is known to be an extension's scratch space, which is not chosen by default.
 * Being in an extension's schema is not enough: TimescaleDB keeps users' rows in its own.
 */
export function isWorkingTable(table: Pick<TableShape, "schema" | "name">): boolean {
  // Every encoding that a database can have agrees with UTF-8 on ASCII.
  return SCHEMAS.has(decoder.decode(table.schema)) && NAME.test(decoder.decode(table.name));
}
