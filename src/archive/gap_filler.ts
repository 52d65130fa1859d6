// Reads WAL that a server no longer has from an archive.

import { WalsieveError } from "../base/errors.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { segmentName, segmentStart } from "../wal/segment_name.ts";
import { listFolder } from "./listing.ts";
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

/** The bytes from `from` on, up to a segment that the folder lacks or that goes past `limit`. */
export async function* readArchived(
  folder: string,
  cluster: ClusterInfo,
  timelines: readonly TimelineEntry[],
  from: Lsn,
  limit: Lsn,
): AsyncGenerator<Uint8Array> {
  const { segmentBytes } = cluster;
  const whole = listFolder(folder).filter(({ kind, isPartial }) =>
    kind === "segment" && !isPartial
  );
  // A compressed copy beside the plain file may still be being written.
  const files = new Map(
    whole.sort((a, b) => b.path.length - a.path.length).map((f) => [f.name, f]),
  );
  for (let lsn = segmentStart(from, segmentBytes);; lsn += BigInt(segmentBytes)) {
    const file = files.get(segmentOn(timelines, lsn, segmentBytes));
    if (!file || lsn + BigInt(segmentBytes) > limit) return;
    const header = await peekHeader(file);
    if (header) requireSameCluster(cluster, header.cluster, "the source", { file: file.path });
    if (header?.address !== lsn) throw misnamed({ ...file, lsn, timeline: 0 }, header);
    let size = 0;
    for await (const chunk of readInput(file.path)) {
      const skipped = Math.max(0, Number(from - lsn) - size);
      if ((size += chunk.length) > segmentBytes) break;
      if (skipped < chunk.length) yield chunk.subarray(skipped);
    }
    if (size === segmentBytes) continue;
    // The archiver may still be copying it, and then the server has it.
    if (size < segmentBytes) return;
    throw new WalsieveError(
      "WAL_NOT_WAL",
      `Expected a segment of ${segmentBytes} bytes, found more`,
      "Fetch the segment again",
      { file: file.path, offset: segmentBytes },
    );
  }
}
