// The script that puts rows back into tables which still exist.

import { usageError } from "../../../base/errors.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import { labelOf } from "../../../decode/row_text.ts";
import { literal } from "../../psql_text.ts";
import type { Plan } from "./plan.ts";
import { FILLING } from "./procedures.ts";
import { ownedSequences, setSequences, usedSequences } from "./sequences.ts";
import type { Source } from "./source.ts";
import { call } from "./statements.ts";

export async function planRows(source: Source, shapes: readonly TableShape[]): Promise<Plan> {
  const view = shapes.find(({ kind }) => kind === "m");
  if (view) {
    throw usageError(
      `No rows can be put into ${labelOf(view)}, which is a materialized view`,
      "Leave it out with --exclude-table, and use REFRESH MATERIALIZED VIEW. Or get a copy with --into",
    );
  }
  // The partitions may be others by now, so their rows go through their topmost chosen ancestor.
  const chosen = new Set(shapes.map(({ oid }) => oid));
  const targetOf = ({ oid, ancestors }: TableShape): number =>
    ancestors.findLast((each) => chosen.has(each.oid))?.oid ?? oid;
  const stages = new Map(
    [...new Set(shapes.map(targetOf))].map((oid, at) => [oid, `pg_temp.restore_${at + 1}`]),
  );
  // A partition takes its values from the sequences of its ancestors.
  const related = [...new Set(shapes.flatMap((s) => [s, ...s.ancestors].map(({ oid }) => oid)))];
  const owned = related.flatMap((oid) => ownedSequences(source, oid));
  const used = [
    ...owned.map(({ oid }) => oid),
    ...related.flatMap((t) => usedSequences(source, t)),
  ];
  return {
    purpose: [
      "It copies the rows into temporary tables. It then locks the live tables against writers, and adds",
      "the rows to those that are there, with triggers and rules off. No sequence goes backwards.",
    ],
    procedures: FILLING,
    beforeRows: [...stages].flatMap(([oid, stage]) => {
      const columns = source.columnsOf(oid).filter((each) => each.text("attgenerated") !== "v")
        .map((column) => `\n  ${source.name(column, "attname")} ${source.typeOf(column)}`);
      const name = literal(source.relationName(oid));
      return [
        "",
        call("require_present", name),
        `CREATE TEMP TABLE ${stage} (${columns.join(",")}\n) ON COMMIT DROP;`,
        call("stage", `'${stage}'`, name),
      ];
    }),
    destinationOf: (table) => ({ name: stages.get(targetOf(table))!, computed: [] }),
    afterRows: [
      call("insert", "allow_equal_rows => false"),
      ...await setSequences(source, new Map(used.map((oid) => [oid, "false"])), owned),
    ],
  };
}
