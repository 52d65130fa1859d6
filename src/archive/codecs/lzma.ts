import { viewOf } from "../../base/bytes.ts";
import type { ByteSource } from "../byte_source.ts";
import { BadData, checkWindow, peek } from "./codec.ts";
import { decodeWithLiblzma } from "./liblzma.ts";
import { LZMA_HEADER_BYTES, LZMA_WINDOW_AT, lzmaWindowBytes } from "./lzma_header.ts";

/** Decodes `.lzma` streams, which WAL-G writes. The format has no checksum. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  while (await source.fill()) {
    const header = await peek(source, LZMA_HEADER_BYTES);
    const windowBytes = lzmaWindowBytes(header);
    if (!windowBytes) throw new BadData("expected a header, found other bytes");
    checkWindow(windowBytes);
    // liblzma refuses most sizes between the powers of two. A larger window decodes the same.
    viewOf(header).setUint32(LZMA_WINDOW_AT, 2 ** Math.ceil(Math.log2(windowBytes)), true);
    yield* decodeWithLiblzma(source);
  }
}
