// Holds heap pages within a budget of memory. Beyond it, those that were not used lately go to disk.
//
// A page is known by a small number. What is kept for each lies in typed arrays, since there can be
// millions of pages between two checkpoints.

import type { Extent, SpillFile } from "../../fs/spill_file.ts";
import { TuplePage } from "../../heap/tuple_page.ts";
import { PAGE_BYTES } from "../../wal/page.ts";

/** An update needs two pages at once. */
const MIN_FRAMES = 4;
/** Frames share buffers, since each buffer costs the garbage collector time. */
const FRAMES_PER_SLAB = 128;
const NONE = -1;

/** The fields of a page in the directory: its frame, its place in the file, and its {@link PagePool.age}. */
const Field = { frame: 0, place: 1, era: 2, count: 3 } as const;

/** Memory for one page. */
class Frame extends TuplePage {
  id = NONE;
  /** Whether the file lacks this content. */
  isDirty = false;
  /** Whether it has been used since the clock hand last passed. */
  isRecent = false;
}

export class PagePool {
  /** How much has gone to disk. */
  spilledBytes = 0;
  /** A page remembers what this was when it was last written. */
  era = 0;
  readonly #file: SpillFile;
  readonly #maxFrames: number;
  readonly #frames: Frame[] = [];
  readonly #freeFrames: number[] = [];
  readonly #freeIds: number[] = [];
  #directory = new Int32Array(1024 * Field.count);
  #idCount = 0;
  #slab = new Uint8Array();
  #hand = 0;
  #latest: Frame | undefined;

  /** @param omittedBytes As for a {@link TuplePage}. */
  constructor(file: SpillFile, budgetBytes: number, readonly omittedBytes?: number) {
    this.#file = file;
    this.#maxFrames = Math.max(MIN_FRAMES, Math.floor(budgetBytes / PAGE_BYTES));
  }

  /** Adds an empty page, and returns its number. */
  add(): number {
    const id = this.#freeIds.pop() ?? this.#idCount++;
    if (id * Field.count === this.#directory.length) {
      const larger = new Int32Array(2 * this.#directory.length);
      larger.set(this.#directory);
      this.#directory = larger;
    }
    this.#set(id, Field.frame, NONE);
    this.#set(id, Field.place, NONE);
    this.replace(id);
    return id;
  }

  /** The page stays valid through the next call for another page, but no longer. */
  read(id: number): TuplePage {
    return this.#frameOf(id, true);
  }

  /** As {@link read}, for a page that is about to be changed. */
  write(id: number): TuplePage {
    return this.#dirty(this.#frameOf(id, true));
  }

  /** As {@link write}, but the page is emptied, and so need not be read from disk. */
  replace(id: number): TuplePage {
    const frame = this.#dirty(this.#frameOf(id, false));
    frame.clear();
    return frame;
  }

  /** How many eras have begun since the page was last written. */
  age(id: number): number {
    return this.era - this.#get(id, Field.era);
  }

  remove(id: number): void {
    const index = this.#get(id, Field.frame);
    if (index !== NONE) this.#freeFrames.push(index);
    this.#releasePlace(id);
    this.#freeIds.push(id);
  }

  #dirty(frame: Frame): Frame {
    frame.isDirty = true;
    this.#set(frame.id, Field.era, this.era);
    return frame;
  }

  #frameOf(id: number, needsContent: boolean): Frame {
    const index = this.#get(id, Field.frame);
    const frame = index === NONE ? this.#bringIn(id, needsContent) : this.#frames[index];
    frame.isRecent = true;
    return this.#latest = frame;
  }

  #bringIn(id: number, needsContent: boolean): Frame {
    const frames = this.#frames;
    const index = this.#freeFrames.pop() ??
      (frames.length < this.#maxFrames ? this.#addFrame() : this.#evict());
    const frame = frames[index];
    frame.id = id;
    frame.isDirty = false;
    this.#set(id, Field.frame, index);
    if (!needsContent) return frame;
    this.#file.read(this.#extentOf(id), 0, frame.bytes);
    frame.readHeader();
    return frame;
  }

  #addFrame(): number {
    const index = this.#frames.length;
    const at = index % FRAMES_PER_SLAB * PAGE_BYTES;
    if (at === 0) this.#slab = new Uint8Array(FRAMES_PER_SLAB * PAGE_BYTES);
    this.#frames.push(new Frame(this.#slab.subarray(at, at + PAGE_BYTES), this.omittedBytes));
    return index;
  }

  /** Frees a frame by the clock algorithm, and returns its index. */
  #evict(): number {
    for (;;) {
      this.#hand = (this.#hand + 1) % this.#frames.length;
      const frame = this.#frames[this.#hand];
      if (frame.isRecent || frame === this.#latest) {
        frame.isRecent = false;
        continue;
      }
      if (frame.isDirty) this.#spill(frame);
      this.#set(frame.id, Field.frame, NONE);
      return this.#hand;
    }
  }

  #spill(frame: Frame): void {
    const { id } = frame;
    const { position } = this.#file.write(frame.image());
    this.#releasePlace(id);
    this.#set(id, Field.place, position / PAGE_BYTES);
    this.spilledBytes += PAGE_BYTES;
  }

  #releasePlace(id: number): void {
    if (this.#get(id, Field.place) !== NONE) this.#file.release(this.#extentOf(id));
    this.#set(id, Field.place, NONE);
  }

  #extentOf(id: number): Extent {
    return { position: this.#get(id, Field.place) * PAGE_BYTES, size: PAGE_BYTES };
  }

  #get(id: number, field: number): number {
    return this.#directory[id * Field.count + field];
  }

  #set(id: number, field: number, value: number): void {
    this.#directory[id * Field.count + field] = value;
  }
}
