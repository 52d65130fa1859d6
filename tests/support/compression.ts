// Compressed input for tests, always made by the format's own program.

import { ensureProgram, type Program } from "../../tools/ensure_program.ts";
import { run } from "../../tools/process.ts";
import type { Random } from "./random.ts";

/** For each format's suffix, a quick command that compresses stdin to stdout. */
export const COMPRESSORS: Record<string, string> = {
  ".gz": "gzip -1",
  ".zst": "zstd",
  ".lz4": "lz4",
  ".xz": "xz -1",
  ".lzma": "xz -1 --format=lzma",
  ".bz2": "bzip2 -1",
  ".br": "brotli -q 4",
};

/** Pipes bytes through a command such as `zstd -19`. */
export async function compress(command: string, input: Uint8Array) {
  const [program, ...args] = command.split(" ");
  return (await run(await ensureProgram(program as Program), ["-c", ...args], { input })).bytes;
}

/** Noise, skewed text, runs and repeats near and far, so that every path of a decoder is taken. */
export function mixedBytes(random: Random, size: number) {
  const bytes = new Uint8Array(size);
  for (let at = 0; at < size;) {
    const end = Math.min(size, at + 1 + random.below(random.pick([6, 6, 6, 30, 30, 100, 700])));
    const kind = random.pick(["noise", "text", "text", "run", "repeat", "repeat", "repeat"]);
    const distance = 1 + random.below(Math.min(at, random.pick([8, 300, 4000, size])));
    const byte = random.below(256);
    for (; at < end; at++) {
      if (kind === "noise") bytes[at] = random.below(end - at > 30 ? 4 : 256);
      else if (kind === "text") bytes[at] = 97 + random.below(1 + random.below(26));
      else bytes[at] = kind === "run" ? byte : bytes[at - distance] ?? 0;
    }
  }
  return bytes;
}

/** Bytes that no program can compress. */
export function noise(random: Random, size: number) {
  return new Uint8Array(size).map(() => random.below(256));
}

/** A copy with one bit inverted. */
export function flipBit(bytes: Uint8Array, bit: number) {
  const copy = bytes.slice();
  copy[bit >> 3] ^= 1 << (bit & 7);
  return copy;
}
