// Steps through the visible tuples of a recovered heap, one block at a time.

import { viewOf } from "../base/bytes.ts";
import { LINE_IS_NORMAL, PAGE_HEADER_BYTES, PageField, TUPLE_HEADER_BYTES } from "../heap/page.ts";
import { INFOMASK2_OFFSET, type TupleSpan } from "../heap/tuple.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import type { RelationPages } from "./relation_pages.ts";
import type { Visibility } from "./visibility.ts";

/** The most that is read from the backup at once. It fits the processor's cache. */
const WINDOW_BLOCKS = 32;
const POINTER_BYTES = 4;

/** As a span, it is the present tuple. */
export class HeapScan implements TupleSpan {
  /** The blocks that were last read from the backup, and then one for a page that the WAL changed. */
  readonly bytes = new Uint8Array((WINDOW_BLOCKS + 1) * PAGE_BYTES);
  readonly view = viewOf(this.bytes);
  start = 0;
  end = 0;
  line = 0;
  #visibility!: Visibility;
  #pages!: RelationPages;
  #windowStart = 0;
  #windowEnd = 0;
  #block = 0;
  /** Where the present page is in `bytes`. */
  #page = 0;
  #lineCount = 0;

  open(pages: RelationPages, visibility: Visibility): void {
    this.#visibility = visibility;
    this.#pages = pages;
    this.#windowStart = this.#windowEnd = 0;
  }

  /** Goes to before a block's first tuple. */
  seek(block: number): void {
    const changed = this.#pages.changed(block);
    this.#block = block;
    this.line = this.#lineCount = 0;
    if (changed) this.bytes.set(changed, this.#page = WINDOW_BLOCKS * PAGE_BYTES);
    else if (block < this.#pages.backupBlocks) this.#page = this.#fromBackup(block);
    else return;
    const lower = this.view.getUint16(this.#page + PageField.lower, true);
    const isUnused = this.view.getUint16(this.#page + PageField.upper, true) === 0;
    this.#lineCount = isUnused ? 0 : (lower - PAGE_HEADER_BYTES) / POINTER_BYTES;
  }

  /** Goes to the block's next visible tuple, if it has one. */
  next(): boolean {
    const { view } = this;
    const page = this.#page;
    while (this.line < this.#lineCount) {
      const pointer = view.getUint32(page + PAGE_HEADER_BYTES + POINTER_BYTES * this.line++, true);
      if ((pointer >>> 15 & 3) !== LINE_IS_NORMAL) continue;
      const offset = pointer & 0x7fff;
      const size = pointer >>> 17;
      if (size < TUPLE_HEADER_BYTES || offset < PAGE_HEADER_BYTES || offset + size > PAGE_BYTES) {
        const found = `${size} bytes at ${offset}`;
        throw this.#pages.file.damaged(this.#block, `a tuple for line ${this.line}`, found);
      }
      if (!this.#visibility.sees(view, page + offset)) continue;
      this.start = page + offset + INFOMASK2_OFFSET;
      this.end = page + offset + size;
      return true;
    }
    return false;
  }

  #fromBackup(block: number): number {
    const { file } = this.#pages;
    if (block < this.#windowStart || block >= this.#windowEnd) {
      const wanted = block === this.#windowEnd ? WINDOW_BLOCKS : 1;
      this.#windowStart = block;
      this.#windowEnd = block + file.read(block, this.bytes.subarray(0, wanted * PAGE_BYTES));
    }
    const at = (block - this.#windowStart) * PAGE_BYTES;
    file.check(block, this.bytes.subarray(at, at + PAGE_BYTES));
    return at;
  }
}
