// The types of the ltree extension (ltree.h). Their parts are aligned to eight bytes.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { alignUp, checked, type Payload, type Print } from "./payload.ts";
import { type Fragment, grouped, subtreeEnds, writeFragments } from "./fragments.ts";

const NEGATED = 0x10;
const COUNTED = 0x20;
const UNBOUNDED = 0xffff;
const LEVEL_HEADER_BYTES = 16;

const ITEM_BYTES = 12;
const WORD = 2;
const OPERATOR = 3;

function writeLabel(label: Uint8Array, flags: number, out: ByteWriter): void {
  out.append(label);
  out.ascii((flags & 4 ? "%" : "") + (flags & 2 ? "@" : "") + (flags & 1 ? "*" : ""));
}

/** A count, then each label after its length. */
export const printLtree: Print = checked((value, out) => {
  for (let index = 0, count = value.uint16(0), at = 4; index < count; index++) {
    if (index > 0) out.ascii(".");
    const size = value.uint16(at);
    out.append(value.slice(at + 2, size));
    at += alignUp(2 + size, 8);
  }
});

function formatRepeats(low: number, high: number): string {
  return low === high ? `{${low}}` : `{${low || ""},${high === UNBOUNDED ? "" : high}}`;
}

/** A level has its size, flags, number of variants and repeat counts, then the variants. */
function writeLevel(value: Payload, level: number, out: ByteWriter): number {
  const [size, flags, variants, low, high] = [0, 2, 4, 6, 8].map((at) => value.uint16(level + at));
  out.ascii(variants === 0 ? "*" : flags & NEGATED ? "!" : "");
  let at = level + LEVEL_HEADER_BYTES;
  for (let index = 0; index < variants; index++) {
    if (index > 0) out.ascii("|");
    const labelBytes = value.uint16(at + 4);
    writeLabel(value.slice(at + 7, labelBytes), value.uint8(at + 6), out);
    at += 8 + alignUp(labelBytes, 8);
  }
  const end = level + alignUp(size, 8);
  if (at > end) throw corruptValue(`an lquery level of ${size} bytes`, at - level);
  const showRepeats = variants === 0 ? low !== 0 || high !== UNBOUNDED : flags & COUNTED;
  if (showRepeats) out.ascii(formatRepeats(low, high));
  return end;
}

export const printLquery: Print = checked((value, out) => {
  for (let index = 0, count = value.uint16(0), at = 12; index < count; index++) {
    if (index > 0) out.ascii(".");
    at = writeLevel(value, at, out);
  }
});

/** A count, the items, then the text of the words. */
export const printLtxtquery: Print = checked((value, out) => {
  const count = value.uint32(0);
  value.position(4, ITEM_BYTES * count);
  const itemAt = (index: number): number => 4 + ITEM_BYTES * index;
  const isWord = (index: number): boolean => value.int16(itemAt(index)) === WORD;
  const symbolOf = (index: number): string => String.fromCharCode(value.uint8(itemAt(index) + 4));
  const ends = subtreeEnds(count, (index) => {
    if (isWord(index)) return 0;
    const type = value.int16(itemAt(index));
    if (type === OPERATOR && "!&|".includes(symbolOf(index))) {
      return symbolOf(index) === "!" ? 1 : 2;
    }
    throw corruptValue("an ltxtquery item", `type ${type}`);
  });

  const expression = (index: number, enclosed: boolean): Fragment => () => {
    if (isWord(index)) {
      const word = value.cString(itemAt(count) + value.uint16(itemAt(index) + 10));
      return writeLabel(word, value.uint8(itemAt(index) + 8), out);
    }
    const symbol = symbolOf(index);
    if (symbol === "!") return ["!", ...grouped(!isWord(index + 1), [expression(index + 1, true)])];
    return grouped(symbol === "|" && !enclosed, [
      expression(ends[index + 1], false),
      ` ${symbol} `,
      expression(index + 1, false),
    ]);
  };
  writeFragments(expression(0, true), out);
});
