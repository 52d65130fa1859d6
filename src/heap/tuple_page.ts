// A heap page that redo can change. It has PostgreSQL's layout (bufpage.h), so an image is simply copied
// in. A tuple that is added is not aligned, and by default lacks the 18 bytes before `t_infomask2`. So
// whatever fitted the page on the source fits here too, provided that pruning is redone.

import { viewOf } from "../base/bytes.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import { LINE_IS_NORMAL, PAGE_HEADER_BYTES, PageField, TUPLE_HEADER_BYTES } from "./page.ts";
import { copyTuple, INFOMASK2_OFFSET, type TupleSpan } from "./tuple.ts";

const POINTER_BYTES = 4;

/** Whether an image is of a heap page, or of one that was never used. Other pages have special space. */
export function isHeapPage(page: Uint8Array): boolean {
  const view = viewOf(page);
  const lower = view.getUint16(PageField.lower, true);
  const upper = view.getUint16(PageField.upper, true);
  if (upper === 0) return true;
  return view.getUint16(PageField.special, true) === PAGE_BYTES && upper <= PAGE_BYTES &&
    lower >= PAGE_HEADER_BYTES && lower <= upper && lower % POINTER_BYTES === 0;
}

export class TuplePage {
  readonly view: DataView;
  /** `pd_lower` and `pd_upper`: where the line pointers end, and where the tuples start. */
  #lower = 0;
  #upper = 0;

  /**
   * @param bytes The memory for the page.
   * @param omittedBytes How much of each tuple's header is neither given nor kept.
   */
  constructor(readonly bytes: Uint8Array, readonly omittedBytes = INFOMASK2_OFFSET) {
    this.view = viewOf(bytes);
  }

  /** Takes an image that has passed {@link isHeapPage}. */
  load(image: Uint8Array): void {
    this.bytes.set(image);
    this.readHeader();
    if (this.#upper === 0) this.clear();
  }

  /** To be called once `bytes` has been filled. */
  readHeader(): void {
    this.#lower = this.view.getUint16(PageField.lower, true);
    this.#upper = this.view.getUint16(PageField.upper, true);
  }

  /** Returns `bytes`, with its header brought up to date. */
  image(): Uint8Array {
    this.view.setUint16(PageField.lower, this.#lower, true);
    this.view.setUint16(PageField.upper, this.#upper, true);
    return this.bytes;
  }

  clear(): void {
    this.#lower = PAGE_HEADER_BYTES;
    this.#upper = PAGE_BYTES;
  }

  /** Sets `into` to the tuple on a line. Returns false if there is none. */
  find(line: number, into: TupleSpan): boolean {
    const at = pointerOffset(line);
    if (line < 1 || at >= this.#lower) return false;
    const pointer = this.view.getUint32(at, true);
    const start = pointer & 0x7fff;
    const size = pointer >>> 17;
    const isTuple = (pointer >>> 15 & 3) === LINE_IS_NORMAL && size >= TUPLE_HEADER_BYTES;
    if (!isTuple || start + size > PAGE_BYTES) return false;
    into.bytes = this.bytes;
    into.view = this.view;
    into.start = start + this.omittedBytes;
    into.end = start + size;
    return true;
  }

  /** Writes a tuple, over whatever had its line. Returns false if it does not fit. */
  put(line: number, tuple: TupleSpan): boolean {
    if (line < 1) return false;
    const at = pointerOffset(line);
    this.remove(line);
    if (!this.#hasRoom(at, tuple)) this.#compact();
    if (!this.#hasRoom(at, tuple)) return false;
    for (; this.#lower <= at; this.#lower += POINTER_BYTES) {
      this.view.setUint32(this.#lower, 0, true);
    }
    this.#add(at, tuple);
    return true;
  }

  remove(line: number): void {
    const at = pointerOffset(line);
    if (line >= 1 && at < this.#lower) this.view.setUint32(at, 0, true);
  }

  #hasRoom(pointerAt: number, { start, end }: TupleSpan): boolean {
    return Math.max(this.#lower, pointerAt + POINTER_BYTES) + end - start <= this.#upper;
  }

  #add(pointerAt: number, tuple: TupleSpan): void {
    const start = this.#upper -= tuple.end - tuple.start;
    copyTuple(tuple, this.bytes, this.view, start);
    const size = tuple.end - tuple.start + this.omittedBytes;
    this.view.setUint32(
      pointerAt,
      start - this.omittedBytes | LINE_IS_NORMAL << 15 | size << 17,
      true,
    );
  }

  /** Closes the gaps between tuples, and drops the unused line pointers at the end. */
  #compact(): void {
    const lineCount = (this.#lower - PAGE_HEADER_BYTES) / POINTER_BYTES;
    const span = { bytes: this.bytes, view: this.view, start: 0, end: 0 };
    uncompacted.load(this.image());
    this.bytes.fill(0, PAGE_HEADER_BYTES, this.#lower);
    this.clear();
    for (let line = 1; line <= lineCount; line++) {
      const at = pointerOffset(line);
      if (!uncompacted.find(line, span)) continue;
      span.start += this.omittedBytes;
      // Only the tuples of a damaged image, which overlap, can fail to fit.
      if (!this.#hasRoom(at, span)) continue;
      this.#lower = at + POINTER_BYTES;
      this.#add(at, span);
    }
  }
}

const uncompacted = new TuplePage(new Uint8Array(PAGE_BYTES), 0);

function pointerOffset(line: number): number {
  return PAGE_HEADER_BYTES + (line - 1) * POINTER_BYTES;
}
