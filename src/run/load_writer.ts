// Writes one load to a reader of events: its start, its batches of rows, and its end.

import { ByteWriter } from "../base/byte_writer.ts";
import { Reminder } from "../base/waiting.ts";
import type { TableShape } from "../catalog/shape.ts";
import { type BatchHead, type Entries, StoredBatch, type Texts } from "../decode/change_batch.ts";
import { timeOfUnix } from "../wal/time.ts";
import type { Destination, Load } from "./destination.ts";
import type { Run } from "./stage.ts";
import type { Status } from "./status.ts";

export interface LoadOutlet {
  readonly run: Run;
  readonly destination: Destination;
  readonly texts: Texts;
  /** See `Transaction.loadRank`. */
  readonly rank: bigint;
  /** The caller counts rows and tables in it. */
  readonly progress: NonNullable<Status["load"]>;
}

export class LoadWriter {
  readonly #outlet: LoadOutlet;
  readonly #load: Load;
  readonly #head: BatchHead;
  readonly #reminder = new Reminder();
  #isFirst = true;

  /** @param shapes Those of the load's tables, as its entries are laid out. */
  constructor(outlet: LoadOutlet, load: Load, shapes: readonly TableShape[]) {
    const { database, lsn } = load;
    const time = timeOfUnix(Date.now());
    this.#outlet = outlet;
    this.#load = load;
    this.#head = {
      kind: "loaded",
      database,
      transaction: { xid: 0, commitLsn: lsn, endLsn: lsn, time, origin: 0, loadRank: outlet.rank },
      tables: shapes.map((shape) => ({ shape, hasRows: true })),
      texts: outlet.texts,
    };
  }

  async start(): Promise<void> {
    await this.#outlet.destination.write({ kind: "loadStart", ...this.#load });
  }

  async write(entries: Entries, isLast = false): Promise<void> {
    const { run: { log }, destination, progress } = this.#outlet;
    const { rows, estimated_rows } = progress;
    await destination.write(new StoredBatch(this.#head, this.#isFirst, isLast, entries));
    this.#isFirst = false;
    log.progress?.(rows, estimated_rows);
    if (!this.#reminder.take()) return;
    log.info("loading", `Loaded ${rows} of about ${estimated_rows} rows`);
  }

  async end(lastEntries: Entries = new ByteWriter(0)): Promise<void> {
    const { destination } = this.#outlet;
    await this.write(lastEntries, true);
    await destination.write({ kind: "loadEnd", ...this.#load });
    await destination.pace?.(0);
  }
}
