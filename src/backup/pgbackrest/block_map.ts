// Reads the map of a file in a block incremental set.
//
// Each set stores the blocks of the file that changed, compressed a few at a time in super blocks,
// and then a map of the whole file. The map is a list of stretches, each of which takes its blocks from
// one set. Its numbers are varints, with flags in their low bits. Whatever follows from the last
// stretch of the same set is left out.

import { damaged } from "../faults.ts";

/** The low three bits of the number that begins a stretch. Above them is the set's number. */
const Stretch = {
  isLast: 1,
  /** In a set's first stretch. */
  hasBundle: 2,
  hasOffset: 4,
  /** In a later one: it goes on in the super block where the last one ended, and may end there. */
  continues: 2,
  endsInContinued: 4,
} as const;

/** The low three bits of the number that begins a super block. Above them is its stored size. */
const Super = { isLast: 1, hasPlainSize: 2, hasBlockCount: 4 } as const;

export interface SuperBlock {
  /** The set that has it, by its place in the manifest's list. */
  readonly reference: number;
  /** 0 if the file is not in a bundle there. */
  readonly bundle: number;
  readonly offset: number;
  readonly storedBytes: number;
  readonly plainBytes: number;
}

/** Blocks that follow each other both in the file and in a super block. */
export interface BlockRun {
  readonly superBlock: SuperBlock;
  readonly firstBlock: number;
  readonly blockCount: number;
}

/** How far the map has got in one set. */
interface Cursor {
  superBlock: SuperBlock;
  nextBlock: number;
}

export interface BlockSizes {
  readonly blockBytes: number;
  readonly checksumBytes: number;
}

/** The runs make up the file, in order. Those of one super block share its object. */
export function parseBlockMap(map: Uint8Array, sizes: BlockSizes, location: string): BlockRun[] {
  return new MapReader(map, sizes, location).read();
}

class MapReader {
  readonly #runs: BlockRun[] = [];
  readonly #cursors = new Map<number, Cursor>();
  #at = 0;

  constructor(
    private readonly map: Uint8Array,
    private readonly sizes: BlockSizes,
    private readonly location: string,
  ) {}

  read(): BlockRun[] {
    if (this.#number() % 2 !== 0) throw this.#damaged("of version 0, found a later one");
    for (let isLast = false; !isLast;) {
      const [reference, flags] = this.#flagged(3);
      this.#readStretch(reference, flags);
      isLast = (flags & Stretch.isLast) !== 0;
    }
    return this.#runs;
  }

  #readStretch(reference: number, flags: number): void {
    let cursor = this.#cursors.get(reference);
    let gapBytes = 0;
    if (cursor && flags & Stretch.continues) {
      this.#readBlocks(cursor, true);
      if (flags & Stretch.endsInContinued) return;
    } else {
      if (!cursor) {
        const bundle = flags & Stretch.hasBundle ? this.#number() : 0;
        const plainBytes = this.sizes.blockBytes;
        const start = { reference, bundle, offset: 0, storedBytes: 0, plainBytes };
        this.#cursors.set(reference, cursor = { superBlock: start, nextBlock: 0 });
      }
      if (flags & Stretch.hasOffset) gapBytes = this.#number();
    }
    while (!this.#readSuperBlock(cursor, gapBytes)) gapBytes = 0;
  }

  /** Moves on to the set's next super block. Returns whether that ends the stretch. */
  #readSuperBlock(cursor: Cursor, gapBytes: number): boolean {
    const [size, flags] = this.#flagged(3);
    // All sizes but the first are differences from the one before, with the sign in the low bit.
    const lastBytes = this.#runs.at(-1)?.superBlock.storedBytes;
    const difference = size % 2 === 0 ? size / 2 : -(size + 1) / 2;
    const storedBytes = lastBytes === undefined ? size : lastBytes + difference;
    if (storedBytes <= 0) throw this.#damaged(`with sizes in it, found ${storedBytes}`);
    const previous = cursor.superBlock;
    let { plainBytes } = previous;
    if (flags & Super.hasPlainSize) {
      const [blocks, hasRest] = this.#flagged(1);
      plainBytes = blocks * this.sizes.blockBytes + (hasRest ? this.#number() : 0);
    }
    const offset = previous.offset + previous.storedBytes + gapBytes;
    cursor.superBlock = { ...previous, offset, storedBytes, plainBytes };
    cursor.nextBlock = 0;
    this.#readBlocks(cursor, (flags & Super.hasBlockCount) !== 0);
    return (flags & Super.isLast) !== 0;
  }

  /** @param hasCount Without it, the run is the whole super block. */
  #readBlocks(cursor: Cursor, hasCount: boolean): void {
    const { superBlock } = cursor;
    let blockCount = Math.ceil(superBlock.plainBytes / this.sizes.blockBytes);
    if (hasCount) {
      const [count, hasGap] = this.#flagged(1);
      blockCount = count + 1;
      if (hasGap) cursor.nextBlock += this.#number();
    }
    this.#runs.push({ superBlock, firstBlock: cursor.nextBlock, blockCount });
    cursor.nextBlock += blockCount;
    // The SHA-1 of the whole file is checked instead of these.
    this.#at += blockCount * this.sizes.checksumBytes;
  }

  #flagged(bits: number): [value: number, flags: number] {
    const number = this.#number();
    return [Math.floor(number / 2 ** bits), number % 2 ** bits];
  }

  /** Seven bits to a byte, the lowest first. */
  #number(): number {
    let value = 0;
    for (let shift = 0; shift < 56 && this.#at < this.map.length; shift += 7) {
      const byte = this.map[this.#at++];
      value += (byte & 0x7f) * 2 ** shift;
      if (byte < 0x80) return value;
    }
    throw this.#damaged("with one more number in it, found none");
  }

  #damaged(expected: string): Error {
    return damaged(`a block map ${expected}`, this.location);
  }
}
