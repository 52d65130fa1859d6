// bzip2 files, which pgBackRest and Barman write. This file hands the package's decoder one block at
// a time, because the package's own stream has no back-pressure and does not tell a cut from damage.

import library from "npm:unbzip2-stream@1.4.3/lib/bzip2.js";
import type { ByteSource } from "../byte_source.ts";
import { BadData, CutShort, take } from "./codec.ts";

/** Reads up to 32 bits. The library passes null to skip to the next byte. */
type ReadBits = (count: number | null) => number;

interface Library {
  /** Reads a stream's header, and returns its level: the size of its blocks in 100,000 bytes. */
  header(read: ReadBits): number;
  /** Decodes a block, and returns the stream's CRC so far, or null at the stream's end. */
  decompress(
    read: ReadBits,
    write: (byte: number) => void,
    work: Int32Array,
    blockBytes: number,
    streamCrc: number,
  ): number | null;
}

const bzip2: Library = library;

const HEADER_BYTES = 4;
const LEVEL_BYTES = 100_000;
/** Far more than an encoder adds to a block that does not compress, which is about 1%. */
const MAX_GROWTH = 1.25;
const CHUNK_BYTES = 1024 * 1024;

/** Decodes bzip2 streams. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  while (await source.fill()) {
    const header = await take(source, HEADER_BYTES);
    if (!/^BZh[1-9]$/.test(String.fromCharCode(...header))) {
      throw new BadData("expected a header, found other bytes");
    }
    yield* decodeStream(source, LEVEL_BYTES * bzip2.header(new Bits(header, 0).read));
  }
}

async function* decodeStream(source: ByteSource, blockBytes: number): AsyncGenerator<Uint8Array> {
  const work = new Int32Array(blockBytes);
  let streamCrc: number | null = 0;
  // Blocks do not end on a byte, so the next one starts with the rest of this one's last byte.
  let firstBit = 0;
  while (streamCrc !== null) {
    // The decoder cannot wait for input, and a block does not state its length.
    const hasWholeBlock = await source.fill(MAX_GROWTH * blockBytes);
    const bits: Bits = new Bits(source.available, firstBit);
    const output = new Output();
    try {
      streamCrc = bzip2.decompress(bits.read, output.write, work, blockBytes, streamCrc);
    } catch (error) {
      if (error instanceof CutShort && !hasWholeBlock) throw error;
      throw new BadData("expected a sound block, found a damaged one");
    }
    source.consume(bits.position >> 3);
    firstBit = bits.position & 7;
    yield* output.chunks();
  }
}

/** Reads bits, the highest of each byte first. */
class Bits {
  constructor(private readonly bytes: Uint8Array, public position: number) {}

  readonly read: ReadBits = (count) => {
    const { bytes } = this;
    let at = this.position;
    const end = count === null ? at + 7 & ~7 : at + count;
    if (end > 8 * bytes.length) throw new CutShort();
    this.position = end;
    let value = 0;
    while (at < end) {
      const leftInByte = 8 - (at & 7);
      const taken = Math.min(leftInByte, end - at);
      value = value << taken | bytes[at >> 3] >> leftInByte - taken & (1 << taken) - 1;
      at += taken;
    }
    return value;
  };
}

/** What one block decodes to: about its own size, but up to 46 MB if it is all long runs. */
class Output {
  readonly #full: Uint8Array[] = [];
  #chunk = new Uint8Array(CHUNK_BYTES);
  #length = 0;

  readonly write = (byte: number): void => {
    this.#chunk[this.#length++] = byte;
    if (this.#length < CHUNK_BYTES) return;
    this.#full.push(this.#chunk);
    this.#chunk = new Uint8Array(CHUNK_BYTES);
    this.#length = 0;
  };

  chunks(): Uint8Array[] {
    return [...this.#full, this.#chunk.subarray(0, this.#length)];
  }
}
