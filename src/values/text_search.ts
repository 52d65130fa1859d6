// `tsvector` and `tsquery` (ts_type.h).

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { alignUp, checked, type Payload, type Print } from "./payload.ts";
import { type Fragment, grouped, subtreeEnds, writeFragments } from "./fragments.ts";
import { writeQuoted } from "./quoting.ts";

/** By the top two bits of a position. The default weight, D, is not shown. */
const POSITION_WEIGHTS = ["", "C", "B", "A"];

const ITEM_BYTES = 12;
const LEXEME = 1;
const OPERATOR = 2;
const NOT = 1;
const PHRASE = 4;
const OPERATORS: Partial<Record<number, [symbol: string, priority: number]>> = {
  [NOT]: ["!", 4],
  2: ["&", 2],
  3: ["|", 1],
  [PHRASE]: ["<->", 3],
};

/** A count, a word for each lexeme, then the lexemes, each followed by its positions. */
export const printTsvector: Print = checked((value, out) => {
  const count = value.uint32(0);
  const data = 4 + 4 * count;
  let at = data;
  for (let index = 0; index < count; index++) {
    const entry = value.uint32(4 + 4 * index);
    const lexeme = data + (entry >>> 12);
    const size = entry >> 1 & 0x7ff;
    if (lexeme < at) throw corruptValue("lexemes one after another", "two that overlap");
    if (index > 0) out.ascii(" ");
    writeQuoted(value.slice(lexeme, size), "'", "'", out);
    at = lexeme + size;
    if ((entry & 1) === 0) continue;
    at = alignUp(at, 2) + 2;
    for (let left = value.uint16(at - 2), lead = ":"; left > 0; left--, at += 2, lead = ",") {
      const position = value.uint16(at);
      out.ascii(`${lead}${position & 0x3fff}${POSITION_WEIGHTS[position >> 14]}`);
    }
  }
});

function writeLexeme(value: Payload, item: number, lexemes: number, out: ByteWriter): void {
  writeQuoted(value.cString(lexemes + (value.uint32(item + 8) >>> 12)), "'", "'", out);
  const bits = value.uint8(item + 1);
  const weights = [..."ABCD"].filter((_, index) => bits & 8 >> index).join("");
  const prefix = value.uint8(item + 2) === 0 ? "" : "*";
  if (bits !== 0 || prefix) out.ascii(`:${prefix}${weights}`);
}

/** A count, the items, then the text of the lexemes. */
export const printTsquery: Print = checked((value, out) => {
  const count = value.uint32(0);
  if (count === 0) return;
  value.position(4, ITEM_BYTES * count);
  const itemAt = (index: number): number => 4 + ITEM_BYTES * index;
  const ends = subtreeEnds(count, (index) => {
    const [type, operator] = value.slice(itemAt(index), 2);
    if (type === LEXEME) return 0;
    if (type === OPERATOR && OPERATORS[operator]) return operator === NOT ? 1 : 2;
    throw corruptValue("a tsquery item", `type ${type}, operator ${operator}`);
  });

  const expression = (index: number, outerPriority: number, endsPhrase = false): Fragment => () => {
    const item = itemAt(index);
    if (value.uint8(item) === LEXEME) return writeLexeme(value, item, itemAt(count), out);
    const operator = value.uint8(item + 1);
    const [symbol, priority] = OPERATORS[operator]!;
    const right = expression(index + 1, priority, operator === PHRASE);
    if (operator === NOT) return [symbol, right];
    const distance = operator === PHRASE ? value.int16(item + 2) : 1;
    return grouped(priority < outerPriority || (operator === PHRASE && endsPhrase), [
      expression(ends[index + 1], priority),
      distance === 1 ? ` ${symbol} ` : ` <${distance}> `,
      right,
    ]);
  };
  writeFragments(expression(0, 0), out);
});
