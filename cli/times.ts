import { timeOfUnix } from "../src/wal/time.ts";
import { InvalidArgumentError } from "./commander.ts";

const TIME =
  /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)$/i;

const AGO = /^(\d{1,4}) ?(second|sec|minute|min|hour|day)s? ago$/i;
const UNIT_SECONDS: Readonly<Record<string, number>> = { s: 1, m: 60, h: 3600, d: 86400 };

/**
 * Reads ISO 8601, what PostgreSQL prints, or "10 minutes ago" by this machine's clock. The zone must
 * be given: a wrong guess loses rows.
 */
export function parseTime(text: string): bigint {
  const [, count, unit] = AGO.exec(text.trim()) ?? [];
  if (count) {
    return timeOfUnix(Date.now() - Number(count) * UNIT_SECONDS[unit[0].toLowerCase()] * 1000);
  }
  const [, date, clock = "00:00", seconds = "00", fraction = "", hours = "+00", minutes = "00"] =
    TIME.exec(text.trim()) ?? [];
  const milliseconds = Date.parse(`${date}T${clock}:${seconds}${hours}:${minutes}`);
  // Date.parse takes February 30 for a day in March.
  if (Number.isNaN(milliseconds) || !new Date(`${date}T00:00Z`).toJSON().startsWith(date)) {
    throw new InvalidArgumentError(
      'Expected a time with its zone, such as "2026-03-01 12:00+01" or "2026-03-01 11:00 UTC", ' +
        'or one such as "10 minutes ago".',
    );
  }
  return timeOfUnix(milliseconds) + BigInt(fraction.padEnd(6, "0"));
}
