// The options of the library's `follow`. They are those of `walsieve stream`, where it has a twin.

import type { WarningHandler } from "../base/errors.ts";
import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { PatternOptions } from "../decode/choice.ts";
import type { Lsn } from "../wal/lsn.ts";

/**
 * What `follow` follows, and how.
 *
 * @example Copy two tables, and stop once that copy is up to date
 * ```ts
 * import type { FollowOptions } from "@walsieve/walsieve";
 *
 * const options: FollowOptions = {
 *   source: "dbname=shop",
 *   state: "state",
 *   tables: ["customer", "sales.orders"],
 *   initialLoad: true,
 *   endLsn: "now",
 * };
 * ```
 */
export interface FollowOptions extends KeepOptions, PatternOptions {
  /** A primary or standby, as a libpq URL or key=value string. Without one, `archive` is followed. */
  source?: string;
  /** A private folder in which to keep the position. `walsieve status` and `walsieve drop` take it. */
  state: string;
  /** A folder of segments. With `source`, it serves for WAL that the server no longer has. */
  archive?: string;
  /** In place of `archive`, a shell command that copies the archived file `%f` to the path `%p`. */
  restoreCommand?: string;
  /** Without `source`, for the first run: a snapshot, a base backup or a stopped data directory. */
  catalog?: string;
  /** The database, by name or OID. The default is that of `source`, or of the catalog. */
  database?: string | number;
  /** In place of `database`, several to follow on one slot. The default is those of the last run. */
  databases?: readonly (string | number)[];
  /** The fraction digits of money, where that catalog does not have them. */
  moneyDigits?: number;
  /** The timeline to follow, where the archive has several. */
  timeline?: number;
  /** Leave out, with a warning, transactions that began before the archive's WAL, instead of stopping. */
  skipIncomplete?: boolean;
  /** The physical replication slot to make or use, or false for none. By default one is made. */
  slot?: string | false;
  /** End after the commits that start at or before this. `now` is the source's position at the start. */
  endLsn?: Lsn | "now";
  /** Only these tables, by exact name: `table` or `schema.table`. Each brings its partitions. */
  tables?: readonly string[];
  /** All tables but these, by exact name. */
  excludeTables?: readonly string[];
  /** Refuse a name that matches no table with WAL, or no column. On by default. */
  strictNames?: boolean;
  /** Give each table's rows before its changes, and again when DDL changes rows without WAL. */
  initialLoad?: boolean;
  /** Load from this base backup or repository. With `source`, only the first load does. */
  loadBackup?: string;
  /** Give a truncate when other DDL, such as a drop or a rename, takes rows from a name. On by default. */
  followDdl?: boolean;
  /** Give the rows that a table rewrite writes. On by default. */
  rewrites?: boolean;
  /** Give values of unknown types as their stored bytes, in hex. */
  unknownAsHex?: boolean;
  /** Give every table's whole old rows. By default, only tables with no replica identity have those. */
  oldRows?: boolean;
  /** The memory for open transactions and pages. More spills to disk. */
  memoryBytes?: number;
  /** Where to spill. The default is the state folder. */
  spillDir?: string;
  /** With `shadow`, long values that an update leaves unchanged are read from a standby on this host. */
  toast?: "disabled" | "shadow";
  /** How to read them. The default is as last time, or else `sql`. */
  toastReader?: "sql" | "module";
  /** The module's file. The default is where `walsieve module build` puts it. */
  toastModule?: string;
  /** The memory for recent long values, in megabytes. */
  toastWindow?: number;
  /** The folder with the programs of the source's major, for the shadow. */
  pgBin?: string;
  /** Whom root runs the shadow as. */
  pgUser?: string;
  /** Serve `/metrics` and `/health` here. The default host is loopback. */
  metrics?: { hostname?: string; port: number };
  /** Ends the loop, after the batch that it has in hand. */
  signal?: AbortSignal;
  /** Told of faults that are retried, and of changes that are missing. The default is `console.warn`. */
  onWarning?: WarningHandler;
  /** Told what `walsieve stream` logs, such as the event `ready`. */
  onLog?: (event: string, message: string) => void;
}
