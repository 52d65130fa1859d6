// What the shadow needs of `global/pg_control` and `backup_label`.

import type { BackupPoint } from "../source/base_backup.ts";
import { viewOf } from "../wal/bytes.ts";
import { crc32c } from "../wal/crc32c.ts";
import { layoutOfMajor } from "../wal/layouts.ts";
import { type Lsn, parseLsn } from "../wal/lsn.ts";
import { type Limits, readLimits } from "./limits.ts";

export const CONTROL_PATH = "global/pg_control";
export const LABEL_PATH = "backup_label";

/** `PG_CONTROL_FILE_SIZE`. */
export const CONTROL_BYTES = 8192;

export interface ControlFile {
  /** Where replay starts, unless there is a `backup_label`. */
  readonly redoLsn: Lsn;
  /** That of the last checkpoint or restartpoint. */
  readonly timeline: number;
  readonly minRecoveryLsn: Lsn;
  readonly limits: Limits;
  readonly segmentBytes: number;
}

/** Returns undefined if the checksum is wrong, as it is for a read that met the server's write. */
export function parseControlFile(bytes: Uint8Array, major: number): ControlFile | undefined {
  const crcOffset = layoutOfMajor(major)?.controlCrcOffset;
  if (crcOffset === undefined || bytes.length < crcOffset + 4) return undefined;
  const view = viewOf(bytes);
  if (crc32c(bytes.subarray(0, crcOffset)) !== view.getUint32(crcOffset, true)) return undefined;
  return {
    redoLsn: view.getBigUint64(40, true),
    timeline: view.getUint32(48, true),
    minRecoveryLsn: view.getBigUint64(136, true),
    limits: readLimits(view, 180),
    segmentBytes: view.getUint32(228, true),
  };
}

/** Where a backup's label says that replay starts. */
export function parseLabel(text: string): BackupPoint | undefined {
  const lsn = parseLsn(/^START WAL LOCATION: (\S+)/m.exec(text)?.[1] ?? "");
  const timeline = Number(/^START TIMELINE: (\d+)/m.exec(text)?.[1]);
  return lsn !== undefined && timeline > 0 ? { lsn, timeline } : undefined;
}
