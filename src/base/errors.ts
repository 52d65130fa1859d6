import { formatLsn, type Lsn } from "../wal/lsn.ts";

/** Names a kind of fault. Codes are stable, and docs/reference/errors.md explains each. */
export type ErrorCode =
  | "ARCHIVE_BAD_COMPRESSION"
  | "ARCHIVE_BAD_HISTORY"
  | "ARCHIVE_CONFLICT"
  | "ARCHIVE_EMPTY"
  | "BACKUP_DAMAGED"
  | "BACKUP_TOO_NEW"
  | "BACKUP_UNREADABLE"
  | "CATALOG_INCONSISTENT"
  | "CATALOG_INVALID"
  | "CATALOG_PAGES_DROPPED"
  | "CATALOG_TOO_NEW"
  | "CATALOG_TOO_OLD"
  | "CATALOG_UNSTABLE"
  | "CATALOG_WAL_MISSING"
  | "CHUNK_STORE_MISSING"
  | "CLICKHOUSE_AUTHENTICATION"
  | "CLICKHOUSE_CLASH"
  | "CLICKHOUSE_NO_KEY"
  | "CLICKHOUSE_REFUSED"
  | "CLICKHOUSE_STATE"
  | "CLICKHOUSE_UNAVAILABLE"
  | "CLICKHOUSE_UNCHANGED"
  | "CLICKHOUSE_VALUE"
  | "COLUMN_IN_KEY"
  | "COLUMN_UNKNOWN"
  | "DATABASE_DROPPED"
  | "DEFAULT_UNPRINTABLE"
  | "FOREIGN_SCOPE"
  | "IO_FAILED"
  | "KEY_MISSING"
  | "KEY_UNREADABLE"
  | "OUTPUT_CLOSED"
  | "OUTPUT_IS_INPUT"
  | "OUTPUT_UNREAD"
  | "PAGE_MISSING"
  | "PARQUET_FOLDER"
  | "RELOAD_INCOMPLETE"
  | "RESTORE_COMMAND_FAILED"
  | "SHADOW_FAILED"
  | "SHADOW_SETUP"
  | "SOURCE_AUTHENTICATION"
  | "SOURCE_CONNECTION"
  | "SOURCE_DIVERGED"
  | "SOURCE_NOT_READY"
  | "SOURCE_PROTOCOL"
  | "SOURCE_REFUSED"
  | "SOURCE_SETTINGS"
  | "SOURCE_TLS"
  | "STATE_INVALID"
  | "STATE_LOCKED"
  | "STORE_REFUSED"
  | "STORE_SETTINGS"
  | "STORE_UNAVAILABLE"
  | "TABLE_AMBIGUOUS"
  | "TABLE_UNKNOWN"
  | "TABLE_WITHOUT_WAL"
  | "TARGET_NOT_REACHED"
  | "TOAST_MODULE"
  | "TOAST_UNREADABLE"
  | "TRANSACTION_INCOMPLETE"
  | "UNDO_NO_COMMIT"
  | "UNDO_NOT_IN_WAL"
  | "UNDO_TABLE_CHANGED"
  | "UNDO_WAL_TOO_SHORT"
  | "UNSUPPORTED_RUNTIME"
  | "USAGE"
  | "VALUE_CORRUPT"
  | "VALUE_ENCODING"
  | "VALUE_NO_CODEC"
  | "VALUE_NO_SCALE"
  | "VERIFY_DIFFERS"
  | "VERIFY_INCOMPLETE"
  | "WAL_BAD_CRC"
  | "WAL_BAD_PAGE"
  | "WAL_BAD_RECORD"
  | "WAL_EMPTY"
  | "WAL_GAP"
  | "WAL_LEVEL_MINIMAL"
  | "WAL_NOT_WAL"
  | "WAL_OTHER_CLUSTER"
  | "WAL_OUT_OF_ORDER"
  | "WAL_TIMELINE"
  | "WAL_TRUNCATED"
  | "WAL_UNKNOWN_RECORD"
  | "WAL_UNSUPPORTED";

/** Where a fault lies, as far as the code that found it knows. */
export interface Position {
  /** The file that holds the fault. */
  file?: string;
  /** The line in that file, if it is text. The first is 1. */
  line?: number;
  /** The byte offset in that file, after decompression. */
  offset?: number;
  /** The position in the WAL. */
  lsn?: Lsn;
}

/**
 * A fault in the input or the environment, as opposed to a bug in walsieve.
 *
 * @example Tell a fault in the input from a bug
 * ```ts
 * import { openCatalog, WalsieveError } from "@walsieve/walsieve";
 *
 * try {
 *   await openCatalog("README.md");
 * } catch (error) {
 *   if (!(error instanceof WalsieveError)) throw error;
 *   console.log(error.code, error.position.file, error.remedy);
 * }
 * ```
 */
export class WalsieveError extends Error {
  override readonly name = "WalsieveError";

  /**
   * @param code The stable name of the fault.
   * @param message What was expected and what was found.
   * @param remedy What the user can do about it.
   * @param position Outer layers fill in what inner ones cannot know, such as the file.
   */
  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly remedy: string,
    readonly position: Position = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/**
 * Something that the user should know and that does not stop the run.
 *
 * @example Log warnings
 * ```ts
 * import { FilterStream, type Warning } from "@walsieve/walsieve";
 *
 * new FilterStream({ onWarning: ({ code, message }: Warning) => console.warn(code, message) });
 * ```
 */
export interface Warning {
  /** The stable name of the warning. docs/reference/errors.md explains each. */
  readonly code: string;
  /** What happened, and what follows from it. */
  readonly message: string;
}

/** Receives warnings as they arise. */
export type WarningHandler = (warning: Warning) => void;

/** Formats a position as `file, offset 40, LSN 0/1000028`, leaving out what is unknown. */
export function formatPosition({ file, line, offset, lsn }: Position): string {
  return [
    file,
    line === undefined ? undefined : `line ${line}`,
    offset === undefined ? undefined : `offset ${offset}`,
    lsn === undefined ? undefined : `LSN ${formatLsn(lsn)}`,
  ].filter((part) => part !== undefined).join(", ");
}

/** Guards against bugs. Bad input is a {@link WalsieveError}, never a failed assertion. */
export function assert(condition: unknown, message: string): asserts condition {
  if (!condition) throw new Error(`Bug in walsieve: ${message}`);
}

export function usageError(message: string, remedy: string): WalsieveError {
  return new WalsieveError("USAGE", message, remedy);
}

/** Where a run reports what happens. */
export interface Log {
  /** `event` is a stable name for what happened. */
  readonly info: (event: string, message: string) => void;
  readonly warn: WarningHandler;
  readonly progress?: (done: number, total: number) => void;
}
