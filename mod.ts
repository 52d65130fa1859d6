/**
 * Reads PostgreSQL's physical WAL (15 to 19), and sieves it so that an unmodified standby replays
 * only the catalogs, or turns it into row changes. Filtering needs no permissions.
 *
 * @example Filter standard input to standard output
 * ```ts ignore
 * import { FilterStream } from "@walsieve/walsieve";
 *
 * await Deno.stdin.readable.pipeThrough(new FilterStream()).pipeTo(Deno.stdout.writable);
 * ```
 *
 * @module
 */

export type { Catalog } from "./src/catalog/catalog.ts";
export type { TableShape } from "./src/catalog/shape.ts";
export { type Change, type ChangeBatch, type Transaction } from "./src/decode/change_batch.ts";
export { UNCHANGED } from "./src/decode/row_values.ts";
export { ChangeStream } from "./src/decode/change_stream.ts";
export { DecodeStream } from "./src/decode/decode_stream.ts";
export type { ChangeEvent } from "./src/decode/events.ts";
export type { TableDifference } from "./src/schema/difference.ts";
export { WalsieveError, type Warning } from "./src/base/errors.ts";
export type { Boundary } from "./src/classify/boundaries.ts";
export { ClassifyStream } from "./src/classify/classify_stream.ts";
export { FilterStream } from "./src/sieve/filter_stream.ts";
export { RewriteStream } from "./src/sieve/rewrite_stream.ts";
export type { KeepOptions } from "./src/catalog/data_catalogs.ts";
export {
  type ClassifiedBatch,
  type Database,
  Note,
  RecordClass,
  Route,
} from "./src/classify/classified_batch.ts";
export { openCatalog } from "./src/backup/open_catalog.ts";
export { DeltafloodStream } from "./src/formats/deltaflood.ts";
export { JsonStream } from "./src/formats/json/lines.ts";
export { Wal2jsonStream } from "./src/formats/wal2json.ts";
export type { WalBatch } from "./src/wal/batch.ts";
export { formatLsn } from "./src/wal/lsn.ts";
export { WalkStream } from "./src/wal/walk_stream.ts";
export { follow } from "./src/commands/follow.ts";
export type { FollowOptions } from "./src/commands/follow_options.ts";
export type { LiveBatch, LiveChange } from "./src/destinations/consumer/batch.ts";
export type { TypedOptions, TypedValue } from "./src/values/typed/javascript.ts";
export { Timestamp } from "./src/values/typed/timestamp.ts";
