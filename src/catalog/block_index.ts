// Which blocks of a mirrored catalog may hold rows with each value of one key. OIDs that are close
// together mostly lie on the same block, so they are indexed as one group. A Map would take three times
// the memory of this hash table.

import { nextRow, type RowPage } from "./row_page.ts";

const MAX_LOAD = 0.75;

/** Key 0, which stands for none, has group 0. */
function groupOf(key: number): number {
  return key && (key >>> 4) + 1;
}

export class BlockIndex {
  /** Pairs of a group and a block, found by linear probing. A group of 0 marks a free place. */
  #pairs = new Uint32Array(16);
  #count = 0;

  /** @param field Where a row has the key. */
  constructor(readonly field: number) {}

  blocksOf(key: number): number[] {
    const pairs = this.#pairs;
    const group = groupOf(key);
    const blocks = [];
    for (let at = this.#bucketOf(group); pairs[at] !== 0; at = this.#after(at)) {
      if (pairs[at] === group) blocks.push(pairs[at + 1]);
    }
    return blocks;
  }

  add(block: number, rows: RowPage): void {
    for (let at = 0, last = 0; at < rows.length; at = nextRow(rows, at)) {
      const group = groupOf(rows[at + this.field]);
      if (group === 0 || group === last) continue;
      this.#insert(group, block);
      last = group;
    }
  }

  replace(block: number, old: RowPage, rows: RowPage): void {
    for (let at = 0; at < old.length; at = nextRow(old, at)) {
      this.#remove(groupOf(old[at + this.field]), block);
    }
    this.add(block, rows);
  }

  #bucketOf(group: number): number {
    return Math.imul(group, 0x9e3779b1) >>> Math.clz32(this.#pairs.length - 1) & ~1;
  }

  #after(at: number): number {
    return at + 2 & this.#pairs.length - 1;
  }

  /** Where a pair is, or else where it would go. */
  #placeOf(group: number, block: number): number {
    const pairs = this.#pairs;
    let at = this.#bucketOf(group);
    while (pairs[at] !== 0 && (pairs[at] !== group || pairs[at + 1] !== block)) {
      at = this.#after(at);
    }
    return at;
  }

  #insert(group: number, block: number): void {
    const pairs = this.#pairs;
    const at = this.#placeOf(group, block);
    if (pairs[at] !== 0) return;
    pairs[at] = group;
    pairs[at + 1] = block;
    if (2 * ++this.#count <= MAX_LOAD * pairs.length) return;
    this.#pairs = new Uint32Array(2 * pairs.length);
    this.#count = 0;
    for (let old = 0; old < pairs.length; old += 2) {
      if (pairs[old] !== 0) this.#insert(pairs[old], pairs[old + 1]);
    }
  }

  /** Later pairs move up into the gap, unless that would put them before their bucket. */
  #remove(group: number, block: number): void {
    const pairs = this.#pairs;
    const mask = pairs.length - 1;
    let gap = this.#placeOf(group, block);
    if (pairs[gap] === 0) return;
    this.#count--;
    for (let at = this.#after(gap); pairs[at] !== 0; at = this.#after(at)) {
      if ((at - this.#bucketOf(pairs[at]) & mask) < (at - gap & mask)) continue;
      pairs[gap] = pairs[at];
      pairs[gap + 1] = pairs[at + 1];
      gap = at;
    }
    pairs[gap] = 0;
  }
}
