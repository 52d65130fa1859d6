import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { Mirror } from "./mirror.ts";

/**
 * A cluster's catalogs as of one point in its WAL. `openCatalog` makes one.
 *
 * @example Say what a snapshot is of
 * ```ts
 * import { type Catalog, formatLsn, openCatalog } from "@walsieve/walsieve";
 *
 * const catalog: Catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * console.log(`PostgreSQL ${catalog.cluster.major} at ${formatLsn(catalog.lsn)}`);
 * ```
 */
export interface Catalog {
  /** The cluster that it describes. */
  readonly cluster: ClusterInfo;
  /** It has the effect of every record before this. */
  readonly lsn: Lsn;
  /** The OID of the database that is followed unless another is named. */
  readonly database: number | undefined;
}

export function mirrorOf(catalog: Catalog): Mirror {
  if (catalog instanceof Mirror) return catalog;
  throw new TypeError("Expected a catalog from openCatalog");
}
