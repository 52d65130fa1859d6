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

/** Offsets of the members of `CheckPoint` that move between majors. */
export interface CheckPointLayout {
  readonly nextXid: number;
  readonly oldestXid: number;
  readonly time: number;
}

/** Offsets of the members of `ControlFileData` that move between majors. */
export interface ControlLayout {
  /** `minRecoveryPointTLI` follows it. */
  readonly minRecoveryPoint: number;
  readonly walLevel: number;
  /** The other four limits of a standby follow it. */
  readonly maxConnections: number;
  /** `relseg_size` follows it. */
  readonly blcksz: number;
  readonly xlogSegSize: number;
  readonly dataChecksumVersion: number;
  readonly crc: number;
}

/** The bits of `xlp_info` that differ between majors. */
export interface PageFlagLayout {
  /** `XLP_BKP_REMOVABLE`, which says nothing about the WAL. 0 where it is gone. */
  readonly removable: number;
  /** `XLP_FIRST_IS_OVERWRITE_CONTRECORD`. */
  readonly overwrites: number;
  readonly all: number;
}

export interface Layout {
  readonly major: number;
  /** `XLOG_PAGE_MAGIC`. */
  readonly magic: number;
  /** The size of `RelMapFile`. */
  readonly relmapBytes: number;
  readonly pageFlags: PageFlagLayout;
  readonly checkPoint: CheckPointLayout;
  readonly control: ControlLayout;
  /** The size of `MultiXactOffset`. */
  readonly multiXactOffsetBytes: 4 | 8;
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
  pageFlags: { removable: 4, overwrites: 8, all: 15 },
  checkPoint: { nextXid: 24, oldestXid: 44, time: 64 },
  control: {
    minRecoveryPoint: 136,
    walLevel: 172,
    maxConnections: 180,
    blcksz: 216,
    xlogSegSize: 228,
    dataChecksumVersion: 252,
    crc: 288,
  },
  multiXactOffsetBytes: 4,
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
  control: { ...PG17.control, crc: 292 },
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

const PG19: Layout = {
  ...PG18,
  major: 19,
  magic: 0xd122,
  pageFlags: { removable: 0, overwrites: 4, all: 7 },
  checkPoint: { nextXid: 32, oldestXid: 56, time: 72 },
  control: {
    minRecoveryPoint: 144,
    walLevel: 180,
    maxConnections: 188,
    blcksz: 224,
    xlogSegSize: 240,
    dataChecksumVersion: 268,
    crc: 308,
  },
  multiXactOffsetBytes: 8,
};

const LAYOUTS = [PG15, PG16, PG17, PG18, PG19];

/** The majors that have a layout, for messages. */
export const SUPPORTED_MAJORS = `PostgreSQL ${LAYOUTS[0].major} to ${LAYOUTS.at(-1)!.major}`;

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

/** The layout of a cluster whose WAL or control file has been read, and so is of a supported major. */
export function layoutOf({ major }: { readonly major: number }): Layout {
  return LAYOUTS[major - PG15.major];
}

export function layoutOfMajor(major: number): Layout | undefined {
  return LAYOUTS.find((layout) => layout.major === major);
}
