// Finds the folder that a daemon's `--archive` means, where that names a backup tool's repository.

import { archivesAt, findWal } from "../archive/repositories/find_archive.ts";
import { withConnection } from "../pg/connection.ts";
import { identifySystem } from "../pg/replication.ts";
import { cursorIn } from "../run/state_folder.ts";
import { inFolder } from "../store/location.ts";
import { isOutage } from "../store/store.ts";
import type { FollowingOptions } from "./daemon.ts";

type Options = Pick<FollowingOptions, "archive" | "conninfo" | "stateDir" | "loadCatalog">;

/** A store that is down must not keep a state from running again, or its slot would hold WAL. */
export async function withArchiveFound<Given extends Options>(options: Given): Promise<Given> {
  try {
    return await findArchive(options);
  } catch (error) {
    const { archive, conninfo, stateDir } = options;
    const cursor = isOutage(error) && stateDir !== undefined ? cursorIn(stateDir) : undefined;
    if (!cursor?.progress) throw error;
    // With a server, the archive is only for WAL that it has lost.
    if (conninfo !== undefined) return options;
    // The last run has noted what it found.
    if (!inFolder(cursor.source, "").startsWith(inFolder(archive!, ""))) throw error;
    return { ...options, archive: cursor.source };
  }
}

/** Among several archives, it takes that of the state's cluster, the server's or the catalog's. */
async function findArchive<Given extends Options>(options: Given): Promise<Given> {
  const { archive, conninfo, stateDir } = options;
  const archives = archive === undefined ? undefined : await archivesAt(archive);
  if (!archives) return options;
  let { loadCatalog } = options;
  let systemId = stateDir === undefined ? undefined : cursorIn(stateDir)?.systemId;
  if (archives.length > 1 && systemId === undefined) {
    if (conninfo !== undefined) {
      const server = await withConnection(conninfo, { replication: "physical" }, identifySystem);
      systemId = server.systemId;
    } else if (loadCatalog) {
      const catalog = await loadCatalog();
      systemId = catalog.cluster.systemId;
      loadCatalog = () => Promise.resolve(catalog);
    }
  }
  // What is on its way to the archive will come there, and a daemon can wait for that.
  const [folder] = await findWal([archive!], systemId);
  return { ...options, archive: folder, loadCatalog };
}
