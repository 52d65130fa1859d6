// What the shadow needs of `global/pg_control` and `backup_label`.

import { type Control, parseControl } from "../../seed/control_file.ts";
import type { BackupPoint } from "../../pg/base_backup.ts";
import { viewOf } from "../../base/bytes.ts";
import { layoutOfMajor } from "../../wal/layouts.ts";
import { parseLsn } from "../../wal/lsn.ts";
import { type Limits, readLimits } from "./limits.ts";

export const LABEL_FILE = "backup_label";

/** `PG_CONTROL_FILE_SIZE`. */
export const CONTROL_BYTES = 8192;

export interface ControlFile extends Control {
  readonly limits: Limits;
}

/** Returns undefined if the file is not sound. */
export function parseControlFile(bytes: Uint8Array, major: number): ControlFile | undefined {
  const layout = layoutOfMajor(major);
  const control = layout && parseControl(bytes, layout);
  return control &&
    { ...control, limits: readLimits(viewOf(bytes), control.layout.control.maxConnections) };
}

/** Where a backup's label says that replay starts. */
export function parseLabel(text: string): BackupPoint | undefined {
  const lsn = parseLsn(/^START WAL LOCATION: (\S+)/m.exec(text)?.[1] ?? "");
  const timeline = Number(/^START TIMELINE: (\d+)/m.exec(text)?.[1]);
  return lsn !== undefined && timeline > 0 ? { lsn, timeline } : undefined;
}
