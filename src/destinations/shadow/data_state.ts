// Reads how the shadow stands from its data folder, without connecting. The account can write these
// files, so reads are bounded and nothing of their content is ever shown.

import { ioError } from "../../fs/io_error.ts";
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
import { inspect } from "./ownership.ts";

/** The line of `postmaster.pid` that holds the status, counted from 0. */
const STATUS_LINE = 7;

/** Returns undefined if the file is missing or stays damaged. */
export function readControlFile(data: string, major: number): ControlFile | undefined {
  for (let attempt = 0; attempt < 5; attempt++) {
    const control = parseControlFile(readSmallFile(`${data}/${CONTROL_FILE}`), major);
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
  const page = readSmallFile(segmentPath);
  return page.length >= 20 && viewOf(page).getUint32(16, true) < segmentBytes / 2;
}

function readText(path: string): string {
  return new TextDecoder().decode(readSmallFile(path));
}

/** Anything but a plain file counts as empty: opening a pipe would block us. */
function readSmallFile(path: string): Uint8Array {
  const buffer = new Uint8Array(CONTROL_BYTES);
  let file: Deno.FsFile | undefined;
  try {
    if (inspect(path)?.isFile) file = Deno.openSync(path);
    return buffer.subarray(0, file?.readSync(buffer) ?? 0);
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return new Uint8Array();
    throw ioError(error, "read", path);
  } finally {
    file?.close();
  }
}
