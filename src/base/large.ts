// Memory for large values. The garbage collector frees a buffer long after its last use, by when the
// next copy of a value has been made. So whoever owns a large buffer frees it by hand.
//
// A new buffer takes memory only where it is written to, so it costs nothing to ask for too much.

/** From this size on, a value is worth the extra steps that save a copy of it. */
export const LARGE_BYTES = 8 * 1024 * 1024;

/**
 * Gives the whole buffer behind `bytes` back to the system, if it is large. Every view of it is then
 * empty, so only its owner may call this. Small ones are left alone, since V8 compiles slightly slower
 * code for all typed arrays once it has seen one emptied.
 */
export function freeIfLarge({ buffer }: Uint8Array): void {
  if (buffer.byteLength >= LARGE_BYTES && buffer instanceof ArrayBuffer) buffer.transfer(0);
}

/** Gives the memory for a value of this size, such as the place where it is going to end up. */
export type Allocate = (size: number) => Uint8Array;

/** Bytes that need not be in memory until they are copied to where they belong. */
export interface LazyBytes {
  readonly length: number;
  copyTo(target: Uint8Array, at: number): void;
}

/** A part of a value. */
export type Part = Uint8Array | LazyBytes;

/** Copies parts end to end. */
export function copyParts(parts: readonly Part[], target: Uint8Array, at: number): void {
  for (const part of parts) {
    if (part instanceof Uint8Array) target.set(part, at);
    else part.copyTo(target, at);
    at += part.length;
  }
}

const SLICE_BYTES = 64 * 1024;

/** Views of consecutive slices, each small enough to be copied freely. */
export function* slicesOf(bytes: Uint8Array, size: number = SLICE_BYTES): Generator<Uint8Array> {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}
