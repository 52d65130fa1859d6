// The recovered tables, as the formats of `restore` take them.

import type { ByteWriter } from "../../base/byte_writer.ts";
import { clock } from "../../base/clock.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { Texts } from "../../decode/change_batch.ts";
import type { RowText, TextOptions } from "../../decode/row_text.ts";
import type { Recovery } from "../../restore/recovery.ts";
import { hasHeap } from "./tables.ts";

export class RestoredTables {
  /** Those of the tables that have rows of their own. */
  readonly heaps: readonly TableShape[];
  /** By table, how many rows it has given. */
  readonly rowCounts = new Map<TableShape, number>();
  readonly #texts: Texts;
  readonly #blockCount: number;
  #doneBlocks = 0;

  /**
   * Throws if a column cannot be printed, so that nothing is written then.
   *
   * @param tables A parent comes before its partitions and children. The heaps must have been recovered.
   */
  constructor(
    readonly recovery: Recovery,
    readonly tables: readonly TableShape[],
    options: TextOptions,
    readonly onProgress?: (done: number, total: number) => void,
  ) {
    this.heaps = tables.filter(hasHeap);
    this.#texts = new Texts(recovery.mirror.cluster.major, options);
    this.#blockCount = this.heaps.reduce((sum, { oid }) => sum + recovery.blockCountOf(oid), 0);
    for (const table of tables) this.textOf(table);
  }

  textOf(table: TableShape): RowText {
    return this.#texts.rows(table);
  }

  /** Blocks of inserts, each valid until the next. */
  async *rows(table: TableShape): AsyncGenerator<ByteWriter> {
    const { reader } = this.recovery;
    const { rowCount, blockCount } = reader;
    for (const entries of this.recovery.rows(table)) {
      yield entries;
      this.onProgress?.(this.#doneBlocks + reader.blockCount - blockCount, this.#blockCount);
      // Reading and writing are synchronous, which would keep a signal waiting.
      await clock.yield();
    }
    this.#doneBlocks += reader.blockCount - blockCount;
    this.rowCounts.set(table, reader.rowCount - rowCount);
  }
}
