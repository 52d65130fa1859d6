// Which relations' pages a standby gets.

import { dataCatalogOf, type KeepOptions } from "../catalog/data_catalogs.ts";
import type { FileKind } from "../catalog/storage.ts";
import { WalsieveError } from "../base/errors.ts";

export interface KeptFiles extends KeepOptions {
  /** Keep TOAST tables and their indexes: of every database, or of the one with this OID. */
  keepToast?: boolean | number;
}

/** What is known of a file's contents. */
export interface FileContents {
  readonly kind: FileKind | undefined;
  readonly catalogOid?: number;
}

/** Whether a standby gets the pages of such a file. */
export function isKept(file: FileContents, database: number, options: KeptFiles): boolean {
  if (file.kind === "catalog") return !isSievedCatalog(file, options);
  if (file.kind === "user" || file.kind === undefined) return false;
  return options.keepToast === true || options.keepToast === database;
}

/** Whether a file has statistics or large objects that are not to be kept, or is an index on them. */
export function isSievedCatalog({ catalogOid }: FileContents, options: KeepOptions): boolean {
  const catalog = dataCatalogOf(catalogOid);
  return catalog !== undefined && !options[catalog.option];
}

/** Picks the keep options and fills in their defaults, for storing in a state folder. */
export function keepOptionsOf(options: KeepOptions): Required<KeepOptions> {
  const { keepStatistics = false, keepLargeObjects = false } = options;
  return { keepStatistics, keepLargeObjects };
}

const FLAGS = [
  ["keepToast", "--keep-toast"],
  ["keepStatistics", "--keep-statistics"],
  ["keepLargeObjects", "--keep-large-objects"],
] as const;

/**
 * Refuses options that differ from those that a state has stored. A standby that has missed records
 * of a file cannot replay later ones, so even a flag that is merely forgotten could not be undone.
 *
 * @param startAfresh How to make a new state, as the end of a sentence.
 */
export function requireSameKept(
  stored: KeptFiles | undefined,
  given: KeptFiles,
  statePath: string,
  startAfresh: string,
): void {
  for (const [option, flag] of FLAGS) {
    const wasKept = stored?.[option];
    if (wasKept === undefined || wasKept === (given[option] ?? false)) continue;
    throw new WalsieveError(
      "STATE_INVALID",
      `This state was made ${wasKept ? "with" : "without"} ${flag}`,
      `${wasKept ? "Pass" : "Leave out"} ${flag}, or ${startAfresh}`,
      { file: statePath },
    );
  }
}
