import { copy, copyMatch, INPUT, WINDOW } from "./memory";

let usedBytes: usize = 0;

export function lz4UsedBytes(): usize {
  return usedBytes;
}

/**
 * Goes on with the block at INPUT, into the window from `start` on. It pauses after the sequence that
 * reaches `pause`, and may write up to `limit`. Returns where the output ends, or the complement
 * of that at a fault.
 */
export function decodeLz4(at: usize, inputBytes: usize, start: usize, pause: usize, limit: usize): i32 {
  const fromEnd = INPUT + inputBytes;
  const toEnd = WINDOW + limit;
  let from = INPUT + at;
  let to = WINDOW + start;
  while (from < fromEnd) {
    if (to >= WINDOW + pause) return stop(from, to);
    const token = <usize> load<u8>(from++);
    let literals = token >> 4;
    let length = (token & 15) + 4;
    // Most sequences are short and far from both ends, and can be copied with no loop.
    if (literals < 15 && length < 19 && from + 16 < fromEnd && to + 32 < toEnd) {
      const distance = <usize> load<u16>(from + literals);
      const match = to + literals - distance;
      if (distance >= 16 && match >= WINDOW) {
        v128.store(to, v128.load(from));
        from += literals + 2;
        to += literals;
        v128.store(to, v128.load(match));
        store<u16>(to, load<u16>(match, 16), 16);
        to += length;
        continue;
      }
    }
    if (literals == 15) {
      do {
        if (from == fromEnd) return ~(to - WINDOW) as i32;
        literals += load<u8>(from);
      } while (load<u8>(from++) == 255);
    }
    if (literals > fromEnd - from || literals > toEnd - to) break;
    copy(to, from, literals);
    from += literals;
    to += literals;
    // The last sequence of a block has literals and no match.
    if (from == fromEnd) return stop(from, to);
    if (from + 1 == fromEnd) break;

    const distance = <usize> load<u16>(from);
    from += 2;
    if (length == 19) {
      do {
        if (from == fromEnd) return ~(to - WINDOW) as i32;
        length += load<u8>(from);
      } while (load<u8>(from++) == 255);
    }
    if (distance - 1 >= to - WINDOW || length > toEnd - to) break;
    copyMatch(to, distance, length);
    to += length;
  }
  return ~(to - WINDOW) as i32;
}

function stop(from: usize, to: usize): i32 {
  usedBytes = from - INPUT;
  return (to - WINDOW) as i32;
}
