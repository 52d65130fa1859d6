// Reads segments from an archive that may be written to meanwhile.

import { WalsieveError } from "../base/errors.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { type ArchiveFile, listFolder } from "./listing.ts";
import { readInput } from "./read_input.ts";
import { misnamed, peekHeader } from "./segment_file.ts";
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
  const files = segmentsByName(listFolder(folder));
  for (let lsn = segmentStart(from, segmentBytes);; lsn += BigInt(segmentBytes)) {
    const file = files.get(segmentOn(timelines, lsn, segmentBytes));
    if (!file || file.isPartial || lsn + BigInt(segmentBytes) > limit) return;
    const isWhole = yield* readSegment(file, cluster, lsn, Math.max(0, Number(from - lsn)));
    // The archiver may still be copying it, and then the server has it.
    if (!isWhole) return;
  }
}

/** Gives the bytes of the segment at `lsn` from `offset` on, and returns whether the file has them all. */
export async function* readSegment(
  file: ArchiveFile,
  cluster: ClusterInfo,
  lsn: Lsn,
  offset = 0,
): AsyncGenerator<Uint8Array, boolean> {
  const { segmentBytes } = cluster;
  const header = await peekHeader(file);
  if (header) requireSameCluster(cluster, header.cluster, "the source", { file: file.path });
  if (header?.address !== lsn) throw misnamed({ ...file, lsn, timeline: 0 }, header);
  let size = 0;
  for await (const chunk of readInput(file.path, { partial: file.isPartial })) {
    const skipped = Math.max(0, offset - size);
    size += chunk.length;
    if (size > segmentBytes) {
      throw new WalsieveError(
        "WAL_NOT_WAL",
        `Expected a segment of ${segmentBytes} bytes, found more`,
        "Fetch the segment again",
        { file: file.path, offset: segmentBytes },
      );
    }
    if (skipped < chunk.length) yield chunk.subarray(skipped);
  }
  return size === segmentBytes;
}
