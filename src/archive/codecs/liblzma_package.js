// Loads node-liblzma. The executable has its own version of this file, in tools/compile.
//
// The specifiers are computed, so that Deno fetches the package only for a program that reads xz or
// lzma: it prints a warning about the package's build script. This is JavaScript because TypeScript
// lacks `import.source`, which needs no permission to read Deno's cache.

const PACKAGE = "npm:node-liblzma@5.1.3";

export const { default: createLiblzma } = await import(`${PACKAGE}/wasm/liblzma.js`);
export const wasm = await import.source(`${PACKAGE}/wasm/liblzma.wasm`);
