// What a file's name and first pages say of the segment in it.

import { WalsieveError } from "../base/errors.ts";
import { viewOf } from "../base/bytes.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import {
  type ClusterInfo,
  PAGE_BYTES,
  readPageHeader,
  readSegmentHeader,
  requireSameCluster,
  type SegmentHeader,
  SHORT_HEADER_BYTES,
} from "../wal/page.ts";
import { segmentName } from "../wal/segment_name.ts";
import type { ArchiveFile } from "./listing.ts";
import { readStart } from "./read_start.ts";
import { COMPRESSION_SUFFIXES, IF_ENCRYPTED } from "./suffixes.ts";

/** How much of a file shows whether it has been written. */
export const PEEK_BYTES = PAGE_BYTES + SHORT_HEADER_BYTES;

export const UNWRITTEN_REMEDY = "Fetch the segment again. If it is from pg_wal, where the server " +
  "had not written it yet, leave it out";

export interface SegmentFile extends ArchiveFile {
  readonly timeline: number;
  readonly lsn: Lsn;
  /** For a file of unknown name, whether it holds just one segment. It may hold many. */
  readonly isSingle?: boolean;
}

/** Reads a file's segment header. Undefined means that nothing has been written to the file yet. */
export async function peekHeader(file: ArchiveFile): Promise<SegmentHeader | undefined> {
  return headerIn(file, await peek(file));
}

/**
 * Whether a file holds nothing of the segment that it is named for. pg_wal has such files after its
 * last segment: new ones, and old ones that were renamed to be written over.
 *
 * @param start Its first {@link PEEK_BYTES}, if they have been read.
 */
export async function isUnwritten(
  file: SegmentFile,
  cluster: ClusterInfo,
  start?: Uint8Array,
): Promise<boolean> {
  let header: SegmentHeader | undefined;
  try {
    start ??= await peek(file);
    header = headerIn(file, start);
    if (header) requireSameCluster(cluster, header.cluster, "", {});
  } catch (error) {
    // Reading the file reports what is wrong with it, once the segments before it are done.
    if (error instanceof WalsieveError) return false;
    throw error;
  }
  // The second page is checked too, so that one damaged header is not taken for a recycled file.
  const second = start.length >= PEEK_BYTES
    ? readPageHeader(viewOf(start.subarray(PAGE_BYTES))).address
    : undefined;
  return header?.address !== file.lsn && second !== file.lsn + BigInt(PAGE_BYTES) &&
    (!header || header.address < file.lsn || header.timeline < file.timeline);
}

/** The error for a file whose header is not that of the segment that it is named for. */
export function misnamed(file: SegmentFile, header: SegmentHeader | undefined): WalsieveError {
  const found = header
    ? `segment ${segmentName(header.timeline, header.address, header.cluster.segmentBytes)}`
    : "zeros";
  return new WalsieveError(
    header ? "WAL_OUT_OF_ORDER" : "WAL_NOT_WAL",
    `Expected the WAL at ${formatLsn(file.lsn)}, as the file's name says, found ${found}`,
    UNWRITTEN_REMEDY,
    { file: file.path, offset: 0, lsn: file.lsn },
  );
}

function peek({ path, isPartial }: ArchiveFile): Promise<Uint8Array> {
  return readStart(path, PEEK_BYTES, isPartial);
}

export function headerIn(file: ArchiveFile, start: Uint8Array): SegmentHeader | undefined {
  const isBlank = start.subarray(0, PAGE_BYTES).every((byte) => byte === 0);
  if (isBlank && file.kind === "segment" && (start.length >= PAGE_BYTES || file.isPartial)) {
    return undefined;
  }
  try {
    return readSegmentHeader(start);
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    const { code, message, position } = error;
    const hasSuffix = COMPRESSION_SUFFIXES.some((suffix) => file.path.endsWith(suffix));
    const remedy = code === "WAL_NOT_WAL" && hasSuffix
      ? `${error.remedy}. ${IF_ENCRYPTED}`
      : error.remedy;
    throw new WalsieveError(code, message, remedy, { ...position, file: file.path, offset: 0 });
  }
}
