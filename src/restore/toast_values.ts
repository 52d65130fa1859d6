// Reads the out-of-line values of a recovered table.
//
// The TOAST table's own index is not recovered. One scan of its heap notes the blocks of each value
// instead, in a hash table that spills.

import { PagedArray, type Room } from "../fs/paged_array.ts";
import { AttributeLocator, PLAIN, type TupleSpan } from "../heap/tuple.ts";
import { corruptValue, type ToastPointer } from "../heap/varlena.ts";
import { HeapScan } from "./heap_scan.ts";
import type { RelationPages } from "./relation_pages.ts";
import type { Visibility } from "./visibility.ts";

/** `TOAST_MAX_CHUNK_SIZE`: the size of every chunk of a value but its last. */
const CHUNK_BYTES = 1996;
const BLOCKS_PER_STEP = 256;
/** The fields of a link, which says that a block has chunks of a value. */
const Link = { valueId: 0, block: 1, previous: 2, count: 3 } as const;

/** `chunk_id`, `chunk_seq` and `chunk_data`. */
const chunk = new AttributeLocator([4, 4, -1].map((length) => ({ length, alignment: 4 })));

export interface Chunk {
  readonly valueId: number;
  readonly sequence: number;
  readonly data: Uint8Array;
}

/** Takes a tuple of a TOAST table apart. The data shares its memory. */
export function chunkIn(tuple: TupleSpan): Chunk {
  const valueId = readChunk(tuple);
  const { starts, ends } = chunk;
  const sequence = tuple.view.getUint32(starts[1], true);
  return { valueId, sequence, data: tuple.bytes.subarray(starts[2], ends[2]) };
}

/** Locates a chunk's attributes, and returns its value's id. */
function readChunk({ bytes, view, start, end }: TupleSpan): number {
  chunk.locate(bytes, start, end);
  const { states } = chunk;
  if (states[0] !== PLAIN || states[1] !== PLAIN || states[2] !== PLAIN) {
    throw corruptValue("a chunk with three plain values", "another kind of row");
  }
  return view.getUint32(chunk.starts[0], true);
}

export class ToastValues {
  readonly #scan: HeapScan;
  readonly #bucketCount: number;
  /** The last link of each bucket. Links are numbered from 1. */
  readonly #buckets: PagedArray;
  readonly #links: PagedArray;
  #linkCount = 0;
  readonly #blockCount: number;
  #indexedBlocks = 0;

  constructor(pages: RelationPages, visibility: Visibility, { memoryBytes, spillDir }: Room) {
    const blockCount = this.#blockCount = pages.blockCount;
    // Value ids mostly rise in the order of the rows, so neighbouring buckets are used together.
    this.#bucketCount = 4 * blockCount + 1;
    const room = { memoryBytes: Math.min(memoryBytes / 2, 128 * (blockCount + 1)), spillDir };
    this.#buckets = new PagedArray(room);
    this.#links = new PagedArray(room);
    this.#scan = new HeapScan();
    this.#scan.open(pages, visibility);
  }

  /** Takes the scan a step further. Values can be read once it returns false. */
  indexMore(): boolean {
    const scan = this.#scan;
    const end = Math.min(this.#blockCount, this.#indexedBlocks + BLOCKS_PER_STEP);
    for (; this.#indexedBlocks < end; this.#indexedBlocks++) {
      const valueIds = new Set<number>();
      for (scan.seek(this.#indexedBlocks); scan.next();) valueIds.add(readChunk(scan));
      for (const valueId of valueIds) this.#link(valueId, this.#indexedBlocks);
    }
    return end < this.#blockCount;
  }

  /** Joins a value's chunks. `into` has room for `storedBytes` from `at` on. */
  read({ valueId, storedBytes }: ToastPointer, into: Uint8Array, at: number): void {
    const scan = this.#scan;
    let foundBytes = 0;
    for (const block of this.#blocksOf(valueId)) {
      for (scan.seek(block); scan.next();) {
        if (readChunk(scan) !== valueId) continue;
        const { sequence, data } = chunkIn(scan);
        const offset = sequence * CHUNK_BYTES;
        const expected = Math.min(CHUNK_BYTES, storedBytes - offset);
        if (data.length !== expected) {
          const place = `chunk ${sequence} of value ${valueId}`;
          throw corruptValue(`${expected} bytes in ${place}`, data.length);
        }
        into.set(data, at + offset);
        foundBytes += expected;
      }
    }
    if (foundBytes === storedBytes) return;
    throw corruptValue(`${storedBytes} bytes in the chunks of value ${valueId}`, foundBytes);
  }

  close(): void {
    this.#buckets.close();
    this.#links.close();
  }

  #link(valueId: number, block: number): void {
    const link = ++this.#linkCount;
    const bucket = valueId % this.#bucketCount;
    this.#links.set(link * Link.count + Link.valueId, valueId);
    this.#links.set(link * Link.count + Link.block, block);
    this.#links.set(link * Link.count + Link.previous, this.#buckets.get(bucket));
    this.#buckets.set(bucket, link);
  }

  /** In rising order. */
  #blocksOf(valueId: number): number[] {
    const links = this.#links;
    const blocks = [];
    for (let link = this.#buckets.get(valueId % this.#bucketCount); link !== 0;) {
      const at = link * Link.count;
      if (links.get(at + Link.valueId) === valueId) blocks.push(links.get(at + Link.block));
      link = links.get(at + Link.previous);
    }
    return blocks.reverse();
  }
}
