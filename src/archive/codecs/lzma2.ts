import { viewOf } from "../../base/bytes.ts";
import type { ByteSource } from "../byte_source.ts";
import { BadData, checkStated, take, takeNumber, takePieces } from "./codec.ts";
import { LZMA_STEP_BYTES, LzmaDecoder } from "./lzma_decoder.ts";
import type { OutputWindow } from "./output_window.ts";

// A chunk's first byte. Each kind of LZMA chunk also does what those before it do.
const END = 0x00;
const STORED_AFTER_RESET = 0x01;
const STORED = 0x02;
const LZMA = 0x80;
const LZMA_NEW_MODEL = 0xa0;
const LZMA_NEW_PROPERTIES = 0xc0;
const LZMA_AFTER_RESET = 0xe0;

/** Decodes LZMA2, the chunks that an xz block is made of, up to their end mark. */
export async function* decodeLzma2(
  source: ByteSource,
  window: OutputWindow,
  windowBytes: number,
): AsyncGenerator<Uint8Array> {
  let decoder: LzmaDecoder | undefined;
  for (let control, first = true; (control = await takeNumber(source, 1)) !== END; first = false) {
    if (control === STORED_AFTER_RESET || control >= LZMA_AFTER_RESET) {
      window.reset(windowBytes, LZMA_STEP_BYTES);
      decoder = undefined;
    } else if (first || (control > STORED && control < LZMA)) throw unexpected(control);

    const size = await takeSize(source);
    if (control < LZMA) {
      for await (const piece of takePieces(source, size)) yield window.append(piece);
      continue;
    }
    const compressedBytes = await takeSize(source);
    if (control >= LZMA_NEW_PROPERTIES) {
      decoder = new LzmaDecoder(window, await takeProperties(source));
    } else if (!decoder) throw unexpected(control);
    else if (control >= LZMA_NEW_MODEL) decoder = new LzmaDecoder(window, decoder.properties);
    const start = source.offset;
    yield* decoder.run(source, (control & 0x1f) * 0x10000 + size);
    if (decoder.sawEndMarker) throw new BadData("expected the end of a chunk, found an end marker");
    checkStated("chunk size", compressedBytes, source.offset - start);
  }
}

async function takeSize(source: ByteSource): Promise<number> {
  return viewOf(await take(source, 2)).getUint16(0) + 1;
}

async function takeProperties(source: ByteSource): Promise<number> {
  const properties = await takeNumber(source, 1);
  // LZMA2 allows four bits of context for a literal, its position's included.
  if (properties < 9 * 5 * 5 && properties % 9 + Math.floor(properties / 9) % 5 <= 4) {
    return properties;
  }
  throw new BadData(`expected LZMA2 properties, found the byte ${properties}`);
}

function unexpected(control: number): BadData {
  return new BadData(`expected an LZMA2 chunk, found the byte ${control}`);
}
