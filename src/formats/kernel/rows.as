// Prints stored changes by filling in templates, in AssemblyScript. `deno task kernel` compiles
// this folder into binary.ts. template.ts has the templates, and src/decode/entry.ts the changes.
//
// It prints the commonest types itself and calls back for the others. It stops at any change that
// it cannot print whole, and so every warning and every error is left to the format. It trusts an
// entry's header, but not its tuples.

import { putIsoTimestamp, putJsonString, putJsonValue, putPosition } from "./json";
import { putJsonb } from "./jsonb";
import {
  copyPlainBlocks,
  DECLINED,
  ESCAPES,
  MAX_ESCAPE_BYTES,
  putDate,
  putInteger,
  putNumeric,
  putText,
  putTimestamp,
  putUuid,
} from "./values";

export { STRING_ESCAPES } from "./jsonb";
export { ESCAPES } from "./values";

/** Decompresses as `inflateDatum` does, and returns whether the value was sound. */
@external("host", "inflate")
declare function inflate(start: usize, end: usize, to: usize): bool;

/** Puts a value's text in PRINTED with a codec of src/values, and returns its length, or -1. */
@external("host", "print")
declare function print(table: u32, attribute: u32, start: usize, end: usize): i32;

const KB: usize = 1024;
/** Vectors are read and written this far past the end of what matters. */
const SLACK: usize = 64;
const MAX_ATTRIBUTES: usize = 2048;
const LONG_TEXT_BYTES: usize = 256;

// Where everything lies in memory, after the tables of values.as. row_kernel.ts reads these.
export const MAX_TABLES: usize = KB;
export const INPUT_BYTES: usize = 256 * KB;
/** No change is started beyond this much text, so that the text stays in the cache. */
export const FULL_BYTES: usize = 32 * KB;
export const TEMPLATES_BYTES: usize = 8192 * KB;
/** A step is not started beyond this. */
const OUTPUT_BYTES: usize = 1024 * KB;
/** Room for the compressed values of one tuple. */
const INFLATED_BYTES: usize = 512 * KB;
export const PRINTED_BYTES: usize = OUTPUT_BYTES / MAX_ESCAPE_BYTES;
/** More than a step's text, which has a 16-bit length, and a value that does not check its room. */
const STEP_BYTES: usize = 65 * KB;

export const STAMP: usize = 64 * KB;
export const STAMP_BYTES: usize = KB;
/** For each table of the transaction, the address of its Placement, or 0. */
export const TABLES: usize = STAMP + STAMP_BYTES + SLACK;
/** The start and end of each attribute of the open tuple. A NULL starts at 0. */
const PLACES: usize = TABLES + MAX_TABLES * 4;
export const INPUT: usize = PLACES + MAX_ATTRIBUTES * 8;
const INFLATED: usize = INPUT + INPUT_BYTES + SLACK;
export const PRINTED: usize = INFLATED + INFLATED_BYTES + SLACK;
export const OUTPUT: usize = PRINTED + PRINTED_BYTES + SLACK;
export const TEMPLATES: usize = OUTPUT + OUTPUT_BYTES + STEP_BYTES;

/** As in template.ts. */
const enum Op {
  end,
  stamp,
  name,
  position,
  openNew,
  openOld,
  boolLetter,
  boolDigit,
  boolWord,
  int2,
  int4,
  uint4,
  int8,
  numeric,
  text,
  jsonb,
  uuid,
  date,
  timestamp,
  timestamptz,
  jsonString,
  jsonValue,
  isoTimestamp,
  isoTimestamptz,
  other,
}

/** The table's name follows. */
@unmanaged
class Placement {
  table: usize;
  nameBytes: usize;
}

@unmanaged
class Table {
  /** Six offsets of templates come first, and the attributes' lengths and masks follow. */
  private templates0: u64;
  private templates1: u64;
  private templates2: u64;
  attributeCount: u32;
  /** A tuple with fewer attributes lacks one that has a default. */
  leastCount: u32;
}

@unmanaged
class Step {
  op: u8;
  /** Follows the value, unless it is 0. */
  closing: u8;
  attribute: u16;
  textBytes: u16;
  nullBytes: u16;
}

@unmanaged
class Entry {
  size: u32;
  type: u32;
  table: u32;
  newBytes: u32;
  oldBytes: u32;
  lsnLow: u32;
  lsnHigh: u32;
}

/** The members of `Positions` in src/decode/position.ts, for the last change that was printed. */
@unmanaged
class Position {
  record: u64;
  ordinal: f64;
}

export const POSITION: usize = memory.data(offsetof<Position>(), 16);

const LAST_ROW_ACTION: u32 = 2;
const EXTERNAL_HEADER: u32 = 1 | 18 << 8;
const EXTERNAL_BYTES: usize = 18;

let tableCount: u32 = 0;
let stampBytes: usize = 0;
let originBits: u32 = 0;
let written: usize = 0;
let inflatedBytes: usize = 0;
/** The position of the change that is being printed, if its template has one. */
let record: u64 = 0;
let ordinal: f64 = 0;

/** Starts a transaction whose TABLES and STAMP are in place. Other origins are declined. */
export function begin(tables: u32, stamp: usize, origin: u32): void {
  tableCount = tables;
  stampBytes = stamp;
  originBits = origin << 16;
}

/** Prints the entries of INPUT from `from` on, and returns where it stopped. */
export function writeChanges(from: usize, end: usize): usize {
  let to = OUTPUT;
  while (from < end && to < OUTPUT + FULL_BYTES) {
    const entry = changetype<Entry>(INPUT + from);
    const action = entry.type ^ originBits;
    if (action > LAST_ROW_ACTION || entry.table >= tableCount) break;
    const placement = load<usize>(entry.table << 2, TABLES);
    if (placement == 0) break;
    const table = changetype<Placement>(placement).table;
    const template = load<usize>(table + (2 * action + <u32>(entry.oldBytes != 0) << 2));
    if (template == 0) break;
    const next = fillIn(table + template, changetype<Placement>(placement), entry, to);
    if (next == DECLINED) break;
    to = next;
    changetype<Position>(POSITION).record = record;
    changetype<Position>(POSITION).ordinal = ordinal;
    from += entry.size;
  }
  written = to - OUTPUT;
  return from;
}

/** How much the last call of writeChanges put in OUTPUT. */
export function writtenBytes(): usize {
  return written;
}

function fillIn(at: usize, placement: Placement, entry: Entry, to: usize): usize {
  while (to - OUTPUT < OUTPUT_BYTES) {
    const step = changetype<Step>(at);
    const op = <i32>step.op;
    const text = at + offsetof<Step>();
    const nullText = text + step.textBytes;
    at = nullText + step.nullBytes;
    if (op > Op.openOld) {
      const slot = <usize>step.attribute << 3;
      const start = load<usize>(slot, PLACES);
      if (start == 0) {
        to = putBytes(to, nullText, step.nullBytes);
        continue;
      }
      const end = load<usize>(slot, PLACES + 4);
      const valueAt = putBytes(to, text, step.textBytes);
      to = putValue(valueAt, op, start, end);
      if (to == DECLINED) {
        const length = print(entry.table, step.attribute, start, end);
        if (length < 0) break;
        to = putString(valueAt, PRINTED, PRINTED + length);
        if (to == DECLINED) break;
      }
      store<u8>(to, step.closing);
      to += <usize>(step.closing != 0);
      continue;
    }
    to = putBytes(to, text, step.textBytes);
    if (op == Op.end) return to;
    if (op == Op.position) {
      advancePosition(entry);
      to = putPosition(to, record, <u64>ordinal);
      continue;
    }
    if (op < Op.openNew) {
      if (to - OUTPUT >= OUTPUT_BYTES) break;
      const name = changetype<usize>(placement) + offsetof<Placement>();
      to = op == Op.stamp ? putBytes(to, STAMP, stampBytes) : putBytes(to, name, placement.nameBytes);
      continue;
    }
    if (!locate(changetype<Table>(placement.table), entry, op == Op.openOld)) break;
  }
  return DECLINED;
}

@inline
function advancePosition(entry: Entry): void {
  const last = changetype<Position>(POSITION);
  const lsn = <u64>entry.lsnHigh << 32 | entry.lsnLow;
  record = max(lsn, last.record);
  ordinal = lsn > last.record ? 0 : last.ordinal + 1;
}

@inline
function putBytes(to: usize, from: usize, count: usize): usize {
  v128.store(to, v128.load(from));
  for (let done: usize = 16; done < count; done += 16) {
    v128.store(to + done, v128.load(from + done));
  }
  return to + count;
}

@inline
function putValue(to: usize, op: i32, start: usize, end: usize): usize {
  switch (op) {
    case Op.boolLetter:
      store<u8>(to, load<u8>(start) ? 0x74 : 0x66);
      return to + 1;
    case Op.boolDigit:
      store<u8>(to, 0x30 + <u32>(load<u8>(start) != 0));
      return to + 1;
    case Op.boolWord:
      // "true" and "false"
      store<u64>(to, load<u8>(start) ? 0x65757274 : 0x65736c6166);
      return to + 5 - <usize>(load<u8>(start) != 0);
    case Op.int2:
      return putInteger(to, load<i16>(start));
    case Op.int4:
      return putInteger(to, load<i32>(start));
    case Op.uint4:
      return putInteger(to, load<u32>(start));
    case Op.int8:
      return putInteger(to, load<i64>(start));
    case Op.numeric:
      return putNumeric(to, start, end);
    case Op.text:
      return putString(to, start, end);
    case Op.jsonb:
      return putJsonb(to, OUTPUT + OUTPUT_BYTES, start, end, 0);
    case Op.uuid:
      return putUuid(to, start);
    case Op.date:
      return putDate(to, load<i32>(start));
    case Op.timestamp:
    case Op.timestamptz:
      return putTimestamp(to, load<i64>(start), op == Op.timestamptz);
    case Op.jsonString:
      return putJsonString(to, OUTPUT + OUTPUT_BYTES, start, end);
    case Op.jsonValue:
      return putJsonValue(to, OUTPUT + OUTPUT_BYTES, start, end);
    case Op.isoTimestamp:
    case Op.isoTimestamptz:
      return putIsoTimestamp(to, load<i64>(start), op == Op.isoTimestamptz);
    default:
      return DECLINED;
  }
}

@inline
function putString(to: usize, start: usize, end: usize): usize {
  if (to + MAX_ESCAPE_BYTES * (end - start) > OUTPUT + OUTPUT_BYTES) return DECLINED;
  const done = end - start >= LONG_TEXT_BYTES ? copyPlainBlocks(to, start, end) : 0;
  return putText(to + done, start + done, end, ESCAPES);
}

/**
 * Fills PLACES as AttributeLocator in src/heap/tuple.ts would. Returns false for a tuple that is
 * malformed, or has a long value that is missing or too large.
 */
function locate(table: Table, entry: Entry, isOld: bool): bool {
  const header = changetype<usize>(entry) + offsetof<Entry>() + (isOld ? entry.newBytes : 0);
  const end = header + (isOld ? entry.oldBytes : entry.newBytes);
  const bitmap = header + 5;
  const count = <u32>load<u16>(header) & 0x7ff;
  const hasNulls = (load<u8>(header, 2) & 1) != 0;
  const data = header - 18 + load<u8>(header, 4);
  if (data < bitmap + (hasNulls ? count + 7 >> 3 : 0) || data > end) return false;
  if (count > table.attributeCount || count < table.leastCount) return false;
  let at = data;
  inflatedBytes = 0;
  for (let index: u32 = 0; index < count; index++) {
    if (hasNulls && (<u32>load<u8>(bitmap + (index >> 3)) >> (index & 7) & 1) == 0) {
      store<usize>(index << 3, 0, PLACES);
      continue;
    }
    const layout = changetype<usize>(table) + (index << 2);
    const length = <i32>load<i16>(layout, offsetof<Table>());
    // Padding is zero and a short varlena header is not, so short values need no alignment.
    if (length > 0 || load<u8>(at) == 0) at += data - at & load<u16>(layout, offsetof<Table>() + 2);
    let start = at;
    if (length > 0) at += length;
    else {
      const word = load<u32>(at);
      if ((word & 0xffff) == EXTERNAL_HEADER) {
        if ((at += EXTERNAL_BYTES) > end || isOld || !placeExternal(entry, index)) return false;
        continue;
      }
      start += word & 1 ? 1 : 4;
      at += word & 1 ? (word & 0xff) >> 1 : word >> 2;
      if (at < start) return false;
      if ((word & 3) == 2) {
        if (at > end || !placeCompressed(index, start, at)) return false;
        continue;
      }
    }
    if (at > end) return false;
    place(index, start, at);
  }
  for (let index = count; index < table.attributeCount; index++) {
    store<usize>(index << 3, 0, PLACES);
  }
  return at == end;
}

@inline
function place(index: u32, start: usize, end: usize): void {
  store<usize>(index << 3, start, PLACES);
  store<usize>(index << 3, end, PLACES + 4);
}

/** Looks among the out-of-line values that follow the entry's tuples. */
function placeExternal(entry: Entry, index: u32): bool {
  const base = changetype<usize>(entry);
  let at = base + offsetof<Entry>() + entry.newBytes + entry.oldBytes;
  while ((at += base - at & 3) < base + entry.size) {
    const length = load<i32>(at, 4);
    const end = at + 8 + (length & 0x7fffffff);
    if (load<u32>(at) == index) {
      place(index, at + 8, end);
      return length >= 0 || placeCompressed(index, at + 8, end);
    }
    at = end;
  }
  return false;
}

function placeCompressed(index: u32, start: usize, end: usize): bool {
  const rawBytes = <usize>(load<u32>(start) & 0x3fffffff);
  const to = INFLATED + inflatedBytes;
  if ((inflatedBytes += rawBytes) > INFLATED_BYTES || !inflate(start, end, to)) return false;
  place(index, to, to + rawBytes);
  return true;
}
