import type { Mirror } from "../../catalog/mirror.ts";
import { FIRST_USER_OID } from "../../catalog/system_catalogs.ts";

/**
 * The size of the followed database's files with numbers above initdb's. On the shadow those are
 * TOAST tables and their indexes, and any rewritten catalog. Files may vanish meanwhile.
 */
export async function toastBytes(folder: string, { database }: Mirror): Promise<number> {
  const list = (path: string): Promise<string[]> =>
    Array.fromAsync(Deno.readDir(path), ({ name }) => `${path}/${name}`).catch(() => []);
  const tablespaces = [`${folder}/data/base`];
  for (const tablespace of await list(`${folder}/data/pg_tblspc`)) {
    tablespaces.push(...await list(tablespace));
  }
  let bytes = 0;
  for (const parent of tablespaces) {
    for (const path of await list(`${parent}/${database}`)) {
      if (!(parseInt(path.slice(path.lastIndexOf("/") + 1)) >= FIRST_USER_OID)) continue;
      bytes += await Deno.lstat(path).then(({ size }) => size, () => 0);
    }
  }
  return bytes;
}
