// nearest.ts in ClickHouse's SQL, for the rows of a column that gets another type in a rebuild. It
// must give the same bytes, since a later change finds its row by them.

import { type IntegerRange, nanosecondsPerUnit } from "./nearest.ts";
import { quoteText } from "./quote.ts";
import { MAX_PRECISION } from "./types.ts";

/** The integer that a type would store if it had no bounds, and whether nothing was rounded off. */
interface Unbounded {
  readonly integer: string;
  readonly isWhole: string;
}

/** Greater than any type's greatest integer. */
const BEYOND = int256(10n ** BigInt(MAX_PRECISION));

/**
 * @param text An expression for PostgreSQL's text, which is never NULL and has no exponent.
 * @param name The type, whose values are `range`.
 */
export function nearestExpression(
  text: string,
  name: string,
  range: IntegerRange,
): { value: string; isExact: string } {
  const { integer, isWhole } = (range.family === "time" ? timeOf : numberOf)(text, range);
  const [min, max] = [range.min, range.max].map(int256);
  const bits = `to${range.min < 0n ? "" : "U"}Int${8 * range.bytes}`;
  return {
    value: `reinterpret(${bits}(greatest(${min}, least(${max}, ${integer}))), ${quoteText(name)})`,
    isExact: `(${isWhole} AND ${integer} BETWEEN ${min} AND ${max})`,
  };
}

function numberOf(text: string, { scale }: IntegerRange): Unbounded {
  const fraction = `extract(${text}, '[.]([0-9]+)')`;
  const kept = `substring(concat(${fraction}, '${"0".repeat(scale)}'), 1, ${scale})`;
  const rest = `substring(${fraction}, ${scale + 1})`;
  const digits = `concat(extract(${text}, '^-?0*([0-9]*)'), ${kept})`;
  const isHuge = `length(${digits}) > ${MAX_PRECISION} OR endsWith(${text}, 'Infinity')`;
  const size = `if(${isHuge}, ${BEYOND}, toInt256OrZero(${digits}) + toInt256(${rest} >= '5'))`;
  return {
    integer: `(${size} * if(startsWith(${text}, '-'), -1, 1))`,
    isWhole: `${text} != 'NaN' AND NOT match(${rest}, '[1-9]')`,
  };
}

function timeOf(text: string, range: IntegerRange): Unbounded {
  const isEarly = `match(${text}, '^-|BC$|^(0...|1[0-8]..)-')`;
  const isHeld = `match(${text}, '^(19|2[0-2])..-')`;
  const time = `toDateTime64OrZero(replaceOne(${text}, '+00', ''), 6, 'UTC')`;
  // Counted from long before 1900, so that division rounds down. It is a whole number of any unit.
  const start = 100_000n * nanosecondsPerUnit({ ...range, isDate: true, scale: 0 });
  const unit = nanosecondsPerUnit(range);
  const nanoseconds = `(toInt256(toUnixTimestamp64Micro(${time})) * 1000 + ${int256(start)})`;
  const units = `intDiv(${nanoseconds}, ${int256(unit)}) - ${int256(start / unit)}`;
  return {
    integer: `multiIf(${isEarly}, -${BEYOND}, ${isHeld}, ${units}, ${BEYOND})`,
    isWhole: `${nanoseconds} % ${int256(unit)} = 0`,
  };
}

function int256(value: bigint): string {
  return `toInt256('${value}')`;
}
