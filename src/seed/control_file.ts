// Reads `global/pg_control`.

import { viewOf } from "../base/bytes.ts";
import { crc32c } from "../wal/crc32c.ts";
import type { Layout } from "../wal/layouts.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";

/** The offset of `checkPointCopy`, a `CheckPoint`. */
const CHECKPOINT_COPY = 40;

/** What a seed and the shadow need of `ControlFileData`. */
export interface Control {
  readonly cluster: ClusterInfo;
  readonly layout: Layout;
  readonly catalogVersion: number;
  /** `DBState`. */
  readonly state: number;
  readonly checkpointLsn: Lsn;
  readonly redoLsn: Lsn;
  readonly timeline: number;
  /** As of the checkpoint. */
  readonly nextXid: number;
  readonly walLevel: number;
  /** On a standby, how far WAL must be replayed for the files to agree. */
  readonly minRecoveryLsn: Lsn;
  readonly minRecoveryTimeline: number;
  readonly pageBytes: number;
  readonly blocksPerFile: number;
  readonly hasChecksums: boolean;
}

/** Returns undefined if the checksum is wrong, as it can be while the server writes the file. */
export function parseControl(bytes: Uint8Array, layout: Layout): Control | undefined {
  const view = viewOf(bytes);
  const offsets = layout.control;
  const crcOffset = offsets.crc;
  if (bytes.length < crcOffset + 4) return undefined;
  if (crc32c(bytes.subarray(0, crcOffset)) !== view.getUint32(crcOffset, true)) return undefined;
  return {
    cluster: {
      major: layout.major,
      systemId: view.getBigUint64(0, true),
      segmentBytes: view.getUint32(offsets.xlogSegSize, true),
    },
    layout,
    catalogVersion: view.getUint32(12, true),
    state: view.getUint32(16, true),
    checkpointLsn: view.getBigUint64(32, true),
    redoLsn: view.getBigUint64(CHECKPOINT_COPY, true),
    timeline: view.getUint32(CHECKPOINT_COPY + 8, true),
    nextXid: view.getUint32(CHECKPOINT_COPY + layout.checkPoint.nextXid, true),
    walLevel: view.getUint32(offsets.walLevel, true),
    minRecoveryLsn: view.getBigUint64(offsets.minRecoveryPoint, true),
    minRecoveryTimeline: view.getUint32(offsets.minRecoveryPoint + 8, true),
    pageBytes: view.getUint32(offsets.blcksz, true),
    blocksPerFile: view.getUint32(offsets.blcksz + 4, true),
    hasChecksums: view.getUint32(offsets.dataChecksumVersion, true) !== 0,
  };
}
