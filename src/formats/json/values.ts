// How each type is spelt in JSON. It starts from PostgreSQL's text, which is the same for streamed,
// loaded and restored rows. docs/reference/json.md has the table.

import { remember } from "../../base/remember.ts";
import type { DataType } from "../../catalog/shape.ts";
import { QUOTE } from "../../values/quoting.ts";
import { type Kind, valueTypeOf, withoutDomains } from "../../values/typed/types.ts";
import { arraySpell } from "./arrays.ts";
import { spellDocument, spellString } from "./strings.ts";
import type { Spell } from "./value_text.ts";

const [SPACE, DOLLAR, COMMA, NINE, LETTER_T, SMALL_T] = new TextEncoder().encode(" $,9Tt");

export const spellBool: Spell = (text, out) => {
  out.ascii(text.bytes[text.start] === SMALL_T ? "true" : "false");
  text.at = text.end;
};

/** JSON has no NaN or Infinity, so they are strings. */
const spellNumber: Spell = (text, out) => {
  const { bytes, view, start, end } = text;
  if (bytes[start] > NINE || bytes[end - 1] > NINE) return spellString(text, out);
  out.copy(bytes, view, start, end);
  text.at = end;
};

const spellMoney: Spell = (text, out) => {
  for (; text.at < text.end; text.at++) {
    const byte = text.bytes[text.at];
    if (byte !== DOLLAR && byte !== COMMA) out.byte(byte);
  }
};

/** As `to_json` has it: `2024-02-29T10:00:00.25+00:00`, with any ` BC` after that. */
function timestampSpell(afterTime: string): Spell {
  return (text, out) => {
    const { bytes, view, start, end } = text;
    let space = start;
    while (space < end && bytes[space] !== SPACE) space++;
    if (space === end) return spellString(text, out);
    const timeEnd = bytes[end - 3] === SPACE ? end - 3 : end;
    out.byte(QUOTE);
    out.copy(bytes, view, start, timeEnd);
    out.bytes[out.length - (timeEnd - space)] = LETTER_T;
    out.ascii(afterTime);
    out.copy(bytes, view, timeEnd, end);
    out.byte(QUOTE);
    text.at = end;
  };
}

export const spellTimestamp: Spell = timestampSpell("");
export const spellTimestamptz: Spell = timestampSpell(":00");

const BY_KIND: Readonly<Partial<Record<Kind, Spell>>> = {
  bool: spellBool,
  int16: spellNumber,
  int32: spellNumber,
  int64: spellNumber,
  uint32: spellNumber,
  uint64: spellNumber,
  float32: spellNumber,
  float64: spellNumber,
  numeric: spellNumber,
  money: spellMoney,
  timestamp: spellTimestamp,
  timestamptz: spellTimestamptz,
  json: spellDocument,
};

/** By their elements' spelling and delimiter. */
const arraySpells = new Map<Spell, Map<number, Spell>>();

/** Types that are spelt alike get the very same function. */
export function spellFor(type: DataType): Spell {
  const base = withoutDomains(type);
  if (base.kind !== "array") return BY_KIND[valueTypeOf(base, -1).kind] ?? spellString;
  const element = spellFor(base.element);
  const { delimiter } = base.element;
  const byDelimiter = remember(arraySpells, element, () => new Map());
  return remember(byDelimiter, delimiter, () => arraySpell(element, delimiter));
}
