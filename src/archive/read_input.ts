import { beginsWithWalPage } from "../wal/page.ts";
import { ByteSource } from "./byte_source.ts";

/** Options for {@link readInput}. */
export interface ReadInputOptions {
  /** The file may still be being written, so compressed data that is cut short is a clean end. */
  partial?: boolean;
  /** A buffer to read an uncompressed file into. Decompressed chunks do not use it. */
  into?: Uint8Array;
  /** The file's stored bytes, if the caller has started to fetch them. */
  stored?: AsyncIterator<Uint8Array, void>;
}

/**
 * Yields the bytes of a file or an object, or of stdin for `-`, decompressed if they are gzip, zstd, lz4, xz,
 * lzma, bzip2, snappy or brotli. Content decides the format, except that brotli, which has no magic number, needs
 * the suffix `.br`. Unknown content is passed on as it is.
 *
 * A chunk is valid only until the next one is pulled. A checksum is verified when it is reached, so
 * its error may follow the chunks that it covers. Ending the generator early closes the file.
 */
export async function* readInput(
  path: string,
  { partial = false, into, stored }: ReadInputOptions = {},
): AsyncGenerator<Uint8Array> {
  const source = stored ? ByteSource.of(path, stored) : await ByteSource.open(path);
  try {
    await source.fill(4);
    if (source.available.length > 0 && !beginsWithWalPage(source.available)) {
      const { decompress, recognize } = await import("./codecs/formats.ts");
      const format = await recognize(source);
      if (format) return yield* decompress(source, format, partial);
    }
    yield* source.drain(into);
  } finally {
    source.close();
  }
}
