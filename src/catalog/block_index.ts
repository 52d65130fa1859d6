// Which blocks of a mirrored catalog may hold rows with each value of one key. OIDs that are close
// together mostly lie on the same block, so they are indexed as one group.

import { nextRow, type RowPage } from "./row_page.ts";

/** Key 0, which stands for none, has group 0. */
function groupOf(key: number): number {
  return key && (key >>> 4) + 1;
}

export class BlockIndex {
  /** By group. Most groups have one block, and an array for it would double the memory. */
  readonly #blocks = new Map<number, number | number[]>();

  /** @param field Where a row has the key. */
  constructor(readonly field: number) {}

  blocksOf(key: number): number[] {
    return this.#blocksOfGroup(groupOf(key));
  }

  add(block: number, rows: RowPage): void {
    for (const group of this.#groupsIn(rows)) {
      const blocks = this.#blocksOfGroup(group);
      if (!blocks.includes(block)) this.#set(group, blocks.concat(block));
    }
  }

  replace(block: number, old: RowPage, rows: RowPage): void {
    for (const group of this.#groupsIn(old)) {
      this.#set(group, this.#blocksOfGroup(group).filter((other) => other !== block));
    }
    this.add(block, rows);
  }

  #groupsIn(rows: RowPage): Set<number> {
    const groups = new Set<number>();
    for (let at = 0; at < rows.length; at = nextRow(rows, at)) {
      if (rows[at + this.field] !== 0) groups.add(groupOf(rows[at + this.field]));
    }
    return groups;
  }

  #blocksOfGroup(group: number): number[] {
    const blocks = this.#blocks.get(group) ?? [];
    return typeof blocks === "number" ? [blocks] : blocks;
  }

  #set(group: number, blocks: number[]): void {
    if (blocks.length === 0) this.#blocks.delete(group);
    else this.#blocks.set(group, blocks.length === 1 ? blocks[0] : blocks);
  }
}
