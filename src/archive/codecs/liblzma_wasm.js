// The executable has its own version of this file: tools/compile/liblzma_wasm.js. It is JavaScript
// because TypeScript cannot parse `import source`, which needs no permission to read Deno's cache.

import source wasm from "npm:node-liblzma@5.1.3/wasm/liblzma.wasm";

export default wasm;
