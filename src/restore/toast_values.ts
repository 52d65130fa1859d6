// Reads the out-of-line values of a recovered table.
//
// The TOAST table's own index is not recovered. One scan of its heap notes the blocks of each value
// instead, in a hash table that spills.

import { PagedArray, type Room } from "../fs/paged_array.ts";
import { AttributeLocator, PLAIN } from "../heap/tuple.ts";
import { corruptValue, type ToastPointer } from "../heap/varlena.ts";
import type { HeapScan } from "./heap_scan.ts";
import type { RelationPages } from "./relation_pages.ts";

/** `TOAST_MAX_CHUNK_SIZE`: the size of every chunk of a value but its last. */
const CHUNK_BYTES = 1996;
/** The fields of a link, which says that a block has chunks of a value. */
const Link = { valueId: 0, block: 1, previous: 2, count: 3 } as const;

/** `chunk_id`, `chunk_seq` and `chunk_data`. */
const chunk = new AttributeLocator([4, 4, -1].map((length) => ({ length, alignment: 4 })));

export class ToastValues {
  readonly #scan: HeapScan;
  readonly #bucketCount: number;
  /** The last link of each bucket. Links are numbered from 1. */
  readonly #buckets: PagedArray;
  readonly #links: PagedArray;

  /** @param scan For its use alone. */
  constructor(pages: RelationPages, scan: HeapScan, { memoryBytes, spillDir }: Room) {
    const { blockCount } = pages;
    // Value ids mostly rise in the order of the rows, so neighbouring buckets are used together.
    this.#bucketCount = 4 * blockCount + 1;
    const room = { memoryBytes: Math.min(memoryBytes / 2, 128 * (blockCount + 1)), spillDir };
    this.#buckets = new PagedArray(room);
    this.#links = new PagedArray(room);
    this.#scan = scan;
    scan.open(pages);
    let linkCount = 0;
    for (let block = 0; block < blockCount; block++) {
      const linked: number[] = [];
      for (scan.seek(block); scan.next();) {
        const valueId = this.#readChunk();
        if (linked.includes(valueId)) continue;
        linked.push(valueId);
        this.#link(++linkCount, valueId, block);
      }
    }
  }

  /** Joins a value's chunks. `into` has room for `storedBytes` from `at` on. */
  read({ valueId, storedBytes }: ToastPointer, into: Uint8Array, at: number): void {
    const scan = this.#scan;
    const { starts, ends } = chunk;
    let foundBytes = 0;
    for (const block of this.#blocksOf(valueId)) {
      for (scan.seek(block); scan.next();) {
        if (this.#readChunk() !== valueId) continue;
        const sequence = scan.view.getUint32(starts[1], true);
        const offset = sequence * CHUNK_BYTES;
        const [expected, size] = [Math.min(CHUNK_BYTES, storedBytes - offset), ends[2] - starts[2]];
        if (size !== expected) {
          throw corruptValue(`${expected} bytes in chunk ${sequence} of value ${valueId}`, size);
        }
        into.set(scan.bytes.subarray(starts[2], ends[2]), at + offset);
        foundBytes += size;
      }
    }
    if (foundBytes === storedBytes) return;
    throw corruptValue(`${storedBytes} bytes in the chunks of value ${valueId}`, foundBytes);
  }

  close(): void {
    this.#buckets.close();
    this.#links.close();
  }

  /** Locates the attributes of the scan's tuple, and returns its value's id. */
  #readChunk(): number {
    const { bytes, view, start, end } = this.#scan;
    chunk.locate(bytes, start, end);
    const { states } = chunk;
    if (states[0] !== PLAIN || states[1] !== PLAIN || states[2] !== PLAIN) {
      throw corruptValue("a chunk with three plain values", "another kind of row");
    }
    return view.getUint32(chunk.starts[0], true);
  }

  #link(link: number, valueId: number, block: number): void {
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
