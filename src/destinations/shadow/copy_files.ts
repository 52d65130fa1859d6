// Copies a backup of the source, less the pages of user relations, into the shadow's data folder.

import { WalsieveError } from "../../base/errors.ts";
import { pause } from "../../base/waiting.ts";
import { BOUND_IDLE_BACKUP } from "../../seed/copy_by_sql.ts";
import { CONTROL_FILE } from "../../seed/data_folder.ts";
import { type BackupPoint, baseBackup } from "../../pg/base_backup.ts";
import type { Connection } from "../../pg/connection.ts";
import { quoteLiteral } from "../../pg/quote.ts";
import { badReply, lsnColumn } from "../../pg/reply.ts";
import { listServerFolder, readServerFile } from "../../pg/server_files.ts";
import { concat } from "../../base/bytes.ts";
import { SUPPORTED_MAJORS } from "../../wal/layouts.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import {
  CONTROL_BYTES,
  type ControlFile,
  LABEL_FILE,
  parseControlFile,
  parseLabel,
} from "./control_file.ts";
import {
  DataPaths,
  type FileChooser,
  FIXED_FILES,
  LOG_FOLDERS,
  withoutUnlogged,
} from "./data_paths.ts";
import { emptyContents } from "./file_fates.ts";
import { DataWriter } from "./data_writer.ts";
import type { Account } from "./ownership.ts";

export interface CopyOptions {
  /** An SQL session for `sql`, a physical one for `replication`. A failure closes it. */
  readonly connection: Connection;
  /** `sql` moves only the chosen files, and needs grants. `replication` moves the whole cluster. */
  readonly method: "sql" | "replication";
  /** Empty or missing, in a folder that the account cannot write to. */
  readonly dataFolder: string;
  readonly account?: Account;
  /**
   * Awaited once the backup has begun, before any file is written. What it returns is asked about each
   * fork and segment of every relation that is neither temporary nor unlogged.
   */
  readonly onStart: (start: BackupPoint) => Promise<FileChooser>;
  /** `sql` counts files, since it cannot ask for sizes. `replication` counts bytes, by an estimate. */
  readonly onProgress?: (done: number, total: number) => void;
}

export interface CopyResult {
  /** Where replay starts. On a standby, that is its last restartpoint. */
  readonly start: BackupPoint;
  /** How far replay must go before the files agree with each other. */
  readonly end: { readonly lsn: Lsn };
  /** How much was written. */
  readonly bytes: number;
}

type Span = Omit<CopyResult, "bytes">;

const LABEL = "walsieve shadow";
const CONTROL_ATTEMPTS = 20;

/** The result is durable, has no WAL, and starts only as a standby. After a failure, remove it. */
export async function copyFiles(options: CopyOptions): Promise<CopyResult> {
  const writer = await DataWriter.open(options.dataFolder, options.account);
  try {
    const copy = options.method === "sql" ? copyBySql : copyByReplication;
    const span = await copy(writer, options);
    await writer.write("standby.signal", []);
    await writer.finish();
    return { ...span, bytes: writer.bytes };
  } catch (error) {
    // Only the end of the session makes the server give up a backup in both methods.
    await options.connection.close();
    await writer.closed();
    throw error;
  }
}

async function copyByReplication(
  writer: DataWriter,
  { connection, onStart, onProgress }: CopyOptions,
): Promise<Span> {
  const backup = await baseBackup(connection, {
    label: LABEL,
    progress: onProgress && ((done, total) => onProgress(done, Math.max(done, total))),
  });
  // Nothing reads the socket meanwhile. The server waits, as wal_sender_timeout does not apply to backups.
  const paths = new DataPaths(connection.major, await onStart(backup.start));
  const missing = new Set([LABEL_FILE, CONTROL_FILE]);
  for await (const { tablespace, type, body, size, ...entry } of backup.entries) {
    const path = tablespace === undefined ? entry.path : `pg_tblspc/${tablespace}/${entry.path}`;
    if (type !== "file") {
      if (paths.isFolder(path)) writer.makeFolder(path);
    } else if (!missing.delete(path)) {
      // Of an unlogged relation the server sends only the `_init` fork, which is skipped.
      const fate = paths.fateOf(path);
      if (fate === "keep") await writer.write(path, body);
      else if (fate !== "skip") await writer.write(path, [emptyContents(fate)]);
    } else if (path === LABEL_FILE) {
      await writer.write(path, body);
    } else {
      const bytes = size === CONTROL_BYTES ? await gather(body) : new Uint8Array();
      if (!parseControlFile(bytes, connection.major)) throw badControlFile();
      await writer.write(path, [bytes]);
    }
  }
  if (missing.size > 0) throw badReply(`a backup with ${[...missing].join(" and ")}`, undefined);
  return { start: backup.start, end: { lsn: backup.end.lsn } };
}

async function copyBySql(
  writer: DataWriter,
  { connection, onStart, onProgress }: CopyOptions,
): Promise<Span> {
  // The server ends the backup if walsieve stops asking.
  await connection.query(BOUND_IDLE_BACKUP);
  const [[startText] = []] = await connection.query(
    `SELECT pg_backup_start(${quoteLiteral(LABEL)}, true)`,
  );
  // Only the label says which timeline that is on, and it comes last. It is checked then.
  const start = { lsn: lsnColumn(startText), timeline: (await readControl(connection)).timeline };
  const paths = new DataPaths(connection.major, await onStart(start));

  // Whatever appears after its folder was listed is in the WAL.
  const kept = [...FIXED_FILES];
  const visit = async (folder: string): Promise<void> => {
    for (const name of withoutUnlogged(await listServerFolder(connection, folder))) {
      const path = `${folder}/${name}`;
      if (paths.isFolder(path)) {
        writer.makeFolder(path);
        await visit(path);
        continue;
      }
      const fate = paths.fateOf(path);
      if (fate === "keep") kept.push(path);
      else if (fate !== "skip") await writer.write(path, [emptyContents(fate)]);
    }
  };
  for (const folder of ["global", "base", "pg_tblspc", ...LOG_FOLDERS]) await visit(folder);
  for (const [index, path] of kept.entries()) {
    await writer.writeIfAny(path, readServerFile(connection, path));
    onProgress?.(index + 1, kept.length);
  }
  // Last, because on a standby it says how far the files before it may have come.
  await writer.write(CONTROL_FILE, [(await readControl(connection)).bytes]);

  const [[endText, label] = []] = await connection.query(
    "SELECT lsn, labelfile FROM pg_backup_stop(false)",
  );
  const labelled = parseLabel(label ?? "");
  if (labelled?.lsn !== start.lsn) throw badReply(`a label for ${formatLsn(start.lsn)}`, label);
  if (labelled.timeline !== start.timeline) {
    throw new WalsieveError(
      "SHADOW_SETUP",
      `The source changed timeline as the backup began: expected it to start on timeline ` +
        `${start.timeline}, found ${labelled.timeline}`,
      "Run walsieve again",
    );
  }
  await writer.write(LABEL_FILE, [new TextEncoder().encode(label!)]);
  return { start, end: { lsn: lsnColumn(endText) } };
}

/** The server rewrites the file in place, and on some file systems a read can see half of that. */
async function readControl(connection: Connection): Promise<ControlFile & { bytes: Uint8Array }> {
  for (let attempt = 0; attempt < CONTROL_ATTEMPTS; attempt++) {
    const bytes = await connection.queryBytes(
      "SELECT pg_read_binary_file($1, 0, $2, true)",
      [CONTROL_FILE, CONTROL_BYTES],
    ) ?? new Uint8Array();
    const control = parseControlFile(bytes, connection.major);
    if (control) return { ...control, bytes };
    await pause(10);
  }
  throw badControlFile();
}

async function gather(body: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
  const chunks = [];
  for await (const chunk of body) chunks.push(chunk.slice());
  return concat(chunks);
}

function badControlFile(): WalsieveError {
  return new WalsieveError(
    "SHADOW_SETUP",
    `Expected a sound ${CONTROL_FILE} from the source, found one with a wrong checksum`,
    "Run walsieve again. If it recurs, check that the source is a 64-bit little-endian build of " +
      SUPPORTED_MAJORS,
  );
}
