// What the classifier reports of a file whose contents it had to infer or guess.

import { isDataIndex } from "../catalog/data_catalogs.ts";
import type { Verdict } from "../catalog/file_rule.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { WalsieveError, type Warning, type WarningHandler } from "../errors.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { isKept, type KeptFiles } from "./kept_files.ts";

export function guessWarning(file: RelationFile, lsn: Lsn): Warning {
  return {
    code: "ROUTE_GUESSED",
    message: `File ${describe(file)} may be a catalog, so its records are kept from ` +
      `${formatLsn(lsn)} on, though they may hold user rows. A catalog would settle it`,
  };
}

/** Stops, or warns, if a standby needs records that were dropped while a file was taken for another. */
export function checkCorrection(
  file: RelationFile,
  inferred: Verdict,
  options: KeptFiles & { toleratesLoss?: boolean; onWarning?: WarningHandler },
): void {
  if (isKept(inferred, file.database, options)) return;
  // A new index on a sieved catalog needs its empty metapage.
  const lacksMetapage = file.createdLsn !== undefined && isDataIndex(file.catalogOid) &&
    !isDataIndex(inferred.catalogOid);
  if (!lacksMetapage && !isKept(file, file.database, options)) return;
  const message = `File ${describe(file)} turns out to be a ` +
    `${file.kind === "catalog" ? "catalog" : "TOAST relation"}, and earlier pages of it ` +
    "were dropped, so a standby cannot replay the output";
  const remedy = "Take a base backup for a new standby, and filter the WAL from its start with " +
    "--catalog naming it. Use an empty --out-dir, and an empty --state if there is one";
  if (!options.toleratesLoss) throw new WalsieveError("CATALOG_PAGES_DROPPED", message, remedy);
  options.onWarning?.({ code: "CATALOG_PAGES_DROPPED", message: `${message}. ${remedy}` });
}

function describe({ tablespace, database, number }: RelationFile): string {
  return `${tablespace}/${database}/${number}`;
}
