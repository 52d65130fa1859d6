// Schemas for stored JSON. A checksum shows only that a file is as it was written, not that this
// program wrote it, so every reader checks what it parses.

import * as v from "npm:valibot@1.6.0";
import { parseLsn } from "../wal/lsn.ts";

export { v };

export const INTEGER = v.pipe(v.number(), v.safeInteger());
export const UINT32 = v.pipe(INTEGER, v.minValue(0), v.maxValue(0xffff_ffff));

/** A number of 64 bits, stored as decimal digits in a string. */
export const UINT64 = v.pipe(
  v.string(),
  v.regex(/^\d{1,20}$/),
  v.transform((digits) => BigInt(digits)),
  v.maxValue(2n ** 64n - 1n),
);

/** An LSN in PostgreSQL's notation, left as text. */
export const LSN_TEXT = v.pipe(
  v.string(),
  v.check((text) => parseLsn(text) !== undefined, "Expected an LSN"),
);
export const LSN = v.pipe(LSN_TEXT, v.transform((text) => parseLsn(text)!));

/** An array whose type is read-only. */
export function listOf<Item extends v.GenericSchema>(
  item: Item,
): v.GenericSchema<unknown, readonly v.InferOutput<Item>[]> {
  return v.array(item);
}

/** Throws a TypeError that gives the path to the first member that does not fit. */
export function checked<Schema extends v.GenericSchema>(
  schema: Schema,
  value: unknown,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  throw new TypeError(`$.${v.getDotPath(issue) ?? ""}: ${issue.message}`);
}

/** As {@link checked}. It throws a SyntaxError for text that is not JSON. */
export function parseJson<Schema extends v.GenericSchema>(
  bytes: Uint8Array,
  schema: Schema,
): v.InferOutput<Schema> {
  return checked(schema, JSON.parse(new TextDecoder().decode(bytes)));
}
