// The stored changes of open transactions. They share one budget of memory; beyond it, the largest
// goes to a file that has no name, so that not even a crash leaves one behind.

import { ioError } from "../archive/io_error.ts";
import { assert } from "../errors.ts";
import { viewOf } from "../wal/bytes.ts";

/** A log's blocks grow in these steps: most transactions are tiny, and some are huge. */
const BLOCK_SIZES = [2 * 1024, 32 * 1024, 256 * 1024];
const DEFAULT_MEMORY_BYTES = 64 * 2 ** 20;

/** Whole entries, in the first `length` bytes. */
export class Block {
  readonly bytes: Uint8Array;
  readonly view: DataView;
  /** The same bytes, which V8 writes faster this way. Entries are whole words. */
  readonly words: Int32Array;
  length = 0;

  constructor(capacity: number) {
    this.bytes = new Uint8Array(capacity);
    this.view = viewOf(this.bytes);
    this.words = new Int32Array(this.bytes.buffer, 0, capacity >>> 2);
  }
}

export interface LogOptions {
  /** What open transactions may take together before one of them spills. */
  memoryBytes?: number;
  /** Where they spill. It defaults to the temporary folder. */
  spillDir?: string;
}

export class LogStore {
  /** How much has gone to disk. */
  spilledBytes = 0;
  readonly #options: LogOptions;
  /** Those that have blocks. A Set would make a new table every few transactions. */
  readonly #logs: ChangeLog[] = [];
  readonly #spares: Block[][] = BLOCK_SIZES.map(() => []);
  readonly #budgetBytes: number;
  #usedBytes = 0;
  #spareBytes = 0;

  constructor(options: LogOptions) {
    this.#options = options;
    this.#budgetBytes = options.memoryBytes ?? DEFAULT_MEMORY_BYTES;
  }

  /** Gives a log a block, after making room for it within the budget as far as that is possible. */
  lend(log: ChangeLog, size: number): Block {
    while (this.#usedBytes > 0 && this.#usedBytes + size > this.#budgetBytes) {
      this.#logs.reduce((a, b) => b.memoryBytes > a.memoryBytes ? b : a).spill();
    }
    const block = this.take(size);
    this.#usedBytes += block.bytes.length;
    if (log.memoryBytes === 0) log.place = this.#logs.push(log) - 1;
    log.memoryBytes += block.bytes.length;
    return block;
  }

  takeBack(log: ChangeLog, block: Block): void {
    this.#usedBytes -= block.bytes.length;
    if ((log.memoryBytes -= block.bytes.length) === 0) {
      const last = this.#logs.pop()!;
      if (last !== log) this.#logs[last.place = log.place] = last;
    }
    this.recycle(block);
  }

  /** A block outside the budget. */
  take(size: number): Block {
    const index = BLOCK_SIZES.findIndex((usual) => usual >= size);
    const spare = this.#spares[index]?.pop();
    this.#spareBytes -= spare?.bytes.length ?? 0;
    return spare ?? new Block(BLOCK_SIZES[index] ?? size);
  }

  /** Blocks are kept while they fit the budget: the collector frees them too late to hold memory down. */
  recycle(block: Block): void {
    const spares = this.#spares[BLOCK_SIZES.indexOf(block.bytes.length)];
    block.length = 0;
    if (!spares || this.#usedBytes + this.#spareBytes > this.#budgetBytes) return;
    this.#spareBytes += block.bytes.length;
    spares.push(block);
  }

  openFile(): Deno.FsFile {
    return this.onDisk(() => {
      const path = Deno.makeTempFileSync({
        dir: this.#options.spillDir,
        prefix: "walsieve-spill-",
      });
      try {
        return Deno.openSync(path, { read: true, write: true });
      } finally {
        Deno.removeSync(path);
      }
    });
  }

  onDisk<Result>(action: () => Result): Result {
    try {
      return action();
    } catch (error) {
      throw ioError(
        error,
        "spill a large transaction to",
        this.#options.spillDir ?? "the temporary folder",
      );
    }
  }
}

/** One transaction's entries: first those on disk, then those in memory. */
export class ChangeLog {
  /** The size of all its entries. A log can be cut back to any earlier size. */
  size = 0;
  /** What its blocks take and, if it has any, where the store lists it. The store keeps these. */
  memoryBytes = 0;
  place = 0;
  readonly #store: LogStore;
  readonly #blocks: Block[] = [];
  #file: Deno.FsFile | undefined;
  /** The lengths of the blocks in the file. */
  readonly #spilled: number[] = [];
  #spilledBytes = 0;

  constructor(store: LogStore) {
    this.#store = store;
  }

  /** Adds room for an entry, which is the last `size` bytes of the block's length. */
  append(size: number): Block {
    const blocks = this.#blocks;
    let block = blocks.length > 0 ? blocks[blocks.length - 1] : undefined;
    if (!block || block.length + size > block.bytes.length) {
      const usual = BLOCK_SIZES[Math.min(blocks.length, BLOCK_SIZES.length - 1)];
      blocks.push(block = this.#store.lend(this, Math.max(size, usual)));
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
      if ((block.length -= cut) === 0) this.#store.takeBack(this, this.#blocks.pop()!);
    }
    while (this.size > size) {
      const length = this.#spilled.pop()!;
      const cut = Math.min(length, this.size - size);
      this.#spilledBytes = this.size -= cut;
      if (cut < length) this.#spilled.push(length - cut);
    }
  }

  spill(): void {
    const store = this.#store;
    const file = this.#file ??= store.openFile();
    store.onDisk(() => file.seekSync(this.#spilledBytes, Deno.SeekMode.Start));
    for (const block of this.#blocks.splice(0)) {
      for (let at = 0; at < block.length;) {
        at += store.onDisk(() => file.writeSync(block.bytes.subarray(at, block.length)));
      }
      this.#spilled.push(block.length);
      this.#spilledBytes += block.length;
      store.spilledBytes += block.length;
      store.takeBack(this, block);
    }
  }

  /** A copy of the bytes from `start` up to `end`. */
  read(start: number, end: number): Uint8Array {
    const bytes = new Uint8Array(end - start);
    const store = this.#store;
    const spilledEnd = Math.min(end, this.#spilledBytes) - start;
    if (spilledEnd > 0) store.onDisk(() => this.#file!.seekSync(start, Deno.SeekMode.Start));
    for (let at = 0; at < spilledEnd;) {
      const count = store.onDisk(() => this.#file!.readSync(bytes.subarray(at, spilledEnd)));
      assert(count, "a spill file has shrunk");
      at += count;
    }
    let at = this.#spilledBytes;
    for (const { bytes: held, length } of this.#blocks) {
      const [from, to] = [Math.max(start, at), Math.min(end, at + length)];
      if (from < to) bytes.set(held.subarray(from - at, to - at), from - start);
      if ((at += length) >= end) break;
    }
    return bytes;
  }

  get blockCount(): number {
    return this.#spilled.length + this.#blocks.length;
  }

  /** Each block is valid until the next. */
  blocks(): Iterable<Block> {
    return this.#file ? this.#blocksFrom(this.#file) : this.#blocks;
  }

  *#blocksFrom(file: Deno.FsFile): Generator<Block> {
    const store = this.#store;
    store.onDisk(() => file.seekSync(0, Deno.SeekMode.Start));
    for (const length of this.#spilled) {
      const block = store.take(length);
      while (block.length < length) {
        const read = store.onDisk(() => file.readSync(block.bytes.subarray(block.length, length)));
        assert(read, "a spill file has shrunk");
        block.length += read;
      }
      yield block;
      store.recycle(block);
    }
    yield* this.#blocks;
  }

  close(): void {
    this.cutTo(0);
    this.#file?.close();
    this.#file = undefined;
  }
}
