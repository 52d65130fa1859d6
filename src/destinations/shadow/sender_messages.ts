// The messages that a walsender sends, as PostgreSQL's protocol lays them out.

import { concat, viewOf } from "../../base/bytes.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { timeOfUnix } from "../../wal/time.ts";

/** What a client is told when its request cannot be met. */
export class Refusal extends Error {
  /** @param isFatal Whether the session ends, as it must once messages can no longer be framed. */
  constructor(readonly sqlState: string, message: string, readonly isFatal = false) {
    super(message);
  }
}

export function protocolViolation(expected: string, found: string): Refusal {
  return new Refusal("08P01", `expected ${expected}, found ${found}`, true);
}

/** CopyData's letter and length, then XLogData's letter, start, end of WAL and time. */
export const WAL_HEADER_BYTES = 30;

const TEXT_OID = 25;
const encoder = new TextEncoder();

export const AUTHENTICATION_OK: Uint8Array = message("R", int32(0));
export const READY_FOR_QUERY: Uint8Array = message("Z", encoder.encode("I"));
export const EMPTY_QUERY: Uint8Array = message("I");
export const COPY_BOTH: Uint8Array = message("W", new Uint8Array(3));
export const COPY_DONE: Uint8Array = message("c");
/** The answer to a request for TLS or GSSAPI. */
export const NO_ENCRYPTION: Uint8Array = encoder.encode("N");

export function parameterStatus(name: string, value: string): Uint8Array {
  return message("S", text(name), text(value));
}

/** Says that we speak protocol 3.0, without these extensions. */
export function negotiateProtocol(options: readonly string[]): Uint8Array {
  return message("v", int32(3 << 16), int32(options.length), ...options.map(text));
}

export function commandComplete(tag: string): Uint8Array {
  return message("C", text(tag));
}

export function errorResponse({ sqlState, message: reason, isFatal }: Refusal): Uint8Array {
  const severity = isFatal ? "FATAL" : "ERROR";
  const fields = [`S${severity}`, `V${severity}`, `C${sqlState}`, `M${reason}`, ""];
  return message("E", ...fields.map(text));
}

/** A description and one row, of text columns. */
export function resultRow(row: Record<string, string | Uint8Array | null>): Uint8Array {
  const count = int16(Object.keys(row).length);
  // No table, no column number, the type, a variable length, no modifier and the text format.
  const type = [int32(0), int16(0), int32(TEXT_OID), int16(-1), int32(-1), int16(0)];
  const values = Object.values(row).flatMap((value) => {
    const bytes = typeof value === "string" ? encoder.encode(value) : value;
    return bytes ? [int32(bytes.length), bytes] : [int32(-1)];
  });
  return concat([
    message("T", count, ...Object.keys(row).flatMap((name) => [text(name), ...type])),
    message("D", count, ...values),
  ]);
}

export function keepalive(walEnd: Lsn, wantsReply: boolean): Uint8Array {
  const body = new Uint8Array(18);
  const view = viewOf(body);
  view.setUint8(0, "k".charCodeAt(0));
  view.setBigUint64(1, walEnd);
  view.setBigInt64(9, timeOfUnix(Date.now()));
  view.setUint8(17, Number(wantsReply));
  return message("d", body);
}

/** Fills in the header of a message whose WAL is in place already, which spares a copy. */
export function frameWal(whole: Uint8Array, lsn: Lsn, walEnd: Lsn): Uint8Array {
  const view = viewOf(whole);
  view.setUint8(0, "d".charCodeAt(0));
  view.setUint32(1, whole.length - 1);
  view.setUint8(5, "w".charCodeAt(0));
  view.setBigUint64(6, lsn);
  view.setBigUint64(14, walEnd);
  view.setBigInt64(22, timeOfUnix(Date.now()));
  return whole;
}

function message(type: string, ...parts: Uint8Array[]): Uint8Array {
  const body = concat(parts);
  return concat([encoder.encode(type), int32(body.length + 4), body]);
}

function text(value: string): Uint8Array {
  return encoder.encode(`${value.replaceAll("\0", "")}\0`);
}

function int16(value: number): Uint8Array {
  return Uint8Array.of(value >> 8, value);
}

function int32(value: number): Uint8Array {
  return Uint8Array.of(value >> 24, value >> 16, value >> 8, value);
}
