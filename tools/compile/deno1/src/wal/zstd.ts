// Deno 1 has no Zstandard, so page images go through libzstd in WebAssembly.

import { libzstd } from "../../libzstd.ts";

export function decompressZstd(source: Uint8Array, target: Uint8Array): boolean {
  const zstd = libzstd();
  const sourceAt = zstd.malloc(source.length + target.length);
  const targetAt = sourceAt + source.length;
  new Uint8Array(zstd.memory.buffer).set(source, sourceAt);
  const size = zstd.ZSTD_decompress(targetAt, target.length, sourceAt, source.length);
  target.set(new Uint8Array(zstd.memory.buffer, targetAt, target.length));
  zstd.free(sourceAt);
  return source.length > 0 && size === target.length;
}
