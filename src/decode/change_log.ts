// The stored changes of open transactions. They share one budget of memory; beyond it, the largest
// go to disk.

import { type Extent, SpillFile } from "../fs/spill_file.ts";
import { viewOf } from "../base/bytes.ts";
import { freeIfLarge, type LazyBytes } from "../base/large.ts";

/** A log's blocks grow in these steps: most transactions are tiny, and some are huge. */
const BLOCK_SIZES = [2 * 1024, 32 * 1024, 256 * 1024];
const DEFAULT_MEMORY_BYTES = 32 * 2 ** 20;
/** What is left of the budget for open transactions once pages are followed. The default then grows to suit. */
const SHARE_BESIDE_PAGES = 1 / 4;
/** Spilling goes on down to this share of the budget, so that the logs are seldom sorted. */
const SHARE_KEPT = 7 / 8;

/** A buffer whose first `length` bytes are stored entries. No entry spans two blocks. */
export class Block {
  readonly bytes: Uint8Array;
  readonly view: DataView;
  /** The same bytes as 32-bit words, which V8 writes faster. Entries are aligned to words. */
  readonly words: Int32Array;
  length = 0;

  /** @param capacity It stays known when a large block's bytes have been moved to another thread. */
  constructor(readonly capacity: number) {
    this.bytes = new Uint8Array(capacity);
    this.view = viewOf(this.bytes);
    this.words = new Int32Array(this.bytes.buffer, 0, capacity >>> 2);
  }
}

export interface LogOptions {
  /** What open transactions and followed pages may take together before they spill. */
  memoryBytes?: number;
  /** Where they spill. It defaults to the temporary folder. */
  spillDir?: string;
}

/** For a decoder that is one of several. */
export interface MemoryShare {
  /** Its part of `memoryBytes`, or of the default, from 0 to 1. */
  readonly memoryShare?: number;
}

/** Hands out blocks to all the logs of one decoder, and keeps them within the memory budget. */
export class LogStore {
  /** How much has gone to disk. */
  spilledBytes = 0;
  readonly file: SpillFile;
  /** The logs that have blocks in memory. A Set would rebuild its table every few transactions. */
  readonly #logs: ChangeLog[] = [];
  readonly #spares: Block[][] = BLOCK_SIZES.map(() => []);
  readonly #givenBytes: number | undefined;
  readonly #share: number;
  #budgetBytes: number;
  #usedBytes = 0;
  #spareBytes = 0;

  constructor(options: LogOptions & MemoryShare) {
    this.file = new SpillFile(options.spillDir, "a large transaction");
    this.#givenBytes = options.memoryBytes;
    this.#share = options.memoryShare ?? 1;
    this.#budgetBytes = this.#share * (options.memoryBytes ?? DEFAULT_MEMORY_BYTES);
  }

  /** Sets a part of the budget aside for pages, and returns its size. */
  shareWithPages(): number {
    const totalBytes = this.#share *
      (this.#givenBytes ?? DEFAULT_MEMORY_BYTES / SHARE_BESIDE_PAGES);
    this.#budgetBytes = totalBytes * SHARE_BESIDE_PAGES;
    return totalBytes - this.#budgetBytes;
  }

  /** Gives a log a block, after making room for it within the budget as far as that is possible. */
  lend(log: ChangeLog, size: number): Block {
    if (this.#usedBytes + size > this.#budgetBytes) this.#makeRoom(size);
    const block = this.take(size);
    this.#usedBytes += block.capacity;
    if (log.memoryBytes === 0) log.storeIndex = this.#logs.push(log) - 1;
    log.memoryBytes += block.capacity;
    return block;
  }

  takeBack(log: ChangeLog, block: Block): void {
    this.#usedBytes -= block.capacity;
    log.memoryBytes -= block.capacity;
    if (log.memoryBytes === 0) {
      // The last log of the list fills the gap that this one leaves.
      const last = this.#logs.pop()!;
      last.storeIndex = log.storeIndex;
      if (last !== log) this.#logs[last.storeIndex] = last;
    }
    this.recycle(block);
  }

  /** A block outside the budget. */
  take(size: number): Block {
    const step = stepFor(size);
    if (step === BLOCK_SIZES.length) return new Block(size);
    const spare = this.#spares[step].pop();
    this.#spareBytes -= spare?.capacity ?? 0;
    return spare ?? new Block(BLOCK_SIZES[step]);
  }

  /** Keeps a block for reuse if it fits the budget. The garbage collector would free it too late. */
  recycle(block: Block): void {
    const step = stepFor(block.capacity);
    block.length = 0;
    if (step === BLOCK_SIZES.length) return freeIfLarge(block.bytes);
    if (this.#usedBytes + this.#spareBytes > this.#budgetBytes) return;
    this.#spareBytes += block.capacity;
    this.#spares[step].push(block);
  }

  #makeRoom(size: number): void {
    for (const log of this.#logs.toSorted((a, b) => b.memoryBytes - a.memoryBytes)) {
      log.spill();
      if (this.#usedBytes + size <= SHARE_KEPT * this.#budgetBytes) return;
    }
  }
}

/** The index of the first of the usual sizes that holds this much, or else their number. */
function stepFor(size: number): number {
  let step = 0;
  while (step < BLOCK_SIZES.length && BLOCK_SIZES[step] < size) step++;
  return step;
}

/** A block on disk. */
interface Spilled {
  readonly extent: Extent;
  /** The offset of its first byte in its log. */
  readonly start: number;
  end: number;
}

/** One transaction's entries: first those on disk, then those in memory. */
export class ChangeLog {
  /** The size of all its entries. A log can be cut back to any earlier size. */
  size = 0;
  /** The size of its blocks in memory. The store sets this. */
  memoryBytes = 0;
  /** Its index in the store's list, while it has blocks in memory. The store sets this too. */
  storeIndex = 0;
  readonly #store: LogStore;
  #blocks: Block[] = [];
  readonly #spilled: Spilled[] = [];
  #spilledBytes = 0;

  constructor(store: LogStore) {
    this.#store = store;
  }

  /** How much can be added without another block. */
  get roomBytes(): number {
    const blocks = this.#blocks;
    if (blocks.length === 0) return 0;
    const { capacity, length } = blocks[blocks.length - 1];
    return capacity - length;
  }

  /** Adds room for an entry, which is the last `size` bytes of the block's length. */
  append(size: number): Block {
    const blocks = this.#blocks;
    let block = blocks.length > 0 ? blocks[blocks.length - 1] : undefined;
    if (!block || block.length + size > block.capacity) {
      const usual = BLOCK_SIZES[Math.min(blocks.length, BLOCK_SIZES.length - 1)];
      block = this.#store.lend(this, Math.max(size, usual));
      // A push would make room for 17, and most logs have one.
      if (blocks.length === 0) this.#blocks = [block];
      else blocks.push(block);
    }
    block.length += size;
    this.size += size;
    return block;
  }

  /** Drops the entries that were added since the log had this size. */
  cutTo(size: number): void {
    while (this.size > size && this.#blocks.length > 0) {
      const block = this.#blocks.at(-1)!;
      const cut = Math.min(block.length, this.size - size);
      this.size -= cut;
      block.length -= cut;
      if (block.length === 0) this.#store.takeBack(this, this.#blocks.pop()!);
    }
    while (this.size > size) {
      const last = this.#spilled.at(-1)!;
      this.#spilledBytes = this.size = last.end = Math.max(last.start, size);
      if (last.end === last.start) this.#store.file.release(this.#spilled.pop()!.extent);
    }
  }

  spill(): void {
    const store = this.#store;
    const blocks = this.#blocks;
    let count = 0;
    try {
      for (const block of blocks) {
        if (block.length > 0) {
          const extent = store.file.write(block.bytes.subarray(0, block.length));
          const start = this.#spilledBytes;
          this.#spilledBytes += block.length;
          this.#spilled.push({ extent, start, end: this.#spilledBytes });
        }
        store.spilledBytes += block.length;
        store.takeBack(this, block);
        count++;
      }
    } finally {
      blocks.splice(0, count);
    }
  }

  /** Copies the bytes from `start` up to `end`, by default into a new array. */
  read(start: number, end: number, bytes: Uint8Array = new Uint8Array(end - start)): Uint8Array {
    for (let index = this.#spilledIndexAt(start); index < this.#spilled.length; index++) {
      const block = this.#spilled[index];
      const [from, to] = [Math.max(start, block.start), Math.min(end, block.end)];
      if (block.start >= end) break;
      this.#store.file.read(
        block.extent,
        from - block.start,
        bytes.subarray(from - start, to - start),
      );
    }
    let at = this.#spilledBytes;
    for (const { bytes: held, length } of this.#blocks) {
      const [from, to] = [Math.max(start, at), Math.min(end, at + length)];
      if (from < to) bytes.set(held.subarray(from - at, to - at), from - start);
      at += length;
      if (at >= end) break;
    }
    return bytes;
  }

  /** A copy of the block that begins at `start`. */
  readBlockAt(start: number): Uint8Array {
    let end = this.#spilled[this.#spilledIndexAt(start)]?.end ?? this.#spilledBytes;
    for (let index = 0; end <= start; index++) end += this.#blocks[index].length;
    return this.read(start, end);
  }

  get blockCount(): number {
    return this.#spilled.length + this.#blocks.length;
  }

  /** The block that has all its entries, if there is one and it is in memory. */
  get onlyBlock(): Block | undefined {
    return this.#blocks.length === 1 && this.#spilled.length === 0 ? this.#blocks[0] : undefined;
  }

  /** Each block is valid until the next. */
  blocks(): Iterable<Block> {
    return this.#spilled.length > 0 ? this.#allBlocks() : this.#blocks;
  }

  close(): void {
    this.cutTo(0);
  }

  *#allBlocks(): Generator<Block> {
    const store = this.#store;
    for (const { extent, start, end } of this.#spilled) {
      const block = store.take(end - start);
      block.length = end - start;
      store.file.read(extent, 0, block.bytes.subarray(0, block.length));
      yield block;
      store.recycle(block);
    }
    yield* this.#blocks;
  }

  /** The first block on disk that ends after a position. */
  #spilledIndexAt(position: number): number {
    let [low, high] = [0, this.#spilled.length];
    while (low < high) {
      const middle = low + high >> 1;
      if (this.#spilled[middle].end > position) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}

/** Some bytes of a log. They last until the log is cut back past them. */
export class LogRange implements LazyBytes {
  constructor(readonly log: ChangeLog, readonly start: number, readonly end: number) {}

  get length(): number {
    return this.end - this.start;
  }

  copyTo(target: Uint8Array, at: number): void {
    this.log.read(this.start, this.end, target.subarray(at, at + this.length));
  }
}
