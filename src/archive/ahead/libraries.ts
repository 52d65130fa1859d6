// The host's libzstd and liblz4, which PostgreSQL's own packages depend on. The runtime makes these
// calls on its pool of threads, which have no JavaScript to load and compile first.

import { viewOf } from "../../wal/bytes.ts";
import { holding, openLibrary } from "../host_library.ts";

/** Gives undefined unless the file is sound, as far as is known yet, and fills the output exactly. */
export type DecodeWhole = (input: Uint8Array, output: Uint8Array) => Promise<Decoded | undefined>;

export interface Decoded {
  /** Whether its checksum is right. The output may be read, but not changed, until that is known. */
  readonly isSound: boolean | Promise<boolean>;
}

const ZSTD_CALLS = {
  ZSTD_decompress: {
    parameters: ["buffer", "usize", "buffer", "usize"],
    result: "usize",
    nonblocking: true,
  },
} as const;

const LZ4_CALLS = {
  LZ4F_createDecompressionContext: { parameters: ["buffer", "u32"], result: "usize" },
  LZ4F_freeDecompressionContext: { parameters: ["usize"], result: "usize" },
  LZ4F_decompress: {
    parameters: ["usize", "buffer", "buffer", "buffer", "buffer", "buffer"],
    result: "usize",
    nonblocking: true,
  },
} as const;

const XXHASH_CALLS = {
  XXH32: { parameters: ["buffer", "usize", "u32"], result: "u32", nonblocking: true },
} as const;

const LZ4F_VERSION = 100;
/** Of a frame's flags: those for both kinds of checksum, and that for one at its end. */
const LZ4_CHECKSUMS = 0x14;
const LZ4_CONTENT_CHECKSUM = 0x04;

/** By a file's suffix. Undefined if there is none. */
export function libraryFor(path: string): DecodeWhole | undefined {
  return /\.zstd?$/.test(path) ? openZstd() : path.endsWith(".lz4") ? openLz4() : undefined;
}

function openZstd(): DecodeWhole | undefined {
  const zstd = openLibrary("libzstd.so.1", ZSTD_CALLS);
  return zstd && (async (input, output) => {
    const [room, inputBytes] = [BigInt(output.length), BigInt(input.length)];
    const size = await holding(
      [input, output],
      zstd.ZSTD_decompress(output, room, input, inputBytes),
    );
    return Number(size) === output.length ? { isSound: true } : undefined;
  });
}

function openLz4(): DecodeWhole | undefined {
  const lz4 = openLibrary("liblz4.so.1", LZ4_CALLS);
  // As Debian 12 compiles it, liblz4's own hash takes longer than its decoding, and twice as long
  // as this one.
  const xxhash = openLibrary("libxxhash.so.0", XXHASH_CALLS);
  return lz4 && (async (input, output) => {
    const hasher = (input[4] & LZ4_CHECKSUMS) === LZ4_CONTENT_CHECKSUM ? xxhash : undefined;
    // LZ4F_decompressOptions_t. Its second field is skipChecksums, which libraries before 1.9.4 ignore.
    const options = new Uint32Array(new ArrayBuffer(16)).fill(hasher ? 1 : 0, 1, 2);
    const [context, written, used] = [word(0), word(output.length), word(input.length)];
    if (lz4.LZ4F_createDecompressionContext(context, LZ4F_VERSION)) return undefined;
    // It stops after one frame, and gives zero only if that was whole.
    const buffers = [output, written, input, used, options] as const;
    const missing = await holding(buffers, lz4.LZ4F_decompress(context[0], ...buffers));
    lz4.LZ4F_freeDecompressionContext(context[0]);
    if (missing || used[0] < input.length || written[0] < output.length) return undefined;
    if (!hasher) return { isSound: true };
    const stated = viewOf(input).getUint32(input.length - 4, true);
    const hashing = holding([output], hasher.XXH32(output, written[0], 0));
    return { isSound: hashing.then((found) => found === stated) };
  });
}

/** A number that C can write to. A small array with no buffer of its own could be moved. */
function word(value: number): BigUint64Array {
  return new BigUint64Array(new ArrayBuffer(8)).fill(BigInt(value));
}
