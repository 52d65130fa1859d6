// Finds the WAL archive in a backup tool's repository, given any level of that.

import { usageError, WalsieveError } from "../../base/errors.ts";
import { forShell } from "../../base/wording.ts";
import { mountOf } from "../../store/mounts.ts";
import { list, stat } from "../../store/store.ts";
import { findBarmanArchives } from "./barman.ts";
import { findCloudArchives } from "./barman_cloud.ts";
import { type Archive, type Layout, withoutEndSlash } from "./layout.ts";
import { findPgBackRestArchives } from "./pgbackrest.ts";
import { findWalgArchives } from "./walg.ts";

/** The first that knows a folder has it. */
const LAYOUTS: readonly Layout[] = [
  findPgBackRestArchives,
  findBarmanArchives,
  findWalgArchives,
  findCloudArchives,
];

/** A plain archive may have a million files. Their names sort before this, and are not listed. */
const AFTER_WAL_NAMES = "0000G";

/**
 * The inputs, with each repository replaced by the folders that hold its WAL.
 *
 * @param systemId The cluster to choose, where a repository has several.
 */
export async function findWal(inputs: readonly string[], systemId?: bigint): Promise<string[]> {
  const found: string[] = [];
  for (const input of inputs) {
    const archives = await archivesAt(input);
    found.push(...archives ? chooseArchive(input, archives, systemId).folders : [input]);
  }
  return found;
}

/** Undefined for a file, and for a folder that is no part of a repository. */
export async function archivesAt(input: string): Promise<Archive[] | undefined> {
  if (input === "-" || mountOf(input)) return undefined;
  const location = withoutEndSlash(input);
  const found = await stat(location);
  if (found?.isFolder === false) return undefined;
  const entries = found ? await list(location, { after: AFTER_WAL_NAMES }) : [];
  for (const find of LAYOUTS) {
    const archives = await find(location, entries);
    if (!archives) continue;
    // A folder with segments of its own is read as it is, whatever lies below it.
    const all = found ? await list(location) : [];
    const hasSegments = all.some(({ name }) => /^[0-9A-F]{16}/.test(name));
    const isArchive = archives.some(({ folders }) => folders.includes(location));
    return hasSegments && !isArchive ? undefined : archives;
  }
  return undefined;
}

function chooseArchive(input: string, archives: readonly Archive[], systemId?: bigint): Archive {
  if (archives.length === 0) {
    throw new WalsieveError(
      "ARCHIVE_EMPTY",
      `Expected archived WAL in the repository at ${input}, found none`,
      "Check that the server archives to it, or name the folder that has the WAL",
    );
  }
  const ofCluster = archives.filter((archive) => archive.systemId === systemId);
  const choices = systemId !== undefined && ofCluster.length > 0 ? ofCluster : archives;
  if (choices.length === 1) return choices[0];
  throw usageError(
    `The repository at ${input} has ${choices.length} archives`,
    `Name one of: ${choices.map(({ folders }) => forShell(folders[0])).join(", ")}`,
  );
}
