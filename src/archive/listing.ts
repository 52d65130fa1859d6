// Recognises the files of a WAL archive by their names.

import { baseName, folderOf } from "../fs/files.ts";
import { ioError } from "../fs/io_error.ts";
import { inFolder } from "../store/location.ts";
import { isRemote, list } from "../store/store.ts";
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
  /** For a remote file, what the listing said of it. It changes whenever the file does. */
  readonly etag?: string;
}

/** pgBackRest and Barman keep segments in subfolders named after their first 16 digits. */
const SEGMENT_FOLDER = /^[0-9A-F]{16}$/;
/** How many of them are listed at once on S3. */
const PARALLEL_LISTINGS = 8;

export interface ListArchiveOptions {
  /** The start of a segment's name. A remote listing may leave out the names before it. */
  readonly after?: string;
  /** With `after`, whether the segments lie in subfolders. */
  readonly isNested?: boolean;
  readonly signal?: AbortSignal;
}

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

/** As {@link listFolder}, for any location. */
export async function listArchive(
  folder: string,
  { after, isNested, signal }: ListArchiveOptions = {},
): Promise<ArchiveFile[]> {
  if (!isRemote(folder)) return listFolder(folder);
  const entries = await list(folder, { after: isNested ? after?.slice(0, 16) : after, signal });
  const files: ArchiveFile[][] = [
    entries.filter(({ isFolder }) => !isFolder).map(({ name, bytes, etag }) => ({
      ...recognizeFile(inFolder(folder, name)),
      etag: etag ?? String(bytes),
    })),
  ];
  const subfolders = entries.filter(({ name, isFolder }) => isFolder && SEGMENT_FOLDER.test(name));
  for (let at = 0; at < subfolders.length; at += PARALLEL_LISTINGS) {
    const listings = subfolders.slice(at, at + PARALLEL_LISTINGS)
      .map(({ name }) => listArchive(inFolder(folder, name), { after, signal }));
    files.push(...await Promise.all(listings));
  }
  return files.flat();
}

/** The folder that holds a file's whole archive. */
export function archiveFolderOf(path: string): string {
  const folder = folderOf(path);
  return SEGMENT_FOLDER.test(baseName(folder)) ? folderOf(folder) : folder;
}
