// `jsonpath` (jsonpath.c). After a version word come items, each with a type byte, padding to a
// multiple of four, the offset of the next step in its path, and its arguments. An item itself may
// start anywhere, and its offsets count from there.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { printEmbeddedNumeric } from "./numeric.ts";
import { alignUp, checked, type Payload, type Print } from "./payload.ts";
import { type Fragment, writeFragments } from "./fragments.ts";
import { printJsonString } from "./quoting.ts";

const VERSION = 1;
const LAX = 0x80000000;
const LAST_LEVEL = 0xffffffff;
const SMALLEST_ITEM_BYTES = 5;
const REGEX_FLAGS = [..."ismxq"];

// The numbers in these tables are those of `JsonPathItemType`. PostgreSQL 17 added 43 to 53,
// and 19 added 54 to 61.
const STRING = 1;
const NUMERIC = 2;
const BOOL = 3;
const ANY_KEY = 22;
const SUBSCRIPTS = 23;
const ANY_LEVEL = 24;
const KEY = 25;
const VARIABLE = 28;
const LIKE_REGEX = 42;

/** Items without arguments. */
const WORDS: Partial<Record<number, string>> = {
  0: "null",
  21: "[*]",
  26: "@",
  27: "$",
  31: ".type()",
  32: ".size()",
  33: ".abs()",
  34: ".floor()",
  35: ".ceiling()",
  36: ".double()",
  38: ".keyvalue()",
  40: "last",
  43: ".bigint()",
  44: ".boolean()",
  45: ".date()",
  47: ".integer()",
  48: ".number()",
  49: ".string()",
  55: ".lower()",
  56: ".upper()",
  60: ".initcap()",
};

/** Items that enclose one argument, which methods may lack. */
const ENCLOSING: Partial<Record<number, [before: string, after: string]>> = {
  6: ["!(", ")"],
  7: ["(", ") is unknown"],
  29: ["?(", ")"],
  30: ["exists (", ")"],
  37: [".datetime(", ")"],
  50: [".time(", ")"],
  51: [".time_tz(", ")"],
  52: [".timestamp(", ")"],
  53: [".timestamp_tz(", ")"],
  57: [".ltrim(", ")"],
  58: [".rtrim(", ")"],
  59: [".btrim(", ")"],
};

/** Methods with up to two arguments. */
const BINARY_METHODS: Partial<Record<number, string>> = {
  46: ".decimal(",
  54: ".replace(",
  61: ".split_part(",
};

const UNARY_PRIORITY = 5;
const HIGHEST_PRIORITY = 6;

const OPERATORS: Partial<Record<number, [symbol: string, priority: number]>> = {
  4: ["&&", 1],
  5: ["||", 0],
  8: ["==", 2],
  9: ["!=", 2],
  10: ["<", 2],
  11: [">", 2],
  12: ["<=", 2],
  13: [">=", 2],
  14: ["+", 3],
  15: ["-", 3],
  16: ["*", 4],
  17: ["/", 4],
  18: ["%", 4],
  19: ["+", UNARY_PRIORITY],
  20: ["-", UNARY_PRIORITY],
  41: ["starts with", 2],
};

/** The link to the next step lies just before the first argument. */
const NEXT = -1;

/** Where an item's argument word of this index lies. */
function fieldOf(item: number, index: number): number {
  return alignUp(item + 1, 4) + 4 + 4 * index;
}

function formatLevels(first: number, last: number): string {
  if (first === 0 && last === LAST_LEVEL) return "**";
  const [from, to] = [first, last].map((level) => level === LAST_LEVEL ? "last" : level);
  return first === last ? `**{${from}}` : `**{${from} to ${to}}`;
}

class PathWriter {
  /** Damaged offsets could share items or form a loop, so no more are printed than can fit. */
  #itemsLeft: number;

  constructor(readonly value: Payload, readonly out: ByteWriter) {
    this.#itemsLeft = value.size / SMALLEST_ITEM_BYTES;
  }

  /** An item and the steps after it. `parenthesize` applies only if it is an operator. */
  path(item: number, parenthesize: boolean, dot = ""): Fragment {
    return () => {
      if (--this.#itemsLeft < 0) throw corruptValue("a jsonpath tree", "items that repeat");
      const next = this.value.int32(fieldOf(item, NEXT));
      const fragments = this.#item(item, parenthesize, dot, next !== 0);
      if (next !== 0) fragments.push(this.path(item + next, true, "."));
      return fragments;
    };
  }

  #item(item: number, parenthesize: boolean, dot: string, hasNext: boolean): Fragment[] {
    const { value, out } = this;
    const type = value.uint8(item);
    const word = WORDS[type];
    if (word) return [word];
    const enclosing = ENCLOSING[type];
    if (enclosing) return [enclosing[0], ...this.#argument(item, 0, ""), enclosing[1]];
    const method = BINARY_METHODS[type];
    if (method) {
      return [method, ...this.#argument(item, 0, ""), ...this.#argument(item, 1, ","), ")"];
    }
    if (OPERATORS[type] || type === LIKE_REGEX) {
      const fragments = type === LIKE_REGEX ? this.#likeRegex(item) : this.#operator(item, type);
      return parenthesize ? ["(", ...fragments, ")"] : fragments;
    }
    switch (type) {
      case STRING:
        return [this.#string(fieldOf(item, 0))];
      case KEY:
        return [dot, this.#string(fieldOf(item, 0))];
      case VARIABLE:
        return ["$", this.#string(fieldOf(item, 0))];
      case NUMERIC: {
        const [at, limit] = [value.position(fieldOf(item, 0), 1), value.start + value.size];
        const number = () => printEmbeddedNumeric(value.bytes, value.view, at, limit, out);
        return hasNext ? ["(", number, ")"] : [number];
      }
      case BOOL:
        return [String(value.uint8(fieldOf(item, 0)) !== 0)];
      case ANY_KEY:
        return [dot, "*"];
      case ANY_LEVEL:
        return [dot, formatLevels(value.uint32(fieldOf(item, 0)), value.uint32(fieldOf(item, 1)))];
      case SUBSCRIPTS:
        return this.#subscripts(item);
      default:
        throw corruptValue("a jsonpath item", `type ${type}`);
    }
  }

  /** The argument whose offset is in `field`, after `lead`. An offset of zero means none. */
  #argument(item: number, field: number, lead: string): Fragment[] {
    const offset = this.value.int32(fieldOf(item, field));
    return offset === 0 ? [] : [lead, this.path(item + offset, false)];
  }

  #operand(item: number, field: number, outerPriority: number): Fragment {
    const operand = item + this.value.int32(fieldOf(item, field));
    const priority = OPERATORS[this.value.uint8(operand)]?.[1] ?? HIGHEST_PRIORITY;
    return this.path(operand, priority <= outerPriority);
  }

  #operator(item: number, type: number): Fragment[] {
    const [symbol, priority] = OPERATORS[type]!;
    const first = this.#operand(item, 0, priority);
    if (priority === UNARY_PRIORITY) return [symbol, first];
    return [first, ` ${symbol} `, this.#operand(item, 1, priority)];
  }

  #likeRegex(item: number): Fragment[] {
    const bits = this.value.uint32(fieldOf(item, 0));
    const flags = REGEX_FLAGS.filter((_, bit) => bits >> bit & 1).join("");
    return [
      this.#operand(item, 1, HIGHEST_PRIORITY),
      " like_regex ",
      this.#string(fieldOf(item, 2)),
      bits === 0 ? "" : ` flag "${flags}"`,
    ];
  }

  #subscripts(item: number): Fragment[] {
    const count = this.value.uint32(fieldOf(item, 0));
    this.value.position(fieldOf(item, 1), 8 * count);
    const subscript = (index: number): Fragment[] =>
      index === count ? ["]"] : [
        index > 0 ? "," : "",
        this.path(item + this.value.int32(fieldOf(item, 1 + 2 * index)), false),
        ...this.#argument(item, 2 + 2 * index, " to "),
        () => subscript(index + 1),
      ];
    return ["[", ...subscript(0)];
  }

  /** A length at `offset`, then that many bytes. */
  #string(offset: number): Fragment {
    const { value, out } = this;
    const size = value.int32(offset);
    const at = value.position(offset + 4, size);
    return () => printJsonString(value.bytes, value.view, at, at + size, out);
  }
}

export const printJsonpath: Print = checked((value, out) => {
  const header = value.uint32(0);
  if ((header & ~LAX) !== VERSION) throw corruptValue(`jsonpath version ${VERSION}`, header & ~LAX);
  if ((header & LAX) === 0) out.ascii("strict ");
  writeFragments(new PathWriter(value, out).path(4, true), out);
});
