import { timeOfUnix } from "../src/wal/time.ts";
import { InvalidArgumentError } from "./commander.ts";

const TIME =
  /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)$/i;

/** Reads ISO 8601, and what PostgreSQL prints. The zone must be given: a wrong guess loses rows. */
export function parseTime(text: string): bigint {
  const [, date, clock = "00:00", seconds = "00", fraction = "", hours = "+00", minutes = "00"] =
    TIME.exec(text.trim()) ?? [];
  const milliseconds = Date.parse(`${date}T${clock}:${seconds}${hours}:${minutes}`);
  // Date.parse takes February 30 for a day in March.
  if (Number.isNaN(milliseconds) || !new Date(`${date}T00:00Z`).toJSON().startsWith(date)) {
    throw new InvalidArgumentError(
      'Expected a time with its zone, such as "2026-03-01 12:00+01" or "2026-03-01 11:00 UTC".',
    );
  }
  return timeOfUnix(milliseconds) + BigInt(fraction.padEnd(6, "0"));
}
