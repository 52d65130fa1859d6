import { type ErrorCode, WalsieveError } from "../base/errors.ts";

/** SQLSTATEs, by their names in errcodes.txt. */
export const SqlState = {
  featureNotSupported: "0A000",
  transactionTimeout: "25P04",
  invalidCatalogName: "3D000",
  insufficientPrivilege: "42501",
  duplicateObject: "42710",
  tooManyConnections: "53300",
  objectNotInPrerequisiteState: "55000",
  objectInUse: "55006",
  queryCanceled: "57014",
  adminShutdown: "57P01",
  cannotConnectNow: "57P03",
  undefinedFile: "58P01",
} as const;

/** The fields of an ErrorResponse or NoticeResponse, by their one-letter codes. */
export type Fields = Record<string, string | undefined>;

/**
 * Remedies, each under a pattern for "SQLSTATE routine message". The server may translate its
 * messages, so the patterns use only the parts that it leaves alone. The first match wins.
 */
const REMEDIES: [RegExp, string][] = [
  [
    /^28P01/,
    "Check the user name and the password, in the string, PGPASSWORD or ~/.pgpass. In that file, " +
    "spaces at the end of a line count",
  ],
  [
    /^28000 .*pg_hba\.conf/s,
    "Add a line for this user and address to the server's pg_hba.conf and reload it. Streaming " +
    'needs a line whose database is "replication", which "all" does not cover. If the line ' +
    "there is hostssl, check sslmode",
  ],
  [/^28000 InitializeSessionUserId/, "Name a role that exists and has the LOGIN attribute"],
  [
    /^28000/,
    "Meet the method in the server's pg_hba.conf. For a certificate, set sslcert and sslkey",
  ],
  [
    /^42501 InitPostgres .*(walsender|WAL|REPLICATION)/s,
    "Run ALTER ROLE ... REPLICATION for this user",
  ],
  [/^42501/, "Grant this user the privilege that the message names"],
  [
    /^53300 .*max_wal_senders/s,
    "Stop another replication client, or raise max_wal_senders and restart the server",
  ],
  [/^53300/, "Close other sessions, or raise max_connections or the CONNECTION LIMIT"],
  [
    /^53400 ReplicationSlot/,
    "Drop an unused slot, or raise max_replication_slots and restart the server",
  ],
  [/^3D000/, "Set dbname to a database that exists. It defaults to the user's name"],
  [/^42704 .*idle_session_timeout/s, "Connect to PostgreSQL 15 or later"],
  [/^42704 ReplicationSlot/, "Check the slot's name in pg_replication_slots"],
  [/^42710 ReplicationSlot/, "Choose another name, or drop the slot if nothing uses it"],
  [/^55006 ReplicationSlot/, "Stop the process that is using the slot"],
  [
    /^58P01 WalSndSegmentOpen|^\w+ CheckXLogRemoved/,
    "Read that WAL from the archive, or start afresh. A replication slot keeps WAL on the server, " +
    "up to max_slot_wal_keep_size",
  ],
  [/^(57P0|25P03)/, "Connect again when the server is accepting connections"],
];

/** An error that the server reported. */
export class ServerError extends WalsieveError {
  /** PostgreSQL's five-character code, such as `42501`. */
  readonly sqlState: string;
  /** Whether the server ended the session. */
  readonly isFatal: boolean;
  /** The server's function that raised it. */
  readonly routine: string | undefined;

  constructor(fields: Fields) {
    const { C: sqlState = "XX000", R: routine, H: hint, V: severity } = fields;
    const facts = `${sqlState} ${routine} ${fields.M}`;
    const remedy = REMEDIES.find(([pattern]) => pattern.test(facts))?.[1];
    super(
      codeOf(sqlState),
      `${describeFields(fields)} (SQLSTATE ${sqlState})`,
      remedy ?? hint ?? "See the server's log",
    );
    this.sqlState = sqlState;
    this.routine = routine;
    this.isFatal = severity === "FATAL" || severity === "PANIC";
  }
}

/** Empty unless the server reported the error. */
export function sqlStateOf(error: unknown): string {
  return error instanceof ServerError ? error.sqlState : "";
}

/**
 * Whether a walsender found its segment gone. If that happens while the file is open, CheckXLogRemoved
 * takes the SQLSTATE from whatever `errno` holds, so that it is usually XX000.
 */
export function isWalRemoved(error: unknown): boolean {
  if (!(error instanceof ServerError)) return false;
  return error.sqlState === SqlState.undefinedFile || error.routine === "CheckXLogRemoved";
}

/** Splits the body of an ErrorResponse or NoticeResponse. */
export function parseFields(body: Uint8Array): Fields {
  const fields = new TextDecoder().decode(body).split("\0").filter(Boolean);
  return Object.fromEntries(fields.map((field) => [field[0], field.slice(1)]));
}

/** The server's message, with its detail. */
export function describeFields({ M: message = "no message", D: detail }: Fields): string {
  return detail ? `${message}: ${detail}` : message;
}

function codeOf(sqlState: string): ErrorCode {
  if (sqlState.startsWith("28")) return "SOURCE_AUTHENTICATION";
  if (sqlState === "08P01") return "SOURCE_PROTOCOL";
  return /^(08|57P0|25P03)/.test(sqlState) ? "SOURCE_CONNECTION" : "SOURCE_REFUSED";
}
