// The system catalogs that hold users' values and not definitions: planner statistics, which have
// samples of each column, and large objects.

/** One such catalog, by the OIDs of its relations. They are the same in every supported major. */
export interface DataCatalog {
  /** The option that keeps it. */
  readonly option: keyof KeepOptions;
  readonly heap: number;
  readonly index: number;
  readonly toast?: number;
  readonly toastIndex?: number;
}

/**
 * Which of the catalogs that hold users' values a standby gets. By default it gets none.
 *
 * @example Filter for a standby that needs large objects
 * ```ts
 * import { FilterStream, type KeepOptions } from "@walsieve/walsieve";
 *
 * const keep: KeepOptions = { keepLargeObjects: true };
 * new FilterStream(keep);
 * ```
 */
export interface KeepOptions {
  /** Keep `pg_statistic` and `pg_statistic_ext_data`, which hold samples of each column. */
  keepStatistics?: boolean;
  /** Keep the contents of large objects, which are in `pg_largeobject`. */
  keepLargeObjects?: boolean;
}

const PG_STATISTIC = { heap: 2619, index: 2696, toast: 2840, toastIndex: 2841 };
const PG_STATISTIC_EXT_DATA = { heap: 3429, index: 3433, toast: 3430, toastIndex: 3431 };
const PG_LARGEOBJECT = { heap: 2613, index: 2683 };

const CATALOGS: readonly DataCatalog[] = [
  { option: "keepStatistics", ...PG_STATISTIC },
  { option: "keepStatistics", ...PG_STATISTIC_EXT_DATA },
  { option: "keepLargeObjects", ...PG_LARGEOBJECT },
];

const BY_RELATION = new Map<number | undefined, DataCatalog>();
for (const catalog of CATALOGS) {
  for (const oid of [catalog.heap, catalog.index, catalog.toast, catalog.toastIndex]) {
    if (oid !== undefined) BY_RELATION.set(oid, catalog);
  }
}

/** The catalog that has this relation as its heap, its TOAST table or one of their indexes. */
export function dataCatalogOf(oid: number | undefined): DataCatalog | undefined {
  return BY_RELATION.get(oid);
}

/** Whether a relation is the index of such a catalog, or of its TOAST table. */
export function isDataIndex(oid: number | undefined): boolean {
  const catalog = dataCatalogOf(oid);
  return catalog !== undefined && (oid === catalog.index || oid === catalog.toastIndex);
}
