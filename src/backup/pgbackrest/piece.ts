// Reads what pgBackRest compressed in one go: a file, a file in a bundle, or a super block.

import { ByteSource } from "../../archive/byte_source.ts";
import { decompress, type Format, recognize } from "../../archive/codecs/formats.ts";
import { WalsieveError } from "../../base/errors.ts";
import { type Range, stat } from "../../store/store.ts";
import { damaged } from "../faults.ts";

export const COMPRESSIONS = ["none", "gz", "bz2", "lz4", "zst"] as const;
export type Compression = typeof COMPRESSIONS[number];

export interface Piece {
  readonly location: string;
  readonly range?: Range;
  readonly compression: Compression;
  /** With this, `gz` means zlib's format, which has a shorter header than gzip's. */
  readonly isRaw: boolean;
}

const ZLIB: Format = {
  name: "zlib",
  magics: [],
  load: () => import("../../archive/codecs/zlib.ts"),
};

/** A chunk is valid until the next. */
export async function* readPiece(piece: Piece): AsyncGenerator<Uint8Array> {
  const { location, range, compression, isRaw } = piece;
  let source: ByteSource | undefined;
  try {
    source = await ByteSource.open(location, range);
    if (compression === "none") return yield* source.drain();
    const isZlib = isRaw && compression === "gz";
    const format = isZlib ? ZLIB : await source.fill() && await recognize(source);
    if (!format) throw damaged(`${compression} data, found none`, location, range?.offset);
    yield* decompress(source, format, false);
  } catch (error) {
    throw await explain(error, piece);
  } finally {
    source?.close();
  }
}

/** Tells a file that is missing or short from one that cannot be read just now. */
async function explain(error: unknown, { location, range }: Piece): Promise<unknown> {
  if (!(error instanceof WalsieveError) || error.code === "STORE_UNAVAILABLE") return error;
  const found = await stat(location).catch(() => Promise.reject(error));
  if (!found) return damaged("a file that the set's manifest lists, found none", location);
  const end = range ? range.offset + range.bytes : 0;
  return found.bytes < end
    ? damaged(`at least ${end} bytes, found ${found.bytes}`, location)
    : error;
}
