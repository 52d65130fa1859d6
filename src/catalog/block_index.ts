// Which blocks of a mirrored catalog hold rows with each value of one key. A large catalog has a
// dozen keys for each table, and a Map would take three times the memory of this hash table.

import { nextRow, type RowPage } from "./row_page.ts";

const MAX_LOAD = 0.75;

export class BlockIndex {
  /** Pairs of a key and a block, found by linear probing. A key of 0 marks a free place. */
  #pairs = new Uint32Array(16);
  #count = 0;

  /** @param field Where a row has the key. */
  constructor(readonly field: number) {}

  blocksOf(key: number): number[] {
    const pairs = this.#pairs;
    const blocks = [];
    for (let at = this.#homeOf(key); pairs[at] !== 0; at = this.#after(at)) {
      if (pairs[at] === key) blocks.push(pairs[at + 1]);
    }
    return blocks;
  }

  add(block: number, rows: RowPage): void {
    for (let at = 0, last = 0; at < rows.length; at = nextRow(rows, at)) {
      const key = rows[at + this.field];
      if (key !== 0 && key !== last) this.#insert(last = key, block);
    }
  }

  replace(block: number, old: RowPage, rows: RowPage): void {
    for (let at = 0; at < old.length; at = nextRow(old, at)) {
      this.#remove(old[at + this.field], block);
    }
    this.add(block, rows);
  }

  #homeOf(key: number): number {
    return Math.imul(key, 0x9e3779b1) >>> Math.clz32(this.#pairs.length - 1) & ~1;
  }

  #after(at: number): number {
    return at + 2 & this.#pairs.length - 1;
  }

  /** Where a pair is, or else where it would go. */
  #placeOf(key: number, block: number): number {
    const pairs = this.#pairs;
    let at = this.#homeOf(key);
    while (pairs[at] !== 0 && (pairs[at] !== key || pairs[at + 1] !== block)) at = this.#after(at);
    return at;
  }

  #insert(key: number, block: number): void {
    const pairs = this.#pairs;
    const at = this.#placeOf(key, block);
    if (pairs[at] !== 0) return;
    pairs[at] = key;
    pairs[at + 1] = block;
    if (2 * ++this.#count <= MAX_LOAD * pairs.length) return;
    this.#pairs = new Uint32Array(2 * pairs.length);
    this.#count = 0;
    for (let old = 0; old < pairs.length; old += 2) {
      if (pairs[old] !== 0) this.#insert(pairs[old], pairs[old + 1]);
    }
  }

  /** Later pairs move up into the gap, unless that would put them before their home. */
  #remove(key: number, block: number): void {
    const pairs = this.#pairs;
    const mask = pairs.length - 1;
    let gap = this.#placeOf(key, block);
    if (pairs[gap] === 0) return;
    this.#count--;
    for (let at = this.#after(gap); pairs[at] !== 0; at = this.#after(at)) {
      if ((at - this.#homeOf(pairs[at]) & mask) < (at - gap & mask)) continue;
      pairs[gap] = pairs[at];
      pairs[gap + 1] = pairs[at + 1];
      gap = at;
    }
    pairs[gap] = 0;
  }
}
