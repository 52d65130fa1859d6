// Compares a value that a user has typed with a column's values, as PostgreSQL's `=` would for the
// usual types of keys. Both are brought to one spelling, and then compared as text.

import type { DataType } from "../../catalog/shape.ts";
import { type Kind, valueTypeOf, withoutDomains } from "../../values/typed/types.ts";

export interface Spelling {
  /** Gives equal values the same text, or undefined for text that is no value of the type. */
  readonly normalize: (text: string) => string | undefined;
  /** A value of the type, for messages. */
  readonly example: string;
}

const DECIMAL = /^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([+-]?\d{1,6}))?$/i;
const NOT_FINITE = /^(?:nan|([+-]?)inf(?:inity)?)$/i;
const CLOCK = /^(\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?$/;
const MOMENT = /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+))? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?$/i;
/** PostgreSQL's text for the dates that ISO 8601 has none for. */
const FAR_DATE = /^-?infinity$|^\d{5,}-| BC$/;

const NUMBER: Spelling = { normalize: normalizeNumber, example: "5" };
const AS_IT_IS: Spelling = { normalize: (text) => text, example: "" };

const BY_KIND: Partial<Record<Kind, Spelling>> = {
  bool: { normalize: normalizeBoolean, example: "true" },
  int16: NUMBER,
  int32: NUMBER,
  int64: NUMBER,
  uint32: NUMBER,
  uint64: NUMBER,
  decimal: NUMBER,
  numeric: NUMBER,
  money: { normalize: (text) => normalizeNumber(text.replace(/[$,]/g, "")), example: "5.25" },
  float32: { normalize: (text) => normalizeFloat(text, Math.fround), example: "1.5" },
  float64: { normalize: (text) => normalizeFloat(text, Number), example: "1.5" },
  date: { normalize: (text) => normalizeMoment(text, false), example: "2026-03-01" },
  time: { normalize: (text) => normalizeClock(text.trim()), example: "12:00:00" },
  timestamp: { normalize: (text) => normalizeMoment(text, false), example: "2026-03-01 12:00" },
  timestamptz: { normalize: (text) => normalizeMoment(text, true), example: "2026-03-01 12:00+01" },
  uuid: { normalize: normalizeUuid, example: "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11" },
  bytes: {
    normalize: (text) => /^\\x([\da-f]{2})*$/i.test(text) ? text.toLowerCase() : undefined,
    example: "\\x01ff",
  },
};

const BY_OUTPUT_FUNCTION: Readonly<Record<string, Spelling>> = {
  bpcharout: { normalize: withoutPadding, example: "" },
  citextout: { normalize: (text) => text.toLowerCase(), example: "" },
};

/** A value of any other type must be typed as PostgreSQL prints it. */
export function spellingOf(type: DataType): Spelling {
  const { kind, isArray } = valueTypeOf(type, -1);
  const base = withoutDomains(type);
  if (isArray || base.kind !== "base") return AS_IT_IS;
  if (Object.hasOwn(BY_OUTPUT_FUNCTION, base.outputFunction)) {
    return BY_OUTPUT_FUNCTION[base.outputFunction];
  }
  return BY_KIND[kind] ?? AS_IT_IS;
}

/** As significant digits and an exponent, so that no digit of a long number is lost. */
function normalizeNumber(given: string): string | undefined {
  const text = given.trim();
  const parts = DECIMAL.exec(text);
  if (!parts) {
    const special = NOT_FINITE.exec(text);
    if (!special) return undefined;
    return special[1] === undefined ? "NaN" : special[1] === "-" ? "-Infinity" : "Infinity";
  }
  const [, sign, whole, fraction = "", exponent = "0"] = parts;
  const digits = (whole + fraction).replace(/^0+/, "");
  const significant = withoutTrailing(digits, "0");
  if (significant === "") return "0";
  const shift = Number(exponent) - fraction.length + digits.length - significant.length;
  return `${sign === "-" ? "-" : ""}${significant}e${shift}`;
}

function normalizeFloat(text: string, round: (value: number) => number): string | undefined {
  const number = normalizeNumber(text);
  return number && String(round(Number(number)));
}

function normalizeBoolean(text: string): string | undefined {
  if (/^(t|true|y|yes|on|1)$/i.test(text.trim())) return "t";
  return /^(f|false|n|no|off|0)$/i.test(text.trim()) ? "f" : undefined;
}

function normalizeUuid(text: string): string | undefined {
  const digits = text.trim().replace(/^\{(.*)\}$/, "$1").replaceAll("-", "").toLowerCase();
  return /^[\da-f]{32}$/.test(digits) ? digits : undefined;
}

function normalizeClock(text: string): string | undefined {
  const [, hours, minutes, seconds = "00", fraction = ""] = CLOCK.exec(text) ?? [];
  return hours && `${hours}:${minutes}:${seconds}.${fraction.padEnd(6, "0")}`;
}

/** As milliseconds and microseconds. A zone is never assumed, and never ignored. */
function normalizeMoment(given: string, hasZone: boolean): string | undefined {
  const text = given.trim();
  if (FAR_DATE.test(text)) return text;
  const [, date, time = "00:00", zone] = MOMENT.exec(text) ?? [];
  const clock = normalizeClock(time);
  if (!date || !clock || hasZone !== (zone !== undefined)) return undefined;
  const [, hours = "+00", minutes = "00"] = /^([+-]\d\d):?(\d\d)?$/.exec(zone ?? "") ?? [];
  const milliseconds = Date.parse(`${date}T${clock.slice(0, -3)}${hours}:${minutes}`);
  // Date.parse takes February 30 for a day in March.
  const isReal = !Number.isNaN(milliseconds) && new Date(date).toJSON().startsWith(date);
  return isReal ? `${milliseconds}.${clock.slice(-3)}` : undefined;
}

function withoutPadding(text: string): string {
  return withoutTrailing(text, " ");
}

function withoutTrailing(text: string, character: string): string {
  let length = text.length;
  while (text[length - 1] === character) length--;
  return text.slice(0, length);
}
