// A point-in-time recovery of some tables, with no server: the catalog mirror and those tables' files
// are redone together, from a backup to a target.

import { type Backup, type BackupInfo, listBackups } from "../backup/backup.ts";
import { chooseBackup } from "../backup/choose.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { type Log, WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { EVERY_DATABASE } from "../catalog/monetary.ts";
import { type DatabaseRow, noSuchDatabase } from "../catalog/rows.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { CatalogView } from "../catalog/view.ts";
import { Classifier } from "../classify/classifier.ts";
import type { Room } from "../fs/paged_array.ts";
import { CommitLog } from "../seed/commit_log.ts";
import { endLsnOf, recordsFrom, recordsUpTo } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { Locator } from "../wal/record.ts";
import type { SequenceValue } from "../wal/records/sequence.ts";
import { xidPrecedes } from "../wal/xid.ts";
import { type WalInput, WalSinceBackup } from "./backup_wal.ts";
import { backupTooNew } from "./errors.ts";
import { Replay } from "./replay.ts";
import { filesOf } from "./recovered_table.ts";
import { TableReader } from "./table_reader.ts";
import { type Target, TargetSearch } from "./target.ts";

export interface RecoveryRequest extends Room {
  /** A backup, or a repository of which the newest backup before the target is taken. */
  readonly backup: string;
  readonly input: WalInput;
  /** By name or OID. By default, the only one that is not a template. */
  readonly database?: string | number;
  readonly moneyDigits?: number;
  readonly target: Target;
  /**
   * The OIDs of the heaps and sequences that will probably be read, going by the catalog at the
   * backup's end. Those are redone while the target is looked for, which saves a pass over the WAL.
   */
  readonly expectedTables: (mirror: Mirror, database: number) => readonly number[];
  readonly log: Log;
}

/** What an earlier attempt with the same backup has found out. */
interface Hindsight {
  /** At the target, the database's name is that of another than in the backup. */
  readonly needsAllDatabases?: boolean;
  /** Where a DROP DATABASE that commits after the target removes the database's files. */
  readonly dropLsn?: Lsn;
}

/** With these faults, an earlier backup of the same repository may still serve. */
const UNSUITABLE_BACKUP = ["BACKUP_TOO_NEW", "WAL_TIMELINE", "CATALOG_UNSTABLE"];

export class Recovery implements AsyncDisposable {
  /** These are as of the target. */
  mirror!: Mirror;
  database!: DatabaseRow;
  readonly search: TargetSearch;
  readonly reader = new TableReader();
  readonly #request: RecoveryRequest;
  readonly #hindsight: Hindsight;
  readonly #replay: Replay;
  #wal!: WalSinceBackup;

  private constructor(readonly backup: Backup, request: RecoveryRequest, hindsight: Hindsight) {
    this.#request = request;
    this.#hindsight = hindsight;
    this.search = new TargetSearch(request.target, hindsight.dropLsn);
    this.#replay = new Replay(backup, request);
  }

  /** Reads the WAL as far as the target. */
  static async open(request: RecoveryRequest): Promise<Recovery> {
    const candidates = await candidatesFor(request);
    let firstFault: unknown;
    /** The timelines whose WAL has ended with no sign of the target. */
    const searched = new Set<number | undefined>();
    for (const info of candidates) {
      if (searched.has(info.timeline)) continue;
      try {
        return await Recovery.#attempt(info, request, {});
      } catch (error) {
        const code = error instanceof WalsieveError ? error.code : "";
        if (code === "TARGET_NOT_REACHED") searched.add(info.timeline);
        else if (!UNSUITABLE_BACKUP.includes(code)) throw error;
        firstFault ??= error;
      }
    }
    throw firstFault;
  }

  static async #attempt(
    info: BackupInfo,
    request: RecoveryRequest,
    hindsight: Hindsight,
  ): Promise<Recovery> {
    const backup = await info.open({ scratch: request.spillDir, onProgress: request.log.progress });
    let recovery: Recovery | undefined;
    let lesson: Hindsight | undefined;
    try {
      recovery = new Recovery(backup, request, hindsight);
      lesson = await recovery.#findTarget();
    } catch (error) {
      await (recovery ?? backup)[Symbol.asyncDispose]();
      throw backup.locate(error);
    }
    if (!lesson) return recovery;
    await recovery[Symbol.asyncDispose]();
    return await Recovery.#attempt(info, request, { ...hindsight, ...lesson });
  }

  get view(): CatalogView {
    return this.mirror.view(this.database.oid);
  }

  /** Comes before the rows of these heaps are asked for. Any that was not expected takes a pass. */
  async recoverTables(oids: readonly number[]): Promise<void> {
    const { endLsn } = this.search;
    await this.#replay.recover(this.#filesOf(this.view, oids), async (from, take) => {
      for await (const batch of this.#wal.batches(from)) {
        take(recordsUpTo(batch, endLsn));
        if (endLsnOf(batch) >= endLsn) return;
      }
    });
  }

  /** By OID, the values of these sequences, none of which may be unlogged. */
  async sequenceValues(oids: readonly number[]): Promise<Map<number, SequenceValue>> {
    const values = await this.#replay.sequenceValues(this.#filesOf(this.view, oids));
    return new Map(oids.map((oid, index) => [oid, values[index]]));
  }

  /** How many blocks a recovered heap has. */
  blockCountOf(oid: number): number {
    return this.#replay.tableIn(filesOf(this.view, oid)).heap.blockCount;
  }

  /** A recovered heap's rows, as blocks of entries. Read one table at a time. */
  *rows(shape: TableShape): Generator<ByteWriter> {
    const table = this.#replay.tableIn(filesOf(this.view, shape.oid));
    try {
      yield* this.reader.rows(table, shape);
    } finally {
      table.close();
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#replay.close();
    await this.backup[Symbol.asyncDispose]();
  }

  /** Redoes the WAL as far as the target. Returns what it has learnt if it must start again. */
  async #findTarget(): Promise<Hindsight | undefined> {
    const { input, database, moneyDigits, target, expectedTables } = this.#request;
    const { backup, search } = this;
    this.#refuseEndedTransaction();
    const mirror = this.mirror = await backup.mirror(input.inputs, (seeded) => {
      seeded.database = findDatabase(seeded, database)?.oid;
      return this.#hindsight.needsAllDatabases ? "all" : seeded.database ?? "all";
    });
    if (moneyDigits !== undefined) {
      mirror.monetary = { databaseDigits: [[EVERY_DATABASE, moneyDigits]] };
    }
    const endLsn = target.kind === "lsn" ? target.lsn : undefined;
    this.#wal = await WalSinceBackup.of(backup, { ...input, catalog: mirror, endLsn });
    const expected = mirror.database === undefined
      ? []
      : this.#filesOf(mirror.view(mirror.database), expectedTables(mirror, mirror.database));
    const catalogLsn = mirror.lsn;
    const backupEndLsn = mirror.previousLsn ?? catalogLsn;
    const classifier = new Classifier({ mirrors: [mirror] });
    await this.#replay.recover(expected, async (from, take) => {
      for await (const whole of this.#wal.batches(from)) {
        const isLast = search.isIn(whole);
        const batch = isLast ? recordsUpTo(whole, search.endLsn) : whole;
        if (endLsnOf(batch) > catalogLsn) classifier.classify(recordsFrom(batch, catalogLsn));
        take(batch);
        if (isLast) return;
      }
      search.requireReached();
    });
    this.#requireAfterBackup(backupEndLsn);
    const found = findDatabase(mirror, database);
    if (!found) throw noSuchDatabase(mirror.view(0).databases(), database);
    this.database = found;
    if (mirror.scope !== "all" && mirror.scope !== found.oid) return { needsAllDatabases: true };
    const dropLsn = search.openDropOf(found.oid);
    return dropLsn === undefined ? undefined : { dropLsn };
  }

  /** @param backupEndLsn Where the last record of the backup starts. */
  #requireAfterBackup(backupEndLsn: Lsn): void {
    const { endLsn, mayPrecedeBackup } = this.search;
    const { location } = this.backup.info;
    if (endLsn <= backupEndLsn) {
      const reason = `the target is at ${formatLsn(endLsn)}, and this one ends at ${
        formatLsn(backupEndLsn)
      }`;
      throw backupTooNew(reason, location);
    }
    if (mayPrecedeBackup) throw backupTooNew("this one may have commits after that time", location);
  }

  /** The commit log tells of a transaction that ended before the WAL that is read. */
  #refuseEndedTransaction(): void {
    const { target } = this.#request;
    const { folder, info } = this.backup;
    const { nextXid } = folder.control;
    if (target.kind !== "xid" || !xidPrecedes(target.xid, nextXid)) return;
    const log = new CommitLog(folder);
    const hasEnded = log.outcomeOf(target.xid) !== "open";
    log.oldestRunning = nextXid;
    if (!hasEnded && !log.hasForgotten(target.xid)) return;
    throw backupTooNew(`transaction ${target.xid} had ended by then`, info.location);
  }

  #filesOf(view: CatalogView, oids: readonly number[]): Locator[] {
    return oids.flatMap((oid) => filesOf(view, oid));
  }
}

/** The backup that suits the target, and then the others of its cluster that may. */
async function candidatesFor({ backup, input, target }: RecoveryRequest): Promise<BackupInfo[]> {
  const all = await listBackups(backup);
  const before = target.kind === "xid"
    ? { xids: [target.xid] }
    : target.kind === "latest"
    ? {}
    : target;
  const best = await chooseBackup(all, { inputs: input.inputs, timeline: input.timeline, before });
  const others = all.filter((info) =>
    info !== best && info.server === best.server && info.systemId === best.systemId &&
    !isKnownToEndAfter(info, target)
  );
  return [best, ...others];
}

function isKnownToEndAfter({ startLsn, stopTime }: BackupInfo, target: Target): boolean {
  if (target.kind === "lsn") return startLsn !== undefined && startLsn > target.lsn;
  return target.kind === "time" && stopTime !== undefined && stopTime > target.time;
}

function findDatabase(mirror: Mirror, wanted?: string | number): DatabaseRow | undefined {
  const databases = mirror.view(0).databases();
  if (wanted !== undefined) {
    return databases.find(({ name, oid }) => name === wanted || oid === wanted);
  }
  const own = databases.filter(({ isTemplate }) => !isTemplate);
  return own.length === 1 ? own[0] : undefined;
}
