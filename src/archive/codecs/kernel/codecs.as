// The inner loops of the decompressors, in AssemblyScript. `deno task kernel` compiles this folder
// into binary.ts. Containers, headers and the wording of faults are left to the TypeScript.
//
// The loops trust their arguments, and nothing in the compressed data.

export { advanceCrc } from "./crc";
export { decodeLz4, lz4UsedBytes } from "./lz4";
export { decodeSymbols, lzmaCode, lzmaDistance, lzmaUsedBytes, startModel, startRun } from "./lzma";
export { HUFFMAN, INPUT, LENGTH_CODES, RECENT_OFFSETS, STATES, STREAMS, WINDOW } from "./memory";
export { decodeHuffman, runSequences } from "./zstd";
