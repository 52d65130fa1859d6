// `walsieve verify`. See docs/reference/verify.md.

import type { TableReport, VerifyOptions } from "../destinations/copy.ts";
import { type CopyOptions, fullNameOf, withCopies } from "./copies.ts";

export interface VerifyReport extends TableReport {
  readonly database: string;
  /** The name to give `walsieve reload`. */
  readonly name: string;
}

/** @param onReport Is told of each table as soon as it is done. */
export function verify(
  options: CopyOptions & VerifyOptions,
  onReport: (report: VerifyReport) => void,
): Promise<VerifyReport[]> {
  const { limit, spillDir } = options;
  return withCopies(options, async (copies) => {
    const reports: VerifyReport[] = [];
    for (const open of copies) {
      const oids = open.tables?.map(({ oid }) => oid);
      const left = new Map(open.tables?.map(({ oid, schema, name }) => [oid, `${schema}.${name}`]));
      const note = (report: TableReport): void => {
        reports.push({ name: fullNameOf(open, report.table), database: open.name, ...report });
        onReport(reports.at(-1)!);
        left.delete(report.oid);
      };
      for await (const report of open.copy.verify(oids, { limit, spillDir })) note(report);
      // A stopped stream's tables are named as they were at its cursor.
      for (const [oid, table] of left) {
        note({ table, oid, result: "unverified", reason: "the source has no such table any more" });
      }
    }
    return reports;
  });
}
