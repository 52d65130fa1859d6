// For a load from a backup: tables as they are at the stream's position, recovered from that backup and
// the WAL since. The stream's commits from there on are then exactly what the loaded rows lack.

import { endOf } from "../archive/timeline_scan.ts";
import { type Backup, type BackupInfo, listBackups } from "../backup/backup.ts";
import { WalsieveError } from "../base/errors.ts";
import { Reminder } from "../base/waiting.ts";
import { printable } from "../base/wording.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Room } from "../fs/paged_array.ts";
import { startOf, WalSinceBackup } from "../restore/backup_wal.ts";
import { filesOf, type RecoveredTable } from "../restore/recovered_table.ts";
import { Replay } from "../restore/replay.ts";
import { BackupWal } from "../seed/backup_wal.ts";
import { endLsnOf, recordsFrom, recordsUpTo, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { requireSameCluster } from "../wal/page.ts";
import { type Locator, RecordReader } from "../wal/record.ts";
import { Halted, type Run } from "./stage.ts";

export interface BackupOptions {
  /** A backup, or a repository of which the newest backup before the stream's position is taken. */
  readonly location: string;
  /** By default, the state folder. */
  readonly spillDir?: string;
}

const MEMORY_BYTES = 64 * 2 ** 20;
/** With these, files only lack some WAL, which the run's source may have. */
const LACKS = ["ARCHIVE_EMPTY", "CATALOG_WAL_MISSING", "WAL_GAP"];

/** Refuses what is no backup of this cluster, while a first run can still be undone. */
export async function requireBackupOf(
  { cluster }: Mirror,
  { location }: BackupOptions,
): Promise<void> {
  const all = await listBackups(location);
  if (all.some(({ systemId = cluster.systemId }) => systemId === cluster.systemId)) return;
  const found = { ...cluster, systemId: all[0].systemId! };
  requireSameCluster(cluster, found, "the stream", { file: location });
}

export class BackupTables implements AsyncDisposable {
  /** The tables are as of this LSN. */
  readonly lsn: Lsn;
  readonly #run: Run;
  readonly #location: string;
  readonly #room: Room;
  readonly #files: ReadonlyMap<number, Locator[]>;
  readonly #tables = new Map<number, RecoveredTable>();
  readonly #closing = new AbortController();
  readonly #reminder = new Reminder();
  #recovering: Promise<{ backup: Backup; replay: Replay }> | undefined;

  /** The run's mirror must be as of its position. Nothing is read until a table is asked for. */
  constructor(run: Run, { location, spillDir }: BackupOptions, oids: readonly number[]) {
    const view = run.mirror.view(run.mirror.database!);
    this.lsn = run.readLsn;
    this.#run = run;
    this.#location = location;
    this.#room = { memoryBytes: MEMORY_BYTES, spillDir: spillDir ?? run.state?.path };
    this.#files = new Map(oids.map((oid) => [oid, filesOf(view, oid)]));
  }

  /** A table's heap and TOAST table. */
  filesOf(oid: number): readonly Locator[] {
    return this.#files.get(oid)!;
  }

  /** The first call recovers all the tables. After a fault, the next call tries again. */
  async table(oid: number): Promise<RecoveredTable> {
    const { replay } = await (this.#recovering ??= this.#recover().catch((error) => {
      this.#recovering = undefined;
      throw error;
    }));
    if (!this.#tables.has(oid)) this.#tables.set(oid, replay.tableIn(this.filesOf(oid)));
    return this.#tables.get(oid)!;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#closing.abort();
    const recovered = await this.#recovering?.catch(() => undefined);
    this.#recovering = undefined;
    for (const table of this.#tables.values()) table.close();
    recovered?.replay.close();
    await recovered?.backup[Symbol.asyncDispose]();
  }

  async #recover(): Promise<{ backup: Backup; replay: Replay }> {
    const all = await listBackups(this.#location);
    const info = all.find((each) => this.#mayServe(each)) ?? all.at(-1)!;
    this.#run.log.info("load", `Reading backup ${printable(info.label)}, and the WAL since`);
    const onProgress = (): void => this.#noteProgress();
    const backup = await info.open({ scratch: this.#room.spillDir, onProgress });
    let replay: Replay | undefined;
    try {
      await this.#requireFit(backup);
      replay = new Replay(backup, this.#room);
      const read = async (from: Lsn, take: (batch: WalBatch) => void): Promise<void> => {
        for await (const batch of this.#walSince(backup, from)) take(batch);
      };
      // The second call has work only if the database's folder turns out to have been copied.
      const files = [...this.#files.values()].flat();
      await replay.recover(files, read);
      await replay.recover(files, read);
      return { backup, replay };
    } catch (error) {
      replay?.close();
      await backup[Symbol.asyncDispose]();
      throw backup.locate(error);
    }
  }

  #mayServe({ systemId, startLsn, stopLsn, timeline }: BackupInfo): boolean {
    const lastLsn = stopLsn ?? startLsn ?? 0n;
    return (systemId === undefined || systemId === this.#run.mirror.cluster.systemId) &&
      lastLsn <= this.lsn && (timeline === undefined || this.#isOnLine(timeline, lastLsn));
  }

  /** A history that starts later than this point says nothing against it. */
  #isOnLine(timeline: number, lsn: Lsn): boolean {
    const there = this.#run.source.history.timelines.findLast(({ fromLsn }) => fromLsn <= lsn);
    return (there?.timeline ?? timeline) === timeline;
  }

  /** Throws unless the backup is of the stream's history, and had ended by its position. */
  async #requireFit(backup: Backup): Promise<void> {
    const { folder, info: { location: file } } = backup;
    const { cluster, timeline } = folder.control;
    requireSameCluster(this.#run.mirror.cluster, cluster, "the stream", { file });
    const startLsn = startOf(backup);
    if (!this.#isOnLine(folder.readLabel()?.timeline ?? timeline, startLsn)) {
      const message = "The backup comes from another line of history than the stream";
      throw new WalsieveError("WAL_TIMELINE", message, "Use a backup of the stream's", { file });
    }
    if (startLsn > this.lsn) throw this.#tooNew(backup);
    const reader = {
      batches: () => this.#walSince(backup, startLsn),
      locate: (error: unknown) => error,
    };
    const wal = await BackupWal.of(folder, () => reader);
    await wal?.replay(folder, () => {}).catch((error) => {
      const endsEarly = error instanceof WalsieveError && error.code === "CATALOG_WAL_MISSING";
      throw endsEarly ? this.#tooNew(backup) : error;
    });
  }

  /** The records up to the tables' LSN: from files as far as those go, and then from the run's source. */
  async *#walSince(backup: Backup, from: Lsn): AsyncGenerator<WalBatch, void> {
    const record = new RecordReader();
    const { lsn } = this;
    let next = from;
    for await (const batch of this.#fromFiles(backup, from)) {
      if (batch.offsets.length === 0) continue;
      yield recordsUpTo(batch, lsn);
      next = endOf(record.load(batch).read(batch.offsets.length - 1));
      if (next >= lsn) return;
      this.#noteProgress();
    }
    if (next >= lsn) return;
    let isFirst = true;
    for await (const batch of this.#run.source.reread!(next, lsn)) {
      if (isFirst && batch.startLsn > next) break;
      isFirst = false;
      yield recordsUpTo(recordsFrom(batch, next), lsn);
      if (endLsnOf(batch) >= lsn) return;
      this.#noteProgress();
    }
    this.#noteProgress();
    throw new WalsieveError(
      "WAL_GAP",
      `The backup needs all WAL up to the stream's position, but some from ${
        formatLsn(next)
      } on is gone`,
      "Pass --archive with the folder that has it, or --load-backup with a newer backup",
      { file: backup.info.location },
    );
  }

  async *#fromFiles(backup: Backup, from: Lsn): AsyncGenerator<WalBatch, void> {
    const { server, history } = this.#run.source;
    const inputs = server?.archive === undefined ? [] : [server.archive];
    const timeline = history.timelines.findLast(({ fromLsn }) => fromLsn < this.lsn)?.timeline;
    try {
      yield* (await WalSinceBackup.of(backup, { inputs, timeline })).batches(from);
    } catch (error) {
      if (!(error instanceof WalsieveError && LACKS.includes(error.code))) throw error;
    }
  }

  #noteProgress(): void {
    if (this.#closing.signal.aborted || this.#run.halted.aborted) throw new Halted();
    this.#run.noteProgress();
    if (this.#reminder.take()) {
      this.#run.log.info("loading", "Still reading the backup and its WAL");
    }
  }

  #tooNew({ info }: Backup): WalsieveError {
    return new WalsieveError(
      "BACKUP_TOO_NEW",
      `Expected a backup that ended before the stream's position, ${
        formatLsn(this.lsn)
      }, found a later one`,
      "Pass --load-backup with an earlier one. Or run `walsieve drop`, and start again with no --catalog",
      { file: info.location },
    );
  }
}
