// The stage that follows every transaction through the WAL, and describes one database's commits.

import type { Mirror } from "../../catalog/mirror.ts";
import type { RelationFile } from "../../catalog/storage.ts";
import type { Boundary } from "../../classify/boundaries.ts";
import { type ClassifiedBatch, databaseAt } from "../../classify/classified_batch.ts";
import type { TableList } from "../../decode/table_list.ts";
import type { Prepared, Run, Stage, StageNeeds } from "../../run/stage.ts";
import { clip, type Window } from "../../sources/clip.ts";
import { Horizon } from "../../wal/horizon.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { RecordReader } from "../../wal/record.ts";
import type { RecordRange } from "../../wal/record_range.ts";
import { readDbaseDrop } from "../../wal/records/database.ts";
import { readXactPrepare } from "../../wal/records/prepare.ts";
import { readRunningXacts } from "../../wal/records/standby.ts";
import {
  endsTransaction,
  readXactAssignment,
  readXactEnd,
  readXactTime,
  type XactEnd,
} from "../../wal/records/xact.ts";
import { DatabaseOp, Rmgr, StandbyOp, XactOp, XlogOp } from "../../wal/rmgr.ts";
import { xidPrecedes } from "../../wal/xid.ts";
import { type Commit, type CommitDdl, RelationGatherer } from "./commit.ts";
import { FileTables, UNKNOWN_OID } from "./file_tables.ts";
import { RowCounter } from "./row_counter.ts";
import { type Account, type Charges, NO_RELATION, WalLedger } from "./wal_ledger.ts";

export interface CommitStageOptions {
  readonly database: number | string;
  readonly range: RecordRange;
  /** The WAL of the named files. That of their siblings is read only for transactions that span both. */
  readonly window: Window;
  readonly tables: TableList | undefined;
  /** Names the relations of every database. */
  readonly names: {
    note(index: number, file: RelationFile): void;
    at(index: number): string;
  };
  /** Takes the database's commits in the range, in the order of the WAL. */
  readonly onCommit: (commit: Commit) => void;
}

export class CommitStage implements Stage {
  readonly needs: StageNeeds;
  /** By OID, the databases that the catalog has had. */
  readonly databaseNames: Map<number, string> = new Map();
  readonly #options: CommitStageOptions;
  readonly #catalog: Mirror;
  readonly #catalogLsn: Lsn;
  /** Pairs of an xid and a position: no xid from that one on has a record before it. */
  readonly #knownStarts: [number, Lsn][];
  readonly #record = new RecordReader();
  readonly #tables: FileTables;
  readonly #rows = new RowCounter();
  readonly #ledger = new WalLedger();
  readonly #gatherer: RelationGatherer;
  /** The tops that outlast a restart of the server. */
  readonly #prepared = new Set<number>();
  /** The open xids that truncated a table which the catalog does not have. */
  readonly #uncounted = new Set<number>();
  /** By open xid, the OID of the database whose files it has removed. */
  readonly #droppedDatabases = new Map<number, number>();
  #horizon: Horizon | undefined;
  /** The batch's commits that change definitions, by xid. */
  #boundaries = new Map<number, Boundary>();

  /** The run's catalog must not have taken a record yet. */
  constructor(run: Pick<Run, "mirror" | "classifier">, options: CommitStageOptions) {
    this.#options = options;
    this.#catalog = run.mirror;
    this.#catalogLsn = run.mirror.lsn;
    const running = run.mirror.transactions.runningAtSnapshot;
    this.#knownStarts = running
      ? [[running.nextXid, running.lsn], [running.firstLinkedXid, running.firstLinkedLsn]]
      : [];
    this.#noteDatabases();
    this.#tables = new FileTables(run.mirror);
    this.#gatherer = new RelationGatherer(options.tables);
    const onFile = (index: number, file: RelationFile): void => {
      options.names.note(index, file);
      this.#tables.note(index, file, run.classifier.followed);
    };
    this.needs = { database: options.database, wantsDefinitions: true, onFile };
  }

  write(batch: ClassifiedBatch): undefined {
    const { range, window, names } = this.#options;
    const record = this.#record.load(batch);
    const part = clip(batch, window);
    const [first, end] = part ? range.indexes(batch, ...part) : [0, 0];
    this.#horizon ??= this.#makeHorizon(batch.startLsn);
    const commits = batch.boundaries.filter(({ kind }) => kind === "commit");
    this.#boundaries = new Map(commits.map((boundary) => [boundary.drainXid, boundary]));
    for (let index = 0; index < batch.offsets.length; index++) {
      const isAtRangePosition = index >= first && index < end;
      record.read(index);
      if (record.topXid !== 0) this.#ledger.link(record, record.xid, record.topXid);
      if (batch.truncated.size > 0) this.#countTruncates(batch);
      if (record.blockCount > 0) {
        this.#ledger.charge(record, record.xid, names.at(index), isAtRangePosition);
        const table = this.#tables.at(index);
        if (table) this.#rows.count(record, table);
      } else if (record.rmid === Rmgr.transaction) this.#transaction(batch, isAtRangePosition);
      else this.#other(isAtRangePosition);
    }
    // With no limit in time, nothing need wait for the next commit.
    if (!range.isTimed) this.#ledger.date(true);
  }

  prepare(): Prepared {
    return {};
  }

  /** For the end of the WAL: who wrote the part of it that is in the range. */
  finish(): Account[] {
    this.#ledger.date(this.#options.range.hasUndatedEnd);
    this.#noteDatabases();
    return this.#ledger.finish();
  }

  #noteDatabases(): void {
    for (const { oid, name } of this.#catalog.view(0).databases()) {
      this.databaseNames.set(oid, name);
    }
  }

  #makeHorizon(startLsn: Lsn): Horizon {
    const horizon = new Horizon(startLsn);
    for (const [xid, lsn] of this.#knownStarts) horizon.noteNextXid(xid, lsn);
    return horizon;
  }

  #countTruncates({ truncated }: ClassifiedBatch): void {
    const { index, xid } = this.#record;
    for (const shape of truncated.get(index) ?? []) {
      if (!shape) this.#uncounted.add(xid);
      // Only wal_level=logical names a partitioned table beside its partitions.
      else if (shape.kind !== "p") this.#rows.of(xid, shape).truncates++;
    }
  }

  #transaction(batch: ClassifiedBatch, isAtRangePosition: boolean): void {
    const record = this.#record;
    const ledger = this.#ledger;
    if (endsTransaction(record.info)) return this.#end(batch, isAtRangePosition);
    if (record.op === XactOp.assignment) {
      const { xtop, xsub } = readXactAssignment(record);
      for (const subxid of xsub) ledger.link(record, subxid, xtop);
      ledger.charge(record, xtop, NO_RELATION, isAtRangePosition);
      return;
    }
    const charges = ledger.charge(record, record.xid, NO_RELATION, isAtRangePosition);
    if (record.op !== XactOp.prepare) return;
    const { xid, database, subxacts } = readXactPrepare(record);
    for (const subxid of subxacts) ledger.link(record, subxid, xid);
    charges.database = database;
    this.#prepared.add(xid);
  }

  /** Takes a record that changes no page, and is not about the fate of a transaction. */
  #other(isAtRangePosition: boolean): void {
    const record = this.#record;
    this.#ledger.charge(record, record.xid, NO_RELATION, isAtRangePosition);
    this.#horizon!.observe(record);
    const isInTime = this.#options.range.date(record);
    if (isInTime !== undefined) this.#ledger.date(isInTime);
    if (record.is(Rmgr.database, DatabaseOp.drop) && record.xid !== 0) {
      this.#droppedDatabases.set(record.xid, readDbaseDrop(record).dbId);
    } else if (record.is(Rmgr.standby, StandbyOp.runningXacts)) {
      const { oldestRunningXid } = readRunningXacts(record);
      this.#forget((xid) => xidPrecedes(xid, oldestRunningXid));
    } else if (
      record.is(Rmgr.xlog, XlogOp.checkpointShutdown) || record.is(Rmgr.xlog, XlogOp.endOfRecovery)
    ) {
      this.#forget((xid) => !this.#prepared.has(this.#ledger.topOf(xid)));
    }
  }

  /** Drops the transactions that a crash has ended. */
  #forget(isLost: (xid: number) => boolean): void {
    for (const known of [this.#uncounted, this.#droppedDatabases]) {
      for (const xid of known.keys()) if (isLost(xid)) known.delete(xid);
    }
    this.#rows.forget(isLost);
    this.#ledger.forget(isLost);
  }

  #end(batch: ClassifiedBatch, isAtRangePosition: boolean): void {
    const record = this.#record;
    const ledger = this.#ledger;
    const end = readXactEnd(record);
    if (end.xid === 0) throw record.malformed("the end of a transaction that has no xid");
    if (end.isCommit && ledger.topOf(end.xid) !== end.xid) {
      throw record.malformed("the commit of a subtransaction");
    }
    const members = [end.xid, ...end.subxacts];
    ledger.charge(record, end.xid, NO_RELATION, isAtRangePosition);
    const isInTime = this.#options.range.date(record)!;
    ledger.date(isInTime);
    this.#prepared.delete(end.xid);
    if (end.isCommit) {
      const charges = ledger.commit(end);
      const followed = databaseAt(batch, record.index)?.oid;
      // Below wal_level=logical, a commit that wrote no page of a database may be any database's.
      const database = end.dbId || charges.database || followed;
      const isInRange = isAtRangePosition && isInTime;
      const isListed = database === followed || this.#droppedDatabases.get(end.xid) === followed;
      if (isInRange && followed !== undefined && isListed) {
        this.#options.onCommit(this.#describe(batch, end, members, charges));
      }
      if (isInRange) ledger.close(end.xid, charges, "committed", database);
      else ledger.close(end.xid, charges, "committed_later");
    } else ledger.abort(record, end);
    // Creating or renaming a database invalidates a shared cache.
    if (end.msgs.some(({ dbId }) => dbId === 0)) this.#noteDatabases();
    this.#droppedDatabases.delete(end.xid);
    this.#rows.take(members);
    if (this.#uncounted.size > 0) members.forEach((xid) => this.#uncounted.delete(xid));
  }

  #describe(
    batch: ClassifiedBatch,
    { xid }: XactEnd,
    members: readonly number[],
    charges: Charges,
  ): Commit {
    const record = this.#record;
    const counted = [...this.#rows.take(members)];
    const boundary = this.#boundaries.get(xid);
    const dropped = this.#droppedDatabases.get(xid);
    const isPartial = !this.#horizon!.beganAfterStart(xid) ||
      (boundary !== undefined && boundary.firstTouch < this.#catalogLsn) ||
      counted.some(({ table }) => table.oid === UNKNOWN_OID) ||
      (this.#uncounted.size > 0 && members.some((member) => this.#uncounted.has(member)));
    return {
      xid,
      lsn: record.lsn,
      firstLsn: charges.firstLsn,
      time: readXactTime(record),
      bytes: charges.bytes,
      isPartial,
      relations: this.#gatherer.gather(counted, boundary && this.#ddlOf(batch, boundary)),
      largestRelation: charges.largestRelation,
      droppedDatabase: dropped === undefined ? undefined : {
        oid: dropped,
        name: this.databaseNames.get(dropped) ?? `OID ${dropped}`,
        isListed: dropped === databaseAt(batch, record.index)?.oid,
      },
    };
  }

  #ddlOf(batch: ClassifiedBatch, { affected, lsn }: Boundary): CommitDdl {
    const { index } = this.#record;
    if (lsn >= this.#catalogLsn) return { affected, definitions: batch.definitions?.get(index) };
    // Before the catalog's point, a boundary has little more than OIDs.
    const view = this.#catalog.view(databaseAt(batch, index)?.oid ?? 0);
    const named = affected.map((relation) => {
      const row = view.relation(relation.oid);
      return row ? { ...relation, name: view.qualifiedName(row) } : relation;
    });
    return { affected: named, definitions: undefined };
  }
}
