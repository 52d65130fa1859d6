// The report of `walsieve check`, for people.

import { plural, printable } from "../src/base/wording.ts";
import type { DatabaseReport, Report } from "../src/commands/check.ts";
import type { ColumnMapping, Problem, TableMapping } from "../src/run/inspection.ts";

/** The problems come last, since a long list of tables would scroll them away. */
export function reportText({ databases, problems }: Report): string {
  const parts = [...databases.flatMap(databaseParts), ...problems.map(problemLines)];
  const count = (kind: Problem["severity"]): string =>
    plural(problems.filter(({ severity }) => severity === kind).length, kind);
  const tableCount = databases.reduce((sum, { tables }) => sum + tables.length, 0);
  parts.push([`${plural(tableCount, "table")}, ${count("error")}, ${count("warning")}`]);
  return parts.map((lines) => lines.map((line) => `${printable(line)}\n`).join("")).join("\n");
}

function databaseParts({ database, tables, not_chosen }: DatabaseReport): string[][] {
  return [
    [`Database ${database}`],
    ...tables.map(tableLines),
    ...not_chosen.length > 0 ? [[`Not chosen: ${not_chosen.join(", ")}`]] : [],
  ];
}

function tableLines({ table, partitions, target, clauses = {}, columns }: TableMapping): string[] {
  const count = partitions === undefined ? "" : ` (${plural(partitions, "partition")})`;
  return [
    `${table}${count}${target === undefined ? "" : ` -> ${target}`}`,
    ...aligned(columns.map(cellsOf)),
    ...Object.entries(clauses).map(([name, value]) => `  ${name} ${value}`),
  ];
}

function cellsOf(
  { column = "", type = "", target, target_type = "", left_out }: ColumnMapping,
): string[] {
  if (left_out) return [column, type, `(${left_out})`];
  if (target === undefined) return [column, type];
  return [column, type, `${column ? "->" : " +"} ${target}`, target_type];
}

function aligned(rows: readonly string[][]): string[] {
  const widths = [0, 1, 2].map((at) => Math.max(...rows.map((row) => row[at]?.length ?? 0)));
  return rows.map((row) =>
    `  ${row.map((cell, at) => cell.padEnd(widths[at])).join("  ")}`.trimEnd()
  );
}

function problemLines({ severity, code, message, at, remedy }: Problem): string[] {
  // A server's message may have several lines.
  const [first, ...rest] = message.split("\n");
  return [
    `${severity} ${code}: ${first}`,
    ...rest.map((line) => `  ${line.trim()}`),
    ...at ? [`  at ${at}`] : [],
    ...remedy ? [`  remedy: ${remedy}`] : [],
  ];
}
