// How the mirror stores one page of a catalog: its rows end to end in one array of words. An object
// for each row would take three times the memory. A page is never changed once it is built.
//
//   line number | words << 16,  xmin,  xmax,  key,  second key,  tuple length (2 bytes),  tuple
//
// Most of a catalog row is the padding of names, so runs of zero bytes are stored as 0 and a count.

import { dataOffsetOf, INFOMASK2_OFFSET, T_HOFF } from "../heap/tuple.ts";

export type RowPage = Uint32Array;

/** Positions of a row's fields, in words from its start. */
export const Field = { xmin: 1, xmax: 2, key: 3, secondKey: 4 } as const;
const HEADER_WORDS = 5;
/** The high byte of `t_infomask`. It is stored as a fixed value, so that hint bits change no page. */
const HINTS = 3;
const NO_HINTS = 0x08;
/** The longest that a tuple can be. */
const SLAB_BYTES = 64 * 1024;

/** A version of a catalog row. */
export interface Row {
  /** The open transaction that wrote it, or 0 once that has committed. */
  readonly xmin: number;
  /** The open transaction that deleted or replaced it, or 0. */
  readonly xmax: number;
  /** As in a WAL record: from `t_infomask2` on. */
  readonly tuple: Uint8Array;
  /** The attributes, after the header and null bitmap. */
  readonly data: DataView;
}

function lineAt(page: RowPage, at: number): number {
  return page[at] & 0xffff;
}

/** Where the row after the one at `at` starts. */
export function nextRow(page: RowPage, at: number): number {
  return at + (page[at] >>> 16);
}

/** Where the row with this line number starts, or -1. */
export function findLine(page: RowPage, line: number): number {
  for (let at = 0; at < page.length; at = nextRow(page, at)) {
    if (lineAt(page, at) === line) return at;
  }
  return -1;
}

/** Room for the longest block data of a record, should every other byte be zero. */
const scratch = new Uint32Array(32 * 1024);
const scratchBytes = new Uint8Array(scratch.buffer);

/** Makes a page of one row. `fields` are xmin, xmax, the key and the second key. */
export function packRow(line: number, fields: readonly number[], tuple: Uint8Array): RowPage {
  scratch.set(fields, Field.xmin);
  scratch[HEADER_WORDS] = tuple.length;
  let end = HEADER_WORDS * 4 + 2;
  for (let at = 0; at < tuple.length;) {
    const start = at++;
    const byte = start === HINTS ? NO_HINTS : tuple[start];
    scratchBytes[end++] = byte;
    if (byte !== 0) continue;
    while (at < tuple.length && tuple[at] === 0 && at - start < 255) at++;
    scratchBytes[end++] = at - start;
  }
  while (end % 4 !== 0) scratchBytes[end++] = 0;
  scratch[0] = line | (end / 4) << 16;
  return scratch.slice(0, end / 4);
}

/** Unpacked rows are short-lived and many, and a buffer for each would cost more than unpacking. */
let slab = new ArrayBuffer(0);
let slabUsed = 0;

export function unpackRow(page: RowPage, at: number): Row {
  const length = page[at + HEADER_WORDS] & 0xffff;
  if (slabUsed + length > slab.byteLength) [slab, slabUsed] = [new ArrayBuffer(SLAB_BYTES), 0];
  const tuple = new Uint8Array(slab, slabUsed, length);
  slabUsed += length;
  const end = nextRow(page, at) * 4;
  for (let from = (at + HEADER_WORDS) * 4 + 2, to = 0; to < length && from < end;) {
    const byte = byteAt(page, from++);
    if (byte === 0) to += byteAt(page, from++);
    else tuple[to++] = byte;
  }
  const dataOffset = dataOffsetOf(tuple);
  const data = new DataView(slab, tuple.byteOffset + dataOffset, length - dataOffset);
  return { xmin: page[at + Field.xmin], xmax: page[at + Field.xmax], tuple, data };
}

export function joinRows(parts: readonly RowPage[]): RowPage {
  const page = new Uint32Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    page.set(part, at);
    at += part.length;
  }
  return page;
}

/**
 * Whether the rows' lengths add up to the page's, as they must before anything loops over them, and
 * each row has this many bytes of attributes.
 */
export function isWellFormed(page: RowPage, minimumBytes: number): boolean {
  let at = 0;
  for (; at < page.length && page[at] >>> 16 > HEADER_WORDS; at = nextRow(page, at)) {
    const length = page[at + HEADER_WORDS] & 0xffff;
    if (!hasData(length, packedDataOffset(page, at), minimumBytes)) return false;
  }
  return at === page.length;
}

/** Whether a tuple of this length has its attributes after its header, and enough of them. */
export function hasData(length: number, dataOffset: number, minimumBytes: number): boolean {
  return dataOffset > T_HOFF && length - dataOffset >= minimumBytes;
}

/** As {@link dataOffsetOf}, without unpacking the whole row. */
function packedDataOffset(page: RowPage, at: number): number {
  const end = nextRow(page, at) * 4;
  for (let from = (at + HEADER_WORDS) * 4 + 2, to = 0; to <= T_HOFF && from < end;) {
    const byte = byteAt(page, from++);
    if (byte === 0) to += byteAt(page, from++);
    else if (to++ === T_HOFF) return byte - INFOMASK2_OFFSET;
  }
  return 0;
}

function byteAt(page: RowPage, index: number): number {
  return page[index >> 2] >>> (index & 3) * 8 & 0xff;
}
