// Dates, times and intervals, as with DateStyle=ISO, IntervalStyle=postgres and TimeZone=UTC.
// Dates count days and timestamps count microseconds, both from 2000-01-01.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import {
  divideByMillion,
  divideMagnitudeByMillion,
  fourDigits,
  MINUS,
  POINT,
  putSixDigits,
  putUnsigned,
  quotient,
  remainder,
  twoDigits,
  ZERO,
} from "./digits.ts";
import { expectSize, type Print } from "./payload.ts";

const COLON = 0x3a;
const PLUS = 0x2b;
const INT32_MAX = 0x7fffffff;
const INT32_MIN = -0x80000000;
const SECONDS_PER_DAY = 86400;
const DAYS_PER_400_YEARS = 146097;
/** 4714-11-24 BC, where the Julian day count starts. */
const FIRST_DAY = -2451545;
/** 0001-01-01. */
const FIRST_DAY_AD = -730119;
/** More than the longest date, time or timestamp needs. */
const MAX_TEXT_BYTES = 48;

/** Writes `YYYY-MM-DD`, leaving the era to the caller. */
function putDate(target: DataView, at: number, days: number): number {
  if (days < FIRST_DAY) throw corruptValue("a date from 4714-11-24 BC on", `day ${days}`);
  // Years are counted from March here, so that leap days come last. Day 60 is 2000-03-01.
  const cycle = Math.floor((days - 60) / DAYS_PER_400_YEARS) | 0;
  const dayOfCycle = days - 60 - cycle * DAYS_PER_400_YEARS | 0;
  const century = (4 * dayOfCycle + 3) / DAYS_PER_400_YEARS | 0;
  const dayOfCentury = dayOfCycle - century * 36524;
  const yearOfCentury = (4 * dayOfCentury + 3) / 1461 | 0;
  const dayOfYear = dayOfCentury - (1461 * yearOfCentury >> 2);
  const monthFromMarch = (5 * dayOfYear + 2) / 153 | 0;
  const day = dayOfYear - ((153 * monthFromMarch + 2) / 5 | 0) + 1;
  const month = monthFromMarch < 10 ? monthFromMarch + 3 : monthFromMarch - 9;
  let year = 2000 + 400 * cycle + 100 * century + yearOfCentury + (month <= 2 ? 1 : 0);
  if (year <= 0) year = 1 - year;
  if (year < 10000) {
    target.setInt32(at, fourDigits(year), true);
    at += 4;
  } else {
    at = putUnsigned(target, at, year);
  }
  target.setInt32(at, MINUS | twoDigits(month) << 8 | MINUS << 24, true);
  target.setInt16(at + 4, twoDigits(day), true);
  return at + 6;
}

/** Writes `:MM:SS`, and any fraction without its trailing zeros. */
function putWithinHour(target: DataView, at: number, seconds: number, micros: number): number {
  const minutes = seconds / 60 | 0;
  target.setInt32(at, COLON | twoDigits(minutes) << 8 | COLON << 24, true);
  target.setInt16(at + 4, twoDigits(seconds - minutes * 60), true);
  if (micros === 0) return at + 6;
  target.setUint8(at + 6, POINT);
  at = putSixDigits(target, at + 7, micros);
  while (target.getUint8(at - 1) === ZERO) at--;
  return at;
}

function putTime(target: DataView, at: number, seconds: number, micros: number): number {
  const hours = seconds / 3600 | 0;
  target.setInt16(at, twoDigits(hours), true);
  return putWithinHour(target, at + 2, seconds - hours * 3600, micros);
}

/** 1 for the largest int32, -1 for the smallest, and otherwise 0. */
export function extreme32(view: DataView, at: number): number {
  const value = view.getInt32(at, true);
  return value === INT32_MAX ? 1 : value === INT32_MIN ? -1 : 0;
}

export function extreme64(view: DataView, at: number): number {
  const sign = extreme32(view, at + 4);
  return sign !== 0 && view.getInt32(at, true) === (sign > 0 ? -1 : 0) ? sign : 0;
}

function writeInfinity(sign: number, out: ByteWriter): void {
  out.ascii(sign > 0 ? "infinity" : "-infinity");
}

export const printDate: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 4);
  const infinite = extreme32(view, start);
  if (infinite !== 0) return writeInfinity(infinite, out);
  const days = view.getInt32(start, true);
  out.reserve(MAX_TEXT_BYTES);
  out.length = putDate(out.view, out.length, days);
  if (days < FIRST_DAY_AD) out.ascii(" BC");
};

function writeTimestamp(view: DataView, start: number, zoned: boolean, out: ByteWriter): void {
  const infinite = extreme64(view, start);
  if (infinite !== 0) return writeInfinity(infinite, out);
  divideByMillion(view, start);
  const days = Math.floor(quotient() / SECONDS_PER_DAY) | 0;
  out.reserve(MAX_TEXT_BYTES);
  const target = out.view;
  let at = putDate(target, out.length, days);
  target.setUint8(at, 0x20);
  at = putTime(target, at + 1, quotient() - days * SECONDS_PER_DAY | 0, remainder());
  target.setInt32(at, PLUS | ZERO << 8 | ZERO << 16, true);
  out.length = zoned ? at + 3 : at;
  if (days < FIRST_DAY_AD) out.ascii(" BC");
}

export const printTimestamp: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 8);
  writeTimestamp(view, start, false, out);
};

export const printTimestamptz: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 8);
  writeTimestamp(view, start, true, out);
};

export const printTime: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 8);
  divideByMillion(view, start);
  if (quotient() < 0 || quotient() > SECONDS_PER_DAY) {
    throw corruptValue("a time of day", `${quotient()} seconds`);
  }
  out.reserve(MAX_TEXT_BYTES);
  out.length = putTime(out.view, out.length, quotient() | 0, remainder());
};

export const printTimetz: Print = (bytes, view, start, end, out) => {
  expectSize(start, end, 12);
  const secondsWest = view.getInt32(start + 8, true);
  const offset = Math.abs(secondsWest);
  printTime(bytes, view, start, start + 8, out);
  out.byte(secondsWest > 0 ? MINUS : PLUS);
  writeHours(offset, 0, out);
  // An offset drops its seconds if they are zero, and then its minutes if they are too.
  if (offset % 60 === 0) out.length -= offset % 3600 === 0 ? 6 : 3;
};

/** Appends `HH:MM:SS.ffffff`, where the hours have no upper bound. */
function writeHours(seconds: number, micros: number, out: ByteWriter): void {
  const hours = Math.floor(seconds / 3600);
  if (hours < 10) out.byte(ZERO);
  out.reserve(MAX_TEXT_BYTES);
  const at = putUnsigned(out.view, out.length, hours);
  out.length = putWithinHour(out.view, at, seconds - hours * 3600 | 0, micros);
}

/** An interval is microseconds (8 bytes), days (4) and months (4), each with a sign of its own. */
export const printFiniteInterval: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 16);
  const months = view.getInt32(start + 12, true);
  const parts = [Math.trunc(months / 12), months % 12, view.getInt32(start + 8, true)];
  let previous = 0;
  // A positive part shows its sign only after a negative one.
  const lead = (negative: boolean) =>
    (previous === 0 ? "" : " ") + (negative ? "-" : previous < 0 ? "+" : "");
  for (const [index, unit] of ["year", "mon", "day"].entries()) {
    const count = parts[index];
    if (count === 0) continue;
    out.ascii(`${lead(count < 0)}${Math.abs(count)} ${unit}${count === 1 ? "" : "s"}`);
    previous = count;
  }
  const negative = divideMagnitudeByMillion(view, start);
  if (previous !== 0 && quotient() === 0 && remainder() === 0) return;
  out.ascii(lead(negative));
  writeHours(quotient(), remainder(), out);
};

/** From PostgreSQL 17 on, an interval with every field at the same extreme is infinite. */
export const printInterval: Print = (bytes, view, start, end, out) => {
  expectSize(start, end, 16);
  const sign = extreme64(view, start);
  if (sign !== 0 && sign === extreme32(view, start + 8) && sign === extreme32(view, start + 12)) {
    return writeInfinity(sign, out);
  }
  printFiniteInterval(bytes, view, start, end, out);
};
