// The two copies that every LZ77 decoder is made of. Most are a few bytes long, and for those a
// loop over words beats a call into the runtime. Callers check the bounds; both functions may
// scribble on the seven bytes that follow the copy, as far as these lie inside the target.

/** The longest copy that a loop does faster than the runtime's memmove. */
const SHORT_BYTES = 64;

/** Copies `length` bytes of `source`, starting at `from`, to `target` at `to`. */
export function copyLiterals(
  source: Uint8Array,
  sourceView: DataView,
  from: number,
  target: Uint8Array,
  targetView: DataView,
  to: number,
  length: number,
): void {
  const end = to + length;
  if (length > 4 * SHORT_BYTES || end + 8 > target.length || from + length + 8 > source.length) {
    target.set(source.subarray(from, from + length), to);
    return;
  }
  for (; to < end; to += 8, from += 8) {
    targetView.setInt32(to, sourceView.getInt32(from, true), true);
    targetView.setInt32(to + 4, sourceView.getInt32(from + 4, true), true);
  }
}

/** Repeats, at `to`, the `length` bytes that begin `distance` before it. The two may overlap. */
export function copyMatch(
  target: Uint8Array,
  view: DataView,
  to: number,
  distance: number,
  length: number,
): void {
  const end = to + length;
  if (distance < 4 || length > SHORT_BYTES || end + 8 > target.length) {
    copyUnusualMatch(target, to - distance, to, end);
    return;
  }
  for (let from = to - distance; to < end; to += 8, from += 8) {
    view.setInt32(to, view.getInt32(from, true), true);
    view.setInt32(to + 4, view.getInt32(from + 4, true), true);
  }
}

function copyUnusualMatch(target: Uint8Array, from: number, to: number, end: number): void {
  if (end - to <= SHORT_BYTES / 2) {
    while (to < end) target[to++] = target[from++];
  } else if (to - from === 1) {
    target.fill(target[from], to, end);
  } else {
    // Each round doubles the run of bytes that already holds the pattern.
    for (; to < end; to += to - from) target.copyWithin(to, from, Math.min(to, from + end - to));
  }
}
