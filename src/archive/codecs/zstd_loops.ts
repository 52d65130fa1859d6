import { LITERAL_LENGTHS, MATCH_LENGTHS, ZstdBlockDecoder } from "../../wal/zstd_block.ts";
import { scratch, streamTop } from "../../wal/zstd_entropy.ts";
import type { CodecKernel } from "./kernel/kernel.ts";

// The room that kernel/zstd.as has for each table.
const TABLE_SIZE = 512;
const CODES_SIZE = 64;

/**
 * The decoder of page images, with its two loops in a kernel. The target must be that kernel's
 * window. Whatever a loop reads of the scratch buffer is copied to the same place in its input.
 */
export class KernelBlockDecoder extends ZstdBlockDecoder {
  constructor(private readonly kernel: CodecKernel) {
    super();
    const codes = new Int32Array(kernel.buffer, kernel.addressOf("LENGTH_CODES"));
    codes.set(LITERAL_LENGTHS);
    codes.set(MATCH_LENGTHS, CODES_SIZE);
  }

  protected override decodeLiterals(streams: number, share: number): boolean {
    const { kernel, huffman, starts, literalsAt, literalsEnd } = this;
    const bits = new Int32Array(kernel.buffer, kernel.addressOf("STREAMS"), 8);
    for (let stream = 0; stream < streams; stream++) {
      bits[stream] = streamTop(starts[stream], starts[stream + 1]);
      bits[4 + stream] = 8 * starts[stream];
      if (bits[stream] < 0) return false;
    }
    new Uint16Array(kernel.buffer, kernel.addressOf("HUFFMAN")).set(huffman.entries);
    this.#load(starts[0], starts[streams]);
    if (!kernel.loops.decodeHuffman(huffman.log, streams, share, literalsAt, literalsEnd)) {
      return false;
    }
    const at = kernel.addressOf("INPUT") + literalsAt;
    scratch.set(new Uint8Array(kernel.buffer, at, literalsEnd - literalsAt), literalsAt);
    return true;
  }

  protected override runSequences(
    count: number,
    start: number,
    end: number,
    target: Uint8Array,
    to: number,
  ): number {
    const { kernel, tables, literalsAt, literalsEnd } = this;
    const bit = streamTop(start, end);
    if (bit < 0) return -1;
    const states = new Int32Array(kernel.buffer, kernel.addressOf("STATES"));
    tables.forEach(({ entries }, index) => states.set(entries, index * TABLE_SIZE));
    const recent = new Int32Array(kernel.buffer, kernel.addressOf("RECENT_OFFSETS"), 4);
    recent.set(this.recentOffsets);
    this.#load(start, end);
    this.#load(literalsAt, literalsEnd);
    const outputEnd = kernel.loops.runSequences(
      count,
      bit,
      8 * start,
      tables[0].log,
      tables[1].log,
      tables[2].log,
      literalsAt,
      literalsEnd,
      to,
      target.length,
    );
    this.recentOffsets.set(recent.subarray(0, 3));
    this.literalsAt = recent[3];
    return outputEnd;
  }

  #load(start: number, end: number): void {
    this.kernel.load(scratch.subarray(start, end), start);
  }
}
