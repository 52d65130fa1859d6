// Stands in for src/archive/codecs/brotli_wasm.ts in the executable.

import { Buffer } from "node:buffer";
import base64 from "embedded:brotli-wasm";

/** The WebAssembly module of the brotli decoder. */
export function brotliWasm() {
  return Buffer.from(base64, "base64");
}
