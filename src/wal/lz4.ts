import { viewOf } from "../base/bytes.ts";
import { copyLiterals, copyMatch } from "./copy.ts";

/**
 * Decompresses one raw LZ4 block, as PostgreSQL stores it in page images and TOAST values.
 *
 * @returns Whether `source` is sound, was wholly consumed and filled `target` exactly.
 */
export function decompressLz4(source: Uint8Array, target: Uint8Array): boolean {
  return decodeLz4Block(source, target, 0) === target.length;
}

/**
 * Decodes a block into `target` from `start` on. Matches may reach into the bytes before `start`.
 *
 * @returns Where the output ends. If the block is unsound, cut or too long, the result is negative,
 * and its complement (`~`) is where the output of the sequences before the fault ends.
 */
export function decodeLz4Block(source: Uint8Array, target: Uint8Array, start: number): number {
  const sourceView = viewOf(source);
  const targetView = viewOf(target);
  const sourceEnd = source.length;
  const targetEnd = target.length;
  let from = 0;
  let to = start;
  while (from < sourceEnd) {
    const token = source[from++];
    let literals = token >> 4;
    // Most sequences are short and far from both ends, and can be copied with no loop.
    if (literals <= 8 && (token & 15) < 15 && from + 16 < sourceEnd && to + 32 < targetEnd) {
      const distance = sourceView.getUint16(from + literals, true);
      if (distance >= 4 && distance <= to + literals) {
        targetView.setInt32(to, sourceView.getInt32(from, true), true);
        targetView.setInt32(to + 4, sourceView.getInt32(from + 4, true), true);
        from += literals + 2;
        to += literals;
        const match = to - distance;
        targetView.setInt32(to, targetView.getInt32(match, true), true);
        targetView.setInt32(to + 4, targetView.getInt32(match + 4, true), true);
        targetView.setInt32(to + 8, targetView.getInt32(match + 8, true), true);
        targetView.setInt32(to + 12, targetView.getInt32(match + 12, true), true);
        targetView.setInt32(to + 16, targetView.getInt32(match + 16, true), true);
        to += (token & 15) + 4;
        continue;
      }
    }
    if (literals === 15) {
      do {
        if (from === sourceEnd) return ~to;
        literals += source[from];
      } while (source[from++] === 255);
    }
    if (literals > sourceEnd - from || literals > targetEnd - to) return ~to;
    copyLiterals(source, sourceView, from, target, targetView, to, literals);
    from += literals;
    to += literals;
    // The last sequence of a block has literals and no match.
    if (sourceEnd - from < 2) return from === sourceEnd ? to : ~to;

    const distance = sourceView.getUint16(from, true);
    from += 2;
    let length = (token & 15) + 4;
    if (length === 19) {
      do {
        if (from === sourceEnd) return ~to;
        length += source[from];
      } while (source[from++] === 255);
    }
    if (distance === 0 || distance > to || length > targetEnd - to) return ~to;
    copyMatch(target, targetView, to, distance, length);
    to += length;
  }
  return ~to;
}
