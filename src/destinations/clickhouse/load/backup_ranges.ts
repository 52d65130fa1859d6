// Ranges of tables from a backup, in place of the source's. Their blocks and TIDs are the source's own.

import { clock } from "../../../base/clock.ts";
import { unlessAborted } from "../../../base/waiting.ts";
import type { Texts } from "../../../decode/change_batch.ts";
import { EntryCursor } from "../../../decode/entry.ts";
import type { BlockRange } from "../../../load/block_ranges.ts";
import { NotYet } from "../../../load/range_session.ts";
import { HeapScan } from "../../../restore/heap_scan.ts";
import type { RecoveredTable } from "../../../restore/recovered_table.ts";
import { TableReader } from "../../../restore/table_reader.ts";
import { chunkIn } from "../../../restore/toast_values.ts";
import { type BackupOptions, BackupTables } from "../../../run/backup_tables.ts";
import type { Run } from "../../../run/stage.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import type { ChunkSink } from "../chunks/seed.ts";
import { RowEncoder } from "../encoder.ts";
import type { OpenTable } from "./job.ts";
import type { RowSink } from "./row_copier.ts";
import type { Task } from "./task.ts";

export class BackupRanges {
  readonly #run: Run;
  readonly #options: BackupOptions;
  /** The tasks that began together share one recovery. */
  readonly #recoveries = new Map<Task, BackupTables>();

  constructor(run: Run, options: BackupOptions) {
    this.#run = run;
    this.#options = options;
  }

  /** A step of each checkpoint: these tasks, and no others, are to be served from now on. */
  async serve(tasks: readonly Task[]): Promise<void> {
    const before = new Map(this.#recoveries);
    this.#recoveries.clear();
    for (const task of tasks) {
      const kept = before.get(task);
      if (kept?.filesOf(task.oid)[0].relNumber === task.file) this.#recoveries.set(task, kept);
    }
    const others = tasks.filter((task) => !this.#recoveries.has(task));
    const recovery = new BackupTables(this.#run, this.#options, others.map(({ oid }) => oid));
    for (const task of others) this.#recoveries.set(task, recovery);
    const used = new Set(this.#recoveries.values());
    for (const each of new Set(before.values())) {
      if (!used.has(each)) await each[Symbol.asyncDispose]();
    }
  }

  /** The LSN that a task's ranges are as of. Undefined if the task is not served. */
  lsnOf(task: Task): Lsn | undefined {
    return this.#recoveries.get(task)?.lsn;
  }

  /** @param signal Ends the wait for the recovery, and any range of the table. */
  async open(task: Task, texts: Texts, signal: AbortSignal): Promise<OpenTable> {
    const recovery = this.#recoveries.get(task)!;
    const table = await unlessAborted(recovery.table(task.oid), signal);
    if (!table) throw new NotYet("a change of its definition");
    const { shape } = task;
    const [, toastFile] = recovery.filesOf(task.oid);
    return {
      blocks: table.heap.blockCount,
      toastBlocks: table.toast?.blockCount ?? 0,
      rows: table.estimatedRows,
      copyChunks: (seeder, range) =>
        copyChunks(table, range, seeder.sinkFor(task, shape.toast), toastFile.relNumber, signal),
      release: () => table.close(),
      copierTo(target) {
        const encoder = new RowEncoder(texts.newRows(shape), target);
        return {
          encoder,
          copy: (range, sink) => copyRows(table, encoder, task, range, sink, signal),
        };
      },
    };
  }

  async close(): Promise<void> {
    for (const each of new Set(this.#recoveries.values())) await each[Symbol.asyncDispose]();
  }
}

async function copyRows(
  table: RecoveredTable,
  encoder: RowEncoder,
  { shape }: Task,
  range: BlockRange,
  sink: RowSink,
  signal: AbortSignal,
): Promise<void> {
  const [reader, cursor] = [new TableReader(), new EntryCursor()];
  for (const { bytes, view, length } of reader.rows(table, shape, { range })) {
    cursor.open(bytes, view, length);
    for (const tid of reader.tids) {
      cursor.next();
      encoder.tids.next = tid;
      encoder.write(cursor, sink.versionOf(tid), sink.out);
      const room = sink.onRow();
      if (room) await room;
    }
    await letOthersRun(signal);
  }
}

async function copyChunks(
  table: RecoveredTable,
  [from, to]: BlockRange,
  seed: ChunkSink,
  file: number,
  signal: AbortSignal,
): Promise<void> {
  const scan = new HeapScan();
  scan.open(table.toast!, table.visibility);
  for (let block = from; block < to; block++) {
    for (scan.seek(block); scan.next();) {
      const room = seed({ file, block, line: scan.line }, chunkIn(scan));
      if (room) await room;
    }
    if (block % 32 === 0) await letOthersRun(signal);
  }
}

/** The backup is read synchronously, beside a stream that must go on. */
async function letOthersRun(signal: AbortSignal): Promise<void> {
  await clock.yield();
  if (signal.aborted) throw new NotYet("a change of its definition");
}
