// Finds out from a stopped shadow's own files whether it has had more WAL than a cursor allows.

import { namesIn } from "../../fs/files.ts";
import { WalsieveError } from "../../base/errors.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import type { ClusterInfo } from "../../wal/page.ts";
import { parseSegmentName, segmentStart } from "../../wal/segment_name.ts";
import { readControlFile } from "./data_state.ts";
import { inspect, readUntrusted } from "./ownership.ts";
import { RESTORE_OR_REBUILD } from "./remedies.ts";

/** Enough to take in a page header and the length of the next record. */
const PROBE_BYTES = 64;

/**
 * Throws if the shadow has WAL past `releasedLsn`, as it does when an older cursor is put back. WAL that
 * it has only received counts too, since it would replay that as it starts.
 */
export function requireNotBeyond(
  folder: string,
  { major, segmentBytes }: ClusterInfo,
  releasedLsn: Lsn,
  consistentLsn: Lsn,
): void {
  const wal = `${folder}/data/pg_wal`;
  const holdsMore = (name: string): boolean => {
    const { lsn } = parseSegmentName(name, segmentBytes);
    const offset = Math.max(0, Number(releasedLsn - lsn));
    if (offset >= segmentBytes) return false;
    // The shadow recycles no segment, so what it has not received is zeros.
    return readUntrusted(`${wal}/${name}`, PROBE_BYTES, offset).some((byte) => byte !== 0);
  };
  const names = inspect(wal) ? namesIn(wal).filter((name) => /^[0-9A-F]{24}$/.test(name)) : [];
  const file = names.find(holdsMore);
  // Replaying a segment switch takes the shadow to the end of that segment, with no more WAL.
  const segment = segmentStart(releasedLsn, segmentBytes);
  const hasSegment = names.some((name) => parseSegmentName(name, segmentBytes).lsn === segment);
  // A standby's backup starts out with a recovery point of its own.
  const { minRecoveryLsn = 0n } = readControlFile(`${folder}/data`, major) ?? {};
  const isAtSwitch = hasSegment && minRecoveryLsn === segment + BigInt(segmentBytes);
  if (!file && (minRecoveryLsn <= releasedLsn || isAtSwitch || releasedLsn <= consistentLsn)) {
    return;
  }
  throw new WalsieveError(
    "STATE_INVALID",
    `The shadow is beyond the cursor: expected it to have WAL up to ${formatLsn(releasedLsn)}, ` +
      "found more, so values that are still needed may be gone",
    RESTORE_OR_REBUILD,
    { file: file ? `${wal}/${file}` : `${folder}/data` },
  );
}
