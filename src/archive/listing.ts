// Recognises the files of a WAL archive by their names.

import { baseName, folderOf } from "../fs/files.ts";
import { ioError } from "../fs/io_error.ts";
import { COMPRESSION_SUFFIXES } from "./suffixes.ts";

export interface ArchiveFile {
  readonly path: string;
  /** Its name without compression suffix, checksum or `.partial`. */
  readonly name: string;
  /**
   * `companion` is a known file that holds no WAL: a status file or our manifest. `unknown` is any
   * other name, which may still be WAL.
   */
  readonly kind: "segment" | "history" | "backupLabel" | "companion" | "unknown";
  readonly isPartial: boolean;
  /** The SHA-1 that pgBackRest puts in the name. */
  readonly checksum?: string;
}

/** pgBackRest and Barman keep segments in subfolders named after their first 16 digits. */
const SEGMENT_FOLDER = /^[0-9A-F]{16}$/;

export function recognizeFile(path: string): ArchiveFile {
  let name = baseName(path);
  const peel = (suffix: string): boolean => {
    const isThere = name.length > suffix.length && name.toLowerCase().endsWith(suffix);
    if (isThere) name = name.slice(0, -suffix.length);
    return isThere;
  };
  let isPartial = peel(".partial");
  COMPRESSION_SUFFIXES.some(peel);
  isPartial = peel(".partial") || isPartial;
  const segment = /^([0-9A-F]{24})(\.partial)?(?:-([0-9a-f]{40}))?$/i.exec(name);
  if (segment) {
    const [, digits, partial, checksum] = segment;
    return {
      path,
      name: digits.toUpperCase(),
      kind: "segment",
      isPartial: isPartial || !!partial,
      checksum,
    };
  }
  return { path, name, kind: kindOfOtherFile(name), isPartial };
}

function kindOfOtherFile(name: string): ArchiveFile["kind"] {
  if (/^[0-9A-F]{8}\.history$/.test(name)) return "history";
  if (/^[0-9A-F]{24}\.[0-9A-F]{8}\.backup$/.test(name)) return "backupLabel";
  if (/^[0-9A-F]{8,}.*\.(json|ready|done|summary)$/.test(name)) return "companion";
  return "unknown";
}

/** Lists a folder's files, and those of subfolders that hold segments by convention. */
export function listFolder(folder: string): ArchiveFile[] {
  try {
    return [...Deno.readDirSync(folder)].flatMap(({ name, isDirectory, isSymlink }) => {
      const path = `${folder.replace(/\/+$/, "")}/${name}`;
      if (SEGMENT_FOLDER.test(name) && (isDirectory || isSymlink)) return listFolder(path);
      return isDirectory ? [] : [recognizeFile(path)];
    });
  } catch (error) {
    throw ioError(error, "list", folder);
  }
}

/** The folder that holds a file's whole archive. */
export function archiveFolderOf(path: string): string {
  const folder = folderOf(path);
  return SEGMENT_FOLDER.test(baseName(folder)) ? folderOf(folder) : folder;
}
