// The WAL of the files or the pipe that a user has named.

import type { RunPlan } from "../archive/plan.ts";
import { type RunOptions, RunReader } from "../archive/run_reader.ts";
import type { History } from "../archive/timelines.ts";
import { recordsUpTo, type WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Source, SourceReport } from "./source.ts";

export class FileSource implements Source {
  readonly isFinite = true;
  readonly history: History = { timelines: [], files: new Map() };
  /** Both are zero for a pipe. */
  readonly startLsn: Lsn = 0n;
  readonly endLsn: Lsn = 0n;
  readonly drainedLsn: Lsn = 0n;
  readonly reader: RunReader;
  readonly #batches = this.#read();

  constructor(plan: RunPlan, options: RunOptions) {
    this.reader = new RunReader(plan, options);
    if (plan.stream !== undefined || !plan.cluster || plan.files.length === 0) return;
    this.startLsn = (plan.before[0] ?? plan.files[0]).lsn;
    this.endLsn = plan.files.at(-1)!.lsn + BigInt(plan.cluster.segmentBytes);
  }

  /** The plan has settled where to start. */
  open(): Promise<void> {
    return Promise.resolve();
  }

  batches(): AsyncIterator<WalBatch, void> {
    return this.#batches;
  }

  locate(error: unknown): unknown {
    return this.reader.locate(error);
  }

  describe(): SourceReport {
    return { state: "reading", connectionCount: 1 };
  }

  /** It does not wait, since a read of standard input may be under way. */
  close(): void {
    this.#batches.return().catch(() => {});
  }

  /** The file after the last named one is read only for the end of the record that crosses into it. */
  async *#read(): AsyncGenerator<WalBatch, void> {
    for await (const batch of this.reader.batches()) {
      yield recordsUpTo(batch, this.reader.windowEnd);
    }
  }
}
