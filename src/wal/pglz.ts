import { viewOf } from "../base/bytes.ts";
import { copyMatch } from "./copy.ts";

/** A match of this length is followed by one more byte, which adds to it. */
const LONG_MATCH = 18;

/**
 * Decompresses PostgreSQL's own format (pg_lzcompress.c), without the size word in front.
 *
 * @returns Whether `source` is sound, was wholly consumed and filled `target` exactly.
 */
export function decompressPglz(source: Uint8Array, target: Uint8Array): boolean {
  const view = viewOf(target);
  const sourceEnd = source.length;
  const targetEnd = target.length;
  let from = 0;
  let to = 0;
  while (from < sourceEnd && to < targetEnd) {
    // Each bit of a control byte tells a match from a literal. The ninth marks when they run out.
    let control = source[from++] | 0x100;
    for (; control !== 1 && from < sourceEnd && to < targetEnd; control >>= 1) {
      const first = source[from++];
      if ((control & 1) === 0) {
        target[to++] = first;
        continue;
      }
      if (from === sourceEnd) return false;
      const distance = (first & 0xf0) << 4 | source[from++];
      let length = (first & 0x0f) + 3;
      if (length === LONG_MATCH) {
        if (from === sourceEnd) return false;
        length += source[from++];
      }
      if (distance === 0 || distance > to || length > targetEnd - to) return false;
      copyMatch(target, view, to, distance, length);
      to += length;
    }
  }
  return from === sourceEnd && to === targetEnd;
}
