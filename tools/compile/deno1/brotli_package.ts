export * from "npm:brotli-dec-wasm@2.3.2/web";

/** Where the package's WebAssembly lies in Deno's cache. Only the build asks. */
export function brotliWasmUrl(): URL {
  return new URL(import.meta.resolve("npm:brotli-dec-wasm@2.3.2/web/bg.wasm"));
}
