// Checks the values in the server's replies to replication commands.

import { WalsieveError } from "../base/errors.ts";
import { SUPPORTED_MAJORS } from "../wal/layouts.ts";
import { type Lsn, parseLsn } from "../wal/lsn.ts";

/** A column of a row that may be shorter than it should be. */
type Column = string | null | undefined;

/** A reply that no supported server gives. */
export function badReply(expected: string, found: unknown): WalsieveError {
  return protocolError(expected, JSON.stringify(found) ?? "nothing");
}

export function protocolError(expected: string, found: string): WalsieveError {
  return new WalsieveError(
    "SOURCE_PROTOCOL",
    `Expected ${expected} from the server, found ${found}`,
    `Check that host and port lead to ${SUPPORTED_MAJORS}, with no pooler or proxy between`,
  );
}

/** Reads a column that holds an LSN. */
export function lsnColumn(text: Column): Lsn {
  const lsn = parseLsn(text ?? "");
  if (lsn === undefined) throw badReply("an LSN", text);
  return lsn;
}

/** Reads a column that holds a timeline, an OID or a size. */
export function numberColumn(text: Column): number {
  if (!/^\d{1,15}$/.test(text ?? "")) throw badReply("a number", text);
  return Number(text);
}
