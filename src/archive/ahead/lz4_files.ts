// Decompresses files with the host's liblz4, one piece ahead of their use. lz4 is so quick that it
// pays to work in little memory: that stays in the cache, and has few page faults to wait for.

import { viewOf } from "../../base/bytes.ts";
import { startsFrame } from "../codecs/lz4_start.ts";
import { holding, openLibrary } from "../host_library.ts";
import type { Helper } from "./helper.ts";
import { FileBuffer, inHugePages, word } from "./libc.ts";

const LZ4_CALLS = {
  LZ4F_createDecompressionContext: { parameters: ["buffer", "u32"], result: "usize" },
  LZ4F_freeDecompressionContext: { parameters: ["usize"], result: "usize" },
  LZ4F_decompress: {
    parameters: ["usize", "buffer", "buffer", "buffer", "buffer", "buffer"],
    result: "isize",
    nonblocking: true,
  },
} as const;

/** As Debian 12 compiles it, liblz4's own hash takes longer than its decoding, and twice this one's. */
const XXHASH_CALLS = {
  XXH32_createState: { parameters: [], result: "pointer" },
  XXH32_reset: { parameters: ["pointer", "u32"], result: "i32" },
  XXH32_update: { parameters: ["pointer", "buffer", "usize"], result: "i32", nonblocking: true },
  XXH32_digest: { parameters: ["pointer"], result: "u32" },
  XXH32_freeState: { parameters: ["pointer"], result: "i32" },
} as const;

type Lz4 = Deno.DynamicLibrary<typeof LZ4_CALLS>["symbols"];

const LZ4F_VERSION = 100;
/** Of a frame's flags: those for both kinds of checksum, and that for one at its end. */
const CHECKSUMS = 0x14;
const CONTENT_CHECKSUM = 0x04;
/** The largest block, which the library then decodes in place. */
const PIECE_BYTES = 4 * 1024 * 1024;

interface Piece {
  readonly bytes: Uint8Array;
  readonly isLast: boolean;
  /** The file's checksum, if the library leaves that to us. */
  readonly checksum: number | undefined;
}

export function startLz4Files(paths: readonly string[], shelf: Uint8Array): Helper | undefined {
  const lz4 = openLibrary("liblz4.so.1", LZ4_CALLS);
  return lz4 && new Lz4Files(lz4, paths, inHugePages(shelf));
}

class Lz4Files implements Helper {
  readonly #lz4: Lz4;
  readonly #xxhash = openLibrary("libxxhash.so.0", XXHASH_CALLS);
  /** One is in use while the other is filled. */
  readonly #outputs: Uint8Array[];
  readonly #pieces: AsyncGenerator<Piece, undefined>;
  #next: Promise<IteratorResult<Piece, undefined>>;
  #paths: readonly string[];
  #doneCount = 0;

  constructor(lz4: Lz4, paths: readonly string[], room: Uint8Array) {
    this.#lz4 = lz4;
    this.#paths = paths;
    this.#outputs = [room.subarray(0, PIECE_BYTES), room.subarray(PIECE_BYTES, 2 * PIECE_BYTES)];
    this.#pieces = this.#decodeFiles();
    this.#next = this.#pieces.next();
  }

  async *read(path: string): AsyncGenerator<Uint8Array, number | undefined> {
    if (this.#paths[this.#doneCount] !== path) this.stop();
    const xxhash = this.#xxhash;
    const hash = xxhash?.XXH32_createState() ?? null;
    let hashing: Promise<unknown> | undefined;
    let givenBytes = 0;
    let isWhole = false;
    try {
      xxhash?.XXH32_reset(hash, 0);
      for (let piece; this.#paths.length > 0 && (piece = (await this.#next).value);) {
        const { bytes, isLast, checksum } = piece;
        this.#next = this.#pieces.next();
        if (checksum !== undefined) {
          hashing = holding([bytes], xxhash!.XXH32_update(hash, bytes, BigInt(bytes.length)));
        }
        yield bytes;
        givenBytes += bytes.length;
        await hashing;
        if (!isLast) continue;
        isWhole = checksum === undefined || checksum === xxhash!.XXH32_digest(hash);
        break;
      }
    } finally {
      if (isWhole) this.#doneCount++;
      else this.stop();
      await hashing;
      xxhash?.XXH32_freeState(hash);
    }
    return isWhole ? undefined : givenBytes;
  }

  stop(): void {
    this.#paths = [];
    this.#pieces.return(undefined);
  }

  /** Ends early at a file that is anything but one sound frame. */
  async *#decodeFiles(): AsyncGenerator<Piece, undefined> {
    const context = word(0);
    if (this.#lz4.LZ4F_createDecompressionContext(context, LZ4F_VERSION)) return;
    try {
      const inputs = [new FileBuffer(), new FileBuffer()];
      const read = (index: number): Promise<Uint8Array | undefined> | undefined =>
        index < this.#paths.length ? inputs[index % 2].read(this.#paths[index]) : undefined;
      for (let index = 0, reading = read(0), input; (input = await reading);) {
        reading = read(++index);
        if (!(yield* this.#decodeFrame(context[0], input))) return;
      }
    } finally {
      this.#lz4.LZ4F_freeDecompressionContext(context[0]);
    }
  }

  /** Returns whether the input was one whole frame. */
  async *#decodeFrame(context: bigint, input: Uint8Array): AsyncGenerator<Piece, boolean> {
    if (!startsFrame(input)) return false;
    const checksum = this.#xxhash && (input[4] & CHECKSUMS) === CONTENT_CHECKSUM
      ? viewOf(input).getUint32(input.length - 4, true)
      : undefined;
    // LZ4F_decompressOptions_t. Its second field is skipChecksums, which libraries before 1.9.4 ignore.
    const options = new Uint32Array(new ArrayBuffer(16)).fill(checksum === undefined ? 0 : 1, 1, 2);
    while (input.length > 0) {
      const [output] = this.#outputs.reverse();
      const [written, used] = [word(output.length), word(input.length)];
      const buffers = [output, written, input, used, options] as const;
      // This is negative after a fault, and zero at the end of a frame.
      const missing = Number(
        await holding(buffers, this.#lz4.LZ4F_decompress(context, ...buffers)),
      );
      input = input.subarray(Number(used[0]));
      const isLast = missing === 0;
      if (missing < 0 || isLast !== (input.length === 0) || used[0] + written[0] === 0n) break;
      yield { bytes: output.subarray(0, Number(written[0])), isLast, checksum };
      if (isLast) return true;
    }
    return false;
  }
}
