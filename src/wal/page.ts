// WAL page headers: `XLogPageHeaderData` and its long form, which opens a segment.

import { WalsieveError } from "../base/errors.ts";
import { hex, viewOf } from "../base/bytes.ts";
import { layoutOfMagic, OLDER_MAJORS, SUPPORTED_MAJORS } from "./layouts.ts";
import { formatLsn, type Lsn } from "./lsn.ts";

/** The size of WAL pages and of relation pages. Builds with other sizes are refused. */
export const PAGE_BYTES = 8192;
export const SHORT_HEADER_BYTES = 24;
export const LONG_HEADER_BYTES = 40;

/** The bits of `xlp_info` that all majors share. The layout's `pageFlags` has the others. */
export const PageFlag = { continues: 1, longHeader: 2 } as const;

/** What every segment of one cluster has in common. */
export interface ClusterInfo {
  /** PostgreSQL's major version. */
  readonly major: number;
  /** The system identifier, which initdb picks. */
  readonly systemId: bigint;
  /** The size of a segment. */
  readonly segmentBytes: number;
}

export interface PageHeader {
  readonly magic: number;
  readonly flags: number;
  readonly timeline: number;
  /** The LSN that the page was written for. */
  readonly address: Lsn;
  /** How much is left of a record that began on an earlier page. */
  readonly remainingBytes: number;
}

export interface SegmentHeader extends PageHeader {
  readonly cluster: ClusterInfo;
}

export function readPageHeader(view: DataView): PageHeader {
  return {
    magic: view.getUint16(0, true),
    flags: view.getUint16(2, true),
    timeline: view.getUint32(4, true),
    address: view.getBigUint64(8, true),
    remainingBytes: view.getUint32(16, true),
  };
}

/** The size of the header of the page at this offset from the start of any segment. */
export function pageHeaderBytes(offset: number, segmentBytes: number): number {
  return (offset & (segmentBytes - 1)) < PAGE_BYTES ? LONG_HEADER_BYTES : SHORT_HEADER_BYTES;
}

/** The LSN that lies `bytes` of record data after `lsn`, not counting page headers. */
export function advanceLsn(lsn: Lsn, bytes: number, segmentBytes: number): Lsn {
  const start = Number(lsn % BigInt(segmentBytes));
  let at = start;
  for (let left = bytes; left > 0;) {
    if (at % PAGE_BYTES === 0) at += pageHeaderBytes(at, segmentBytes);
    const step = Math.min(left, PAGE_BYTES - at % PAGE_BYTES);
    at += step;
    left -= step;
  }
  return lsn + BigInt(at - start);
}

/** Parses the first bytes of a segment, and refuses anything that we cannot read. */
export function readSegmentHeader(bytes: Uint8Array): SegmentHeader {
  if (bytes.length < LONG_HEADER_BYTES) throw tooShort(bytes.length);
  const view = viewOf(bytes);
  const page = readPageHeader(view);
  const segmentBytes = view.getUint32(32, true);
  const pageBytes = view.getUint32(36, true);
  const plausible = (page.magic & 0xfc00) === 0xd000 && (page.flags & PageFlag.longHeader) !== 0 &&
    segmentBytes >= 2 ** 20 && segmentBytes <= 2 ** 30 && (segmentBytes & (segmentBytes - 1)) === 0;
  if (!plausible) throw notWal(bytes);
  const layout = layoutOfMagic(page.magic);
  if (!layout) throw unsupportedMajor(page);
  if (pageBytes !== PAGE_BYTES) {
    throw new WalsieveError(
      "WAL_UNSUPPORTED",
      `Expected WAL pages of ${PAGE_BYTES} bytes, found ${pageBytes}`,
      "Use WAL from a PostgreSQL built with the default block sizes",
      { lsn: page.address },
    );
  }
  if (page.address % BigInt(segmentBytes) !== 0n) {
    throw new WalsieveError(
      "WAL_BAD_PAGE",
      `Expected the address of a segment's start, found ${formatLsn(page.address)}`,
      RESTORE_REMEDY,
    );
  }
  const cluster = { major: layout.major, systemId: view.getBigUint64(24, true), segmentBytes };
  return { ...page, cluster };
}

export const RESTORE_REMEDY =
  "Fetch an undamaged copy of the segment from the archive or a standby";

/** Throws unless both describe one cluster. `expectedFrom` says where the first was read. */
export function requireSameCluster(
  expected: ClusterInfo,
  found: ClusterInfo,
  expectedFrom: string,
  position: { file?: string; lsn?: Lsn },
): void {
  const describe = ({ systemId, major, segmentBytes }: ClusterInfo): string =>
    `system ${systemId} (PostgreSQL ${major}, ${segmentBytes / 2 ** 20} MB segments)`;
  if (describe(expected) === describe(found)) return;
  throw new WalsieveError(
    "WAL_OTHER_CLUSTER",
    `This WAL is from another cluster: expected ${describe(expected)} as in ${expectedFrom}, ` +
      `found ${describe(found)}`,
    "Give the segments, catalog and state of one cluster at a time",
    position,
  );
}

function tooShort(length: number): WalsieveError {
  const remedy = "Check the copy or the command that produced it";
  return length === 0
    ? new WalsieveError("WAL_EMPTY", "Expected a WAL segment, found no bytes", remedy)
    : new WalsieveError("WAL_TRUNCATED", `Expected a WAL segment, found ${length} bytes`, remedy);
}

function notWal(bytes: Uint8Array): WalsieveError {
  const first = Array.from(bytes.subarray(0, 8), (byte) => hex(byte, 2).slice(2)).join(" ");
  return new WalsieveError(
    "WAL_NOT_WAL",
    `This is not WAL: expected the header of a segment, found the bytes ${first}`,
    "Give whole segments from pg_wal or an archive, decrypted and not inside a tar file",
  );
}

function unsupportedMajor({ magic, address }: PageHeader): WalsieveError {
  const older = OLDER_MAJORS.get(magic);
  const found = older ? `PostgreSQL ${older}` : "an unknown version";
  return new WalsieveError(
    "WAL_UNSUPPORTED",
    `Expected WAL of ${SUPPORTED_MAJORS}, found ${found} (page magic ${hex(magic, 4)})`,
    older ? "Upgrade the source to PostgreSQL 15 or later" : "Look for a newer walsieve",
    { lsn: address },
  );
}

/** A page begins with a magic number of 0xD0xx or 0xD1xx, then sixteen bits that hold four flags. */
export function beginsWithWalPage(bytes: Uint8Array): boolean {
  return bytes.length >= 4 && (bytes[1] & 0xfe) === 0xd0 && bytes[2] < 16 && bytes[3] === 0;
}
