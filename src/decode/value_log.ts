// The out-of-line values that an open transaction has written. Their bytes spill like its changes.
// What stays in memory is a directory, of 40 bytes a value.

import type { TableShape } from "../catalog/shape.ts";
import type { Lsn } from "../wal/lsn.ts";
import { corruptValue } from "../heap/varlena.ts";
import { ChangeLog, LogRange, type LogStore } from "./change_log.ts";
import type { Chunk } from "./toast_chunks.ts";

/**
 * The fields of a value in the directory. `position` is its LSN, relative to the first value's.
 *
 * A rewrite writes its values to a transient TOAST table. VACUUM FULL and CLUSTER point to them by the
 * OID of the table that it replaces, and ALTER TABLE by its own, so a value has both OIDs.
 */
const Field = { relation: 0, replaced: 1, valueId: 2, position: 3, start: 4, count: 5 } as const;

/** A value is copied in steps, so that a large one can spill meanwhile. */
const COPY_BYTES = 32 * 1024;

export class ValueLog {
  count = 0;
  /** Whether some come from a rewrite, which can store a value anew under its old id. */
  hasRewrite = false;
  readonly #log: ChangeLog;
  #directory = new Float64Array(4 * Field.count);
  #firstLsn: Lsn | undefined;
  #nextSequence = 0;
  /** A hash table by value id, with chains that run from new to old. It is made at the first search. */
  #index: { heads: Int32Array; next: Int32Array } | undefined;

  constructor(store: LogStore) {
    this.#log = new ChangeLog(store);
  }

  get byteLength(): number {
    return this.#log.size;
  }

  /** Appends a chunk. A backend writes all the chunks of a value consecutively. */
  add({ valueId, sequence, bytes }: Chunk, table: TableShape, lsn: Lsn): void {
    // A run can start in the middle of a value, if its table is not chosen.
    if (sequence > 0 && this.count === 0) return;
    if (sequence === 0) this.#begin(table.oid, table.rewriteOf?.oid ?? 0, valueId, lsn);
    else if (sequence !== this.#nextSequence || this.idAt(this.count - 1) !== valueId) {
      throw corruptValue(`the chunks of value ${valueId} in order`, `chunk ${sequence}`);
    }
    this.#nextSequence = sequence + 1;
    this.#append(bytes);
  }

  /** Appends a whole value of another log. */
  copy(from: ValueLog, index: number): void {
    const replaced = from.#field(index, Field.replaced);
    this.#begin(from.relationAt(index), replaced, from.idAt(index), from.lsnAt(index));
    const { start, end } = from.lazyBytesAt(index);
    for (let at = start; at < end; at += COPY_BYTES) {
      this.#append(from.#log.read(at, Math.min(end, at + COPY_BYTES)));
    }
  }

  /** Drops the values that were added since there were this many. */
  cutTo(count: number): void {
    if (count >= this.count) return;
    this.#log.cutTo(this.#field(count, Field.start));
    this.count = count;
  }

  relationAt(index: number): number {
    return this.#field(index, Field.relation);
  }

  idAt(index: number): number {
    return this.#field(index, Field.valueId);
  }

  lsnAt(index: number): Lsn {
    return this.#firstLsn! + BigInt(this.#field(index, Field.position));
  }

  bytesAt(index: number): Uint8Array {
    const { start, end } = this.lazyBytesAt(index);
    return this.#log.read(start, end);
  }

  lazyBytesAt(index: number): LogRange {
    const end = index + 1 < this.count ? this.#field(index + 1, Field.start) : this.#log.size;
    return new LogRange(this.#log, this.#field(index, Field.start), end);
  }

  /** The newest value of that id that was written before `lsn`. Nothing may be added afterwards. */
  find(relation: number, valueId: number, lsn: Lsn): Uint8Array | undefined {
    const { heads, next } = this.#index ??= this.#makeIndex();
    const position = Number(lsn - (this.#firstLsn ?? lsn));
    for (let index = heads[valueId & heads.length - 1]; index >= 0; index = next[index]) {
      const isThere = this.relationAt(index) === relation ||
        this.#field(index, Field.replaced) === relation;
      if (
        isThere && this.idAt(index) === valueId && this.#field(index, Field.position) < position
      ) {
        return this.bytesAt(index);
      }
    }
    return undefined;
  }

  close(): void {
    this.#log.close();
  }

  #append(bytes: Uint8Array): void {
    const block = this.#log.append(bytes.length);
    block.bytes.set(bytes, block.length - bytes.length);
  }

  #begin(relation: number, replaced: number, valueId: number, lsn: Lsn): void {
    const at = this.count++ * Field.count;
    if (at === this.#directory.length) {
      const larger = new Float64Array(2 * at);
      larger.set(this.#directory);
      this.#directory = larger;
    }
    const position = Number(lsn - (this.#firstLsn ??= lsn));
    this.#directory.set([relation, replaced, valueId, position, this.#log.size], at);
    this.hasRewrite ||= replaced !== 0;
  }

  /** Ids are handed out in order, so their low bits spread them well. */
  #makeIndex(): { heads: Int32Array; next: Int32Array } {
    const heads = new Int32Array(2 ** (32 - Math.clz32(this.count))).fill(-1);
    const next = new Int32Array(this.count);
    for (let index = 0; index < this.count; index++) {
      const bucket = this.idAt(index) & heads.length - 1;
      next[index] = heads[bucket];
      heads[bucket] = index;
    }
    return { heads, next };
  }

  #field(index: number, field: number): number {
    return this.#directory[index * Field.count + field];
  }
}
