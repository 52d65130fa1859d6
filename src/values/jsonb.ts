// `jsonb` (jsonb.h). A container is a header word, one entry word for each child, and then the
// children's data. An object's children are all its keys, followed by all its values. An entry
// gives its child's type and either its length or, now and then, the offset of its end.
//
// Documents can nest deeper than JavaScript can recurse, so the walk keeps its own stack.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { printEmbeddedNumeric } from "./numeric.ts";
import { alignUp, expectRoom, type Print } from "./payload.ts";
import { printJsonString } from "./quoting.ts";

/** PostgreSQL's default stack of 2 MB gives out at less than a tenth of this. */
export const MAX_JSONB_DEPTH = 250_000;

const SIZE_MASK = 0x0fffffff;

/** The top four bits of a header. A lone scalar is stored as an array of one element. */
const OBJECT = 2;
const ARRAY = 4;
const SCALAR = 5;

/** The types of entries. */
const STRING = 0;
const NUMERIC = 1;
const CONTAINER = 5;
const LITERALS = [undefined, undefined, "false", "true", "null"];

/** A container that is being printed. One object serves each depth, for every document. */
class Level {
  kind = 0;
  count = 0;
  /** How many elements or pairs are printed. */
  done = 0;
  /** The positions of the first key's entry, the first value's entry, and the data. */
  keys = 0;
  values = 0;
  data = 0;
  dataBytes = 0;
  /** Where the next key and the next value start, from `data`. */
  keyOffset = 0;
  valueOffset = 0;
  inner: Level | undefined = undefined;

  constructor(readonly outer: Level | undefined, readonly depth: number) {
    if (depth > MAX_JSONB_DEPTH) {
      throw corruptValue(`jsonb nested at most ${MAX_JSONB_DEPTH} deep`, "deeper nesting");
    }
  }

  open(view: DataView, start: number, end: number, out: ByteWriter): void {
    expectRoom(start, end, 4);
    const header = view.getInt32(start, true);
    const kind = this.kind = header >>> 28;
    const count = this.count = header & SIZE_MASK;
    if (kind !== OBJECT && kind !== ARRAY && (kind !== SCALAR || count !== 1 || this.outer)) {
      throw corruptValue("a jsonb container", `header 0x${(header >>> 0).toString(16)}`);
    }
    const keyBytes = kind === OBJECT ? 4 * count : 0;
    expectRoom(start + 4, end, keyBytes + 4 * count);
    this.keys = start + 4;
    this.values = this.keys + keyBytes;
    this.data = this.values + 4 * count;
    this.dataBytes = end - this.data;
    this.done = this.keyOffset = 0;
    // The values start where the keys end: at the last stored offset, plus the lengths after it.
    let offset = 0;
    for (let at = this.values - 4, entry = 0; at >= this.keys && entry >= 0; at -= 4) {
      entry = view.getInt32(at, true);
      offset += entry & SIZE_MASK;
    }
    expectRoom(this.data, end, offset);
    this.valueOffset = offset;
    if (kind !== SCALAR) out.byte(kind === OBJECT ? 0x7b : 0x5b);
  }

  /** The offset at which a child ends, given its entry and the offset at which it starts. */
  endOf(entry: number, offset: number): number {
    const end = (entry & SIZE_MASK) + (entry < 0 ? 0 : offset);
    if (end < offset || end > this.dataBytes) {
      throw corruptValue(`a jsonb item that ends from ${offset} to ${this.dataBytes}`, end);
    }
    return end;
  }
}

const outermost = new Level(undefined, 1);

/** Appends a character and a space. */
function writeSeparator(character: number, out: ByteWriter): void {
  out.reserve(2);
  out.view.setInt16(out.length, 0x2000 | character, true);
  out.length += 2;
}

function writeKey(bytes: Uint8Array, view: DataView, level: Level, out: ByteWriter): void {
  const entry = view.getInt32(level.keys + 4 * level.done, true);
  const type = entry >> 28 & 7;
  if (type !== STRING) throw corruptValue("a string as a jsonb key", `type ${type}`);
  const offset = level.keyOffset;
  level.keyOffset = level.endOf(entry, offset);
  printJsonString(bytes, view, level.data + offset, level.data + level.keyOffset, out);
  writeSeparator(0x3a, out);
}

export const printJsonb: Print = (bytes, view, start, end, out) => {
  let level = outermost;
  level.open(view, start, end, out);
  while (true) {
    if (level.done === level.count) {
      if (level.kind !== SCALAR) out.byte(level.kind === OBJECT ? 0x7d : 0x5d);
      if (level.outer === undefined) return;
      level = level.outer;
      continue;
    }
    if (level.done > 0) writeSeparator(0x2c, out);
    if (level.kind === OBJECT) writeKey(bytes, view, level, out);
    const entry = view.getInt32(level.values + 4 * level.done++, true);
    const type = entry >> 28 & 7;
    const { data, valueOffset } = level;
    level.valueOffset = level.endOf(entry, valueOffset);
    const valueEnd = data + level.valueOffset;
    if (type === STRING) {
      printJsonString(bytes, view, data + valueOffset, valueEnd, out);
    } else if (type === NUMERIC) {
      printEmbeddedNumeric(bytes, view, data + alignUp(valueOffset, 4), valueEnd, out);
    } else if (type === CONTAINER) {
      level = level.inner ??= new Level(level, level.depth + 1);
      level.open(view, data + alignUp(valueOffset, 4), valueEnd, out);
    } else {
      const literal = LITERALS[type];
      if (!literal) throw corruptValue("a jsonb value", `type ${type}`);
      out.ascii(literal);
    }
  }
};
