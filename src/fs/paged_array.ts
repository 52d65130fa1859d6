// An array of numbers that may be larger than memory. Its pages go to disk as others push them out.

import { SpillFile } from "./spill_file.ts";

/** A budget of memory, and the folder for what does not fit it. */
export interface Room {
  readonly memoryBytes: number;
  readonly spillDir?: string;
}

const PAGE_LENGTH = 256;
const PAGE_BYTES = PAGE_LENGTH * Float64Array.BYTES_PER_ELEMENT;

/** Every element starts as 0. */
export class PagedArray {
  readonly #file: SpillFile;
  /** Where each page lies in the file, if it has been there. */
  readonly #positions: (number | undefined)[] = [];
  /** Page `n` can only be in slot `n` modulo the number of slots. */
  readonly #slots: Float64Array;
  readonly #pageInSlot: Float64Array;
  readonly #isDirty: Uint8Array;

  constructor({ memoryBytes, spillDir }: Room) {
    const slotCount = Math.ceil(memoryBytes / PAGE_BYTES);
    this.#file = new SpillFile(spillDir, "an index of rows");
    this.#slots = new Float64Array(slotCount * PAGE_LENGTH);
    this.#pageInSlot = new Float64Array(slotCount).map((_, slot) => slot);
    this.#isDirty = new Uint8Array(slotCount);
  }

  get(index: number): number {
    return this.#slots[this.#slotOf(index) * PAGE_LENGTH + index % PAGE_LENGTH];
  }

  set(index: number, value: number): void {
    const slot = this.#slotOf(index);
    this.#slots[slot * PAGE_LENGTH + index % PAGE_LENGTH] = value;
    this.#isDirty[slot] = 1;
  }

  close(): void {
    for (const position of this.#positions.splice(0)) this.#release(position);
  }

  #slotOf(index: number): number {
    const page = Math.floor(index / PAGE_LENGTH);
    const slot = page % this.#pageInSlot.length;
    if (this.#pageInSlot[slot] !== page) this.#load(page, slot);
    return slot;
  }

  #load(page: number, slot: number): void {
    const bytes = new Uint8Array(this.#slots.buffer, slot * PAGE_BYTES, PAGE_BYTES);
    if (this.#isDirty[slot]) {
      const evicted = this.#pageInSlot[slot];
      const stale = this.#positions[evicted];
      this.#positions[evicted] = this.#file.write(bytes).position;
      this.#release(stale);
    }
    const position = this.#positions[page];
    if (position === undefined) bytes.fill(0);
    else this.#file.read({ position, size: PAGE_BYTES }, 0, bytes);
    this.#pageInSlot[slot] = page;
    this.#isDirty[slot] = 0;
  }

  #release(position: number | undefined): void {
    if (position !== undefined) this.#file.release({ position, size: PAGE_BYTES });
  }
}
