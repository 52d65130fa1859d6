// Reads the tar archives of a base backup, from a server or from a file.

import { assert } from "../base/errors.ts";
import { badReply } from "./reply.ts";

/** The size of a tar header, and the unit to which bodies are padded. */
export const BLOCK_BYTES = 512;

/** What a tar header says. */
export interface TarHeader {
  /** Relative, with no `.` or `..` in it and no slash at either end. */
  readonly path: string;
  readonly type: "file" | "directory" | "symlink";
  readonly size: number;
}

export interface TarEntry extends TarHeader {
  /**
   * The content. Each chunk is valid only until the next pull. What has not been read when the next
   * entry is pulled is skipped, without being copied.
   */
  readonly body: AsyncIterable<Uint8Array>;
}

const TYPES: Record<string, TarHeader["type"] | undefined> = {
  "0": "file",
  "2": "symlink",
  "5": "directory",
};

export class TarReader {
  /** How many bytes have been read. */
  offset = 0;
  /** What has been pulled and not yet read. */
  unread: Uint8Array = new Uint8Array();

  /** @param pull Gives more of the archive, and throws if there is no more. */
  constructor(private readonly pull: () => Promise<Uint8Array>) {}

  /** The entries up to the first block of zeros. */
  async *entries(): AsyncGenerator<TarEntry> {
    for (let header; (header = await this.readHeader());) {
      const end = this.offset + header.size;
      yield { ...header, body: this.#readBody(header.path, end) };
      const paddedEnd = Math.ceil(end / BLOCK_BYTES) * BLOCK_BYTES;
      while (this.offset < paddedEnd) await this.#readUpTo(paddedEnd);
    }
  }

  async readHeader(): Promise<TarHeader | undefined> {
    return parseTarHeader(await this.readBlock());
  }

  protected async readBlock(): Promise<Uint8Array> {
    const start = this.offset;
    const block = new Uint8Array(BLOCK_BYTES);
    for (let filled = 0; filled < BLOCK_BYTES; filled = this.offset - start) {
      block.set(await this.#readUpTo(start + BLOCK_BYTES), filled);
    }
    return block;
  }

  async *#readBody(path: string, end: number): AsyncGenerator<Uint8Array> {
    while (this.offset < end) yield await this.#readUpTo(end);
    assert(this.offset === end, `the body of ${path} was read after the next entry was pulled`);
  }

  async #readUpTo(end: number): Promise<Uint8Array> {
    while (this.unread.length === 0) this.unread = await this.pull();
    const bytes = this.unread.subarray(0, end - this.offset);
    this.unread = this.unread.subarray(bytes.length);
    this.offset += bytes.length;
    return bytes;
  }
}

/** NaN unless all are digits, where `parseInt` would stop at the first that is not. */
function parseOctal(field: string): number {
  return /^ *[0-7]+ *$/.test(field) ? parseInt(field, 8) : NaN;
}

/** The fields of a header, whoever wrote it. */
export interface TarFields {
  readonly name: string;
  /** What comes before a name that is too long for its field. */
  readonly prefix: string;
  readonly flag: string;
  readonly size: number;
}

/** Returns undefined for a block of zeros, two of which end an archive. */
export function parseTarFields(block: Uint8Array): TarFields | undefined {
  if (block.every((byte) => byte === 0)) return undefined;
  const text = (start: number, length: number): string =>
    new TextDecoder().decode(block.subarray(start, start + length)).split("\0")[0];
  // The checksum counts its own eight bytes as spaces.
  const sum = block.reduce((sum, byte, at) => sum + (at >= 148 && at < 156 ? 0x20 : byte), 0);
  const stored = parseOctal(text(148, 8));
  if (stored !== sum) throw badReply(`a tar header with checksum ${sum}`, stored);

  const name = text(0, 100);
  // From 8 GB on, the size is in base 256.
  const size = block[124] === 0x80
    ? block.subarray(125, 136).reduce((sum, byte) => sum * 256 + byte, 0)
    : parseOctal(text(124, 12));
  if (!Number.isSafeInteger(size)) throw badReply(`the size of ${name}`, text(124, 12));
  return { name, prefix: text(345, 155), flag: text(156, 1), size };
}

/** Parses a header as the server writes it: plain ustar, with no long names or extensions. */
export function parseTarHeader(block: Uint8Array): TarHeader | undefined {
  const fields = parseTarFields(block);
  if (!fields) return undefined;
  const { name, prefix, flag, size } = fields;
  const parts = name.split("/").filter((part) => part !== "" && part !== ".");
  const separators = Deno.build.os === "windows" ? /^\/|[\\:]/ : /^\//;
  if (parts.length === 0 || parts.includes("..") || separators.test(name) || prefix !== "") {
    throw badReply("a path inside the data folder", name);
  }
  const type = TYPES[flag];
  if (!type) throw badReply(`a file, folder or link at ${name}`, `type ${flag}`);
  return { path: parts.join("/"), type, size };
}
