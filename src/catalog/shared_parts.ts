// Makes equal shapes of one database, and equal parts of them, one object. Thousands of partitions have
// the same columns, and a loop that makes temporary tables has the same shapes built again and again.
// Later stages cache by identity, so they then derive what they need from each only once.

import { isSameBytes } from "../base/bytes.ts";
import type { Column, DataType, TableName, TableShape } from "./shape.ts";
import type { Sharing } from "./shape_builder.ts";

/**
 * Names share buffers, since a buffer for each would take ten times its size. The buffers are small,
 * because sending a name to another thread copies its whole buffer.
 */
const SLAB_BYTES = 512;

export class SharedParts implements Sharing {
  /** By OID, the latest that was built. */
  readonly #tables = new Map<number, TableShape>();
  readonly #types = new Map<number, DataType>();
  readonly #schemas = new Map<number, Uint8Array>();
  readonly #ancestors = new Map<number, TableName[]>();
  /** By hash, the latest that was built. */
  readonly #keys = new Map<number, number[]>();
  readonly #columns = new Map<number, Column[]>();
  #slab = new Uint8Array();
  #slabUsed = 0;

  table(shape: TableShape): TableShape {
    return shared(shape, shape.oid, this.#tables);
  }

  type(type: DataType): DataType {
    return shared(type, type.oid, this.#types);
  }

  ancestors(names: TableName[]): TableName[] {
    return shared(names, names[0].oid, this.#ancestors);
  }

  key(positions: number[]): number[] {
    return shared(positions, positions.reduce(mix, 1), this.#keys);
  }

  schema(oid: number, name: Uint8Array): Uint8Array {
    return shared(name, oid, this.#schemas);
  }

  name(oid: number, name: Uint8Array): Uint8Array {
    const last = this.#tables.get(oid)?.name ?? this.#ancestors.get(oid)?.[0].name;
    if (last && isSameBytes(name, last)) return last;
    if (this.#slabUsed + name.length > this.#slab.length) {
      this.#slab = new Uint8Array(SLAB_BYTES);
      this.#slabUsed = 0;
    }
    const start = this.#slabUsed;
    this.#slab.set(name, start);
    this.#slabUsed += name.length;
    return this.#slab.subarray(start, this.#slabUsed);
  }

  columns(columns: Column[]): Column[] {
    let hash = 0;
    for (const { name, type } of columns) hash = mix(name.reduce(mix, hash), type?.oid ?? 0);
    return shared(columns, hash, this.#columns);
  }
}

function mix(hash: number, value: number): number {
  return Math.imul(hash, 31) + value | 0;
}

/** Returns the latest part with this key if it equals `built`. Otherwise stores and returns `built`. */
function shared<Part>(built: Part, key: number, latest: Map<number, Part>): Part {
  const last = latest.get(key);
  if (last && isSame(built, last, new Map())) return last;
  latest.set(key, built);
  return built;
}

/** Compares shapes, or parts of them. `compared` keeps a type that is used often from being walked often. */
function isSame(a: unknown, b: unknown, compared: Map<unknown, unknown>): boolean {
  if (a === b || typeof a !== "object" || typeof b !== "object" || !a || !b) return a === b;
  if (a instanceof Uint8Array && b instanceof Uint8Array) return isSameBytes(a, b);
  if (compared.get(a) === b) return true;
  compared.set(a, b);
  const [ours, theirs] = [a, b].map((part) =>
    part instanceof Map ? [...part] : Object.values(part)
  );
  return ours.length === theirs.length &&
    ours.every((part, index) => isSame(part, theirs[index], compared));
}
