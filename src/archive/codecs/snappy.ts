// Snappy's framing format, which Barman writes. It has no end mark, so a cut between two chunks shows
// only as a short file.

import snappy from "npm:snappyjs@0.7.0";
import { crc32c } from "../../wal/crc32c.ts";
import type { ByteSource } from "../byte_source.ts";
import { BadData, checkStated, littleEndian, peek, take, takeNumber } from "./codec.ts";

/** A chunk's first byte. Types from `firstSkippable` on hold no data. */
const Chunk = { compressed: 0, stored: 1, firstSkippable: 0x80 } as const;
const CHECKSUM_BYTES = 4;
const MAX_DATA_BYTES = 64 * 1024;
/** `MaxCompressedLength` of the most data that a chunk holds. */
const MAX_BODY_BYTES = 32 + MAX_DATA_BYTES + Math.floor(MAX_DATA_BYTES / 6);

/** Decodes framed snappy streams. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  while (await source.fill()) {
    const type = await takeNumber(source, 1);
    let size = await takeNumber(source, 3);
    if (type >= Chunk.firstSkippable) {
      for (; size > 0; size -= source.consume(size).length) await peek(source, 1);
      continue;
    }
    if (type > Chunk.stored || size < CHECKSUM_BYTES || size > CHECKSUM_BYTES + MAX_BODY_BYTES) {
      throw new BadData("expected the header of a chunk, found other bytes");
    }
    const chunk = await take(source, size);
    const body = chunk.subarray(CHECKSUM_BYTES);
    const data = type === Chunk.compressed ? uncompress(body) : body;
    checkStated("checksum", littleEndian(chunk, 0, CHECKSUM_BYTES), masked(crc32c(data)));
    yield data;
  }
}

function uncompress(body: Uint8Array): Uint8Array {
  try {
    return snappy.uncompress(body, MAX_DATA_BYTES);
  } catch {
    throw new BadData("expected a sound chunk, found a damaged one");
  }
}

/** The format stores a CRC rotated and offset. */
function masked(crc: number): number {
  return (crc >>> 15 | crc << 17) + 0xa282ead8 >>> 0;
}
