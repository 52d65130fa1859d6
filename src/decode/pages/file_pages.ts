// The pages of one table's file that the WAL has shown.

import { WalsieveError } from "../../base/errors.ts";
import type { PageStore } from "../../heap/redo.ts";
import { emptySpan, type TupleSpan } from "../../heap/tuple.ts";
import { isHeapPage, type TuplePage } from "../../heap/tuple_page.ts";
import { RESTORE_REMEDY } from "../../wal/page.ts";
import type { Locator, RecordReader } from "../../wal/record.ts";
import { forEachPrunedLine } from "../../wal/records/heap.ts";
import { BlockMap } from "./block_map.ts";
import type { PagePool } from "./page_pool.ts";

const span = emptySpan();

/** It keeps no `xmin` or `xmax`: the record that changes a row says which tuple that is. */
export class FilePages implements PageStore, Locator {
  readonly tablespace: number;
  readonly database: number;
  readonly relNumber: number;
  /** Whether its records are passed over, since no row of it needs them. It then has no pages. */
  isIgnored = false;
  /** Whether a row has needed its pages, so that they are kept whatever becomes of the table. */
  isNeeded = false;
  readonly #pool: PagePool;
  /** The pool's number for each block. */
  readonly #ids = new BlockMap();
  /** The blocks that have only the tuples written since, as neither their image nor their start was seen. */
  readonly #partial = new Set<number>();

  constructor({ tablespace, database, relNumber }: Locator, pool: PagePool) {
    this.tablespace = tablespace;
    this.database = database;
    this.relNumber = relNumber;
    this.#pool = pool;
  }

  /** Sets `into` to a tuple, which is valid as {@link PagePool.read} says. Returns false if there is none. */
  find(block: number, line: number, into: TupleSpan): boolean {
    const id = this.#ids.get(block);
    return id !== undefined && this.#pool.read(id).find(line, into);
  }

  /** Whether every tuple of a block is known. */
  hasWhole(block: number): boolean {
    return this.#ids.get(block) !== undefined && !this.#partial.has(block);
  }

  ignore(): void {
    this.isIgnored = true;
    this.forget();
  }

  /** Drops the pages of at least this age. */
  forget(age = 0): void {
    this.#ids.deleteIf((id, block) => {
      if (this.#pool.age(id) < age) return false;
      this.#pool.remove(id);
      this.#partial.delete(block);
      return true;
    });
  }

  restorePage(block: number, page: Uint8Array): void {
    if (isHeapPage(page)) this.#replace(block).load(page);
    else this.ignore();
  }

  initPage(block: number): void {
    this.#replace(block);
  }

  tupleAt(block: number, line: number): TupleSpan | undefined {
    return this.find(block, line, span) ? span : undefined;
  }

  /** On a page whose image was not seen, this tuple is then known all the same. */
  insert(block: number, line: number, tuple: TupleSpan): void {
    let id = this.#ids.get(block);
    if (id === undefined) {
      id = this.#idOf(block);
      this.#partial.add(block);
    }
    if (this.#pool.write(id).put(line, tuple)) return;
    throw this.inconsistent(`block ${block} has no room for line ${line}`);
  }

  overwrite(block: number, line: number, tuple: TupleSpan): void {
    this.insert(block, line, tuple);
  }

  markDeleted(): void {}

  prune(block: number, record: RecordReader): void {
    const id = this.#ids.get(block);
    const page = id === undefined ? undefined : this.#pool.write(id);
    if (page) forEachPrunedLine(record, (line) => page.remove(line));
  }

  inconsistent(problem: string): Error {
    const message = `A record does not fit the pages of file ${this.relNumber}: ${problem}`;
    return new WalsieveError("WAL_BAD_RECORD", message, RESTORE_REMEDY);
  }

  #replace(block: number): TuplePage {
    if (this.#partial.size > 0) this.#partial.delete(block);
    return this.#pool.replace(this.#idOf(block));
  }

  #idOf(block: number): number {
    let id = this.#ids.get(block);
    if (id === undefined) this.#ids.set(block, id = this.#pool.add());
    return id;
  }
}
