import {
  BLOCK_HEADER_BYTES,
  blockBodyBytes,
  decodeZstdBlock,
  frameHeaderBytes,
  isLastBlock,
  littleEndian,
  parseFrameHeader,
  ZSTD_MAGIC,
} from "../../wal/zstd.ts";
import { ZstdBlockDecoder } from "../../wal/zstd_block.ts";
import { MAX_BLOCK_BYTES } from "../../wal/zstd_entropy.ts";
import type { ByteSource } from "../byte_source.ts";
import {
  BadData,
  checkStated,
  checkWindow,
  peek,
  skipSkippableFrames,
  take,
  takeNumber,
  unsupported,
} from "./codec.ts";
import type { OutputWindow } from "./output_window.ts";
import { xxhash } from "./xxhash.ts";

/** Decodes Zstandard frames (RFC 8878). */
export async function* decode(
  source: ByteSource,
  window: OutputWindow,
): AsyncGenerator<Uint8Array> {
  const decoder = new ZstdBlockDecoder();
  while (await skipSkippableFrames(source)) {
    checkStated("magic number", ZSTD_MAGIC, littleEndian(await peek(source, 4), 0, 4));
    const frame = parseFrameHeader(
      await take(source, frameHeaderBytes((await peek(source, 5))[4])),
    );
    if (!frame) throw new BadData("expected a frame header, found a reserved bit set");
    if (frame.needsDictionary) throw unsupported("the frame needs a dictionary");
    checkWindow(frame.windowBytes);
    window.reset(frame.windowBytes, MAX_BLOCK_BYTES);
    decoder.reset();

    const hash = frame.hasChecksum ? xxhash.create64() : undefined;
    let size = 0;
    for (let header = 0; !isLastBlock(header);) {
      header = await takeNumber(source, BLOCK_HEADER_BYTES);
      if (blockBodyBytes(header) > MAX_BLOCK_BYTES) {
        throw new BadData(
          `expected a block of at most 128 kB, found ${blockBodyBytes(header)} bytes`,
        );
      }
      const body = await take(source, blockBodyBytes(header));
      const end = decodeZstdBlock(decoder, header, body, window.nextStep(), window.end);
      if (end < 0) throw new BadData("expected a sound block, found a damaged one");
      const chunk = window.advance(end);
      hash?.update(chunk);
      size += chunk.length;
      yield chunk;
    }
    checkStated("size", frame.contentBytes, size);
    if (hash) {
      checkStated("checksum", await takeNumber(source, 4), Number(hash.digest() & 0xffffffffn));
    }
  }
}
