// Collects out-of-line values for their row. PostgreSQL logs a value's chunks just before the row that
// points to it, in the same transaction. It deletes them just before an update, or just after a delete.

import type { TableShape } from "../catalog/shape.ts";
import { viewOf } from "../base/bytes.ts";
import { AttributeLocator, EXTERNAL, PLAIN, type TupleSpan } from "../heap/tuple.ts";
import { corruptValue, readToastPointer, type ToastPointer } from "../heap/varlena.ts";
import { ChangeLog, LogRange, type LogStore } from "./change_log.ts";
import type { ToastValue } from "./entry.ts";
import { remember } from "../base/remember.ts";
import type { Part } from "../base/large.ts";

/** `chunk_id`, `chunk_seq` and `chunk_data`. */
const chunkLocator = new AttributeLocator([4, 4, -1].map((length) => ({ length, alignment: 4 })));
const locators = new WeakMap<TableShape, AttributeLocator>();

/** The chunks of a value after these, which hold about 1 MB, go to a log that can spill. */
const CHUNKS_IN_MEMORY = 512;

/** A row of a TOAST table. */
export interface Chunk {
  readonly valueId: number;
  readonly sequence: number;
  readonly bytes: Uint8Array;
}

/** Takes a tuple from its `t_infomask2` on. The result shares its bytes. */
export function readChunk(tuple: Uint8Array): Chunk {
  chunkLocator.locate(tuple, 0, tuple.length);
  const { starts, ends, states } = chunkLocator;
  if (states.some((state) => state !== PLAIN)) {
    throw corruptValue("a TOAST chunk", "another kind of row");
  }
  const view = viewOf(tuple);
  return {
    valueId: view.getUint32(starts[0], true),
    sequence: view.getInt32(starts[1], true),
    bytes: tuple.subarray(starts[2], ends[2]),
  };
}

export function locatorOf(shape: TableShape): AttributeLocator {
  return remember(locators, shape, () => new AttributeLocator(shape.columns));
}

/** The logs that hold the later chunks of one transaction's long values. */
export class ChunkOverflow {
  readonly #logs = new Set<ChangeLog>();

  constructor(private readonly store: LogStore) {}

  get isEmpty(): boolean {
    return this.#logs.size === 0;
  }

  open(): ChangeLog {
    const log = new ChangeLog(this.store);
    this.#logs.add(log);
    return log;
  }

  drop(log: ChangeLog): void {
    log.close();
    this.#logs.delete(log);
  }

  close(): void {
    for (const log of this.#logs) this.drop(log);
  }
}

interface ChunkedValue {
  readonly first: Uint8Array[];
  rest: ChangeLog | undefined;
  chunkCount: number;
}

/** The chunks that one transaction has written, or those that it has deleted, since its last row. */
export class ToastChunks {
  readonly #values = new Map<number, ChunkedValue>();

  /**
   * @param overflow The caller closes it once the row is stored.
   * @param rewrite The OID of the transient heap that they are written for, if they are.
   */
  constructor(private readonly overflow: ChunkOverflow, readonly rewrite?: number) {}

  add({ valueId, sequence, bytes }: Chunk): void {
    if (sequence === 0) this.#values.set(valueId, { first: [], rest: undefined, chunkCount: 0 });
    const value = this.#values.get(valueId);
    if (value?.chunkCount !== sequence) {
      throw corruptValue(
        `chunk ${value?.chunkCount ?? 0} of value ${valueId}`,
        `chunk ${sequence}`,
      );
    }
    if (value.chunkCount++ < CHUNKS_IN_MEMORY) return void value.first.push(bytes.slice());
    value.rest ??= this.overflow.open();
    const block = value.rest.append(bytes.length);
    block.bytes.set(bytes, block.length - bytes.length);
  }

  /** Forgets the oldest value if there are more than this many. */
  keepLast(count: number): void {
    if (this.#values.size <= count) return;
    const [[valueId, { rest }]] = this.#values;
    this.#values.delete(valueId);
    if (rest) this.overflow.drop(rest);
  }

  /** The chunks of a value, if it is here. */
  partsOf({ valueId, storedBytes }: ToastPointer): readonly Part[] | undefined {
    const value = this.#values.get(valueId);
    if (!value) return undefined;
    const { first, rest } = value;
    const parts: Part[] = rest ? [...first, new LogRange(rest, 0, rest.size)] : first;
    const byteLength = parts.reduce((sum, part) => sum + part.length, 0);
    if (byteLength === storedBytes) return parts;
    throw corruptValue(`${storedBytes} bytes in the chunks of value ${valueId}`, byteLength);
  }

  /** The values that a tuple points to and that are here. Any others were written earlier. */
  valuesOf(shape: TableShape, { bytes, start, end }: TupleSpan): ToastValue[] {
    const locator = locatorOf(shape);
    locator.locate(bytes, start, end);
    const values: ToastValue[] = [];
    for (const [column, state] of locator.states.entries()) {
      if (state !== EXTERNAL || shape.columns[column].isExcluded) continue;
      const pointer = readToastPointer(bytes, locator.starts[column]);
      const parts = this.partsOf(pointer);
      if (!parts) continue;
      values.push({
        column,
        isCompressed: pointer.compressed,
        parts,
        byteLength: pointer.storedBytes,
      });
    }
    return values;
  }
}
