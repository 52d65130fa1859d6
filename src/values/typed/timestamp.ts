/** The calendar repeats every 400 years. */
const SECONDS_PER_400_YEARS = 146_097 * 86_400;

/**
 * A `timestamp` or `timestamptz`, with all that a `Date` would lose: microseconds, the infinities
 * and the years after 275,760.
 *
 * @example Print a time in two ways
 * ```ts
 * import { Timestamp } from "@walsieve/walsieve";
 *
 * const time = new Timestamp(86_400, 250, true);
 * console.log(`${time}`); // 1970-01-02T00:00:00.000250Z
 * console.log(time.toDate().toUTCString());
 * ```
 */
export class Timestamp {
  /** Whole seconds since 1970-01-01 00:00, rounded down, or `Infinity` or `-Infinity`. */
  readonly seconds: number;
  /** The microseconds after those, from 0 to 999,999. */
  readonly microseconds: number;
  /** Whether it is a `timestamptz`, and so in UTC. A `timestamp` is in no particular zone. */
  readonly isUtc: boolean;

  /** Takes the three members as they are. */
  constructor(seconds: number, microseconds: number, isUtc: boolean) {
    this.seconds = seconds;
    this.microseconds = microseconds;
    this.isUtc = isUtc;
  }

  /** Rounds down to milliseconds, taking the time as UTC. Out of its range, a Date is invalid. */
  toDate(): Date {
    return new Date(this.seconds * 1000 + Math.floor(this.microseconds / 1000));
  }

  /** ISO 8601 with six decimals, in which 1 BC is year 0. Or `infinity` or `-infinity`. */
  toString(): string {
    if (!Number.isFinite(this.seconds)) return String(this.seconds).toLowerCase();
    const cycles = Math.floor(this.seconds / SECONDS_PER_400_YEARS);
    const date = new Date((this.seconds - cycles * SECONDS_PER_400_YEARS) * 1000);
    const year = date.getUTCFullYear() + 400 * cycles;
    const sign = year < 0 ? "-" : year > 9999 ? "+" : "";
    const digits = String(Math.abs(year)).padStart(sign ? 6 : 4, "0");
    const fraction = String(this.microseconds).padStart(6, "0");
    return `${sign}${digits}${date.toISOString().slice(4, 20)}${fraction}${this.isUtc ? "Z" : ""}`;
  }

  /** The same as {@link toString}. */
  toJSON(): string {
    return this.toString();
  }
}
