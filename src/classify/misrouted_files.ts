// What the classifier reports of a file whose contents it had to infer or guess.

import { isDataIndex } from "../catalog/data_catalogs.ts";
import type { Verdict } from "../catalog/file_rule.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { WalsieveError, type Warning, type WarningHandler } from "../base/errors.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { isKept, type KeptFiles } from "./kept_files.ts";

interface LossOptions {
  readonly toleratesLoss?: boolean;
  readonly onWarning?: WarningHandler;
}

export function guessWarning(file: RelationFile, lsn: Lsn): Warning {
  return {
    code: "ROUTE_GUESSED",
    message: `File ${describe(file)} may be a catalog, so its records are kept from ` +
      `${formatLsn(lsn)} on, though they may hold user rows`,
  };
}

/** Reports a file that cannot be told without a snapshot, and whose records are therefore dropped. */
export function reportUnknownFile(file: RelationFile, options: LossOptions): void {
  reportLoss(
    `Without a catalog, file ${describe(file)} could be a system catalog's or hold row values. ` +
      "Its pages are dropped, so a standby may be unable to replay the output",
    options,
  );
}

/** Reports a database in which a catalog has been taken for a user's table. */
export function reportMovedCatalog(database: number, options: LossOptions): void {
  reportLoss(
    `A catalog of database ${database} was rewritten before this WAL, as by VACUUM FULL or REINDEX, ` +
      "and its pages were dropped, so a standby cannot replay the output",
    options,
  );
}

/**
 * Takes a file whose contents have become known. Reports it if a standby needs records of it that
 * were dropped under the earlier verdict, `inferred`.
 */
export function checkCorrection(
  file: RelationFile,
  inferred: Verdict,
  options: KeptFiles & LossOptions,
): void {
  if (isKept(inferred, file.database, options)) return;
  // Even a sieved index must get the metapage of an empty index, or the standby cannot open it.
  const lacksMetapage = file.createdLsn !== undefined && isDataIndex(file.catalogOid) &&
    !isDataIndex(inferred.catalogOid);
  if (!lacksMetapage && !isKept(file, file.database, options)) return;
  const message = `File ${describe(file)} turns out to be a ` +
    `${file.kind === "catalog" ? "catalog" : "TOAST relation"}, and earlier pages of it ` +
    "were dropped, so a standby cannot replay the output";
  reportLoss(message, options);
}

/** Stops the run, or only warns if the output is not meant for a standby. */
function reportLoss(message: string, options: LossOptions): void {
  const remedy = "Take a base backup for a new standby, and filter the WAL from its start with " +
    "--catalog naming it. Use an empty --out-dir, and an empty --state if there is one";
  if (!options.toleratesLoss) throw new WalsieveError("CATALOG_PAGES_DROPPED", message, remedy);
  options.onWarning?.({ code: "CATALOG_PAGES_DROPPED", message: `${message}. ${remedy}` });
}

function describe({ tablespace, database, relNumber }: RelationFile): string {
  return `${tablespace}/${database}/${relNumber}`;
}
