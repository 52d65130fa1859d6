// Extended statistics, which reach a user's table when it copies from `pg_stats_ext`. Each value is
// a magic number, a type, a count, and that many packed items that start with a float8.

import { checked, type Payload, type Print } from "./payload.ts";

const ITEMS_OFFSET = 12;

function statisticsPrinter(
  countBytes: 2 | 4,
  [open, close]: "{}" | "[]",
  format: (columns: number[], measure: number) => string,
): Print {
  const columnsAt = (value: Payload, at: number): number[] => {
    const length = countBytes === 2 ? value.uint16(at) : value.uint32(at);
    value.position(at + countBytes, 2 * length);
    return Array.from({ length }, (_, index) => value.int16(at + countBytes + 2 * index));
  };
  return checked((value, out) => {
    out.ascii(open);
    for (let index = 0, count = value.uint32(8), at = ITEMS_OFFSET; index < count; index++) {
      const columns = columnsAt(value, at + 8);
      out.ascii((index > 0 ? ", " : "") + format(columns, value.float64(at)));
      at += 8 + countBytes + 2 * columns.length;
    }
    out.ascii(close);
  });
}

/** As C's `%f`, which rounds a tie to even. The ties are the odd multiples of 1/128. */
function formatDegree(degree: number): string {
  const tie = degree * 128 % 2 === 1;
  return (tie ? 2 * Math.round(degree * 5e5) / 1e6 : degree).toFixed(6);
}

export const printNdistinct: Print = statisticsPrinter(
  4,
  "{}",
  (columns, distinct) => `"${columns.join(", ")}": ${Math.trunc(distinct)}`,
);

export const printDependencies: Print = statisticsPrinter(
  2,
  "{}",
  (columns, degree) =>
    `"${columns.slice(0, -1).join(", ")} => ${columns.at(-1)}": ${formatDegree(degree)}`,
);

/** From PostgreSQL 19 on, each item is an object in an array. */
export const printNdistinctArray: Print = statisticsPrinter(
  4,
  "[]",
  (columns, distinct) =>
    `{"attributes": [${columns.join(", ")}], "ndistinct": ${Math.trunc(distinct)}}`,
);

export const printDependenciesArray: Print = statisticsPrinter(
  2,
  "[]",
  (columns, degree) =>
    `{"attributes": [${columns.slice(0, -1).join(", ")}], "dependency": ${columns.at(-1)}, ` +
    `"degree": ${formatDegree(degree)}}`,
);
