// The decoder of libzstd, compiled to WebAssembly. This is its C interface (zstd.h), because the
// package's own class cannot start synchronously, and ignores errors.

import { instantiate } from "../../../src/wal/wasm.ts";
import base64 from "./zstd_wasm.js";

/** A result that is negative is an error. Growing the memory replaces its buffer. */
export interface Libzstd {
  readonly memory: WebAssembly.Memory;
  malloc(size: number): number;
  free(address: number): void;
  ZSTD_decompress(target: number, targetBytes: number, source: number, sourceBytes: number): number;
  ZSTD_createDCtx(): number;
  ZSTD_freeDCtx(context: number): number;
  ZSTD_decompressStream(context: number, output: number, input: number): number;
}

let instance: Libzstd | undefined;

/** The one instance, which is made on first use. */
export function libzstd(): Libzstd {
  const imports = { env: { emscripten_notify_memory_growth(): void {} } };
  return instance ??= instantiate(base64, imports) as unknown as Libzstd;
}
