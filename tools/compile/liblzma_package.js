// Stands in for src/archive/codecs/liblzma_package.js in the executable. It names the same version.

import { Buffer } from "node:buffer";
import base64 from "embedded:liblzma-wasm";

export { default as createLiblzma } from "npm:node-liblzma@5.1.3/wasm/liblzma.js";
export const wasm = new WebAssembly.Module(Buffer.from(base64, "base64"));
