// Finds the fault in an answer from ClickHouse, and tells those that pass from those that do not.

export interface Fault {
  readonly kind: "transient" | "login" | "permanent";
  readonly message: string;
  /** ClickHouse's own error code. */
  readonly code?: number;
}

export const ALREADY_RUNNING = 216;

/** By the names that `errorCodeToName` gives. */
export const TRANSIENT_CODES = {
  UNEXPECTED_END_OF_FILE: 3,
  ATTEMPT_TO_READ_AFTER_EOF: 32,
  TIMEOUT_EXCEEDED: 159,
  CANNOT_ALLOCATE_MEMORY: 173,
  QUOTA_EXCEEDED: 201,
  TOO_MANY_SIMULTANEOUS_QUERIES: 202,
  NO_FREE_CONNECTION: 203,
  SOCKET_TIMEOUT: 209,
  NETWORK_ERROR: 210,
  QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING: ALREADY_RUNNING,
  NO_ZOOKEEPER: 225,
  ABORTED: 236,
  MEMORY_LIMIT_EXCEEDED: 241,
  TABLE_IS_READ_ONLY: 242,
  NOT_ENOUGH_SPACE: 243,
  TOO_MANY_PARTS: 252,
  ALL_CONNECTION_TRIES_FAILED: 279,
  TOO_FEW_LIVE_REPLICAS: 285,
  UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE: 286,
  REPLICA_IS_NOT_IN_QUORUM: 289,
  UNKNOWN_STATUS_OF_INSERT: 319,
  UNFINISHED: 341,
  QUERY_WAS_CANCELLED: 394,
  CANNOT_SCHEDULE_TASK: 439,
  DEADLOCK_AVOIDED: 473,
  CANNOT_ASSIGN_ALTER: 517,
  TOO_MANY_MUTATIONS: 692,
  SERVER_OVERLOADED: 745,
  KEEPER_EXCEPTION: 999,
} as const;

export const LOGIN_CODES = {
  UNKNOWN_USER: 192,
  WRONG_PASSWORD: 193,
  REQUIRED_PASSWORD: 194,
  IP_ADDRESS_NOT_ALLOWED: 195,
  AUTHENTICATION_FAILED: 516,
} as const;

/** What a proxy says when the server behind it is away or busy. */
const TRANSIENT_STATUSES = [408, 429, 500, 502, 503, 504];
/** The most that the server appends to a result when it fails after its status has gone out. */
const TRAILER_BYTES = 16 * 1024;
const MAX_MESSAGE_LENGTH = 2000;
const EXCEPTION = /Code: (\d+)(?:\. |, e\.displayText\(\) = )[\w:]*Exception/;

const decoder = new TextDecoder();

/** `hasResult` is false for a statement that returns nothing, where any exception text is one. */
export function faultIn(
  { status, headers }: Response,
  body: Uint8Array,
  hasResult: boolean,
): Fault | undefined {
  const headerCode = Number(headers.get("x-clickhouse-exception-code") ?? 0);
  const tail = decoder.decode(body.subarray(-TRAILER_BYTES));
  const text = status !== 200 || headerCode !== 0
    ? tail
    : lateException(tail, headers.get("x-clickhouse-exception-tag"), hasResult);
  if (text === undefined) return undefined;
  const found = EXCEPTION.exec(text);
  const code = found ? Number(found[1]) : headerCode || undefined;
  const said = text.slice(found?.index).split("\r\n__exception__")[0].replace(/\s+/g, " ").trim();
  const message = `${found ? "" : `HTTP status ${status} `}${said}`.slice(0, MAX_MESSAGE_LENGTH);
  const isIn = (codes: object): boolean => Object.values(codes).includes(code);
  const [isTransient, isLogin] = code === undefined
    ? [TRANSIENT_STATUSES.includes(status), status === 401 || status === 403]
    : [isIn(TRANSIENT_CODES), isIn(LOGIN_CODES)];
  return { kind: isTransient ? "transient" : isLogin ? "login" : "permanent", message, code };
}

/** Finds an exception after status 200. Newer servers frame it with a random tag; older append it. */
function lateException(tail: string, tag: string | null, hasResult: boolean): string | undefined {
  const at = tag === null ? -1 : tail.indexOf(`__exception__\r\n${tag}`);
  if (at >= 0) return tail.slice(at).replace(new RegExp(`\\d+ \\w{${tag!.length}}\r\n[^]*$`), "");
  if (!hasResult) return EXCEPTION.test(tail) ? tail : undefined;
  if (tag !== null || !/(\(version [^\n]+\)|e\.what\(\) = [\w:]+)\n$/.test(tail)) return undefined;
  const last = tail.slice(tail.lastIndexOf("Code: "));
  return EXCEPTION.test(last) ? last : undefined;
}
