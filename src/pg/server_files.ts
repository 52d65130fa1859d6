// Reads the server's data folder with SQL functions. Files and folders may vanish at any time.

import type { Connection } from "./connection.ts";

const READ_BYTES = 4 << 20;

/**
 * The names in a folder, or none if it has vanished. They may become local paths, so names with
 * unusual characters are left out. PostgreSQL's own files have none.
 */
export async function listServerFolder(connection: Connection, folder: string): Promise<string[]> {
  const rows = await connection.query("SELECT pg_ls_dir($1, true, false)", [folder]);
  return rows.map(([name]) => name ?? "").filter((name) => /^\w[\w.]*$/.test(name));
}

/** A file in chunks: one empty chunk if it is empty, and none if it has vanished. */
export async function* readServerFile(
  connection: Connection,
  path: string,
): AsyncGenerator<Uint8Array> {
  for (let offset = 0;; offset += READ_BYTES) {
    const bytes = await connection.queryBytes(
      "SELECT pg_read_binary_file($1, $2, $3, true)",
      [path, offset, READ_BYTES],
    );
    if (bytes) yield bytes;
    if (bytes?.length !== READ_BYTES) return;
  }
}
