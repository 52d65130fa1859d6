// `walsieve restore`: a backup and the WAL after it in, and some tables as they were out.

import { WalsieveError } from "../base/errors.ts";
import { formatCount, formatTable, printable } from "../base/wording.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { labelOf } from "../decode/row_text.ts";
import { howToRun } from "../recover/psql_text.ts";
import { RestoredTables } from "../recover/restore/restored_tables.ts";
import type { ScriptOptions } from "../recover/restore/script.ts";
import {
  chooseTables,
  expectedHeaps,
  hasHeap,
  type TablePatterns,
} from "../recover/restore/tables.ts";
import type { Write } from "../recover/undo/lost_rows.ts";
import type { Format } from "../recover/undo/summary.ts";
import { Recovery, type RecoveryRequest } from "../restore/recovery.ts";
import { describeTarget } from "../restore/target.ts";
import { formatLsn } from "../wal/lsn.ts";
import { formatTime } from "../wal/time.ts";

/** The usual remedies for these faults are of no use here: they need a new backup, or other options. */
const REMEDIES: Readonly<Record<string, string>> = {
  CATALOG_UNSTABLE: "Pass --backup with an earlier backup, and give the WAL since that one",
  VALUE_NO_CODEC: "Pass --format csv --unknown-as-hex to get such values' stored bytes",
  VALUE_ENCODING: "Pass --format sql, which keeps the database's encoding",
};

const ROW_WRITERS = {
  csv: async () => (await import("../recover/restore/csv.ts")).writeCsv,
  json: async () => (await import("../recover/restore/json.ts")).writeJson,
} as const;

const MAX_LISTED_TABLES = 20;
const MAX_LISTED_OMISSIONS = 20;

export interface RestoreJob
  extends Omit<RecoveryRequest, "expectedTables">, TablePatterns, ScriptOptions {
  readonly format: Format;
  readonly unknownAsHex?: boolean;
  readonly write: Write;
}

/** Nothing is written until the WAL has been read as far as the target. Returns a summary's lines. */
export async function restore(job: RestoreJob): Promise<string[]> {
  const { format, unknownAsHex, target, log } = job;
  const script = format === "sql" ? await import("../recover/restore/script.ts") : undefined;
  /** A script reads more than the tables, and that is redone with them. */
  const withNeeds = (mirror: Mirror, database: number, heaps: number[]): number[] => [
    ...heaps,
    ...script?.relationsForScript(mirror, database, heaps) ?? [],
  ];
  await using recovery = await Recovery.open({
    ...job,
    expectedTables: (mirror, database) =>
      withNeeds(mirror, database, expectedHeaps(mirror, database, job)),
  }).catch((error) => {
    throw withOwnRemedy(error);
  });
  try {
    const { mirror, database } = recovery;
    const tables = chooseTables(mirror, database.oid, job, describeTarget(target));
    const heaps = tables.filter(hasHeap).map(({ oid }) => oid);
    await recovery.recoverTables([...heaps, ...script?.RECOVERED_CATALOGS ?? []]);
    const options = { unknownAsHex, rawEncoding: format === "sql" };
    const shapes = script ? tables.map(script.shapeForScript) : tables;
    const restored = new RestoredTables(recovery, shapes, options, log.progress);
    if (format === "sql") {
      const omissions = await script!.writeScript(restored, job.write, job);
      return [
        ...summarize(restored, job),
        ...listOmissions(omissions),
        "",
        howToRun(database.name),
      ];
    }
    const writeTables = await ROW_WRITERS[format]();
    await writeTables(restored, job.write);
    return summarize(restored, job);
  } catch (error) {
    throw withOwnRemedy(recovery.backup.locate(error));
  }
}

function summarize(
  { recovery: { backup, database, search }, rowCounts }: RestoredTables,
  { input, target }: RestoreJob,
): string[] {
  const counts = [...rowCounts].map(([table, count]) =>
    [printable(labelOf(table)), count] as const
  );
  const rest = counts.splice(MAX_LISTED_TABLES);
  if (rest.length > 0) {
    counts.push([
      `${formatCount(rest.length)} more`,
      rest.reduce((sum, [, each]) => sum + each, 0),
    ]);
  }
  const rows = counts.map(([label, count]) => [label, formatCount(count), ""]);
  const { lastTime, endLsn } = search;
  // Any other target would not have been reached.
  const lacksArchive = target.kind === "latest" && input.inputs.length === 0 &&
    backup.info.walPaths.length === 0;
  return [
    `Database ${printable(database.name)} as it was ${describeTarget(search.target)}.`,
    `Backup: ${printable(backup.info.location)}`,
    `WAL redone up to: ${formatLsn(endLsn)}`,
    ...lastTime === undefined ? [] : [`Last transaction before that: ${formatTime(lastTime)}`],
    ...lacksArchive
      ? [
        "Only the backup's own WAL was read. For later commits, name the archive or pass --source.",
      ]
      : [],
    "",
    formatTable([["Table", "Rows", ""], ...rows]).trimEnd(),
  ];
}

function listOmissions(omissions: readonly string[]): string[] {
  if (omissions.length === 0) return [];
  const lines = omissions.slice(0, MAX_LISTED_OMISSIONS).map((text) => `  ${text}.`);
  const rest = omissions.length - lines.length;
  if (rest > 0) lines.push(`  ${formatCount(rest)} more are named at the top of the script.`);
  return ["", "The script does not restore:", ...lines];
}

function withOwnRemedy(error: unknown): unknown {
  if (!(error instanceof WalsieveError) || !REMEDIES[error.code]) return error;
  const { code, message, position } = error;
  return new WalsieveError(code, message, REMEDIES[code], { ...position, lsn: undefined }, {
    cause: error,
  });
}
