// Gives the rows of recovered tables as stored inserts, so that whatever takes streamed rows takes these.

import { ByteWriter } from "../base/byte_writer.ts";
import { assert, WalsieveError } from "../base/errors.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { CatalogView } from "../catalog/view.ts";
import {
  Action,
  align4,
  Entry,
  type ToastValue,
  valuesBytes,
  writeValues,
} from "../decode/entry.ts";
import { labelOf } from "../decode/row_text.ts";
import type { Room } from "../fs/paged_array.ts";
import { AttributeLocator, copyTuple, EXTERNAL, hasExternal } from "../heap/tuple.ts";
import { readToastPointer } from "../heap/varlena.ts";
import { hasValues } from "../schema/columns.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Locator } from "../wal/record.ts";
import { HeapScan } from "./heap_scan.ts";
import type { RelationPages } from "./relation_pages.ts";
import type { Replay } from "./replay.ts";
import { ToastValues } from "./toast_values.ts";

const BLOCK_BYTES = 256 * 1024;
const NO_VALUES: readonly ToastValue[] = [];

/** A table's heap, and its TOAST table's if it has one. */
export function filesOf(view: CatalogView, oid: number): Locator[] {
  const heap = view.relation(oid)!;
  return [heap, ...heap.toast ? [view.relation(heap.toast)!] : []]
    .map((relation) => view.locatorOf(relation));
}

/** What each entry says besides its row. */
export interface EntryHead {
  /** The table's index among those of its batch. */
  readonly table: number;
  readonly lsn: Lsn;
}

/** It reads one table at a time. */
export class TableReader {
  /** How many rows and heap blocks it has read, of all tables. */
  rowCount = 0;
  blockCount = 0;
  readonly #replay: Replay;
  readonly #room: Room;
  readonly #scan: HeapScan;
  readonly #toastScan: HeapScan;
  readonly #out = new ByteWriter(2 * BLOCK_BYTES);

  /** @param room For the index of a TOAST table. */
  constructor(replay: Replay, room: Room) {
    this.#replay = replay;
    this.#room = room;
    this.#scan = new HeapScan(replay.visibility);
    this.#toastScan = new HeapScan(replay.visibility);
  }

  /**
   * Each block of entries is valid until the next.
   *
   * @param files As {@link filesOf} gives them. They must have been recovered.
   */
  *rows(
    shape: TableShape,
    files: readonly Locator[],
    head: EntryHead = { table: 0, lsn: 0n },
  ): Generator<ByteWriter> {
    const [heap, toast] = files.map((file) => this.#pagesOf(file));
    const [scan, out] = [this.#scan, this.#out];
    const locator = new AttributeLocator(shape.columns);
    let values: ToastValues | undefined;
    let block = 0;
    out.clear();
    scan.open(heap);
    try {
      for (const { blockCount } = heap; block < blockCount; block++, this.blockCount++) {
        for (scan.seek(block); scan.next(); this.rowCount++) {
          if (toast && hasExternal(scan)) {
            values ??= new ToastValues(toast, this.#toastScan, this.#room);
            this.#add(head, this.#valuesOf(shape, locator, values));
          } else this.#add(head, NO_VALUES);
          if (out.length < BLOCK_BYTES) continue;
          yield out;
          out.clear();
        }
      }
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      const row = error.code === "VALUE_CORRUPT" ? `, row (${block},${scan.line})` : "";
      const message = `Table ${labelOf(shape)}${row}: ${error.message}`;
      throw new WalsieveError(error.code, message, error.remedy, error.position, { cause: error });
    } finally {
      values?.close();
    }
    if (out.length > 0) yield out;
  }

  #pagesOf(file: Locator): RelationPages {
    const pages = this.#replay.pagesOf(file);
    assert(pages, `file ${file.relNumber} has not been recovered`);
    return pages;
  }

  /** The scan's out-of-line values. A dropped column's may be gone, and is not needed. */
  #valuesOf({ columns }: TableShape, locator: AttributeLocator, toast: ToastValues): ToastValue[] {
    const { bytes, start, end } = this.#scan;
    locator.locate(bytes, start, end);
    const values = [];
    for (let column = 0; column < columns.length; column++) {
      if (locator.states[column] !== EXTERNAL || !hasValues(columns[column])) continue;
      const pointer = readToastPointer(bytes, locator.starts[column]);
      const { storedBytes: length, compressed: isCompressed } = pointer;
      const copyTo = (target: Uint8Array, at: number): void => toast.read(pointer, target, at);
      values.push({ column, isCompressed, parts: [{ length, copyTo }], byteLength: length });
    }
    return values;
  }

  #add({ table, lsn }: EntryHead, values: readonly ToastValue[]): void {
    const [scan, out] = [this.#scan, this.#out];
    const tupleBytes = scan.end - scan.start;
    const valuesStart = Entry.bytes + align4(tupleBytes);
    const size = values === NO_VALUES ? valuesStart : valuesStart + valuesBytes(values);
    out.reserve(size);
    const { bytes, view, length: at } = out;
    view.setInt32(at + Entry.size, size, true);
    view.setInt32(at + Entry.action, Action.insert, true);
    view.setInt32(at + Entry.table, table, true);
    view.setInt32(at + Entry.newBytes, tupleBytes, true);
    view.setInt32(at + Entry.oldBytes, 0, true);
    view.setBigUint64(at + Entry.lsn, lsn, true);
    copyTuple(scan, bytes, view, at + Entry.bytes);
    if (values !== NO_VALUES) writeValues(values, bytes, view, at + valuesStart);
    out.length += size;
  }
}
