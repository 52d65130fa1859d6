// The changes to one table, as text. A row is its fields as COPY writes them, each after a tab. A value
// that the WAL does not have is written `\?`.

import { ChangeLog, type LogStore } from "../../decode/change_log.ts";
import { viewOf } from "../../base/bytes.ts";
import { NO_PLACE, type Place } from "./row_places.ts";

/** What became of one row. An insert has no `old`, and a delete no `new`. */
export interface RowChange {
  readonly old: Uint8Array | undefined;
  readonly new: Uint8Array | undefined;
  readonly hasUnknown: boolean;
  readonly place: Place;
}

/** The statement that takes a change back. */
export type Remedy = "insert" | "update" | "delete";

export const REMEDIES: readonly Remedy[] = ["insert", "update", "delete"];
export const TAB = 0x09;
export const BACKSLASH = 0x5c;
export const NULL_FIELD = "\\N";
export const UNKNOWN_FIELD = "\\?";

/** The offsets in a stored change. Its place follows if it has one, and then its rows. */
const Header = { size: 0, oldBytes: 4, flags: 8, bytes: 9 } as const;
const PlaceField = { file: 0, oldCtid: 4, newCtid: 12, bytes: 20 } as const;
const Flag = { hasOld: 1, hasNew: 2, hasUnknown: 4, hasPlace: 8, isMove: 16 } as const;

export function remedyOf(change: RowChange): Remedy {
  return !change.new ? "insert" : change.old ? "update" : "delete";
}

export function fieldsOf(row: Uint8Array): Uint8Array[] {
  const fields: Uint8Array[] = [];
  for (let start = 1, end = 1; end <= row.length; end++) {
    if (end < row.length && row[end] !== TAB) continue;
    fields.push(row.subarray(start, end));
    start = end + 1;
  }
  return fields;
}

export function rowOf(fields: readonly Uint8Array[]): Uint8Array {
  const row = new Uint8Array(fields.reduce((sum, field) => sum + 1 + field.length, 0));
  let at = 0;
  for (const field of fields) {
    row[at] = TAB;
    row.set(field, at + 1);
    at += 1 + field.length;
  }
  return row;
}

export function isUnknown(field: Uint8Array): boolean {
  return field[0] === BACKSLASH && field[1] === UNKNOWN_FIELD.charCodeAt(1);
}

export function isNull(field: Uint8Array): boolean {
  return field[0] === BACKSLASH && field[1] === NULL_FIELD.charCodeAt(1);
}

export class RowLog {
  /** How many of its changes each statement takes back. */
  readonly counts: Record<Remedy, number> = { insert: 0, update: 0, delete: 0 };
  /** The positions of the columns in which any of its rows has an unknown value. */
  readonly unknownColumns: Set<number> = new Set();
  readonly #log: ChangeLog;

  constructor(store: LogStore) {
    this.#log = new ChangeLog(store);
  }

  get count(): number {
    return this.counts.insert + this.counts.update + this.counts.delete;
  }

  add(change: RowChange): void {
    const { old, new: fresh, hasUnknown, place } = change;
    const hasPlace = place !== NO_PLACE;
    const headerBytes = Header.bytes + (hasPlace ? PlaceField.bytes : 0);
    const oldBytes = old?.length ?? 0;
    const size = headerBytes + oldBytes + (fresh?.length ?? 0);
    const { bytes, view, length } = this.#log.append(size);
    const at = length - size;
    view.setInt32(at + Header.size, size, true);
    view.setInt32(at + Header.oldBytes, oldBytes, true);
    bytes[at + Header.flags] = (old ? Flag.hasOld : 0) | (fresh ? Flag.hasNew : 0) |
      (hasUnknown ? Flag.hasUnknown : 0) | (hasPlace ? Flag.hasPlace : 0) |
      (place.isMove ? Flag.isMove : 0);
    if (hasPlace) {
      view.setUint32(at + Header.bytes + PlaceField.file, place.file, true);
      view.setFloat64(at + Header.bytes + PlaceField.oldCtid, place.oldCtid, true);
      view.setFloat64(at + Header.bytes + PlaceField.newCtid, place.newCtid, true);
    }
    if (old) bytes.set(old, at + headerBytes);
    if (fresh) bytes.set(fresh, at + headerBytes + oldBytes);
    this.counts[remedyOf(change)]++;
    if (hasUnknown) this.#noteUnknown(old ?? fresh!);
  }

  /** A change is valid only during its visit. {@link read} takes its bounds. */
  forEach(visit: (change: RowChange, start: number, end: number) => void): void {
    let blockStart = 0;
    for (const { bytes, view, length } of this.#log.blocks()) {
      for (let at = 0, end = 0; at < length; at = end) {
        end = at + view.getInt32(at + Header.size, true);
        visit(changeAt(bytes, view, at, end), blockStart + at, blockStart + end);
      }
      blockStart += length;
    }
  }

  read(start: number, end: number): RowChange {
    const bytes = this.#log.read(start, end);
    return changeAt(bytes, viewOf(bytes), 0, bytes.length);
  }

  close(): void {
    this.#log.close();
  }

  #noteUnknown(row: Uint8Array): void {
    fieldsOf(row).forEach((field, column) => isUnknown(field) && this.unknownColumns.add(column));
  }
}

function changeAt(bytes: Uint8Array, view: DataView, at: number, end: number): RowChange {
  const flags = bytes[at + Header.flags];
  const placeStart = at + Header.bytes;
  const oldStart = placeStart + (flags & Flag.hasPlace ? PlaceField.bytes : 0);
  const newStart = oldStart + view.getInt32(at + Header.oldBytes, true);
  return {
    old: flags & Flag.hasOld ? bytes.subarray(oldStart, newStart) : undefined,
    new: flags & Flag.hasNew ? bytes.subarray(newStart, end) : undefined,
    hasUnknown: (flags & Flag.hasUnknown) !== 0,
    place: !(flags & Flag.hasPlace) ? NO_PLACE : {
      file: view.getUint32(placeStart + PlaceField.file, true),
      oldCtid: view.getFloat64(placeStart + PlaceField.oldCtid, true),
      newCtid: view.getFloat64(placeStart + PlaceField.newCtid, true),
      isMove: (flags & Flag.isMove) !== 0,
    },
  };
}
