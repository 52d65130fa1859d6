// Files and objects, by their locations. The code for S3 loads on first use.

import { WalsieveError } from "../base/errors.ts";
import { readAt, unlessMissing } from "../fs/files.ts";
import { attemptIo } from "../fs/io_error.ts";
import { inFolder, isRemote } from "./location.ts";
import { mountOf } from "./mounts.ts";

export { isRemote };

export interface Stat {
  readonly isFolder: boolean;
  /** Zero for a folder. */
  readonly bytes: number;
  /** Only for an object. It changes whenever the object does. */
  readonly etag?: string;
}

export interface Entry extends Stat {
  readonly name: string;
}

export interface Range {
  readonly offset: number;
  readonly bytes: number;
}

export interface ListOptions {
  /** Leave out the entries that sort at or before this. A folder sorts as its name with a slash. */
  readonly after?: string;
  readonly signal?: AbortSignal;
}

/** What must hold for an object to be written. With neither, it is written over what is there. */
export interface Condition {
  readonly ifAbsent?: boolean;
  /** The ETag that the object must have. */
  readonly ifMatch?: string;
}

/** Each chunk is copied before the next is pulled. */
export type Content = Uint8Array | Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

const READ_BYTES = 256 * 1024;

/**
 * The files and folders that lie directly in a folder, sorted by name. Links are followed. An object
 * store has no empty folders, so there a folder that is missing has no entries.
 */
export async function list(folder: string, options: ListOptions = {}): Promise<Entry[]> {
  const mounted = await mountOf(folder)?.list();
  const entries = mounted
    ? mounted.filter(({ name }) => name > (options.after ?? ""))
    : isRemote(folder)
    ? await (await import("./s3/listing.ts")).listObjects(folder, options)
    : listFiles(folder, options);
  return entries.sort((a, b) => a.name < b.name ? -1 : Number(a.name > b.name));
}

/** Undefined if nothing is there. */
export async function stat(location: string): Promise<Stat | undefined> {
  if (!isRemote(location)) return statFile(location);
  const mounted = mountOf(location);
  if (mounted) return await mounted.stat(location);
  return await (await import("./s3/listing.ts")).statObject(location);
}

/** As {@link stat}, but it is an error if nothing is there. */
export async function requireStat(location: string): Promise<Stat> {
  if (!isRemote(location)) {
    return statOfInfo(attemptIo("read", location, () => Deno.statSync(location)));
  }
  const found = await stat(location);
  if (found) return found;
  throw (await import("./s3/errors.ts")).noSuchObject(location);
}

/**
 * Yields the stored bytes, in chunks that the caller may keep. It is an error if the file is missing
 * or ends before the range does.
 */
export async function* read(
  location: string,
  range?: Range,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array, void> {
  const chunks = isRemote(location)
    ? mountOf(location)?.read(location, range) ??
      (await import("./s3/download.ts")).download(location, range, signal)
    : readFile(location, range);
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    yield chunk;
  }
  if (!range || bytes === range.bytes) return;
  throw new WalsieveError(
    "IO_FAILED",
    `Cannot read ${location}: expected ${range.bytes} bytes at offset ${range.offset}, found ${bytes}`,
    "Restore the file from another copy",
  );
}

/**
 * Writes an object to S3, holding one part of 16 MB at a time. The object appears whole, or not at
 * all if the content throws. Returns false if the condition does not hold.
 */
export async function put(
  location: string,
  content: Content,
  options: Condition & { readonly signal?: AbortSignal } = {},
): Promise<boolean> {
  return await (await import("./s3/upload.ts")).upload(location, content, options);
}

/** Deletes an object from S3. It is no error if the object is missing. */
export async function remove(location: string, signal?: AbortSignal): Promise<void> {
  const { send } = await import("./s3/request.ts");
  await send({ method: "DELETE", action: "delete", location, expects: [404], signal });
}

/** Whether the store could not be reached or was overloaded, at each of several attempts. */
export function isOutage(error: unknown): error is WalsieveError {
  return error instanceof WalsieveError && error.code === "STORE_UNAVAILABLE";
}

function listFiles(folder: string, { after = "" }: ListOptions): Entry[] {
  return attemptIo("list", folder, () => [...Deno.readDirSync(folder)]).flatMap(({ name }) => {
    if (`${name}/` <= after) return [];
    const found = statFile(inFolder(folder, name));
    return found && (found.isFolder ? `${name}/` : name) > after ? [{ name, ...found }] : [];
  });
}

function statFile(path: string): Stat | undefined {
  try {
    const info = unlessMissing(path, Deno.statSync);
    return info && statOfInfo(info);
  } catch (error) {
    // Nothing lies under a file.
    if (((error as Error).cause as { code?: string })?.code === "ENOTDIR") return undefined;
    throw error;
  }
}

function statOfInfo({ isDirectory, size }: Deno.FileInfo): Stat {
  return { isFolder: isDirectory, bytes: isDirectory ? 0 : size };
}

function* readFile(path: string, range: Range | undefined): Generator<Uint8Array> {
  using file = attemptIo("read", path, () => Deno.openSync(path));
  const { offset, bytes } = range ?? { offset: 0, bytes: file.statSync().size };
  for (let done = 0; done < bytes;) {
    const chunk = readAt(file, path, offset + done, Math.min(READ_BYTES, bytes - done));
    if (chunk.length === 0) return;
    done += chunk.length;
    yield chunk;
  }
}
