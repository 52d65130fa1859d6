// One catalog file in the mirror: the versions of its rows, by block and line number and by key.

import { WalsieveError } from "../base/errors.ts";
import { viewOf } from "../base/bytes.ts";
import { dataOffsetOf } from "../heap/tuple.ts";
import type { Layout } from "../wal/layouts.ts";
import { BlockIndex } from "./block_index.ts";
import { NO_ROWS, RowPageStore } from "./page_store.ts";
import {
  Field,
  findLine,
  hasData,
  joinRows,
  nextRow,
  packRow,
  type Row,
  type RowPage,
  unpackRow,
} from "./row_page.ts";
import type { SystemCatalog } from "./system_catalogs.ts";

export type Outcome = "open" | "committed" | "aborted";

/** A row on its way into the mirror. */
export interface NewRow {
  readonly line: number;
  readonly xmin: number;
  readonly xmax: number;
  readonly tuple: Uint8Array;
}

export class MirrorHeap {
  readonly #pages = new RowPageStore();
  readonly #byKey = new BlockIndex(Field.key);
  readonly #bySecondKey = new BlockIndex(Field.secondKey);

  constructor(readonly catalog: SystemCatalog, readonly layout: Layout) {}

  get pageCount(): number {
    return this.#pages.size;
  }

  *pages(): Generator<[block: number, page: RowPage]> {
    for (const block of this.#pages.blocks()) yield [block, this.#pages.get(block)];
  }

  /** Every version of the rows with this key. */
  find(key: number): Row[] {
    return this.#search(this.#byKey, key);
  }

  findBySecondKey(key: number): Row[] {
    return this.#search(this.#bySecondKey, key);
  }

  /** Every version of every row, or of those on one block. */
  *rows(block?: number): Generator<Row> {
    for (const each of block === undefined ? this.#pages.blocks() : [block]) {
      const page = this.#pages.get(each);
      for (let at = 0; at < page.length; at = nextRow(page, at)) yield unpackRow(page, at);
    }
  }

  /** The rows that pass a test of their header, which is much quicker than unpacking them all. */
  *select(test: (key: number, xmin: number) => boolean): Generator<Row> {
    for (const [, page] of this.pages()) {
      for (let at = 0; at < page.length; at = nextRow(page, at)) {
        if (test(page[at + Field.key], page[at + Field.xmin])) yield unpackRow(page, at);
      }
    }
  }

  rowAt(block: number, line: number): Row | undefined {
    const page = this.#pages.peek(block);
    const at = findLine(page, line);
    return at < 0 ? undefined : unpackRow(page, at);
  }

  /** Writes a row, over whatever had its line. */
  put(block: number, row: NewRow): void {
    const page = this.#pages.peek(block);
    const packed = this.#pack(row);
    const at = findLine(page, row.line);
    if (at >= 0) {
      this.setPage(
        block,
        joinRows([page.subarray(0, at), packed, page.subarray(nextRow(page, at))]),
      );
    } else if (packed.length > 0) {
      this.#pages.set(block, joinRows([page, packed]));
      this.#index(block, packed);
    }
  }

  markDeleted(block: number, line: number, xid: number): void {
    const page = this.#pages.peek(block).slice();
    const at = findLine(page, line);
    if (at < 0) return;
    page[at + Field.xmax] = xid;
    this.#pages.set(block, page);
  }

  replaceRows(block: number, rows: readonly NewRow[]): void {
    this.setPage(block, joinRows(rows.map((row) => this.#pack(row))));
  }

  setPage(block: number, page: RowPage): void {
    const old = this.#pages.peek(block);
    // Most page images are logged for hint bits, and bring the rows that are here already.
    if (old.length === page.length && old.every((word, at) => word === page[at])) return;
    this.#byKey.replace(block, old, page);
    if (this.catalog.secondKey) this.#bySecondKey.replace(block, old, page);
    this.#pages.set(block, page);
  }

  truncate(blockCount: number): void {
    for (const block of this.#pages.blocks()) if (block >= blockCount) this.setPage(block, NO_ROWS);
  }

  /**
   * Applies the outcome of ended transactions to a block: dead rows go, and ended xids become 0.
   * Reports the key of each row that a commit made or removed.
   */
  settle(
    block: number,
    outcomeOf: (xid: number) => Outcome,
    onCommit?: (key: number) => void,
  ): void {
    const page = this.#pages.peek(block).slice();
    let end = 0;
    for (let at = 0, next; at < page.length; at = next) {
      next = nextRow(page, at);
      const birth = page[at + Field.xmin] === 0 ? "open" : outcomeOf(page[at + Field.xmin]);
      const death = page[at + Field.xmax] === 0 ? "open" : outcomeOf(page[at + Field.xmax]);
      if (birth === "committed" || death === "committed") onCommit?.(page[at + Field.key]);
      if (birth === "aborted" || death === "committed") continue;
      if (birth === "committed") page[at + Field.xmin] = 0;
      if (death === "aborted") page[at + Field.xmax] = 0;
      if (end < at) page.copyWithin(end, at, next);
      end += next - at;
    }
    if (end < page.length) this.setPage(block, page.slice(0, end));
    else if (end > 0) this.#pages.set(block, page);
  }

  /** The copy shares the pages in memory with the original until either writes them. */
  clone(): MirrorHeap {
    const copy = new MirrorHeap(this.catalog, this.layout);
    for (const [block, page] of this.pages()) copy.setPage(block, page);
    return copy;
  }

  #index(block: number, rows: RowPage): void {
    this.#byKey.add(block, rows);
    this.#bySecondKey.add(block, rows);
  }

  #search(index: BlockIndex, key: number): Row[] {
    const rows = [];
    for (const block of index.blocksOf(key)) {
      const page = this.#pages.peek(block);
      for (let at = 0; at < page.length; at = nextRow(page, at)) {
        if (page[at + index.field] === key) rows.push(unpackRow(page, at));
      }
    }
    return rows;
  }

  #pack({ line, xmin, xmax, tuple }: NewRow): RowPage {
    const { catalog, layout } = this;
    const dataOffset = dataOffsetOf(tuple);
    if (!hasData(tuple.length, dataOffset, catalog.minimumBytes)) {
      throw inconsistent(`a row of catalog ${catalog.oid} has only ${tuple.length} bytes`);
    }
    const data = viewOf(tuple.subarray(dataOffset));
    if (catalog.ignores?.(data, layout)) return NO_ROWS;
    const key = data.getUint32(catalog.keyOffset ?? 0, true);
    const kept = catalog.keptBytes || catalog.blank ? tuple.slice() : tuple;
    if (catalog.keptBytes) kept.fill(0, dataOffset + catalog.keptBytes(data));
    catalog.blank?.(kept.subarray(dataOffset));
    return packRow(line, [xmin, xmax, key, catalog.secondKey?.(data, layout) ?? 0], kept);
  }
}

/** The error for WAL that does not fit the catalogs as we have them. */
export function inconsistent(problem: string): WalsieveError {
  return new WalsieveError(
    "CATALOG_INCONSISTENT",
    `The catalog does not fit this WAL: ${problem}`,
    "Check that the catalog is from this cluster's line of history, or take a new snapshot and " +
      "read the WAL from there on",
  );
}
