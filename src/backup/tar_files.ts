// Takes files out of tar archives, reading as little of them as it can.
//
// The first pass over an archive notes where each file lies. After that, a plain archive is read only
// where the wanted files are, and a compressed one only as far as the last of them.

import { ByteSource } from "../archive/byte_source.ts";
import { decompress, recognize } from "../archive/codecs/formats.ts";
import { WalsieveError } from "../base/errors.ts";
import { BLOCK_BYTES, TarReader } from "../pg/tar.ts";
import { unpackFile } from "../seed/scratch_folder.ts";
import { isRemote, read } from "../store/store.ts";
import type { BackupFiles, OnProgress, Wants } from "./kind.ts";
import { Pacer } from "./pacer.ts";
import { copyFiles } from "./stored_files.ts";
import { ToolTarReader } from "./tool_tar.ts";

/** From this size on, it is quicker to jump over a file than to read through it. */
const LOCAL_JUMP_BYTES = 512 * 1024;
const REMOTE_JUMP_BYTES = 8 * 1024 * 1024;

export interface TarArchive {
  /** It is plain if its name ends in `.tar`. */
  readonly location: string;
  readonly bytes: number;
  /** Where its files belong in the data directory: empty, or with a slash at its end. */
  readonly prefix: string;
  /** Whether a backup tool wrote it, and not the server: see tool_tar.ts. */
  readonly isByTool?: boolean;
  /** Whether it may stop after any file, with no end mark. Its owner must then know what it holds. */
  readonly mayLackEnd?: boolean;
}

/** A file in an archive. The offset is that of its content, after decompression. */
interface Member {
  readonly path: string;
  readonly offset: number;
  readonly bytes: number;
}

/** Where two archives have the same path, the later one's file is kept. */
export class TarFiles implements BackupFiles {
  readonly #members = new Map<TarArchive, Member[]>();

  constructor(
    private readonly archives: readonly TarArchive[],
    private readonly onProgress?: OnProgress,
  ) {}

  async copy(wants: Wants, folder: string): Promise<void> {
    for (const archive of this.archives) {
      const wanted = this.#members.get(archive)?.filter(({ path }) => wants(path));
      if (!wanted) this.#members.set(archive, await this.#pass(archive, wants, folder));
      else if (isPlain(archive)) await this.#copyRanges(archive, wanted, folder);
      else if (wanted.length > 0) await this.#pass(archive, wants, folder, wanted.at(-1)!.offset);
    }
  }

  #copyRanges({ location }: TarArchive, members: Member[], folder: string): Promise<void> {
    const latest = new Map(members.map((member) => [member.path, member]));
    const files = Array.from(latest.values(), ({ path, offset, bytes }) => ({
      path,
      location,
      bytes,
      read: () => bytes === 0 ? [] : read(location, { offset, bytes }),
    }));
    return copyFiles(files, folder, this.onProgress);
  }

  /** Returns the files that it met. It ends after the one at `lastOffset`, if that is given. */
  async #pass(
    archive: TarArchive,
    wants: Wants,
    folder: string,
    lastOffset?: number,
  ): Promise<Member[]> {
    const { location, prefix } = archive;
    const jumpBytes = isRemote(location) ? REMOTE_JUMP_BYTES : LOCAL_JUMP_BYTES;
    const pacer = new Pacer(this.onProgress);
    const members: Member[] = [];
    let chunks = chunksOf(archive, 0, pacer);
    let mayAddEnd = archive.mayLackEnd;
    const tar: TarReader = new (archive.isByTool ? ToolTarReader : TarReader)(async () => {
      const { done, value } = await chunks.next();
      if (!done) return value;
      const last = members.at(-1);
      const isInFile = last !== undefined && tar.offset < last.offset + last.bytes;
      if (!mayAddEnd || isInFile) throw cutShort(location, tar.offset);
      mayAddEnd = false;
      // The last file's padding, and the end mark.
      return new Uint8Array(2 * BLOCK_BYTES);
    });
    try {
      for await (const entry of tar.entries()) {
        if (entry.type !== "file") continue;
        const member = { path: prefix + entry.path, offset: tar.offset, bytes: entry.size };
        members.push(member);
        if (wants(member.path)) {
          await unpackFile(`${folder}/${member.path}`, entry);
        } else if (isPlain(archive) && entry.size >= jumpBytes) {
          const end = member.offset + member.bytes;
          if (end === archive.bytes && mayAddEnd) return members;
          if (end >= archive.bytes) throw cutShort(location, archive.bytes);
          await chunks.return(undefined);
          chunks = chunksOf(archive, end, pacer);
          tar.offset = end;
          tar.unread = new Uint8Array();
        }
        if (member.offset === lastOffset) return members;
      }
      // The checksum of compressed data comes last.
      for await (const _ of chunks);
      return members;
    } catch (error) {
      // The reader blames a bad header on the server.
      if (!(error instanceof WalsieveError) || error.code !== "SOURCE_PROTOCOL") throw error;
      throw invalid("a tar header, found something else", location, tar.offset - BLOCK_BYTES);
    } finally {
      await chunks.return(undefined);
    }
  }
}

function isPlain({ location }: TarArchive): boolean {
  return location.endsWith(".tar");
}

async function* chunksOf(
  archive: TarArchive,
  offset: number,
  pacer: Pacer,
): AsyncGenerator<Uint8Array> {
  const { location, bytes } = archive;
  const range = offset === 0 ? undefined : { offset, bytes: bytes - offset };
  const source = await ByteSource.open(location, range);
  try {
    const format = bytes > 0 && !isPlain(archive) && await recognize(source);
    for await (const chunk of format ? decompress(source, format, false) : source.drain()) {
      yield chunk;
      if (pacer.isDue) await pacer.report(offset + source.offset, bytes);
    }
  } finally {
    source.close();
  }
}

function cutShort(file: string, offset: number): WalsieveError {
  return invalid("more of a tar file, found its end", file, offset);
}

function invalid(expected: string, file: string, offset: number): WalsieveError {
  return new WalsieveError(
    "CATALOG_INVALID",
    `Expected ${expected}`,
    "Use another copy of the backup. If tar can unpack this one, name the unpacked folder",
    { file, offset },
  );
}
