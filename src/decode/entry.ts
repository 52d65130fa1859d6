// How a change is stored until its transaction commits, in memory and on disk alike:
//
//   size   action, flags, origin   table   new bytes   old bytes   LSN (two words)
//   new tuple   old tuple   (padding)   then for each out-of-line value:   column   length   bytes
//
// Tuples are as WAL has them. A message has its prefix and content in their place, and the database's
// encoding as its flags.

import type { ByteWriter } from "../base/byte_writer.ts";
import { viewOf } from "../base/bytes.ts";
import { copyParts, type Part } from "../base/large.ts";
import type { Lsn } from "../wal/lsn.ts";

export const Action = {
  insert: 0,
  update: 1,
  delete: 2,
  truncate: 3,
  rewrite: 4,
  message: 5,
} as const;

/** On a rewrite: its rows follow. On an insert: it is one of those rows. */
export const IS_REWRITTEN = 1;

/** The flags of a truncate. */
export const TruncateFlag = {
  /** No TRUNCATE ran: other DDL took the rows from this name. */
  isByDdl: 1,
  /** The table has only moved to another schema. */
  keepsBareName: 2,
} as const;

/** The offsets of an entry's fields. `bytes` is the size of this header. */
export const Entry = {
  size: 0,
  action: 4,
  flags: 5,
  origin: 6,
  table: 8,
  newBytes: 12,
  oldBytes: 16,
  lsn: 20,
  bytes: 28,
} as const;

/** Set in a value's length if the value is compressed. */
const COMPRESSED_BIT = 2 ** 31;
const VALUE_HEADER_BYTES = 8;

/** An out-of-line value, as its chunks hold it. */
export interface ToastValue {
  readonly column: number;
  readonly isCompressed: boolean;
  readonly parts: readonly Part[];
  readonly byteLength: number;
}

export function align4(size: number): number {
  return size + (-size & 3);
}

export function valuesBytes(values: readonly ToastValue[]): number {
  return values.reduce((sum, { byteLength }) => sum + VALUE_HEADER_BYTES + align4(byteLength), 0);
}

export function writeValues(
  values: readonly ToastValue[],
  bytes: Uint8Array,
  view: DataView,
  at: number,
): void {
  for (const { column, isCompressed, parts, byteLength } of values) {
    view.setUint32(at, column, true);
    view.setUint32(at + 4, byteLength + (isCompressed ? COMPRESSED_BIT : 0), true);
    copyParts(parts, bytes, at + VALUE_HEADER_BYTES);
    at += VALUE_HEADER_BYTES + align4(byteLength);
  }
}

/** Appends the entry of a truncate that no record stands for. */
export function writeTruncate(out: ByteWriter, table: number, flags: number, lsn: Lsn): void {
  out.reserve(Entry.bytes);
  const { bytes, view, length: at } = out;
  bytes.fill(0, at, at + Entry.bytes);
  view.setInt32(at + Entry.size, Entry.bytes, true);
  view.setUint8(at + Entry.action, Action.truncate);
  view.setUint8(at + Entry.flags, flags);
  view.setInt32(at + Entry.table, table, true);
  view.setBigUint64(at + Entry.lsn, lsn, true);
  out.length += Entry.bytes;
}

/** Steps through stored entries. */
export class EntryCursor {
  bytes: Uint8Array = new Uint8Array();
  view: DataView = viewOf(this.bytes);
  action = 0;
  flags = 0;
  /** The replication origin, or 0. */
  origin = 0;
  /** An index into the transaction's tables. */
  table = 0;
  /** The new tuple runs from `newStart` to `oldStart`, the old from there to `oldEnd`. */
  newStart = 0;
  oldStart = 0;
  oldEnd = 0;
  /** Where the next entry starts. Raise it to pass over entries. */
  nextStart = 0;
  /** Where the last entry ends. */
  limit = 0;
  #start = 0;

  /** `view` covers exactly `bytes`, of which the first `length` are entries. */
  open(bytes: Uint8Array, view: DataView, length: number): this {
    this.bytes = bytes;
    this.view = view;
    this.nextStart = 0;
    this.limit = length;
    return this;
  }

  next(): boolean {
    const at = this.nextStart;
    this.#start = at;
    if (at >= this.limit) return false;
    const { view } = this;
    this.nextStart = at + view.getInt32(at + Entry.size, true);
    const type = view.getInt32(at + Entry.action, true);
    this.action = type & 0xff;
    this.flags = type >> 8 & 0xff;
    this.origin = type >>> 16;
    this.table = view.getInt32(at + Entry.table, true);
    this.newStart = at + Entry.bytes;
    this.oldStart = this.newStart + view.getInt32(at + Entry.newBytes, true);
    this.oldEnd = this.oldStart + view.getInt32(at + Entry.oldBytes, true);
    return true;
  }

  get hasOld(): boolean {
    return this.oldEnd > this.oldStart;
  }

  get lsn(): Lsn {
    return this.view.getBigUint64(this.#start + Entry.lsn, true);
  }

  /** The new tuple's out-of-line value for a column, if this change wrote it. */
  toastValue(column: number): { start: number; end: number; isCompressed: boolean } | undefined {
    for (let at = align4(this.oldEnd); at < this.nextStart;) {
      const length = this.view.getUint32(at + 4, true);
      const start = at + VALUE_HEADER_BYTES;
      const end = start + length % COMPRESSED_BIT;
      if (this.view.getUint32(at, true) === column) {
        return { start, end, isCompressed: length >= COMPRESSED_BIT };
      }
      at = align4(end);
    }
    return undefined;
  }
}
