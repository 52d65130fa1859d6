// Reads the name of the cluster's first superuser from the shadow's files, which takes no login.

import { dataOffsetOf } from "../../heap/tuple.ts";
import { displayName, nameAt } from "../../catalog/rows.ts";
import { BOOTSTRAP_SUPERUSER, CatalogOid } from "../../catalog/system_catalogs.ts";
import { MAP_FILE } from "../../seed/data_folder.ts";
import { viewOf } from "../../base/bytes.ts";
import { readHeapPage } from "../../heap/page.ts";
import type { Layout } from "../../wal/layouts.ts";
import { PAGE_BYTES } from "../../wal/page.ts";
import { readRelationMap } from "../../wal/relmap.ts";
import { readUntrusted } from "./ownership.ts";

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
  const mapBytes = readUntrusted(`${shared}/${MAP_FILE}`, PAGE_BYTES);
  const fileNumber = readRelationMap(mapBytes, layout)?.get(CatalogOid.authid);
  if (!fileNumber) return [];
  const names = [];
  for (let offset = 0;; offset += PAGE_BYTES) {
    const page = readUntrusted(`${shared}/${fileNumber}`, PAGE_BYTES, offset);
    if (page.length < PAGE_BYTES) return names;
    // A page that the server is writing at this moment may be unreadable.
    for (const { tuple } of readHeapPage(page) ?? []) {
      const data = viewOf(tuple.subarray(dataOffsetOf(tuple)));
      if (data.byteLength < NAME_END || data.getUint32(0, true) !== BOOTSTRAP_SUPERUSER) continue;
      names.push(displayName(nameAt({ data }, NAME_OFFSET)));
    }
  }
}
