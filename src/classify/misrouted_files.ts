// What the classifier reports of a file whose contents it had to infer or guess.

import { isDataIndex } from "../catalog/data_catalogs.ts";
import type { Classification } from "../catalog/file_rule.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { isKept, type KeptFiles } from "./kept_files.ts";

interface ReportOptions extends KeptFiles {
  readonly toleratesLoss?: boolean;
  readonly onWarning?: WarningHandler;
}

/** Reports each guessed file, and each database with a moved catalog, only once. */
export class RoutingReports {
  readonly #options: ReportOptions;
  readonly #guessedFiles = new WeakSet<RelationFile>();
  readonly #databases = new Set<number>();

  constructor(options: ReportOptions) {
    this.#options = options;
  }

  /** Reports a file that may be a catalog, and whose records are dropped or kept from `lsn` on. */
  guess(file: RelationFile, isDropped: boolean, lsn: Lsn): void {
    if (this.#guessedFiles.has(file)) return;
    this.#guessedFiles.add(file);
    if (isDropped) {
      return this.#loss(
        `Without a catalog, file ${
          describe(file)
        } could be a system catalog's or hold row values. ` +
          "Its pages are dropped, so a standby may be unable to replay the output",
      );
    }
    this.#options.onWarning?.({
      code: "ROUTE_GUESSED",
      message: `File ${describe(file)} may be a catalog, so its records are kept from ` +
        `${formatLsn(lsn)} on, though they may hold user rows`,
    });
  }

  /** Reports a database in which a catalog has been taken for a user's table. */
  movedCatalog(database: number): void {
    if (this.#databases.has(database)) return;
    this.#databases.add(database);
    this.#loss(
      `A catalog of database ${database} was rewritten before this WAL, as by VACUUM FULL or REINDEX, ` +
        "and its pages were dropped, so a standby cannot replay the output",
    );
  }

  /**
   * Takes a file whose contents have become known. Reports it if a standby needs records of it that
   * were dropped while it was taken for `inferred`.
   */
  correction(file: RelationFile, inferred: Classification): void {
    if (isKept(inferred, file.database, this.#options)) return;
    // Even a sieved index must get the metapage of an empty index, or the standby cannot open it.
    const lacksMetapage = file.createdLsn !== undefined && isDataIndex(file.catalogOid) &&
      !isDataIndex(inferred.catalogOid);
    if (!lacksMetapage && !isKept(file, file.database, this.#options)) return;
    const kind = file.kind === "catalog" ? "catalog" : "TOAST relation";
    this.#loss(
      `File ${describe(file)} turns out to be a ${kind}, and earlier pages of it ` +
        "were dropped, so a standby cannot replay the output",
    );
  }

  /** Stops the run, or only warns if the output is not meant for a standby. */
  #loss(message: string): void {
    const { toleratesLoss, onWarning } = this.#options;
    const remedy = "Take a base backup for a new standby, and filter the WAL from its start with " +
      "--catalog naming it. Use an empty --out-dir, and an empty --state if there is one";
    if (!toleratesLoss) throw new WalsieveError("CATALOG_PAGES_DROPPED", message, remedy);
    onWarning?.({ code: "CATALOG_PAGES_DROPPED", message: `${message}. ${remedy}` });
  }
}

function describe({ tablespace, database, relNumber }: RelationFile): string {
  return `${tablespace}/${database}/${relNumber}`;
}
