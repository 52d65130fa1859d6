// Memory for values that are being read. An array for each value would cause a full garbage collection
// every 64 MB, so values share slabs, which are counted by reference and reused.

const SLAB_BYTES = 1024 * 1024;
const MAX_SHARING_BYTES = SLAB_BYTES / 8;
const MAX_SPARES = 16;

/** Call `hold` to keep using its bytes, and `release` after. An unreleased slab is merely not reused. */
export class Slab {
  readonly bytes: Uint8Array = new Uint8Array(SLAB_BYTES);
  #holders = 0;

  constructor(private readonly spares: Slab[]) {}

  hold(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders === 0 && this.spares.length < MAX_SPARES) this.spares.push(this);
  }
}

export class Slabs {
  readonly #spares: Slab[] = [];
  #current: Slab | undefined;
  #usedBytes = 0;

  /** Allocates bytes, not zeroed. They last only until the next call, unless their slab is held. */
  carve(size: number): { bytes: Uint8Array; slab?: Slab } {
    if (size > MAX_SHARING_BYTES) return { bytes: new Uint8Array(size) };
    if (!this.#current || this.#usedBytes + size > SLAB_BYTES) {
      this.#current?.release();
      this.#current = this.#spares.pop() ?? new Slab(this.#spares);
      this.#current.hold();
      this.#usedBytes = 0;
    }
    const slab = this.#current;
    const start = this.#usedBytes;
    this.#usedBytes += size;
    return { bytes: slab.bytes.subarray(start, start + size), slab };
  }
}
