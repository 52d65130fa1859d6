// Reads segments from an archive that may be written to meanwhile.

import { WalsieveError } from "../base/errors.ts";
import { concat } from "../base/bytes.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type ClusterInfo, LONG_HEADER_BYTES, requireSameCluster } from "../wal/page.ts";
import { parseSegmentName, segmentName, segmentStart } from "../wal/segment_name.ts";
import { type ArchiveFile, listArchive, recognizeFile } from "./listing.ts";
import { SeriesReader } from "./read_series.ts";
import { findWal } from "./repositories/find_archive.ts";
import { restoreCommandAt } from "./restore_command/restore_command.ts";
import { headerIn, isUnwritten, misnamed, PEEK_BYTES } from "./segment_file.ts";
import { type TimelineEntry, timelineOfSegment } from "./timelines.ts";

/** The name of the file that holds `lsn` on a line of history. */
export function segmentOn(
  timelines: readonly TimelineEntry[],
  lsn: Lsn,
  segmentBytes: number,
): string {
  const end = segmentStart(lsn, segmentBytes) + BigInt(segmentBytes);
  return segmentName(timelineOfSegment(timelines, end)!, lsn, segmentBytes);
}

/** The best copy of each segment, by its name. */
export function segmentsByName<File extends ArchiveFile>(files: File[]): Map<string, File> {
  // The best comes last. A compressed copy beside the plain file may still be being written.
  const sorted = files.filter(({ kind }) => kind === "segment")
    .sort((a, b) => Number(b.isPartial) - Number(a.isPartial) || b.path.length - a.path.length);
  return new Map(sorted.map((file) => [file.name, file]));
}

/** The bytes from `from` on, up to a segment that the folder lacks or that goes past `limit`. */
export async function* readArchived(
  folder: string,
  cluster: ClusterInfo,
  timelines: readonly TimelineEntry[],
  from: Lsn,
  limit: Lsn,
): AsyncGenerator<Uint8Array> {
  const { segmentBytes } = cluster;
  const size = BigInt(segmentBytes);
  // A restore command is asked for each segment in turn, which spares exploring its archive.
  const command = restoreCommandAt(folder);
  // It is still a repository's root if the store was down when the run started.
  const [found] = await findWal([folder], cluster.systemId);
  const files = segmentsByName(command ? [] : await listArchive(found));
  const fileAt = (lsn: Lsn): ArchiveFile | undefined =>
    lsn + size > limit ? undefined : files.get(segmentOn(timelines, lsn, segmentBytes));
  using reader = new SeriesReader();
  for (let lsn = segmentStart(from, segmentBytes);; lsn += size) {
    const name = segmentOn(timelines, lsn, segmentBytes);
    const isFetched = lsn + size <= limit && await command?.hasWhole(name);
    const file = isFetched ? recognizeFile(`${folder}/${name}`) : fileAt(lsn);
    if (!file || file.isPartial) return;
    const chunks = reader.read(file, (distance) => fileAt(lsn + BigInt(distance) * size));
    const offset = Math.max(0, Number(from - lsn));
    const isWhole = yield* checkSegment(file, chunks, cluster, { offset });
    // The archiver may still be copying it, and then the server has it.
    if (!isWhole) return;
  }
}

export interface SegmentCheck {
  /** Leave out the bytes before this. */
  readonly offset?: number;
  /** A file that has nothing of its segment yet gives no bytes, and is no error. */
  readonly mayBeUnwritten?: boolean;
}

/**
 * Passes on the chunks of a file once its header has proved to be that of the segment in its name.
 * Returns whether the file has all of that segment.
 */
export async function* checkSegment(
  listed: ArchiveFile,
  chunks: AsyncGenerator<Uint8Array>,
  cluster: ClusterInfo,
  { offset = 0, mayBeUnwritten = false }: SegmentCheck,
): AsyncGenerator<Uint8Array, boolean> {
  const { segmentBytes } = cluster;
  const file = { ...listed, ...parseSegmentName(listed.name, segmentBytes) };
  try {
    const first = await takeAtLeast(chunks, PEEK_BYTES);
    const start = first.subarray(0, PEEK_BYTES);
    const isEmpty = start.length < LONG_HEADER_BYTES;
    if (mayBeUnwritten && (isEmpty || await isUnwritten(file, cluster, start))) return false;
    const header = headerIn(file, start);
    if (header) requireSameCluster(cluster, header.cluster, "the source", { file: file.path });
    if (header?.address !== file.lsn) throw misnamed(file, header);
    let size = 0;
    for (let chunk: Uint8Array | undefined = first; chunk; chunk = (await chunks.next()).value) {
      const skipped = Math.max(0, offset - size);
      size += chunk.length;
      if (size > segmentBytes) throw tooLong(file, segmentBytes);
      if (skipped < chunk.length) yield chunk.subarray(skipped);
    }
    return size === segmentBytes;
  } finally {
    await chunks.return(undefined);
  }
}

/** Joins the first chunks. The result is shorter than `bytes` only if they end. */
async function takeAtLeast(chunks: AsyncIterator<Uint8Array>, bytes: number): Promise<Uint8Array> {
  let joined: Uint8Array = new Uint8Array();
  while (joined.length < bytes) {
    const { done, value } = await chunks.next();
    if (done) break;
    joined = concat([joined, value]);
  }
  return joined;
}

function tooLong({ path }: ArchiveFile, segmentBytes: number): WalsieveError {
  return new WalsieveError(
    "WAL_NOT_WAL",
    `Expected a segment of ${segmentBytes} bytes, found more`,
    "Fetch the segment again",
    { file: path, offset: segmentBytes },
  );
}
