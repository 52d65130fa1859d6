// Runs that have only WAL: `changes`, and a stream from an archive.
//
// `changes` has no cursor. Each run starts at the catalog, and passes over what the journal says has
// been applied. That is right only if the earlier runs gave the same rows up to there, so whatever
// decides those rows is part of the name under which `changes` owns the database.

import { type Log, usageError, WalsieveError } from "../../base/errors.ts";
import { plural } from "../../base/wording.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { TableShape } from "../../catalog/shape.ts";
import type { FileOptions } from "../../run/change_stage.ts";
import { formatLsn, type Lsn, maxLsn } from "../../wal/lsn.ts";
import type { ChoiceOptions } from "./choices.ts";
import { quoteName } from "./quote.ts";
import { labelOf } from "./target.ts";

const FILES_OWNER = "`changes` of ";

/** Names the source's cluster and database, whose LSNs and OIDs mean nothing to another. */
export function ownerOf(
  { cluster, database, lsn }: Mirror,
  files: FileOptions | undefined,
  { tables, oldRows, choice }: Pick<ChoiceOptions, "tables" | "oldRows" | "choice">,
): string {
  const source = `system ${cluster.systemId}, database ${database ?? files?.database}`;
  if (!files) return source;
  const { startLsn = 0n, windowStart = 0n, startTime, endTime, timeline, skipIncomplete } = files;
  if (startTime !== undefined || endTime !== undefined) {
    throw usageError(
      "Commit times are not in the order of the WAL, so a range of them cannot fill tables",
      "Pass --startpos and --endpos. Without --clickhouse, the summary shows those of a time range",
    );
  }
  const parts = [
    source,
    `from ${formatLsn([startLsn, windowStart].reduce(maxLsn, lsn))}`,
    timeline && `to timeline ${timeline}`,
    tables && `-o tables=${tables.split(",").map((name) => name.trim()).sort()}`,
    ...choice?.flags.toSorted() ?? [],
    skipIncomplete && "--skip-incomplete",
    oldRows !== undefined && (oldRows ? "--old-rows" : "--no-old-rows"),
  ];
  return FILES_OWNER + parts.filter(Boolean).join(", ");
}

export function isFilesOwner(owner: string): boolean {
  return owner.startsWith(FILES_OWNER);
}

/** The refusal of a database that has another owner, if either of the two is `changes`. */
export function notSharedWithFiles(database: string, owner: string, wanted: string): WalsieveError {
  const isStream = !isFilesOwner(owner);
  return new WalsieveError(
    "CLICKHOUSE_STATE",
    `Database ${database} has another owner: expected ${wanted}, found ` +
      (isStream ? `a stream of ${owner}` : owner),
    isStream ? "Give `changes` a ClickHouse database of its own" : orAnother(database),
  );
}

export function beyondEnd(database: string, endLsn: Lsn): WalsieveError {
  const message = `Database ${database} already has commits from beyond ${formatLsn(endLsn)}`;
  return new WalsieveError("CLICKHOUSE_STATE", message, orAnother(database));
}

/** The usual remedy for a missing long value needs a state, and keeps the database with its owner. */
export function explainForFiles(error: unknown, database: string): unknown {
  if (!(error instanceof WalsieveError) || error.code !== "CLICKHOUSE_UNCHANGED") return error;
  const remedy = "Leave the table out with --exclude-table, or use `stream --source` with " +
    `--initial-load. Either needs an empty database. ${orAnother(database)}`;
  return new WalsieveError(error.code, error.message, remedy, error.position);
}

/** @param risky The tables in which an update can leave out a long value. */
export function describeOffline(risky: readonly TableShape[], log: Log): void {
  log.info(
    "clickhouse",
    "With no server or backup there is no load, so the tables get only the rows that the WAL inserts or updates",
  );
  if (risky.length === 0) return;
  log.warn({
    code: "CLICKHOUSE_UNCHANGED",
    message: `${plural(risky.length, "table")}, such as ${labelOf(risky[0])}, can have long ` +
      "values. An update that leaves one unchanged stops the run, since the WAL lacks that value",
  });
}

function orAnother(database: string): string {
  return "Name another database in --clickhouse. Or, to fill this one afresh, first run this in " +
    `ClickHouse: DROP DATABASE ${quoteName(database)} SYNC`;
}
