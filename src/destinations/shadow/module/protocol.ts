// What walsieve.c and its client agree on. Without the module, each statement gives no rows.

/** `PROTOCOL_VERSION` in walsieve.c. */
export const PROTOCOL_VERSION = 1;

/** The SQLSTATE for a type that the server has no definition of. */
export const UNKNOWN_TYPE = "WS001";

export const PROBE = "/*walsieve:probe*/ SELECT NULL::int4, NULL::int4 WHERE false";

export const FETCH = "/*walsieve:fetch*/ SELECT NULL::oid, NULL::bytea " +
  "WHERE $1::oid IS NULL AND $2::bytea IS NULL";

export const RENDER = "/*walsieve:render*/ SELECT NULL::bytea WHERE $1::bytea IS NULL";

/** What a module says of itself, in its file and when it is probed. */
export interface Identity {
  readonly protocol: number;
  readonly major: number;
}

/** Undefined if the module suits this major and this walsieve. Else expected against found. */
export function mismatchOf(found: Identity, major: number): string | undefined {
  if (found.major !== major) {
    return `expected one for PostgreSQL ${major}, found one for PostgreSQL ${found.major}`;
  }
  if (found.protocol === PROTOCOL_VERSION) return undefined;
  return `expected protocol version ${PROTOCOL_VERSION}, found ${found.protocol}, ` +
    "from another release of walsieve";
}

/** The command that builds the module, as a user would type it into a shell. */
export function buildCommand(major: number, out?: string, pgBin?: string): string {
  const quote = (text: string): string =>
    /^[\w./@+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
  return `walsieve module build --major ${major}` +
    (pgBin === undefined ? "" : ` --pg-bin ${quote(pgBin)}`) +
    (out === undefined ? "" : ` --out ${quote(out)}`);
}
