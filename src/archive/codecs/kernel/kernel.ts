// One instance of the WebAssembly in codecs.as. A decoder's output and history lie in its memory.

import { instantiate } from "../../../wal/wasm.ts";
import { KERNEL_BASE64 } from "./binary.ts";

/** The functions of the `.as` files, which document them. */
export interface Loops {
  advanceCrc(bits: number, crc: bigint, at: number, end: number): bigint;
  decodeLz4(at: number, inputBytes: number, start: number, pause: number, limit: number): number;
  lz4UsedBytes(): number;
  startModel(properties: number): void;
  startRun(firstCode: number): void;
  decodeSymbols(inputBytes: number, lastStart: number, to: number, toEnd: number): number;
  lzmaCode(): number;
  lzmaDistance(): number;
  lzmaUsedBytes(): number;
  decodeHuffman(log: number, streams: number, share: number, to: number, toEnd: number): number;
  runSequences(
    count: number,
    bit: number,
    bottom: number,
    literalLog: number,
    offsetLog: number,
    matchLog: number,
    literalsAt: number,
    literalsEnd: number,
    start: number,
    limit: number,
  ): number;
}

type Region =
  | "HUFFMAN"
  | "INPUT"
  | "LENGTH_CODES"
  | "RECENT_OFFSETS"
  | "STATES"
  | "STREAMS"
  | "WINDOW";

const PAGE_BYTES = 64 * 1024;
/** The loops copy whole vectors, and so write past the end of their output. */
const OVERRUN_BYTES = 64;

export class CodecKernel {
  readonly loops: Loops;
  readonly #exports: WebAssembly.Exports;
  readonly #memory: WebAssembly.Memory;

  constructor() {
    this.#exports = instantiate(KERNEL_BASE64);
    this.#memory = this.#exports.memory as WebAssembly.Memory;
    this.loops = this.#exports as unknown as Loops;
  }

  /** Views of it last until the next {@link window}. */
  get buffer(): ArrayBufferLike {
    return this.#memory.buffer;
  }

  addressOf(region: Region): number {
    return (this.#exports[region] as WebAssembly.Global).value;
  }

  /** Makes room for a window of this size, and returns it. */
  window(size: number): Uint8Array {
    const start = this.addressOf("WINDOW");
    const missing = start + size + OVERRUN_BYTES - this.buffer.byteLength;
    if (missing > 0) this.#memory.grow(Math.ceil(missing / PAGE_BYTES));
    return new Uint8Array(this.buffer, start, size);
  }

  /** Copies compressed bytes to where the loops read them, and returns the copy. */
  load(bytes: Uint8Array, at = 0): Uint8Array {
    const copy = new Uint8Array(this.buffer, this.addressOf("INPUT") + at, bytes.length);
    copy.set(bytes);
    return copy;
  }
}
