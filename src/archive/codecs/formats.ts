// Tells compression formats apart, and runs their codecs, each of which loads on first use.

import { WalsieveError } from "../../base/errors.ts";
import type { ByteSource } from "../byte_source.ts";
import { IF_ENCRYPTED } from "../suffixes.ts";
import { BadData, type Codec, CutShort, skipSkippableFrames } from "./codec.ts";
import { LZMA_HEADER_BYTES, lzmaWindowBytes } from "./lzma_header.ts";

/** A compression format. */
export interface Format {
  readonly name: string;
  /** The ways in which its files begin, one character a byte. */
  readonly magics: readonly string[];
  /** Absent for a format that is recognized only to be refused. `name` is then its program's. */
  readonly load?: () => Promise<{ decode: Codec }>;
}

/** A chunk must fit in a buffer of the threads that read ahead. */
const MAX_CHUNK_BYTES = 1024 * 1024;

const ZSTD: Format = {
  name: "zstd",
  magics: ["\x28\xb5\x2f\xfd"],
  load: () => import("./zstd.ts"),
};
const LZ4: Format = {
  name: "lz4",
  magics: ["\x04\x22\x4d\x18", "\x02\x21\x4c\x18"],
  load: () => import("./lz4.ts"),
};
/** pzstd begins with a skippable frame, and only the frame after it tells zstd from lz4. */
const SKIPPABLE: Format = {
  name: "zstd or lz4",
  magics: Array.from({ length: 16 }, (_, low) => `${String.fromCharCode(0x50 + low)}\x2a\x4d\x18`),
  load: () => Promise.resolve({ decode: decodeAfterSkippableFrames }),
};
const LZMA: Format = { name: "lzma", magics: ["\x5d\0\0"], load: () => import("./lzma.ts") };
const BROTLI: Format = { name: "brotli", magics: [], load: () => import("./brotli.ts") };
const FORMATS: readonly Format[] = [
  { name: "gzip", magics: ["\x1f\x8b\x08"], load: () => import("./gzip.ts") },
  ZSTD,
  LZ4,
  SKIPPABLE,
  { name: "xz", magics: ["\xfd7zXZ\0"], load: () => import("./xz.ts") },
  LZMA,
  { name: "bzip2", magics: ["BZh"], load: () => import("./bzip2.ts") },
  { name: "snappy", magics: ["\xff\x06\0\0sNaPpY"], load: () => import("./snappy.ts") },
  { name: "lzop", magics: ["\x89LZO\0"] },
];

/** Finds the format of a source. Returns undefined for content that is not compressed. */
export async function recognize(source: ByteSource): Promise<Format | undefined> {
  await source.fill(LZMA_HEADER_BYTES);
  const head = source.available.subarray(0, LZMA_HEADER_BYTES);
  const text = String.fromCharCode(...head);
  // A file that ends inside a magic number is a cut file of that format.
  const matches = (magic: string): boolean => text.startsWith(magic) || magic.startsWith(text);
  const format = FORMATS.find(({ magics }) => magics.some(matches));
  if (format) return format;
  if (/\.br(\.partial)?$/.test(source.name)) return BROTLI;
  return lzmaWindowBytes(head) ? LZMA : undefined;
}

/** Yields what a source decompresses to, and reports its faults as ARCHIVE_BAD_COMPRESSION. */
export async function* decompress(
  source: ByteSource,
  { name, load }: Format,
  partial: boolean,
): AsyncGenerator<Uint8Array> {
  let offset = 0;
  try {
    if (!load) {
      throw new BadData(
        "the supported formats are gzip, zstd, lz4, xz, lzma, bzip2, snappy and brotli",
        `Decompress the segments with \`${name} -dU\`, or pipe them into walsieve through \`${name} -dc\``,
      );
    }
    for await (const chunk of (await load()).decode(source)) {
      offset += chunk.length;
      for (let at = 0; at < chunk.length; at += MAX_CHUNK_BYTES) {
        yield chunk.subarray(at, at + MAX_CHUNK_BYTES);
      }
    }
  } catch (error) {
    if (!(partial && error instanceof CutShort)) throw explain(error, source, name, offset);
  }
}

async function* decodeAfterSkippableFrames(source: ByteSource): AsyncGenerator<Uint8Array> {
  // A skippable frame comes before a frame of data, so a file with nothing else has been cut.
  if (!await skipSkippableFrames(source)) throw new CutShort();
  const format = await recognize(source) === LZ4 ? LZ4 : ZSTD;
  yield* (await format.load!()).decode(source);
}

function explain(error: unknown, source: ByteSource, format: string, offset: number): unknown {
  if (!(error instanceof BadData)) return error;
  const at = source.offset + (error instanceof CutShort ? source.available.length : 0);
  return new WalsieveError(
    "ARCHIVE_BAD_COMPRESSION",
    `Cannot decompress ${format} data near byte ${at} of the compressed file: ${error.message}`,
    // Only its suffix has said that this is brotli.
    format === BROTLI.name && offset === 0 ? `${error.remedy}. ${IF_ENCRYPTED}` : error.remedy,
    { file: source.name, offset },
  );
}
