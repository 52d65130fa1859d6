// Values of variable length ("varlenas", varatt.h), as a little-endian server stores them.
//
//   first byte   header    what follows
//   xxxxxx00     4 bytes   the value
//   xxxxxx10     4 bytes   the raw size and method (4 bytes), then the compressed value
//   xxxxxxx1     1 byte    the value, of up to 126 bytes
//   00000001     2 bytes   a pointer to a TOAST table (16 bytes)

import { WalsieveError } from "../base/errors.ts";
import type { Allocate } from "../base/large.ts";
import { decompressLz4 } from "../wal/lz4.ts";
import { decompressPglz } from "../wal/pglz.ts";

/** The whole first byte of a value that is stored out of line. */
export const EXTERNAL_HEADER = 0x01;
const TAG_ON_DISK = 18;
const POINTER_BYTES = 16;
const SIZE_MASK = 0x3fffffff;

/** PostgreSQL cannot allocate 1 GB, and the header takes four bytes of what it can. */
const MAX_RAW_BYTES = SIZE_MASK - 4;

/** By `ToastCompressionId`. `expansion` bounds the output that one byte of input can make. */
const METHODS = [
  { name: "pglz", expansion: 91, decompress: decompressPglz },
  { name: "lz4", expansion: 255, decompress: decompressLz4 },
];

/** Where an out-of-line value lives: `varatt_external`. */
export interface ToastPointer {
  /** The size of the value after decompression, without a header. */
  readonly rawBytes: number;
  /** The size of its chunks together. */
  readonly storedBytes: number;
  /** Whether the joined chunks must go through {@link inflateDatum}. */
  readonly compressed: boolean;
  /** `chunk_id` in the TOAST table. */
  readonly valueId: number;
  /** The OID of the TOAST table. */
  readonly relationId: number;
}

/** The error for stored bytes that PostgreSQL cannot have written. */
export function corruptValue(expected: string, found: string | number): WalsieveError {
  return new WalsieveError(
    "VALUE_CORRUPT",
    `A stored value is malformed: expected ${expected}, found ${found}`,
    "Check that the catalog comes from the same cluster as the WAL, then check the table on the source with amcheck",
  );
}

function uint32(bytes: Uint8Array, at: number): number {
  return (bytes[at] | bytes[at + 1] << 8 | bytes[at + 2] << 16 | bytes[at + 3] << 24) >>> 0;
}

/** The size of the header of a varlena with this first byte. */
export function varlenaHeaderBytes(first: number): number {
  return (first & 1) === 0 ? 4 : first === EXTERNAL_HEADER ? 2 : 1;
}

/** Whether a varlena with this first byte is compressed in line. */
export function isCompressed(first: number): boolean {
  return (first & 3) === 2;
}

/** Where the varlena whose header is at `at` ends. Throws unless it ends by `limit`. */
export function varlenaEnd(bytes: Uint8Array, at: number, limit: number): number {
  const first = bytes[at];
  let size = first >>> 1;
  if ((first & 1) === 0) {
    size = uint32(bytes, at) >>> 2;
    if (size < 4) throw corruptValue("a length that covers its own header", size);
  } else if (first === EXTERNAL_HEADER) {
    const tag = bytes[at + 1];
    if (tag !== TAG_ON_DISK) throw corruptValue(`a TOAST pointer with tag ${TAG_ON_DISK}`, tag);
    size = 2 + POINTER_BYTES;
  }
  if (size > limit - at) throw corruptValue(`at most ${limit - at} bytes`, `a length of ${size}`);
  return at + size;
}

/** Reads the pointer that starts at `start`, after its two header bytes. */
export function readToastPointer(bytes: Uint8Array, start: number): ToastPointer {
  const rawBytes = uint32(bytes, start) - 4;
  const storedBytes = uint32(bytes, start + 4) & SIZE_MASK;
  if (rawBytes > MAX_RAW_BYTES || storedBytes > rawBytes) {
    throw corruptValue(
      "a TOAST pointer whose raw size lies between its stored size and 1 GB",
      `${rawBytes} bytes stored in ${storedBytes}`,
    );
  }
  return {
    rawBytes,
    storedBytes,
    compressed: storedBytes < rawBytes,
    valueId: uint32(bytes, start + 8),
    relationId: uint32(bytes, start + 12),
  };
}

/** The size that a compressed value claims to have once inflated. `start` is as for {@link inflateDatum}. */
export function rawBytesOf(bytes: Uint8Array, start: number): number {
  return uint32(bytes, start) & SIZE_MASK;
}

/**
 * Decompresses a value, by default into a new array. `start` is at the word that holds the raw size and the
 * method: just after the header of an inline value, or the first byte of joined TOAST chunks.
 */
export function inflateDatum(
  bytes: Uint8Array,
  start: number,
  end: number,
  allocate?: Allocate,
): Uint8Array {
  const storedBytes = end - start - 4;
  if (storedBytes < 0) throw corruptValue("a compression header", `${end - start} bytes`);
  const word = uint32(bytes, start);
  const rawBytes = rawBytesOf(bytes, start);
  const method = METHODS[word >>> 30];
  if (!method) throw corruptValue("compression by pglz or lz4", `method ${word >>> 30}`);
  const most = Math.min(MAX_RAW_BYTES, storedBytes * method.expansion);
  if (rawBytes > most) {
    throw corruptValue(`at most ${most} bytes from ${storedBytes} of ${method.name}`, rawBytes);
  }
  const raw = allocate?.(rawBytes) ?? new Uint8Array(rawBytes);
  if (!method.decompress(bytes.subarray(start + 4, end), raw)) {
    throw corruptValue(`${method.name} data that yields ${rawBytes} bytes`, "data that does not");
  }
  return raw;
}
