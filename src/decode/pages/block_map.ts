// Numbers by block. Neighbouring blocks share an entry, since a `Map` takes several times the memory.

const RUN_BLOCKS = 32;
const NONE = -1;

export class BlockMap {
  readonly #runs = new Map<number, number[]>();

  get(block: number): number | undefined {
    const value = this.#runs.get(Math.floor(block / RUN_BLOCKS))?.[block % RUN_BLOCKS];
    return value === NONE ? undefined : value;
  }

  /** @param value It must not be negative. */
  set(block: number, value: number): void {
    const key = Math.floor(block / RUN_BLOCKS);
    let run = this.#runs.get(key);
    if (!run) this.#runs.set(key, run = new Array<number>(RUN_BLOCKS).fill(NONE));
    run[block % RUN_BLOCKS] = value;
  }

  /** Deletes the blocks for which `test` is true. */
  deleteIf(test: (value: number, block: number) => boolean): void {
    for (const [key, run] of this.#runs) {
      for (const [index, value] of run.entries()) {
        if (value !== NONE && test(value, key * RUN_BLOCKS + index)) run[index] = NONE;
      }
      if (run.every((value) => value === NONE)) this.#runs.delete(key);
    }
  }
}
