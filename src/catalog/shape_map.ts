import type { TableShape } from "./shape.ts";

/** A power of two. */
const SLOTS = 64;

/**
 * A weak map by shape, for lookups at every row or commit. A few recent entries are also kept by their
 * table's OID, which finds them several times faster than hashing does.
 */
export class ShapeMap<Value> {
  #all = new WeakMap<TableShape, Value>();
  readonly #shapes: (TableShape | undefined)[] = new Array(SLOTS).fill(undefined);
  readonly #values: (Value | undefined)[] = new Array(SLOTS).fill(undefined);

  get(shape: TableShape): Value | undefined {
    const slot = shape.oid & SLOTS - 1;
    if (this.#shapes[slot] === shape) return this.#values[slot];
    this.#shapes[slot] = shape;
    return this.#values[slot] = this.#all.get(shape);
  }

  /** Returns the value. */
  set(shape: TableShape, value: Value): Value {
    const slot = shape.oid & SLOTS - 1;
    this.#all.set(shape, value);
    this.#shapes[slot] = shape;
    return this.#values[slot] = value;
  }

  clear(): void {
    this.#all = new WeakMap();
    this.#shapes.fill(undefined);
    this.#values.fill(undefined);
  }
}
