/** More than most servers have writers at once. */
const BUCKETS = 1024;

/**
 * A map by transaction id. A `Map` whose entries come and go makes a new table every few of them, and
 * V8 chains the old tables to the new, so that none dies young.
 */
export class XidMap<Value> {
  readonly #xids = new Uint32Array(BUCKETS);
  readonly #values: (Value | undefined)[] = new Array(BUCKETS).fill(undefined);
  /** Those whose bucket was taken. */
  readonly #others = new Map<number, Value>();

  get(xid: number): Value | undefined {
    const bucket = xid & BUCKETS - 1;
    const value = this.#xids[bucket] === xid ? this.#values[bucket] : undefined;
    return value ?? (this.#others.size > 0 ? this.#others.get(xid) : undefined);
  }

  has(xid: number): boolean {
    return this.get(xid) !== undefined;
  }

  /** The xid must not be in it. */
  add(xid: number, value: Value): void {
    const bucket = xid & BUCKETS - 1;
    if (this.#values[bucket] !== undefined) return void this.#others.set(xid, value);
    this.#xids[bucket] = xid;
    this.#values[bucket] = value;
  }

  delete(xid: number): void {
    const bucket = xid & BUCKETS - 1;
    if (this.#xids[bucket] === xid) this.#values[bucket] = undefined;
    if (this.#others.size > 0) this.#others.delete(xid);
  }

  keys(): number[] {
    const inBuckets = this.#xids.filter((_, bucket) => this.#values[bucket] !== undefined);
    return [...inBuckets, ...this.#others.keys()];
  }
}
