// Reads a backup from `pg_basebackup --format=tar`, by unpacking only what a seed needs.

import { ByteSource } from "../archive/byte_source.ts";
import { decompress, recognize } from "../archive/codecs/formats.ts";
import { attemptIo } from "../fs/io_error.ts";
import { listFolder } from "../archive/listing.ts";
import { baseName, statOf } from "../fs/files.ts";
import { removeOnExit } from "../fs/pending_file.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { WalsieveError } from "../base/errors.ts";
import { pause } from "../base/waiting.ts";
import { BLOCK_BYTES, parseTarHeader, type TarHeader } from "../pg/tar_header.ts";
import { configurationPaths, isConfiguration, restoreConfigured } from "./configuration.ts";
import { DataFolder } from "./data_folder.ts";
import { writeScratchFile } from "./scratch_folder.ts";
import type { Narrow } from "./snapshot.ts";
import { catalogPaths, isWanted } from "./wanted_files.ts";

type OnProgress = (doneBytes: number, totalBytes: number) => void;

/** The data folder, the WAL, or a tablespace by its OID. */
const ARCHIVE_NAME = /^(base|pg_wal|\d+)\.tar(?:\.gz|\.lz4|\.zst)?$/;
/** One for the relation maps, one for `pg_class`, and one for the catalogs that it names. */
const MAX_PASSES = 3;
/** Files are read synchronously, so signals get their turn only this often. */
const TURN_MILLISECONDS = 50;

/** Like `restoreConfigured`, for the folder that holds `base.tar`. */
export async function restoreTarBackup(
  folder: string,
  walPaths: readonly string[],
  narrow: Narrow,
  onProgress?: OnProgress,
): Promise<Mirror> {
  const scratch = attemptIo(
    "create a folder in",
    "the temporary folder (TMPDIR)",
    () => Deno.makeTempDirSync({ prefix: "walsieve-seed-" }),
  );
  const remove = removeOnExit(scratch);
  try {
    await unpackCatalogs(folder, scratch, onProgress);
    return await restoreConfigured(scratch, walPaths, narrow);
  } catch (error) {
    if (error instanceof WalsieveError && error.code !== "IO_FAILED") {
      error.position.file &&= error.position.file.replace(scratch, () => folder);
    }
    throw error;
  } finally {
    remove();
  }
}

/** A rewritten catalog's file may come before the file that names it, and then takes another pass. */
async function unpackCatalogs(folder: string, to: string, onProgress?: OnProgress): Promise<void> {
  const wanted = new Set<string>();
  /** The files that have been passed over, each with its archive. */
  const left = new Map<string, string>();
  let archives = listFolder(folder).map(({ path }) => path)
    .filter((path) => ARCHIVE_NAME.test(baseName(path)));
  for (let pass = 1; pass <= MAX_PASSES && archives.length > 0; pass++) {
    for (const archive of archives) {
      const prefix = prefixOf(archive);
      for await (const { path, body } of new TarFile(archive, onProgress).files()) {
        const file = prefix + path;
        if (pass > 1 && !left.delete(file)) continue;
        const isNeeded = isWanted(file, wanted) || wanted.has(file) || isConfiguration(file);
        if (isNeeded || file.startsWith("pg_twophase/")) {
          await writeScratchFile(`${to}/${file}`, body);
        } else left.set(file, archive);
      }
    }
    const data = new DataFolder(to);
    for (const place of data.places()) {
      for (const file of catalogPaths(data, place)) wanted.add(file);
    }
    for (const file of configurationPaths(data)) wanted.add(file);
    archives = [...new Set([...wanted].flatMap((file) => left.get(file) ?? []))];
  }
}

/** Where an archive's files belong in a data folder. */
function prefixOf(archive: string): string {
  const [, name] = ARCHIVE_NAME.exec(baseName(archive))!;
  return name === "base" ? "" : name === "pg_wal" ? "pg_wal/" : `pg_tblspc/${name}/`;
}

class TarFile {
  readonly #chunks: AsyncGenerator<Uint8Array>;
  #pending: Uint8Array = new Uint8Array();
  #offset = 0;

  constructor(readonly path: string, onProgress?: OnProgress) {
    this.#chunks = chunksOf(path, onProgress);
  }

  /** A body can be read until the next file is pulled. It has a piece even if it is empty. */
  async *files(): AsyncGenerator<{ path: string; body: AsyncIterable<Uint8Array> }> {
    try {
      for (let header; (header = await this.#readHeader());) {
        const end = this.#offset + header.size;
        if (header.type === "file") yield { path: header.path, body: this.#readUpTo(end) };
        for await (const _ of this.#readUpTo(Math.ceil(end / BLOCK_BYTES) * BLOCK_BYTES));
      }
      // The checksum of compressed data comes last.
      for await (const _ of this.#chunks);
    } finally {
      await this.#chunks.return(undefined);
    }
  }

  async #readHeader(): Promise<TarHeader | undefined> {
    const start = this.#offset;
    const block = new Uint8Array(BLOCK_BYTES);
    for await (const bytes of this.#readUpTo(start + BLOCK_BYTES)) {
      block.set(bytes, this.#offset - bytes.length - start);
    }
    try {
      return parseTarHeader(block);
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      throw this.#invalid("a tar header as pg_basebackup writes it, found something else", start);
    }
  }

  async *#readUpTo(end: number): AsyncGenerator<Uint8Array> {
    do {
      if (this.#pending.length === 0 && this.#offset < end) {
        const { done, value } = await this.#chunks.next();
        if (done) throw this.#invalid("more of a tar file, found its end", this.#offset);
        this.#pending = value;
      }
      const bytes = this.#pending.subarray(0, end - this.#offset);
      this.#pending = this.#pending.subarray(bytes.length);
      this.#offset += bytes.length;
      yield bytes;
    } while (this.#offset < end);
  }

  #invalid(expected: string, offset: number): WalsieveError {
    return new WalsieveError(
      "CATALOG_INVALID",
      `Expected ${expected}`,
      "Use another copy of the backup. If tar can unpack this one, name the unpacked folder",
      { file: this.path, offset },
    );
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
    let turnAt = performance.now();
    for await (const chunk of format ? decompress(source, format, false) : plain()) {
      yield chunk;
      if (performance.now() - turnAt < TURN_MILLISECONDS) continue;
      onProgress?.(source.offset, size);
      await pause(0);
      turnAt = performance.now();
    }
  } finally {
    source.close();
  }
}
