import type { Wanted } from "./value_reader.ts";

/** Joins the chunks that a query gives into their values, and checks that they add up. */
export class Assembly {
  /** By value id: how many bytes have come, and in how many chunks. */
  readonly #values: Map<number, { readonly target: Uint8Array; bytes: number; chunks: number }>;
  readonly #errorOf: (problem: string) => Error;

  constructor(values: readonly Wanted[], errorOf: (problem: string) => Error) {
    this.#values = new Map(
      values.map(({ valueId, target }) => [valueId, { target, bytes: 0, chunks: 0 }]),
    );
    this.#errorOf = errorOf;
  }

  /** Each value's chunks must come in order. */
  add(valueId: number, sequence: number, data: Uint8Array): void {
    const value = this.#values.get(valueId);
    if (value?.chunks !== sequence) {
      throw this.#errorOf(`expected chunk ${value?.chunks} of value ${valueId}, found ${sequence}`);
    }
    if (value.bytes + data.length <= value.target.length) value.target.set(data, value.bytes);
    value.bytes += data.length;
    value.chunks++;
  }

  chunkCountOf(valueId: number): number {
    return this.#values.get(valueId)!.chunks;
  }

  requireWhole(): void {
    for (const [valueId, { target, bytes }] of this.#values) {
      if (bytes === target.length) continue;
      throw this.#errorOf(`expected ${target.length} bytes of value ${valueId}, found ${bytes}`);
    }
  }
}
