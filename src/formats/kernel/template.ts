// A template is the text of one kind of change to one table, with gaps that rows.as fills in. A
// table's templates are laid out together:
//
//   the offset of each action's template, without an old tuple and with one, or 0 (32 bits each)
//   attribute count, least attribute count (32 bits each)
//   each attribute's length and alignment mask (16 bits each)
//   the templates' steps:  op, closing byte (8 bits each), attribute, two lengths (16), two texts
//
// A step writes its first text and does its op. For a NULL it writes only its second text. The table's
// name is kept apart, so that tables which differ in nothing else can share their templates.

import { Action } from "../../decode/entry.ts";
import type { RowText, TextColumn } from "../../decode/row_text.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import { printDate, printTimestamp, printTimestamptz } from "../../values/datetime.ts";
import { printBool, printInt2, printInt4, printInt8, printUint4 } from "../../values/integers.ts";
import { printJsonb } from "../../values/jsonb.ts";
import { printNumeric } from "../../values/numeric.ts";
import type { Print } from "../../values/payload.ts";
import { printText, printUuid } from "../../values/strings.ts";
import type { Snippet } from "../format.ts";

/** As in rows.as. */
const Op = {
  end: 0,
  stamp: 1,
  name: 2,
  position: 3,
  openNew: 4,
  openOld: 5,
  boolLetter: 6,
  boolDigit: 7,
  boolWord: 8,
  int2: 9,
  int4: 10,
  uint4: 11,
  int8: 12,
  numeric: 13,
  text: 14,
  jsonb: 15,
  uuid: 16,
  date: 17,
  timestamp: 18,
  timestamptz: 19,
  jsonString: 20,
  jsonValue: 21,
  isoTimestamp: 22,
  isoTimestamptz: 23,
  other: 24,
} as const;

/** The ops that print a value as finished JSON, each with the op that it stands in for. */
const VARIANTS = {
  boolWord: Op.boolLetter,
  jsonString: Op.text,
  jsonValue: Op.jsonb,
  isoTimestamp: Op.timestamp,
  isoTimestamptz: Op.timestamptz,
} as const;

const VARLENA = -1;

/** The codecs that the kernel has a counterpart of. For any other it calls back. */
const COUNTERPARTS = new Map<Print, { op: number; length: number }>([
  [printBool, { op: Op.boolLetter, length: 1 }],
  [printInt2, { op: Op.int2, length: 2 }],
  [printInt4, { op: Op.int4, length: 4 }],
  [printUint4, { op: Op.uint4, length: 4 }],
  [printInt8, { op: Op.int8, length: 8 }],
  [printNumeric, { op: Op.numeric, length: VARLENA }],
  [printText, { op: Op.text, length: VARLENA }],
  [printJsonb, { op: Op.jsonb, length: VARLENA }],
  [printUuid, { op: Op.uuid, length: 16 }],
  [printDate, { op: Op.date, length: 4 }],
  [printTimestamp, { op: Op.timestamp, length: 8 }],
  [printTimestamptz, { op: Op.timestamptz, length: 8 }],
]);

const TABLE_HEAD_BYTES = 32;
const STEP_HEAD_BYTES = 8;
const MAX_TEXT_BYTES = 0xffff;
/** The most attributes that a tuple's header can count. */
const MAX_ATTRIBUTES = 0x7ff;

/** How a format writes one column. Text always goes through the format's escapes. */
export interface ValueStyle {
  /** What comes before a value. */
  readonly label: Snippet;
  /** What is written for a NULL, in place of the label and the value. */
  readonly ifNull: readonly Snippet[];
  /** A byte to write on both sides of a value. */
  readonly quote?: number;
  /** Writes a boolean as 1 or 0, or as true or false. */
  readonly bool?: "boolDigit" | "boolWord";
  /** The op for a value that the kernel prints itself. `amend` must spell any other in the same way. */
  readonly variant?: keyof typeof VARIANTS;
  /** Sees a value's text whenever a codec of src/values gave it. False declines the change. */
  readonly amend?: (text: ByteWriter) => boolean;
}

/** For the values that the kernel does not print itself. */
export interface Fallback extends Pick<ValueStyle, "amend"> {
  readonly print: Print;
}

/** Describes one kind of change. If it describes nothing, such changes are left to the format. */
export type Describe = (template: Template, action: number, hasOld: boolean) => void;

/** Its bytes are valid until the next table is laid out. */
export interface TableTemplates {
  readonly bytes: Uint8Array;
  readonly name: Uint8Array;
  /** For each attribute. */
  readonly fallbacks: readonly Fallback[];
}

/** Takes the parts of a change's text, in order. */
export class Template {
  readonly #out = new ByteWriter();
  /** The text since the last step. */
  readonly #pending = new ByteWriter(256);
  readonly #name = new ByteWriter(256);
  #fallbacks: Fallback[] = [];
  #fits = true;

  /** Undefined if the kernel cannot print the table. */
  layOut(text: RowText, describe: Describe): TableTemplates | undefined {
    if (!isPrintable(text)) return undefined;
    const out = this.#out;
    this.#fallbacks = [];
    this.#fits = true;
    this.#writeHead(text);
    for (const action of [Action.insert, Action.update, Action.delete]) {
      for (const hasOld of [false, true]) {
        const start = out.length;
        describe(this, action, hasOld);
        const isDescribed = out.length > start;
        if (isDescribed) this.#step(Op.end);
        out.view.setUint32(4 * (2 * action + Number(hasOld)), isDescribed ? start : 0, true);
      }
    }
    if (!this.#fits) return undefined;
    return { bytes: out.written(), name: this.#name.written(), fallbacks: this.#fallbacks };
  }

  text(...snippets: Snippet[]): void {
    for (const snippet of snippets) snippet.writeTo(this.#pending);
  }

  /** The text that all changes of a transaction share. */
  stamp(): void {
    this.#step(Op.stamp);
  }

  /** The text that names the table. It must be the same in all of the table's templates. */
  name(snippet: Snippet): void {
    this.#name.length = 0;
    snippet.writeTo(this.#name);
    this.#fits &&= this.#name.length <= MAX_TEXT_BYTES;
    this.#step(Op.name);
  }

  /** The last two numbers of the change's position. If one template has them, all must. */
  position(): void {
    this.#step(Op.position);
  }

  /** Makes the new or the old tuple the one that the following values are read from. */
  open(isOld: boolean): void {
    this.#step(isOld ? Op.openOld : Op.openNew);
  }

  value({ index, column, print }: TextColumn, style: ValueStyle): void {
    const { label, ifNull, quote = 0, bool, variant, amend } = style;
    const counterpart = COUNTERPARTS.get(print);
    let op: number = counterpart?.length === column.length ? counterpart.op : Op.other;
    if (variant) op = op === VARIANTS[variant] ? Op[variant] : Op.other;
    this.#fallbacks[index] = { print, amend };
    // Only a boolean that the kernel prints itself can be spelt in the format's own way.
    this.#fits &&= !bool || op === Op.boolLetter;
    const pending = this.#pending;
    const shared = pending.length;
    this.text(label);
    if (quote !== 0) pending.byte(quote);
    const textBytes = pending.length;
    pending.copy(pending.bytes, pending.view, 0, shared);
    this.text(...ifNull);
    this.#step(bool ? Op[bool] : op, quote, index, textBytes);
  }

  #writeHead({ shape: { columns } }: RowText): void {
    const out = this.#out;
    out.length = 0;
    out.reserve(TABLE_HEAD_BYTES + 4 * columns.length);
    out.length = TABLE_HEAD_BYTES + 4 * columns.length;
    out.view.setUint32(24, columns.length, true);
    out.view.setUint32(28, columns.findLastIndex(({ missingValue }) => missingValue) + 1, true);
    for (const [index, { length, alignment }] of columns.entries()) {
      out.view.setInt16(TABLE_HEAD_BYTES + 4 * index, length, true);
      out.view.setUint16(TABLE_HEAD_BYTES + 4 * index + 2, alignment - 1, true);
    }
  }

  #step(op: number, closing = 0, attribute = 0, textBytes = this.#pending.length): void {
    const out = this.#out;
    const pending = this.#pending;
    this.#fits &&= pending.length <= MAX_TEXT_BYTES;
    out.reserve(STEP_HEAD_BYTES);
    out.view.setUint32(out.length, op | closing << 8 | attribute << 16, true);
    out.view.setUint32(out.length + 4, textBytes | pending.length - textBytes << 16, true);
    out.length += STEP_HEAD_BYTES;
    out.copy(pending.bytes, pending.view, 0, pending.length);
    pending.length = 0;
  }
}

function isPrintable({ shape, columns, isConverted }: RowText): boolean {
  return shape.columns.length <= MAX_ATTRIBUTES &&
    shape.columns.every(({ length }) => length > 0 || length === VARLENA) &&
    (!isConverted || columns.every(({ isPlain }) => isPlain));
}
