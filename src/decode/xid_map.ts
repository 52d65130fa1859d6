/** More than most servers have writers at once. */
const SLOTS = 1024;

/**
 * A map by transaction id. A `Map` whose entries come and go makes a new table every few of them, and
 * V8 chains the old tables to the new, so that none dies young.
 */
export class XidMap<Value> {
  readonly #xids = new Uint32Array(SLOTS);
  readonly #values: (Value | undefined)[] = new Array(SLOTS).fill(undefined);
  /** Those whose slot was taken. */
  readonly #others = new Map<number, Value>();

  get(xid: number): Value | undefined {
    const slot = xid & SLOTS - 1;
    const value = this.#xids[slot] === xid ? this.#values[slot] : undefined;
    return value ?? (this.#others.size > 0 ? this.#others.get(xid) : undefined);
  }

  has(xid: number): boolean {
    return this.get(xid) !== undefined;
  }

  /** The xid must not be in it. */
  add(xid: number, value: Value): void {
    const slot = xid & SLOTS - 1;
    if (this.#values[slot] !== undefined) return void this.#others.set(xid, value);
    this.#xids[slot] = xid;
    this.#values[slot] = value;
  }

  delete(xid: number): void {
    const slot = xid & SLOTS - 1;
    if (this.#xids[slot] === xid) this.#values[slot] = undefined;
    if (this.#others.size > 0) this.#others.delete(xid);
  }

  keys(): number[] {
    const inSlots = this.#xids.filter((_, slot) => this.#values[slot] !== undefined);
    return [...inSlots, ...this.#others.keys()];
  }
}
