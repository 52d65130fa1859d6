// Zstandard as PostgreSQL uses it for page images. The Deno 1 build has its own version of this file.

/** What node:zlib returns with the option `info`, which its types leave out. */
interface Decompressed {
  readonly buffer: Uint8Array;
  /** `bytesWritten` counts the input that was used. */
  readonly engine: { readonly bytesWritten: number };
}

/**
 * Decompresses one frame.
 *
 * @returns Whether `source` is sound, was wholly consumed and filled `target` exactly.
 */
export function decompressZstd(source: Uint8Array, target: Uint8Array): boolean {
  // An import would slow the start of every run, and most WAL has no such image.
  const { zstdDecompressSync } = process.getBuiltinModule("node:zlib");
  let result: Decompressed;
  try {
    const options = { info: true, maxOutputLength: target.length };
    result = zstdDecompressSync(source, options) as unknown as Decompressed;
  } catch {
    return false;
  }
  // The runtime reports no error for a cut frame, which gives too little, or for bytes after one.
  const { buffer, engine } = result;
  if (buffer.length !== target.length || engine.bytesWritten !== source.length) return false;
  target.set(buffer);
  return true;
}
