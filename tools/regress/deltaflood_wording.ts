// A change as deltaflood lines, written the plain way, to check the command's fast way against.

import type { Change } from "../../src/decode/change_batch.ts";
import type { RowValues } from "../../src/decode/row_values.ts";

/** The options of `walsieve changes` that these lines assume. */
export const DELTAFLOOD_OPTIONS: readonly string[] = [
  "-o",
  "plugin-exact",
  "-o",
  "include-truncate",
  "-o",
  "convert-bool=off",
];

const NAMED_ESCAPES: Readonly<Record<string, string>> = { "\t": "t", "\n": "n", "\\": "\\" };

export function asDeltaflood(change: Change, xid: number): string[] {
  if (change.action === "message" || change.action === "rewrite") return [];
  const line = (action: string, values: RowValues = new Map()): string => {
    let text = `_table\t${escape(change.table)}\t_xid\t${xid}\t_action\t${action}`;
    for (const [name, value] of values) {
      if (typeof value === "string") text += `\t${escape(name)}\t${escape(value)}`;
    }
    return text;
  };
  switch (change.action) {
    case "insert":
      return [line("insert", change.row)];
    case "update":
      return [...change.old ? [line("replace", change.old)] : [], line("update", change.row)];
    case "delete":
      return change.old ? [line("delete", change.old)] : [];
    default:
      return [line("truncate")];
  }
}

function escape(text: string): string {
  return text.replace(
    // deno-lint-ignore no-control-regex
    /[\x00-\x1f\x7f\\]/g,
    (found) => `\\${NAMED_ESCAPES[found] ?? found.charCodeAt(0).toString(8).padStart(3, "0")}`,
  );
}
