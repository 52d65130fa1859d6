// Hands out the blocks of one file in ranges, and keeps track of those that have been copied.

/** The first block, and the one after the last. */
export type BlockRange = readonly [from: number, to: number];

export class BlockRanges {
  /** In rising order. No two touch. */
  done: readonly BlockRange[];
  /** What is neither done nor handed out. Undefined until the file's size is known. */
  #left: BlockRange[] | undefined;
  #takenCount = 0;

  constructor(done: readonly BlockRange[] = []) {
    this.done = done;
  }

  get isMeasured(): boolean {
    return this.#left !== undefined;
  }

  /** How many blocks could be handed out now. */
  get leftCount(): number {
    return (this.#left ?? []).reduce((sum, [from, to]) => sum + to - from, 0);
  }

  get isComplete(): boolean {
    return this.#left?.length === 0 && this.#takenCount === 0;
  }

  /** Only the first call counts. Rows in blocks that are added later come by the stream. */
  measure(blockCount: number): void {
    if (this.#left) return;
    const starts = [0, ...this.done.map(([, to]) => to)];
    const ends = [...this.done.map(([from]) => Math.min(from, blockCount)), blockCount];
    this.#left = starts.map((from, index): BlockRange => [from, ends[index]])
      .filter(([from, to]) => from < to);
  }

  /** The caller must {@link finish} the range or {@link giveBack} it. */
  take(maxBlocks: number): BlockRange | undefined {
    const first = this.#left?.shift();
    if (!first) return undefined;
    const [from, end] = first;
    const to = Math.min(end, from + maxBlocks);
    if (to < end) this.#left!.unshift([to, end]);
    this.#takenCount++;
    return [from, to];
  }

  giveBack(range: BlockRange): void {
    this.#takenCount--;
    this.#left!.unshift(range);
  }

  finish(range: BlockRange): void {
    this.#takenCount--;
    const merged: BlockRange[] = [];
    for (const [from, to] of [...this.done, range].sort(([a], [b]) => a - b)) {
      const start = merged.at(-1)?.[1] === from ? merged.pop()![0] : from;
      merged.push([start, to]);
    }
    this.done = merged;
  }
}

/** An SQL condition for the rows in a range. */
export function inRange([from, to]: BlockRange): string {
  return `ctid >= '(${from},0)' AND ctid < '(${to},0)'`;
}
