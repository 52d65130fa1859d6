// Writes the commonest values in RowBinary straight from their stored bytes, a run of columns at a
// time. It gives the same bytes as `readTyped` with a `RowBinaryWriter`, and leaves to those every value
// that is NULL, compressed, out of line, of another type or out of range.

import type { ByteWriter } from "../../base/byte_writer.ts";
import type { EntryCursor } from "../../decode/entry.ts";
import type { TypedColumn } from "../../decode/typed_row.ts";
import { type AttributeLocator, PLAIN } from "../../heap/tuple.ts";
import { storedDecimal } from "../../values/typed/from_stored.ts";
import type { Kind } from "../../values/typed/types.ts";
import { EPOCH_MICROSECONDS } from "./row_binary.ts";
import { decimalBytes, END_DAY, FIRST_DAY, SECONDS_PER_DAY } from "./types.ts";

/** What {@link Shortcuts} needs to know of a column. */
export interface ShortcutField {
  readonly typed: TypedColumn;
  /** Whether `typed` writes the target's type. If not, every value is converted from its text. */
  readonly isDirect: boolean;
  /** Whether a byte before the value says if it is NULL. */
  readonly hasPrefix: boolean;
  /** Whether a string comes last, with the text of a value that does not fit. */
  readonly hasExact: boolean;
}

const NONE = 0;
const BOOL = 1;
const TWO_BYTES = 2;
const FOUR_BYTES = 3;
const EIGHT_BYTES = 4;
const DOUBLE = 5;
const TIMESTAMP = 6;
const DECIMAL = 7;
const STRING = 8;

const SHORTCUTS: Readonly<Partial<Record<Kind, number>>> = {
  bool: BOOL,
  int16: TWO_BYTES,
  int32: FOUR_BYTES,
  uint32: FOUR_BYTES,
  int64: EIGHT_BYTES,
  uint64: EIGHT_BYTES,
  float64: DOUBLE,
  timestamp: TIMESTAMP,
  timestamptz: TIMESTAMP,
  decimal: DECIMAL,
  text: STRING,
  json: STRING,
  bytes: STRING,
};

/** The length of a string up to this size takes one byte. */
const MAX_STRING_BYTES = 0x7f;
/** The longest value, with its length, its prefix and an empty exact text. */
const MAX_FIELD_BYTES = MAX_STRING_BYTES + 3;

const EPOCH_HIGH = Number(EPOCH_MICROSECONDS >> 32n);
const EPOCH_LOW = Number(EPOCH_MICROSECONDS & 0xffffffffn);
/** A stored timestamp fits in DateTime64 if its upper word lies strictly between these. */
const [FIRST_HIGH, END_HIGH] = [FIRST_DAY, END_DAY].map((day) =>
  Number(BigInt(day * SECONDS_PER_DAY) * 1_000_000n - EPOCH_MICROSECONDS >> 32n)
);

interface Step {
  readonly shortcut: number;
  /** The column's position in the tuple. */
  readonly index: number;
  readonly hasPrefix: boolean;
  readonly hasExact: boolean;
  readonly precision: number;
  readonly scale: number;
}

export class Shortcuts {
  readonly #steps: readonly Step[];

  constructor(fields: readonly ShortcutField[]) {
    this.#steps = fields.map(({ typed, isDirect, hasPrefix, hasExact }) => {
      const { source: { index }, type: { kind, precision = 0, scale = 0 } } = typed;
      const isStored = typed.readBytes !== undefined && typed.readBytes !== typed.readText;
      const shortcut = isDirect && isStored ? SHORTCUTS[kind] ?? NONE : NONE;
      return { shortcut, index, hasPrefix, hasExact, precision, scale };
    });
  }

  /**
   * Writes the fields from `first` on, for as long as each has a shortcut. Returns the index of the first
   * that it has not written.
   *
   * @param tuple Where the attributes lie in the cursor's bytes.
   */
  write(first: number, cursor: EntryCursor, tuple: AttributeLocator, out: ByteWriter): number {
    const steps = this.#steps;
    const { bytes, view } = cursor;
    const { starts, ends, states } = tuple;
    for (let field = first; field < steps.length; field++) {
      const step = steps[field];
      if (step.shortcut === NONE || states[step.index] !== PLAIN) return field;
      out.reserve(MAX_FIELD_BYTES);
      const target = out.view;
      const from = starts[step.index];
      let to = out.length;
      if (step.hasPrefix) target.setUint8(to++, 0);
      switch (step.shortcut) {
        case BOOL:
          target.setUint8(to++, bytes[from] === 0 ? 0 : 1);
          break;
        case TWO_BYTES:
          target.setInt16(to, view.getInt16(from, true), true);
          to += 2;
          break;
        case FOUR_BYTES:
          target.setInt32(to, view.getInt32(from, true), true);
          to += 4;
          break;
        case EIGHT_BYTES:
          to = putWords(target, to, view.getInt32(from + 4, true), view.getInt32(from, true));
          break;
        case DOUBLE:
          if (Number.isNaN(view.getFloat64(from, true))) return field;
          to = putWords(target, to, view.getInt32(from + 4, true), view.getInt32(from, true));
          break;
        case TIMESTAMP: {
          const high = view.getInt32(from + 4, true);
          if (high <= FIRST_HIGH || high >= END_HIGH) return field;
          const low = view.getUint32(from, true) + EPOCH_LOW;
          to = putWords(target, to, high + EPOCH_HIGH + (low > 0xffffffff ? 1 : 0), low | 0);
          break;
        }
        case DECIMAL: {
          const unscaled = storedDecimal(view, from, ends[step.index], step.precision, step.scale);
          if (!unscaled) return field;
          const words = decimalBytes(step.precision) >> 2;
          for (let word = 0; word < words; word++, to += 4) {
            target.setInt32(to, unscaled.word(word), true);
          }
          break;
        }
        case STRING: {
          const end = ends[step.index];
          if (end - from > MAX_STRING_BYTES) return field;
          target.setUint8(to, end - from);
          out.length = to + 1;
          out.copy(bytes, view, from, end);
          to = out.length;
        }
      }
      if (step.hasExact) target.setUint8(to++, 0);
      out.length = to;
    }
    return steps.length;
  }
}

function putWords(target: DataView, at: number, high: number, low: number): number {
  target.setInt32(at, low, true);
  target.setInt32(at + 4, high, true);
  return at + 8;
}
