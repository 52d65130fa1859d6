import loadXxhash from "npm:xxhash-wasm@1.1.0";

/** The hashes that zstd and lz4 use as checksums. */
export const xxhash: Awaited<ReturnType<typeof loadXxhash>> = await loadXxhash();
