// What the codecs have in common: their signature, their faults and their ways of reading.

import type { ByteSource } from "../byte_source.ts";

/** Decodes a source to its end. A chunk is valid until the next one is pulled. */
export type Codec = (source: ByteSource) => AsyncGenerator<Uint8Array>;

/** The most history that a format may ask for: `zstd --long`, and twice `xz -9`. */
export const MAX_WINDOW_BYTES = 128 * 1024 * 1024;

/** Compressed data that cannot be decoded. The caller adds the file and the offset. */
export class BadData extends Error {
  constructor(message: string, readonly remedy = "Restore the file from another copy") {
    super(message);
  }
}

/** Compressed data that is sound as far as it goes, and stops too soon. */
export class CutShort extends BadData {
  constructor() {
    super(
      "expected more data, found the end of the file",
      "Restore the file from another copy, or wait until it is completely written",
    );
  }
}

/** The error for a valid file that uses a feature which we do not support. */
export function unsupported(message: string): BadData {
  return new BadData(message, "Decompress it with its own program and pipe that into walsieve");
}

/** Refuses a window (the history that a decoder must keep) that would take too much memory. */
export function checkWindow(bytes: number): void {
  if (bytes <= MAX_WINDOW_BYTES) return;
  const [limit, found] = [MAX_WINDOW_BYTES, bytes].map((size) => Math.ceil(size / 2 ** 20));
  throw unsupported(`expected a window of at most ${limit} MB, found ${found} MB`);
}

/** Compares a number that the file states with the one that its data gives. */
export function checkStated(what: string, stated: number | undefined, found: number): void {
  if (stated === undefined || stated === found) return;
  throw new BadData(`expected ${what} ${stated}, found ${found}`);
}

/** Waits for `count` bytes and returns them without consuming them. */
export async function peek(source: ByteSource, count: number): Promise<Uint8Array> {
  if (!await source.fill(count)) throw new CutShort();
  return source.available.subarray(0, count);
}

/** Consumes `count` bytes. They are valid until the source is read again. */
export async function take(source: ByteSource, count: number): Promise<Uint8Array> {
  await peek(source, count);
  return source.consume(count);
}

/** Reads an unsigned little-endian number. It is exact below 2 ** 53. */
export function littleEndian(bytes: Uint8Array, at: number, size: number): number {
  let value = 0;
  while (size-- > 0) value = value * 256 + bytes[at + size];
  return value;
}

/** Consumes a little-endian number of `size` bytes. */
export async function takeNumber(source: ByteSource, size: number): Promise<number> {
  return littleEndian(await take(source, size), 0, size);
}

/** Consumes zeros, and tells whether anything follows them. */
export async function skipZeros(source: ByteSource): Promise<boolean> {
  while (await source.fill()) {
    const other = source.available.findIndex((byte) => byte !== 0);
    source.consume(other < 0 ? Infinity : other);
    if (other >= 0) return true;
  }
  return false;
}

/** Whether this is the magic number of a skippable frame, which zstd and lz4 define alike. */
function isSkippable(magic: number): boolean {
  return magic >>> 4 === 0x184d2a5;
}

/** Consumes skippable frames, and tells whether anything follows them. */
export async function skipSkippableFrames(source: ByteSource): Promise<boolean> {
  while (await source.fill(4) && isSkippable(littleEndian(source.available, 0, 4))) {
    source.consume(4);
    let restBytes = await takeNumber(source, 4);
    while (restBytes > 0) {
      await peek(source, 1);
      restBytes -= source.consume(restBytes).length;
    }
  }
  return source.fill();
}
