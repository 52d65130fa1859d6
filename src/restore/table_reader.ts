// Gives the rows of recovered tables as stored inserts, so that whatever takes streamed rows takes these.

import { ByteWriter } from "../base/byte_writer.ts";
import { WalsieveError } from "../base/errors.ts";
import type { TableShape } from "../catalog/shape.ts";
import {
  Action,
  align4,
  Entry,
  type ToastValue,
  valuesBytes,
  writeValues,
} from "../decode/entry.ts";
import { labelOf } from "../decode/row_text.ts";
import { tidOf } from "../decode/tids.ts";
import { AttributeLocator, copyTuple, EXTERNAL, hasExternal } from "../heap/tuple.ts";
import { readToastPointer } from "../heap/varlena.ts";
import { hasValues } from "../schema/columns.ts";
import type { Lsn } from "../wal/lsn.ts";
import { HeapScan } from "./heap_scan.ts";
import type { RecoveredTable } from "./recovered_table.ts";

const BLOCK_BYTES = 256 * 1024;
const NO_VALUES: readonly ToastValue[] = [];

/** With this many blocks read and few rows found, an empty result lets the caller see to other things. */
const BLOCKS_PER_STEP = 256;

export interface ReadOptions {
  /** The blocks to read, from the first to before the second. By default, all. */
  readonly range?: readonly [number, number];
  /** What each entry gets as its table's index among those of its batch, and as its LSN. */
  readonly index?: number;
  readonly lsn?: Lsn;
}

/** It reads one table at a time. */
export class TableReader {
  /** How many rows and heap blocks it has read, of all tables. */
  rowCount = 0;
  blockCount = 0;
  /** The TID of each entry of the last result. */
  readonly tids: number[] = [];
  readonly #scan = new HeapScan();
  readonly #out = new ByteWriter(2 * BLOCK_BYTES);

  /** Each block of entries is valid until the next. Some may be empty. */
  *rows(
    table: RecoveredTable,
    shape: TableShape,
    options: ReadOptions = {},
  ): Generator<ByteWriter> {
    const [scan, out] = [this.#scan, this.#out];
    const locator = new AttributeLocator(shape.columns);
    const [first, end] = options.range ?? [0, table.heap.blockCount];
    let block = first;
    this.#clear();
    scan.open(table.heap, table.visibility);
    try {
      for (; block < end; block++, this.blockCount++) {
        for (scan.seek(block); scan.next(); this.rowCount++) {
          const values = hasExternal(scan) ? this.#valuesOf(shape, locator, table) : NO_VALUES;
          while (values.length > 0 && table.values.indexMore()) yield* this.#flush();
          this.#add(options, values);
          this.tids.push(tidOf(block, scan.line));
          if (out.length >= BLOCK_BYTES) yield* this.#flush();
        }
        if (block % BLOCKS_PER_STEP === BLOCKS_PER_STEP - 1) yield* this.#flush();
      }
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      const row = error.code === "VALUE_CORRUPT" ? `, row (${block},${scan.line})` : "";
      const message = `Table ${labelOf(shape)}${row}: ${error.message}`;
      throw new WalsieveError(error.code, message, error.remedy, error.position, { cause: error });
    }
    yield* this.#flush();
  }

  *#flush(): Generator<ByteWriter> {
    yield this.#out;
    this.#clear();
  }

  #clear(): void {
    this.#out.clear();
    this.tids.length = 0;
  }

  /** The scan's out-of-line values. A dropped column's may be gone, and is not needed. */
  #valuesOf(
    { columns }: TableShape,
    locator: AttributeLocator,
    table: RecoveredTable,
  ): ToastValue[] {
    const { bytes, start, end } = this.#scan;
    locator.locate(bytes, start, end);
    const values = [];
    for (let column = 0; column < columns.length; column++) {
      if (locator.states[column] !== EXTERNAL || !hasValues(columns[column])) continue;
      const pointer = readToastPointer(bytes, locator.starts[column]);
      const { storedBytes: length, compressed: isCompressed } = pointer;
      const copyTo = (target: Uint8Array, at: number): void =>
        table.values.read(pointer, target, at);
      values.push({ column, isCompressed, parts: [{ length, copyTo }], byteLength: length });
    }
    return values;
  }

  #add({ index = 0, lsn = 0n }: ReadOptions, values: readonly ToastValue[]): void {
    const [scan, out] = [this.#scan, this.#out];
    const tupleBytes = scan.end - scan.start;
    const valuesStart = Entry.bytes + align4(tupleBytes);
    const size = values === NO_VALUES ? valuesStart : valuesStart + valuesBytes(values);
    out.reserve(size);
    const { bytes, view, length: at } = out;
    view.setInt32(at + Entry.size, size, true);
    view.setInt32(at + Entry.action, Action.insert, true);
    view.setInt32(at + Entry.table, index, true);
    view.setInt32(at + Entry.newBytes, tupleBytes, true);
    view.setInt32(at + Entry.oldBytes, 0, true);
    view.setBigUint64(at + Entry.lsn, lsn, true);
    copyTuple(scan, bytes, view, at + Entry.bytes);
    if (values !== NO_VALUES) writeValues(values, bytes, view, at + valuesStart);
    out.length += size;
  }
}
