// Everything that differs between PostgreSQL's majors. Offsets are for 64-bit little-endian builds.

/** Offsets of the `pg_class` columns that move between majors. */
export interface PgClassLayout {
  readonly reltoastrelid: number;
  /** `relkind` follows it. */
  readonly relpersistence: number;
  /** `relispartition` and `relrewrite` follow it. */
  readonly relreplident: number;
}

/** Offsets of the `pg_attribute` columns that move between majors. */
export interface PgAttributeLayout {
  /** `attnum` follows it. */
  readonly attlen: number;
  readonly atttypmod: number;
  readonly attalign: number;
  /** `atthasdef`, `atthasmissing`, `attidentity`, `attgenerated` and `attisdropped` follow it. */
  readonly attnotnull: number;
  /** Where the columns that can be NULL begin. */
  readonly fixedBytes: number;
  /** Whether the first of those is the two-byte `attstattarget`. */
  readonly nullableStatTarget: boolean;
  /** The alignment of `attacl`, which grew with `aclitem`. */
  readonly aclAlignment: number;
  /** The column number of `attmissingval`, the last column. */
  readonly columnCount: number;
}

export interface Layout {
  readonly major: number;
  /** `XLOG_PAGE_MAGIC`. */
  readonly magic: number;
  /** The size of `RelMapFile`. */
  readonly relmapBytes: number;
  /** The offset of the checksum in `pg_control`. */
  readonly controlCrcOffset: number;
  /** The size of `xl_xact_stats_item`. */
  readonly droppedStatsBytes: number;
  /** The syscache ids `NAMESPACENAME` and `NAMESPACEOID`. */
  readonly namespaceCaches: readonly number[];
  readonly pgClass: PgClassLayout;
  readonly pgAttribute: PgAttributeLayout;
}

const PG15: Layout = {
  major: 15,
  magic: 0xd110,
  relmapBytes: 512,
  controlCrcOffset: 288,
  droppedStatsBytes: 12,
  namespaceCaches: [35, 36],
  pgClass: { reltoastrelid: 108, relpersistence: 114, relreplident: 126 },
  pgAttribute: {
    attlen: 76,
    atttypmod: 88,
    attalign: 93,
    attnotnull: 96,
    fixedBytes: 112,
    nullableStatTarget: false,
    aclAlignment: 4,
    columnCount: 26,
  },
};

const PG16: Layout = {
  ...PG15,
  major: 16,
  magic: 0xd113,
  relmapBytes: 524,
  pgAttribute: {
    ...PG15.pgAttribute,
    attlen: 72,
    atttypmod: 80,
    attalign: 87,
    attnotnull: 90,
    fixedBytes: 108,
    aclAlignment: 8,
  },
};

const PG17: Layout = {
  ...PG16,
  major: 17,
  magic: 0xd116,
  pgAttribute: { ...PG16.pgAttribute, fixedBytes: 104, nullableStatTarget: true },
};

const PG18: Layout = {
  ...PG17,
  major: 18,
  magic: 0xd118,
  controlCrcOffset: 292,
  droppedStatsBytes: 16,
  namespaceCaches: [37, 38],
  pgClass: { reltoastrelid: 112, relpersistence: 118, relreplident: 130 },
  pgAttribute: {
    ...PG17.pgAttribute,
    atttypmod: 76,
    attalign: 83,
    attnotnull: 86,
    fixedBytes: 100,
    columnCount: 25,
  },
};

const LAYOUTS = [PG15, PG16, PG17, PG18];

/** Page magics of majors that we recognise only to refuse them by name. */
export const OLDER_MAJORS: ReadonlyMap<number, number> = new Map([
  [0xd097, 10],
  [0xd098, 11],
  [0xd101, 12],
  [0xd106, 13],
  [0xd10d, 14],
]);

export function layoutOfMagic(magic: number): Layout | undefined {
  return LAYOUTS.find((layout) => layout.magic === magic);
}

export function layoutOfMajor(major: number): Layout | undefined {
  return LAYOUTS.find((layout) => layout.major === major);
}
