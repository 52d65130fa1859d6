// Names the writer of a database's folder, for its marker.

import type { Mirror } from "../../catalog/mirror.ts";
import type { FileOptions } from "../../run/change_stage.ts";
import { formatLsn, maxLsn } from "../../wal/lsn.ts";
import { formatTime } from "../../wal/time.ts";
import type { OutputOptions } from "../plugin.ts";

export function streamOwner(systemId: bigint, database: number, id: string): string {
  return `stream ${id} of system ${systemId}, database ${database}`;
}

/**
 * `changes` has no cursor. Each run starts at the catalog, and passes over the rows that the folder has.
 * That is right only if the earlier runs gave the same rows up to there, so this names all that decides
 * them. Where a run ends does not.
 */
export function filesOwner(
  { cluster, database, lsn }: Mirror,
  files: FileOptions,
  { choice, oldRows, unknownAsHex, rawEncoding }: OutputOptions,
): string {
  const { startLsn = 0n, windowStart = 0n, startTime, endTime, timeline, skipIncomplete } = files;
  return [
    `\`changes\` of system ${cluster.systemId}, database ${database ?? files.database}`,
    `from ${formatLsn([startLsn, windowStart].reduce(maxLsn, lsn))}`,
    timeline && `to timeline ${timeline}`,
    startTime !== undefined && `--start-time ${formatTime(startTime)}`,
    // Commit times are not in the order of the WAL, so a later end may add rows before the last.
    endTime !== undefined && `--end-time ${formatTime(endTime)}`,
    ...choice?.flags.toSorted() ?? [],
    skipIncomplete && "--skip-incomplete",
    oldRows !== undefined && (oldRows ? "--old-rows" : "--no-old-rows"),
    unknownAsHex && "--unknown-as-hex",
    rawEncoding && "--raw-encoding",
  ].filter(Boolean).join(", ");
}
