import { WalsieveError } from "./errors.ts";
import { freeIfLarge, LARGE_BYTES } from "./large.ts";

/** The most that a writer holds, 2 GB less one byte, so that positions are 32-bit integers. */
export const MAX_WRITER_BYTES = 0x7fffffff;

const FIRST_CAPACITY = 4096;

/** Up to this size, a loop copies faster than making the subarray that `set` needs. */
const LOOP_COPY_BYTES = 160;

/**
 * A buffer that grows as text is appended, up to {@link MAX_WRITER_BYTES}.
 *
 * Hot code calls {@link reserve} once, writes to `bytes` or `view` itself and then sets `length`.
 * Growing replaces both, so read them after reserving. Bytes past `length` are scratch space.
 */
export class ByteWriter {
  bytes: Uint8Array;
  view: DataView;
  /** How many bytes are written. Lower it to take some back. */
  length = 0;

  constructor(capacity = FIRST_CAPACITY) {
    this.bytes = new Uint8Array(capacity);
    this.view = new DataView(this.bytes.buffer);
  }

  /** Makes room for `count` bytes after `length`. */
  reserve(count: number): void {
    if (count > this.bytes.length - this.length) this.#grow(this.length + count);
  }

  byte(value: number): void {
    this.reserve(1);
    this.bytes[this.length++] = value;
  }

  /** Appends a string that holds only ASCII. */
  ascii(text: string): void {
    this.reserve(text.length);
    const { bytes, length } = this;
    for (let index = 0; index < text.length; index++) {
      bytes[length + index] = text.charCodeAt(index);
    }
    this.length = length + text.length;
  }

  /** Appends a whole array. */
  append(source: Uint8Array): void {
    this.reserve(source.length);
    this.bytes.set(source, this.length);
    this.length += source.length;
  }

  /** Appends part of an array. `view` covers exactly `source`. */
  copy(source: Uint8Array, view: DataView, start: number, end: number): void {
    if (end - start > LOOP_COPY_BYTES) return this.append(source.subarray(start, end));
    this.reserve(end - start);
    const target = this.view;
    let to = this.length;
    let from = start;
    for (; from + 4 <= end; from += 4, to += 4) {
      target.setInt32(to, view.getInt32(from, true), true);
    }
    while (from < end) target.setUint8(to++, source[from++]);
    this.length = to;
  }

  /** What is written so far. It shares the writer's memory, so later writes may change it. */
  written(): Uint8Array {
    return this.bytes.subarray(0, this.length);
  }

  /** Empties it. A buffer that has grown past `keptBytes` is freed, so no view of it may be in use. */
  clear(keptBytes = LARGE_BYTES): void {
    this.length = 0;
    if (this.bytes.length <= keptBytes) return;
    freeIfLarge(this.bytes);
    this.bytes = new Uint8Array(FIRST_CAPACITY);
    this.view = new DataView(this.bytes.buffer);
  }

  #grow(needed: number): void {
    if (needed > MAX_WRITER_BYTES) {
      throw new WalsieveError(
        "VALUE_CORRUPT",
        `A row is too large to print: expected at most ${MAX_WRITER_BYTES} bytes, found ${needed}`,
        "Leave this table out, or store less in one row",
      );
    }
    // Without room to spare, the next byte after a large value would have that copied.
    const wanted = needed < LARGE_BYTES ? needed : needed + LARGE_BYTES;
    const bytes = new Uint8Array(
      Math.min(MAX_WRITER_BYTES, Math.max(wanted, this.bytes.length * 2)),
    );
    bytes.set(this.written());
    this.bytes = bytes;
    this.view = new DataView(bytes.buffer);
  }
}
