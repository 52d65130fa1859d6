// Feeds the kernel's LZMA decoder, a step at a time.

import { viewOf } from "../../base/bytes.ts";
import type { ByteSource } from "../byte_source.ts";
import { BadData, CutShort, take } from "./codec.ts";
import type { OutputWindow } from "./output_window.ts";

/** The most that one step writes. */
export const LZMA_STEP_BYTES = 128 * 1024;
/** Each step copies this much input, however little of it is used. */
const FEED_BYTES = 64 * 1024;
const MAX_MATCH_BYTES = 273;
/** No symbol consumes more input than this. */
const MAX_SYMBOL_BYTES = 20;
/** The distance, less one and as a signed number, that marks the end of the data. */
const END_MARKER = -1;

/** Decodes runs of range-coded symbols. The model carries over from one run to the next. */
export class LzmaDecoder {
  /**
   * The model lies in the window's kernel, in place of any earlier one.
   *
   * @param properties The numbers of context bits, packed into one byte.
   */
  constructor(private readonly window: OutputWindow, readonly properties: number) {
    this.window.kernel.loops.startModel(properties);
  }

  /** Whether the last run ended with a marker. */
  get sawEndMarker(): boolean {
    return (this.window.kernel.loops.lzmaDistance() | 0) === END_MARKER;
  }

  /** Decodes one run: `size` bytes, or up to the end marker if `size` is Infinity. */
  async *run(source: ByteSource, size: number): AsyncGenerator<Uint8Array> {
    const { window } = this;
    const { loops } = window.kernel;
    const first = await take(source, 5);
    if (first[0] !== 0) throw damaged();
    loops.startRun(viewOf(first).getInt32(1));
    // An encoder leaves the code at zero. If it is not, an end marker must follow the last byte.
    while (!this.sawEndMarker && (size > 0 || loops.lzmaCode() !== 0)) {
      await source.fill(MAX_SYMBOL_BYTES);
      const { length } = window.kernel.load(source.available.subarray(0, FEED_BYTES));
      const isAll = source.ended && length === source.available.length;
      const lastStart = length - (isAll ? 0 : MAX_SYMBOL_BYTES);
      const wanted = Math.max(1, Math.min(size, LZMA_STEP_BYTES - MAX_MATCH_BYTES));
      window.nextStep();
      const end = loops.decodeSymbols(length, lastStart, window.end, window.end + wanted);
      if (end < 0) throw damaged();
      const usedBytes = loops.lzmaUsedBytes();
      source.consume(usedBytes);
      size -= end - window.end;
      if (size < 0) throw damaged();
      yield window.advance(end);
      if (usedBytes > length) throw new CutShort();
    }
    if (loops.lzmaCode() !== 0 || (size > 0 && size !== Infinity)) throw damaged();
  }
}

function damaged(): BadData {
  return new BadData("expected sound LZMA data, found it damaged");
}
