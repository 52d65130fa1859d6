import type { ByteSource } from "../byte_source.ts";
import { BadData, checkWindow, take } from "./codec.ts";
import { LZMA_STEP_BYTES, LzmaDecoder } from "./lzma_decoder.ts";
import { LZMA_HEADER_BYTES, parseLzmaHeader } from "./lzma_header.ts";
import type { OutputWindow } from "./output_window.ts";

/** Decodes `.lzma` streams, which WAL-G writes. The format has no checksum. */
export async function* decode(
  source: ByteSource,
  window: OutputWindow,
): AsyncGenerator<Uint8Array> {
  while (await source.fill()) {
    const header = parseLzmaHeader(await take(source, LZMA_HEADER_BYTES));
    if (!header) throw new BadData("expected a header, found other bytes");
    checkWindow(header.windowBytes);
    window.reset(header.windowBytes, LZMA_STEP_BYTES);
    yield* new LzmaDecoder(window, header.properties).run(source, header.contentBytes);
  }
}
