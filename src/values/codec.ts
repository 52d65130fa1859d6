import type { AttributeLayout } from "../heap/tuple.ts";
import { viewOf } from "../base/bytes.ts";
import {
  corruptValue,
  EXTERNAL_HEADER,
  inflateDatum,
  isCompressed,
  varlenaEnd,
  varlenaHeaderBytes,
} from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { expectRoom, type Print } from "./payload.ts";

/**
 * The characters that a type's text can have. Containers and formats skip their quoting by it.
 *
 * - `word`: plain, never empty, and without spaces, commas or brackets, so never in need of quotes.
 * - `plain`: printable ASCII with no double quote or backslash.
 * - `any`: anything.
 */
export type Alphabet = "word" | "plain" | "any";

/** How a type is stored and printed. */
export interface Codec extends AttributeLayout {
  readonly print: Print;
  readonly alphabet: Alphabet;
}

/** Prints a value that is compressed in line. `start` is just after its varlena header. */
export function printCompressed(
  print: Print,
  bytes: Uint8Array,
  start: number,
  end: number,
  out: ByteWriter,
): void {
  const raw = inflateDatum(bytes, start, end);
  print(raw, viewOf(raw), 0, raw.length, out);
}

/** The error for a TOAST pointer inside a value. PostgreSQL resolves them before it stores one. */
export function nestedPointer(): Error {
  return corruptValue("a value in line", "a TOAST pointer inside another value");
}

/** Prints a part of a container, whose header (if any) is at `at`, and returns where it ends. */
export function printStored(
  { length, print }: Codec,
  bytes: Uint8Array,
  view: DataView,
  at: number,
  limit: number,
  out: ByteWriter,
): number {
  if (length !== -1) {
    expectRoom(at, limit, length);
    print(bytes, view, at, at + length, out);
    return at + length;
  }
  const first = bytes[at];
  const start = at + varlenaHeaderBytes(first);
  const end = varlenaEnd(bytes, at, limit);
  if (first === EXTERNAL_HEADER) throw nestedPointer();
  if (isCompressed(first)) printCompressed(print, bytes, start, end, out);
  else print(bytes, view, start, end, out);
  return end;
}
