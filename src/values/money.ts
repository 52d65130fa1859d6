// `money`, which is stored as a count of the currency's smallest unit.

import { USUAL_DIGITS } from "../catalog/monetary.ts";
import type { BaseType } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import { checked, type Print } from "./payload.ts";

/** Throws VALUE_NO_SCALE if the catalog does not say what the unit is. */
export function fractionDigitsOf({ fractionDigits }: BaseType): number {
  if (fractionDigits !== undefined) return fractionDigits;
  throw new WalsieveError(
    "VALUE_NO_SCALE",
    "Cannot print money: the catalog does not say how many fraction digits the source's " +
      "lc_monetary has, so a stored 1000 could be 1000, 10.00 or 1.000",
    "Run SELECT scale(0::money::numeric) in that database, and pass the result as --money-digits. " +
      "`walsieve stream` asks the source itself when it is started again",
  );
}

/** With two digits, as `lc_monetary=C` prints it: `-$1,234.50`. With others, a number: `-1234.500`. */
export function formatMoney(units: bigint, fractionDigits: number): string {
  const sign = units < 0n ? "-" : "";
  const digits = String(units < 0n ? -units : units).padStart(fractionDigits + 1, "0");
  if (fractionDigits === 0) return sign + digits;
  const whole = digits.slice(0, -fractionDigits);
  const fraction = digits.slice(-fractionDigits);
  if (fractionDigits !== USUAL_DIGITS) return `${sign}${whole}.${fraction}`;
  return `${sign}$${whole.replace(/\B(?=(\d{3})+$)/g, ",")}.${fraction}`;
}

export function moneyPrinter(type: BaseType): Print {
  const fractionDigits = fractionDigitsOf(type);
  return checked((value, out) => {
    out.ascii(formatMoney(BigInt.asIntN(64, value.uint64(0)), fractionDigits));
  });
}
