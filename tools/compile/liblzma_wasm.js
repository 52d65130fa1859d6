// Stands in for src/archive/codecs/liblzma_wasm.js in the executable.

import { Buffer } from "node:buffer";
import base64 from "embedded:liblzma-wasm";

export default new WebAssembly.Module(Buffer.from(base64, "base64"));
