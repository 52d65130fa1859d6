// Reads a backup from `pg_basebackup --format=tar`, by unpacking only what a seed needs.

import { ByteSource } from "../archive/byte_source.ts";
import { decompress, recognize } from "../archive/codecs/formats.ts";
import { listFolder } from "../archive/listing.ts";
import { baseName, statOf } from "../fs/files.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { WalsieveError } from "../base/errors.ts";
import { pause } from "../base/waiting.ts";
import { BLOCK_BYTES, type TarEntry, TarReader } from "../pg/tar.ts";
import { configurationPaths, isConfiguration, restoreConfigured } from "./configuration.ts";
import { DataFolder } from "./data_folder.ts";
import { unpackFile } from "./scratch_folder.ts";
import type { Narrow } from "./snapshot.ts";
import { addCatalogPaths, isWanted } from "./wanted_files.ts";
import { withScratchFolder } from "../fs/pending_file.ts";

type OnProgress = (doneBytes: number, totalBytes: number) => void;

/** The data folder, the WAL, or a tablespace by its OID. */
const ARCHIVE_NAME = /^(base|pg_wal|\d+)\.tar(?:\.gz|\.lz4|\.zst)?$/;
/** One for the relation maps, one for `pg_class`, and one for the catalogs that it names. */
const MAX_PASSES = 3;
/** Files are read synchronously, so the event loop is given time for signals this often. */
const YIELD_MILLISECONDS = 50;

/** Like `restoreConfigured`, for the folder that holds `base.tar`. */
export function restoreTarBackup(
  folder: string,
  walPaths: readonly string[],
  narrow: Narrow,
  onProgress?: OnProgress,
): Promise<Mirror> {
  return withScratchFolder("seed", undefined, async (scratch) => {
    try {
      await unpackCatalogs(folder, scratch, onProgress);
      return await restoreConfigured(scratch, walPaths, narrow);
    } catch (error) {
      if (error instanceof WalsieveError && error.code !== "IO_FAILED") {
        error.position.file &&= error.position.file.replace(scratch, () => folder);
      }
      throw error;
    }
  });
}

/** A rewritten catalog's file may come before the file that names it, and then takes another pass. */
async function unpackCatalogs(folder: string, to: string, onProgress?: OnProgress): Promise<void> {
  const wanted = new Set<string>();
  /** The files that have not been unpacked, each with its archive. */
  const skipped = new Map<string, string>();
  let archives = listFolder(folder).map(({ path }) => path)
    .filter((path) => ARCHIVE_NAME.test(baseName(path)));
  for (let pass = 1; pass <= MAX_PASSES && archives.length > 0; pass++) {
    for (const archive of archives) {
      const prefix = prefixOf(archive);
      for await (const entry of filesOf(archive, onProgress)) {
        const file = prefix + entry.path;
        if (pass > 1 && !skipped.delete(file)) continue;
        const isNeeded = isWanted(file, wanted) || wanted.has(file) || isConfiguration(file);
        if (isNeeded || file.startsWith("pg_twophase/")) {
          await unpackFile(`${to}/${file}`, entry);
        } else skipped.set(file, archive);
      }
    }
    const data = new DataFolder(to);
    addCatalogPaths(data, wanted);
    for (const file of configurationPaths(data)) wanted.add(file);
    archives = [...new Set([...wanted].flatMap((file) => skipped.get(file) ?? []))];
  }
}

/** Where an archive's files belong in a data folder. */
function prefixOf(archive: string): string {
  const [, name] = ARCHIVE_NAME.exec(baseName(archive))!;
  return name === "base" ? "" : name === "pg_wal" ? "pg_wal/" : `pg_tblspc/${name}/`;
}

async function* filesOf(path: string, onProgress?: OnProgress): AsyncGenerator<TarEntry> {
  const invalid = (expected: string, offset: number): WalsieveError =>
    new WalsieveError(
      "CATALOG_INVALID",
      `Expected ${expected}`,
      "Use another copy of the backup. If tar can unpack this one, name the unpacked folder",
      { file: path, offset },
    );
  const chunks = chunksOf(path, onProgress);
  const tar: TarReader = new TarReader(async () => {
    const { done, value } = await chunks.next();
    if (done) throw invalid("more of a tar file, found its end", tar.offset);
    return value;
  });
  try {
    for await (const entry of tar.entries()) if (entry.type === "file") yield entry;
    // The checksum of compressed data comes last.
    for await (const _ of chunks);
  } catch (error) {
    // The reader blames a bad header on the server.
    if (!(error instanceof WalsieveError) || error.code !== "SOURCE_PROTOCOL") throw error;
    const offset = tar.offset - BLOCK_BYTES;
    throw invalid("a tar header as pg_basebackup writes it, found something else", offset);
  } finally {
    await chunks.return(undefined);
  }
}

async function* chunksOf(path: string, onProgress?: OnProgress): AsyncGenerator<Uint8Array> {
  const { size } = statOf(path);
  const source = await ByteSource.open(path);
  async function* plain(): AsyncGenerator<Uint8Array> {
    while (await source.fill()) yield source.consume();
  }
  try {
    const format = size > 0 && !path.endsWith(".tar") && await recognize(source);
    let yieldedAt = performance.now();
    for await (const chunk of format ? decompress(source, format, false) : plain()) {
      yield chunk;
      if (performance.now() - yieldedAt < YIELD_MILLISECONDS) continue;
      onProgress?.(source.offset, size);
      await pause(0);
      yieldedAt = performance.now();
    }
  } finally {
    source.close();
  }
}
