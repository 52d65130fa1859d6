// Reads the shadow's state from its data folder, without connecting. The account can write these
// files, so reads are bounded and nothing of their content is ever shown.

import { CONTROL_FILE } from "../../seed/data_folder.ts";
import { viewOf } from "../../base/bytes.ts";
import type { Lsn } from "../../wal/lsn.ts";
import {
  CONTROL_BYTES,
  type ControlFile,
  LABEL_FILE,
  parseControlFile,
  parseLabel,
} from "./control_file.ts";
import { readUntrusted } from "./ownership.ts";

/** The line of `postmaster.pid` that holds the status, counted from 0. */
const STATUS_LINE = 7;
const MAX_TEXT_BYTES = 8192;
const REM_LEN_OFFSET = 16;

/** Returns undefined if the file is missing or stays damaged. */
export function readControlFile(data: string, major: number): ControlFile | undefined {
  for (let attempt = 0; attempt < 5; attempt++) {
    const bytes = readUntrusted(`${data}/${CONTROL_FILE}`, CONTROL_BYTES);
    const control = parseControlFile(bytes, major);
    if (control) return control;
  }
  return undefined;
}

/**
 * Where replay would start now. Until the server has taken in the backup's label, the control file
 * is the source's, and may name a checkpoint later than the backup's start.
 */
export function readRedoLsn(data: string, major: number): Lsn | undefined {
  // The server updates the control file before it renames the label, hence this order.
  const label = readText(`${data}/${LABEL_FILE}`);
  return label ? parseLabel(label)?.lsn : readControlFile(data, major)?.redoLsn;
}

/** Whether this postmaster says that it accepts connections. */
export function isReady(data: string, pid: number): boolean {
  const lines = readText(`${data}/postmaster.pid`).split("\n");
  return Number(lines[0]) === pid && lines[STATUS_LINE]?.trim() === "ready";
}

/** Whether a record that runs into a segment ends well inside it, going by `xlp_rem_len`. */
export function endsRecordEarly(segmentPath: string, segmentBytes: number): boolean {
  const page = readUntrusted(segmentPath, REM_LEN_OFFSET + 4);
  if (page.length < REM_LEN_OFFSET + 4) return false;
  return viewOf(page).getUint32(REM_LEN_OFFSET, true) < segmentBytes / 2;
}

function readText(path: string): string {
  return new TextDecoder().decode(readUntrusted(path, MAX_TEXT_BYTES));
}
