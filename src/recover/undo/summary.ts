// What an undo amounts to, in lines for standard error and for the top of the script.

import { formatCount, formatTable, plural, printable } from "../../base/wording.ts";
import { labelOf } from "../../decode/row_text.ts";
import { formatLsn } from "../../wal/lsn.ts";
import { formatTime } from "../../wal/time.ts";
import type { Collector } from "./collector.ts";
import { tablesWithLostRows, unknownNamesOf } from "./lost_rows.ts";
import { listOf, type Plan } from "./plan.ts";

export type Format = "sql" | "csv" | "json";

type Commits = Pick<Collector, "commits" | "lastCommit" | "delivered">;

/** No line has a control character. */
export function summarize(plan: Plan, found: Commits, database: string, format: Format): string[] {
  const { commits, lastCommit, delivered: { transactions } } = found;
  const tables = format === "sql" ? plan.tables : tablesWithLostRows(plan);
  const notes = [...plan.notes];
  const subject = `${plural(transactions, "transaction")} in database ${database}`;
  const lines = [
    transactions === 0
      ? `No chosen transaction changed a row in database ${database}`
      : tables.length === 0
      ? `There is no row to ${format === "sql" ? "undo" : "give"} for ${subject}:`
      : `${format === "sql" ? "This script takes back" : "These are the rows lost in"} ${subject}:`,
  ];
  for (const { xid, lsn, time } of commits) {
    lines.push(`  xid ${xid}, committed ${formatTime(time)} at ${formatLsn(lsn)}`);
  }
  if (transactions > commits.length) {
    lines.push(`  and so on, up to xid ${lastCommit!.xid} at ${formatTime(lastCommit!.time)}`);
  }
  if (tables.length > 0) {
    const header = format === "sql"
      ? ["Put back", "Change back", "Remove"]
      : ["Deleted", "Updated"];
    const rows = tables.map(({ target, rows: { counts } }) => [
      "",
      ...[counts.insert, counts.update, counts.delete].slice(0, header.length).map(formatCount),
      printable(labelOf(target.table)),
    ]);
    lines.push("", ...formatTable([["", ...header, "Table"], ...rows]).trimEnd().split("\n"));
  }
  const unknown = tables.flatMap(unknownNamesOf);
  if (format !== "sql" && unknown.length > 0) {
    notes.push(
      "The WAL lacks long values that an update left alone, and columns added later. " +
        (format === "csv"
          ? `So the file leaves out ${listOf(unknown)}, in which no value was lost`
          : 'They are listed in "unchanged"'),
    );
  }
  if (notes.length > 0) lines.push("", ...notes.map((note) => `Note: ${note}`));
  return lines.map(printable);
}
