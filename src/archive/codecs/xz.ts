// The .xz container: streams of blocks, each stream closed by an index of its blocks' sizes.

import type { ByteSource } from "../byte_source.ts";
import {
  BadData,
  checkStated,
  checkWindow,
  peek,
  skipZeros,
  take,
  takeNumber,
  unsupported,
} from "./codec.ts";
import type { CodecKernel } from "./kernel/kernel.ts";
import { decodeLzma2 } from "./lzma2.ts";
import type { OutputWindow } from "./output_window.ts";
import { type Check, Crc, startCheck } from "./xz_checks.ts";

const HEADER_MAGIC = Uint8Array.of(0xfd, 0x37, 0x7a, 0x58, 0x5a, 0);
const FOOTER_MAGIC = Uint8Array.of(0x59, 0x5a);
const HAS_COMPRESSED_SIZE = 0x40;
const HAS_CONTENT_SIZE = 0x80;
const LZMA2_FILTER = 0x21;

/** Sums over a stream's blocks, which stand in for a list that could be of any length. */
interface Totals {
  blocks: number;
  unpaddedBytes: number;
  contentBytes: number;
}

/** Decodes xz streams whose only filter is LZMA2, as it is unless others are asked for. */
export async function* decode(
  source: ByteSource,
  window: OutputWindow,
): AsyncGenerator<Uint8Array> {
  const { kernel } = window;
  for (let more = true; more;) {
    await expectBytes(source, "magic number", HEADER_MAGIC);
    const flags = (await take(source, 2)).slice();
    await expectBytes(source, "header checksum", crc32(kernel, flags));
    const totals: Totals = { blocks: 0, unpaddedBytes: 0, contentBytes: 0 };
    while ((await peek(source, 1))[0] !== 0) {
      const check = await startCheck(kernel, flags[0] << 8 | flags[1]);
      yield* decodeBlock(source, window, check, totals);
    }
    const words = await readIndex(source, new Crc(kernel, 32), totals) / 4 - 1;
    const footer = Uint8Array.of(words, words >> 8, words >> 16, words >> 24, ...flags);
    await expectBytes(
      source,
      "footer",
      Uint8Array.of(...crc32(kernel, footer), ...footer, ...FOOTER_MAGIC),
    );
    more = await skipZeros(source);
    checkStated("padding to a remainder of", 0, source.offset % 4);
  }
}

async function* decodeBlock(
  source: ByteSource,
  window: OutputWindow,
  check: Check,
  totals: Totals,
): AsyncGenerator<Uint8Array> {
  const headerBytes = 4 * (await peek(source, 1))[0];
  const header = (await take(source, headerBytes)).slice();
  await expectBytes(source, "block header checksum", crc32(window.kernel, header));
  let at = 2;
  const next = (): number => header[at++] ?? 0;
  const compressedBytes = header[1] & HAS_COMPRESSED_SIZE ? await readVarint(next) : undefined;
  const contentBytes = header[1] & HAS_CONTENT_SIZE ? await readVarint(next) : undefined;
  if ((header[1] & 0x3f) !== 0 || next() !== LZMA2_FILTER || next() !== 1) {
    throw unsupported("expected the LZMA2 filter alone, found others");
  }
  const windowCode = next();
  const windowBytes = (2 + (windowCode & 1)) * 2 ** (11 + (windowCode >> 1));
  checkWindow(windowBytes);

  const start = source.offset;
  let size = 0;
  for await (const chunk of decodeLzma2(source, window, windowBytes)) {
    check.update(chunk);
    size += chunk.length;
    yield chunk;
  }
  checkStated("compressed size", compressedBytes, source.offset - start);
  checkStated("size", contentBytes, size);
  const checksum = check.digest();
  totals.blocks++;
  totals.unpaddedBytes += headerBytes + 4 + source.offset - start + checksum.length;
  totals.contentBytes += size;
  await expectBytes(source, "padding", new Uint8Array(-source.offset & 3));
  await expectBytes(source, "checksum", checksum);
}

/** Checks the index against the blocks that were decoded, and returns its size. */
async function readIndex(source: ByteSource, crc: Crc, totals: Totals): Promise<number> {
  const start = source.offset;
  crc.update(await take(source, 1));
  const next = async (): Promise<number> => {
    crc.update(await peek(source, 1));
    return takeNumber(source, 1);
  };
  checkStated("block count", await readVarint(next), totals.blocks);
  let unpaddedBytes = 0;
  let contentBytes = 0;
  for (let block = 0; block < totals.blocks; block++) {
    unpaddedBytes += await readVarint(next);
    contentBytes += await readVarint(next);
  }
  checkStated("compressed size", unpaddedBytes, totals.unpaddedBytes);
  checkStated("size", contentBytes, totals.contentBytes);
  while (source.offset % 4 !== 0) checkStated("padding", 0, await next());
  await expectBytes(source, "index checksum", crc.digest());
  return source.offset - start;
}

/** Seven bits a byte, lowest first, in at most nine bytes. */
async function readVarint(next: () => number | Promise<number>): Promise<number> {
  for (let value = 0, shift = 0; shift < 63; shift += 7) {
    const byte = await next();
    value += (byte & 0x7f) * 2 ** shift;
    if (byte < 0x80) return value;
  }
  throw new BadData("expected a number of at most nine bytes, found a longer one");
}

async function expectBytes(source: ByteSource, what: string, expected: Uint8Array): Promise<void> {
  const found = await take(source, expected.length);
  if (found.every((byte, index) => byte === expected[index])) return;
  throw new BadData(`expected ${what} ${hex(expected)}, found ${hex(found)}`);
}

function crc32(kernel: CodecKernel, bytes: Uint8Array): Uint8Array {
  return new Crc(kernel, 32).update(bytes).digest();
}

function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
