// The catalogs that the mirror holds, and how their rows are found.

import type { Layout } from "../wal/layouts.ts";
import { blankSettings, isForOneRole, SETTINGS_OFFSET } from "./database_settings.ts";
import { keptProcedureBytes, PROC_ARGUMENTS_OFFSET } from "./procedures.ts";

/** A relation with a lower OID or file number is a system catalog: `FirstUnpinnedObjectId`. */
export const FIRST_UNPINNED_OID = 12000;
/** initdb assigns no OID from here on: `FirstNormalObjectId`. A user's may be lower. */
export const FIRST_USER_OID = 16384;
export const GLOBAL_TABLESPACE = 1664;
export const DEFAULT_TABLESPACE = 1663;
export const TOAST_NAMESPACE = 99;
/** The role that initdb makes: `BOOTSTRAP_SUPERUSERID`. */
export const BOOTSTRAP_SUPERUSER = 10;

export const CatalogOid = {
  type: 1247,
  attribute: 1249,
  proc: 1255,
  class: 1259,
  authid: 1260,
  database: 1262,
  attrdef: 2604,
  cast: 2605,
  index: 2610,
  inherits: 2611,
  namespace: 2615,
  operator: 2617,
  /** `pg_toast_2604`, which has the longest defaults. */
  attrdefToast: 2830,
  dbRoleSetting: 2964,
  collation: 3456,
  enum: 3501,
  range: 3541,
  tsDictionary: 3600,
  tsConfig: 3602,
} as const;

export interface SystemCatalog {
  readonly oid: number;
  /** Whether the relation map, and not `pg_class`, names its file. */
  readonly isMapped?: boolean;
  readonly isShared?: boolean;
  /** Whether routing needs it, in every database. The others serve only table shapes. */
  readonly isForRouting?: boolean;
  /** Whether it serves only to print columns' defaults. Mirrors of earlier releases lack it. */
  readonly isForDefaults?: boolean;
  /** The least data that a row may have. It covers every fixed offset that we read. */
  readonly minimumBytes: number;
  /** The offset of the OID by which rows are looked up. It is 0 unless given. */
  readonly keyOffset?: number;
  /** Another OID to look rows up by, or 0. */
  secondKey?(data: DataView, layout: Layout): number;
  /** Whether a row is left out of the mirror, as no shape needs it. */
  ignores?(data: DataView, layout: Layout): boolean;
  /** How much of a row is kept. The rest is blanked, so that no secret reaches a snapshot. */
  keptBytes?(data: DataView): number;
  /** Blanks the secrets of a row that has them in its middle. */
  blank?(data: Uint8Array): void;
}

/** An OID and a name. */
const NAMED_ROW_BYTES = 68;

/** The file number that a `pg_class` row names. A mapped catalog's transient heap names its OID. */
function fileNumberOf(data: DataView, layout: Layout): number {
  const kind = String.fromCharCode(data.getUint8(layout.pgClass.relpersistence + 1));
  return data.getUint32(88, true) || ("rti".includes(kind) ? data.getUint32(0, true) : 0);
}

const CATALOGS: readonly SystemCatalog[] = [
  {
    oid: CatalogOid.class,
    isMapped: true,
    isForRouting: true,
    minimumBytes: 140,
    secondKey: fileNumberOf,
  },
  { oid: CatalogOid.index, isForRouting: true, minimumBytes: 48, keyOffset: 4 },
  { oid: CatalogOid.namespace, isForRouting: true, minimumBytes: NAMED_ROW_BYTES },
  {
    oid: CatalogOid.database,
    isMapped: true,
    isShared: true,
    isForRouting: true,
    minimumBytes: 96,
  },
  {
    oid: CatalogOid.attribute,
    isMapped: true,
    minimumBytes: 100,
    // System columns are the same for every table, and would be half of all rows.
    ignores: (data, layout) => data.getInt16(layout.pgAttribute.attlen + 2, true) < 0,
  },
  { oid: CatalogOid.type, isMapped: true, minimumBytes: 140 },
  { oid: CatalogOid.enum, minimumBytes: 76, keyOffset: 4 },
  { oid: CatalogOid.range, minimumBytes: 12, secondKey: (data) => data.getUint32(8, true) },
  { oid: CatalogOid.inherits, minimumBytes: 8 },
  // pg_proc names each type's output function. It and those below also give `reg*` values' text.
  {
    oid: CatalogOid.proc,
    isMapped: true,
    minimumBytes: PROC_ARGUMENTS_OFFSET + 24,
    keptBytes: keptProcedureBytes,
  },
  {
    oid: CatalogOid.authid,
    isMapped: true,
    isShared: true,
    minimumBytes: NAMED_ROW_BYTES,
    keptBytes: () => NAMED_ROW_BYTES,
  },
  { oid: CatalogOid.operator, minimumBytes: 88 },
  { oid: CatalogOid.collation, minimumBytes: 84 },
  { oid: CatalogOid.tsDictionary, minimumBytes: 72 },
  { oid: CatalogOid.tsConfig, minimumBytes: 72 },
  { oid: CatalogOid.attrdef, isForDefaults: true, minimumBytes: 16, keyOffset: 4 },
  { oid: CatalogOid.attrdefToast, isForDefaults: true, minimumBytes: 9 },
  { oid: CatalogOid.cast, isForDefaults: true, minimumBytes: 18, keyOffset: 4 },
  // A database's `lc_monetary` says what its `money` values mean.
  {
    oid: CatalogOid.dbRoleSetting,
    isMapped: true,
    isShared: true,
    minimumBytes: SETTINGS_OFFSET,
    ignores: isForOneRole,
    blank: blankSettings,
  },
];

export const SYSTEM_CATALOGS: ReadonlyMap<number, SystemCatalog> = new Map(
  CATALOGS.map((catalog) => [catalog.oid, catalog]),
);

/**
 * Catalogs that hold data and not definitions: planner statistics and large objects, with their TOAST
 * tables. Writing them changes no table's shape.
 */
export const DATA_CATALOGS: ReadonlySet<number> = new Set([2619, 2840, 3429, 3430, 2613, 2995]);
