import loadXxhash from "npm:xxhash-wasm@1.1.0";

/** The hash that lz4 uses as its checksum. */
export const xxhash: Awaited<ReturnType<typeof loadXxhash>> = await loadXxhash();
