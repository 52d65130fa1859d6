// Reads the name of the cluster's first superuser from the shadow's files, which takes no login.

import { ioError } from "../../fs/io_error.ts";
import { dataOffsetOf } from "../../heap/tuple.ts";
import { displayName, nameAt } from "../../catalog/rows.ts";
import { BOOTSTRAP_SUPERUSER, CatalogOid } from "../../catalog/system_catalogs.ts";
import { MAP_FILE } from "../../seed/data_folder.ts";
import { viewOf } from "../../base/bytes.ts";
import { readHeapPage } from "../../heap/page.ts";
import type { Layout } from "../../wal/layouts.ts";
import { PAGE_BYTES } from "../../wal/page.ts";
import { readRelationMap } from "../../wal/relmap.ts";
import { inspect } from "./ownership.ts";

/** A row of `pg_authid` starts with an OID and a name. */
const NAME_OFFSET = 4;
const NAME_END = 68;

/**
 * The names in every version of that role's row. The files may lack a rename that is newer than the
 * shadow's last restartpoint.
 *
 * @param folder The shadow's folder.
 */
export function superuserNamesOnDisk(folder: string, layout: Layout): string[] {
  const shared = `${folder}/data/global`;
  const [mapBytes] = pagesOf(`${shared}/${MAP_FILE}`);
  const fileNumber = mapBytes && readRelationMap(mapBytes, layout)?.get(CatalogOid.authid);
  if (!fileNumber) return [];
  const names = [];
  for (const page of pagesOf(`${shared}/${fileNumber}`)) {
    // A page that the server is writing at this moment may be unreadable.
    const tuples = page.length === PAGE_BYTES ? readHeapPage(page) : undefined;
    for (const { tuple } of tuples ?? []) {
      const data = viewOf(tuple.subarray(dataOffsetOf(tuple)));
      if (data.byteLength < NAME_END || data.getUint32(0, true) !== BOOTSTRAP_SUPERUSER) continue;
      names.push(displayName(nameAt({ data }, NAME_OFFSET)));
    }
  }
  return names;
}

/** Yields nothing for a link or a missing file. Each page is valid until the next is read. */
function* pagesOf(path: string): Generator<Uint8Array> {
  if (!inspect(path)?.isFile) return;
  const page = new Uint8Array(PAGE_BYTES);
  let file: Deno.FsFile | undefined;
  try {
    file = Deno.openSync(path);
    for (let count; (count = file.readSync(page)) !== null;) yield page.subarray(0, count);
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw ioError(error, "read", path);
  } finally {
    file?.close();
  }
}
