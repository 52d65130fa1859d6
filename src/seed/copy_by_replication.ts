// Copies the catalog files by BASE_BACKUP, and discards all the others that it sends.

import { baseBackup } from "../pg/base_backup.ts";
import { type Connection, ServerError } from "../pg/connection.ts";
import { createReplicationSlot } from "../pg/replication.ts";
import { DataFolder } from "./data_folder.ts";
import { unpackFile } from "./scratch_folder.ts";
import { addCatalogPaths, isWanted } from "./wanted_files.ts";

/**
 * Files pass only once, and a rewritten catalog's may pass before the file that names it. So this
 * adds what it learns to `wanted`, for another attempt.
 *
 * @param wanted Paths of catalog files whose numbers are not their catalogs' OIDs.
 */
export async function copyByReplication(
  connection: Connection,
  path: string,
  wanted: Set<string>,
  withWal: boolean,
  onProgress?: (doneBytes: number, totalBytes: number) => void,
): Promise<void> {
  const slot = `walsieve_seed_${crypto.randomUUID().slice(0, 8)}`;
  // A slot keeps the backup's WAL from being recycled. Without one, a retry makes up for it.
  await createReplicationSlot(connection, slot, { temporary: true }).catch((error) => {
    if (!(error instanceof ServerError)) throw error;
  });
  const options = { label: "walsieve snapshot", wal: withWal, progress: onProgress };
  for await (const entry of (await baseBackup(connection, options)).entries) {
    const file = entry.tablespace === undefined
      ? entry.path
      : `pg_tblspc/${entry.tablespace}/${entry.path}`;
    if (entry.type === "file" && isWanted(file, wanted)) await unpackFile(`${path}/${file}`, entry);
  }
  addCatalogPaths(new DataFolder(path), wanted);
}
