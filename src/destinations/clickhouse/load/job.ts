// One job of a load: copies a range of one table, or several small partitions whole.
//
// Every change from the load's LSN on goes to the target by the stream, and a copied row ranks below those.
// So it does not matter when a range is read. A row that has changed since that LSN is outranked or
// buried by its change, and one that has not is still in its block, and is read just as it was.

import type { ByteWriter } from "../../../base/byte_writer.ts";
import type { Texts } from "../../../decode/change_batch.ts";
import { type BlockRange, type BlockRanges, inRange } from "../../../load/block_ranges.ts";
import { type LockedTable, lockTables } from "../../../load/locked_tables.ts";
import { NotYet, type RangeSession } from "../../../load/range_session.ts";
import { Barrier, flushedEnd } from "../../../load/visibility.ts";
import type { Connection } from "../../../pg/connection.ts";
import { type Lsn, maxLsn } from "../../../wal/lsn.ts";
import { keepsChunks } from "../chunks/events.ts";
import type { ChunkSeeder } from "../chunks/seed.ts";
import type { RowEncoder } from "../encoder.ts";
import type { Target } from "../target.ts";
import { Version } from "../version.ts";
import type { BackupRanges } from "./backup_ranges.ts";
import { RowCopier, type RowSink } from "./row_copier.ts";
import type { Task } from "./task.ts";

export interface JobOptions {
  readonly texts: Texts;
  readonly seeder: ChunkSeeder | undefined;
  /** How many blocks a job reads, those of long values included. */
  readonly rangeBlocks: number;
  /** Whether the stream has yet to read a transaction's end. */
  readonly isOpen: (xid: number) => boolean;
  /** The tasks that it serves are not read from the source. */
  readonly backup: BackupRanges | undefined;
}

/** A table that a job can read, on the source or in a backup. */
export interface OpenTable {
  readonly blocks: number;
  readonly toastBlocks: number;
  /** An estimate. */
  readonly rows: number;
  copyChunks(seeder: ChunkSeeder, range: BlockRange): Promise<void>;
  copierTo(target: Target): {
    readonly encoder: RowEncoder;
    copy(range: BlockRange, sink: RowSink): Promise<void>;
  };
  /** Is told when the whole table has been copied. */
  release?(): void;
}

/** What one job at a time may use. */
export interface Slot {
  /** Absent in a run with no server. */
  readonly session: RangeSession | undefined;
  readonly out: ByteWriter;
  insert(target: Target, columnList: string, rows: Uint8Array): Promise<void>;
}

interface Piece {
  readonly task: Task;
  readonly table: OpenTable;
  readonly ranges: BlockRanges;
  readonly range: BlockRange;
  rowCount: number;
}

/** Rows wait until the source's locks are released, unless they come to more than this. */
export const MAX_WAITING_BYTES = 32 * 1024 * 1024;

export class Job {
  /** The task that a fault is most likely about. */
  current: Task | undefined;
  readonly #slot: Slot;
  readonly #options: JobOptions;
  readonly #target: Target;
  /** What its rows are as of, if they come from a backup. */
  readonly #backupLsn: Lsn | undefined;
  readonly #pieces: Piece[] = [];
  /** The tasks whose tables it has locked, each with the fault that it had then. */
  readonly #locked = new Map<Task, Task["error"]>();
  #columnList = "";
  readonly #callingOff = new AbortController();

  /** The tasks must have one target, and come from one place. */
  constructor(readonly tasks: readonly Task[], slot: Slot, options: JobOptions) {
    this.#slot = slot;
    this.#options = options;
    this.#target = tasks[0].target;
    this.#backupLsn = options.backup?.lsnOf(tasks[0]);
    for (const task of tasks) task.isMeasuring = !task.rows.isMeasured;
  }

  get isCalledOff(): boolean {
    return this.#callingOff.signal.aborted;
  }

  /** @param onMeasured Is told when other jobs can have the rest of its tables. */
  async run(onMeasured: () => void): Promise<void> {
    const { session, out } = this.#slot;
    try {
      const endLsn = this.#backupLsn === undefined
        ? await session!.use((connection) => this.#readSource(connection, onMeasured))
        : await this.#readBackup(onMeasured);
      await this.#send();
      if (this.#pieces.some(({ task, ranges }) => ranges === task.chunks)) {
        await this.#options.seeder!.flush();
      }
      for (const { task, table, ranges, range, rowCount } of this.#pieces.splice(0)) {
        ranges.finish(range);
        task.rowCount += rowCount;
        task.endLsn = maxLsn(task.endLsn, endLsn);
        if (task.isCopied) table.release?.();
      }
      // Another job's newer fault must stay.
      for (const [task, error] of this.#locked) if (task.error === error) task.succeed();
    } finally {
      out.length = 0;
      for (const { ranges, range } of this.#pieces) ranges.giveBack(range);
      for (const task of this.tasks) task.isMeasuring = false;
    }
  }

  /** Makes {@link run} end soon. An insert that is on its way is still awaited, so that it cannot land later. */
  async callOff(): Promise<void> {
    this.#callingOff.abort();
    await this.#slot.session?.hangUp();
  }

  /** Returns an LSN that no commit in its rows is beyond, as does {@link #readBackup}. */
  async #readSource(connection: Connection, onMeasured: () => void): Promise<Lsn> {
    const { seeder, texts } = this.#options;
    const tasks = await this.#visibleTasks(connection);
    await seeder?.prepare(tasks.filter(isUntouched));
    const locked = await lockTables(connection, tasks);
    const tables = tasks.map((task) => {
      const table = locked.get(task.oid);
      return [task, table && onSource(connection, task, table, texts)] as const;
    });
    await this.#read(tables, onMeasured);
    await connection.query("COMMIT");
    return this.#pieces.length > 0 ? await flushedEnd(connection) : 0n;
  }

  async #readBackup(onMeasured: () => void): Promise<Lsn> {
    const { seeder, texts, backup } = this.#options;
    const tables = [];
    for (const task of this.tasks) {
      this.current = task;
      tables.push([task, await backup!.open(task, texts, this.#callingOff.signal)] as const);
    }
    await seeder?.prepare(this.tasks.filter(isUntouched));
    await this.#read(tables, onMeasured);
    return this.#backupLsn!;
  }

  async #read(
    tables: readonly (readonly [Task, OpenTable | undefined])[],
    onMeasured: () => void,
  ): Promise<void> {
    let room = this.#options.rangeBlocks;
    for (const [task, table] of tables) {
      if (!table) task.fail(new NotYet("the stream to reach a change of its definition"));
      else {
        // A wait is over now. A fault counts until a range is done, so that its pauses grow.
        if (task.error instanceof NotYet) task.succeed();
        this.#locked.set(task, task.error);
        room -= this.#take(task, table, room);
      }
    }
    for (const task of this.tasks) task.isMeasuring = false;
    onMeasured();
    for (const piece of this.#pieces) await this.#copy(piece);
    this.current = undefined;
  }

  async #visibleTasks(connection: Connection): Promise<Task[]> {
    const barriers = this.tasks.map(({ barrier }) => barrier).filter(({ obstacle }) => obstacle);
    if (barriers.length > 0) await Barrier.update(connection, barriers, this.#options.isOpen);
    for (const task of this.tasks) {
      if (task.barrier.obstacle) task.fail(new NotYet(task.barrier.obstacle));
    }
    return this.tasks.filter(({ barrier }) => !barrier.obstacle);
  }

  /** Takes as much of a table as there is room for, chunks first. Returns how many blocks that reads. */
  #take(task: Task, table: OpenTable, room: number): number {
    const { blocks, toastBlocks, rows } = table;
    const { isSeedOnly } = task.mark;
    const seeds = this.#options.seeder && keepsChunks(task.shape);
    task.chunks.measure(seeds ? toastBlocks : 0);
    task.rows.measure(isSeedOnly ? 0 : blocks);
    task.estimatedRows = isSeedOnly ? 0 : rows;
    // Reading a row reads its long values too.
    const costs = [[task.chunks, 1], [task.rows, 1 + toastBlocks / Math.max(1, blocks)]] as const;
    let used = 0;
    for (const [ranges, cost] of costs) {
      const range = used < room ? ranges.take(Math.ceil((room - used) / cost)) : undefined;
      if (!range) continue;
      this.#pieces.push({ task, table, ranges, range, rowCount: 0 });
      used += (range[1] - range[0]) * cost;
    }
    return used;
  }

  async #copy(piece: Piece): Promise<void> {
    const { task, table, ranges, range } = piece;
    this.current = task;
    if (ranges === task.chunks) return await table.copyChunks(this.#options.seeder!, range);
    const copier = table.copierTo(this.#target);
    if (copier.encoder.columnList !== this.#columnList) await this.#send();
    this.#columnList = copier.encoder.columnList;
    const { out } = this.#slot;
    const version = new Version();
    version.begin(BigInt(task.mark.lsn));
    await copier.copy(range, {
      out,
      versionOf: (tid) => version.ofLoaded(tid),
      onRow: () => {
        piece.rowCount++;
        return out.length > MAX_WAITING_BYTES ? this.#sendEarly() : undefined;
      },
    });
  }

  async #sendEarly(): Promise<void> {
    if (this.#backupLsn === undefined) await this.#slot.session!.awaitFlush();
    await this.#send();
  }

  async #send(): Promise<void> {
    if (this.isCalledOff) throw new NotYet("a change of its definition");
    const { out, insert } = this.#slot;
    if (out.length > 0) await insert(this.#target, this.#columnList, out.written());
    out.clear(2 * MAX_WAITING_BYTES);
  }
}

function onSource(connection: Connection, task: Task, table: LockedTable, texts: Texts): OpenTable {
  const { blocks, rows, toast } = table;
  return {
    blocks,
    rows,
    toastBlocks: toast.blocks,
    copyChunks: (seeder, range) => seeder.copy(connection, task, toast, range),
    copierTo(target) {
      const copier = new RowCopier(task.shape, target, texts);
      const { encoder } = copier;
      return {
        encoder,
        copy: (range, sink) => copier.copy(connection, table, inRange(range), sink),
      };
    },
  };
}

/** Whether nothing of its load has been done. */
function isUntouched({ chunks, rows }: Task): boolean {
  return !rows.isMeasured && chunks.done.length + rows.done.length === 0;
}
