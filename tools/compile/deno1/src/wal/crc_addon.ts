// Deno 1 shows an addon the start of a view's buffer, wherever in it the view begins. So such a view
// is copied to the start of another buffer first.

import type { NativeCrc } from "../../../../../src/wal/crc_addon.ts";
import { loadCrcAddon as loadEmbedded } from "../../../crc_addon.js";

const copy = new Uint8Array(64 * 1024);

export async function loadCrcAddon(): Promise<NativeCrc | undefined> {
  const crc32c: NativeCrc | undefined = await loadEmbedded();
  return crc32c && ((bytes, previous = 0) => {
    if (bytes.byteOffset === 0) return crc32c(bytes, previous);
    for (let at = 0; at < bytes.length; at += copy.length) {
      const piece = bytes.subarray(at, at + copy.length);
      copy.set(piece);
      previous = crc32c(copy.subarray(0, piece.length), previous);
    }
    return previous;
  });
}
