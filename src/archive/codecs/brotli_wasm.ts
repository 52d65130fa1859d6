// The executable has its own version of this file: tools/compile/brotli_wasm.js.

/** The WebAssembly module of the brotli decoder. */
export function brotliWasm(): Uint8Array<ArrayBuffer> {
  return Deno.readFileSync(new URL(import.meta.resolve("npm:brotli-dec-wasm@2.3.2/web/bg.wasm")));
}
