// Chooses the commits to undo, before the decoder sees them, and learns what became of each xid that
// was asked for.

import { WalsieveError } from "../../base/errors.ts";
import { forShell } from "../../base/wording.ts";
import type { ClassifiedBatch, Database } from "../../classify/classified_batch.ts";
import type { CommitRange } from "../../decode/decode_options.ts";
import type { Prepared, Stage } from "../../run/stage.ts";
import { endLsnOf } from "../../wal/batch.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import { RecordReader } from "../../wal/record.ts";
import { endsTransaction, readXactEnd, readXactTime } from "../../wal/records/xact.ts";
import { Rmgr, XactOp } from "../../wal/rmgr.ts";
import { xidPrecedes } from "../../wal/xid.ts";
import { RangeCover } from "./range_cover.ts";
import type { SchemaHistory } from "./schema_history.ts";

export interface Commit {
  readonly xid: number;
  readonly lsn: Lsn;
  readonly time: bigint;
}

/** What the WAL says of an xid. */
type Fate =
  | { readonly kind: "absent" | "open" | "prepared" | "aborted" }
  | { readonly kind: "committed" | "outOfRange" | "subtransaction"; readonly commit: Commit };

const LIST_THEM = "`walsieve transactions` lists the commits that this WAL has";

export class CommitChoice implements Stage {
  /** The youngest xid of the chosen transactions and their subtransactions. */
  lastXid: number | undefined;
  firstCommit: Commit | undefined;
  readonly cover: RangeCover;
  readonly #range: CommitRange;
  readonly #history: SchemaHistory;
  /** Has the xids that were asked for. If it is empty, the range alone chooses. */
  readonly #fates: Map<number, Fate>;
  /** The database in whose files an xid has written: for those, and for any that is still open. */
  readonly #databases = new Map<number, number>();
  readonly #record = new RecordReader();
  #startLsn: Lsn | undefined;
  #endLsn: Lsn = 0n;

  constructor(xids: readonly number[], range: CommitRange, history: SchemaHistory) {
    this.#fates = new Map(xids.map((xid) => [xid, { kind: "absent" }]));
    this.#range = range;
    this.cover = new RangeCover(range);
    this.#history = history;
  }

  /** Whether no commit can be chosen any more. */
  get isComplete(): boolean {
    const { endLsn } = this.#range;
    if (endLsn !== undefined && this.#endLsn > endLsn) return true;
    return this.#fates.size > 0 && [...this.#fates.values()].every((fate) => "commit" in fate);
  }

  /** The decoder drops any other commit unread, so no fault in its rows can stop the run. */
  chooses(commit: Commit): boolean {
    return (this.#fates.size === 0 || this.#fates.has(commit.xid)) && this.#isInRange(commit);
  }

  write(batch: ClassifiedBatch): undefined {
    const record = this.#record.load(batch);
    this.#startLsn ??= batch.startLsn;
    this.#endLsn = endLsnOf(batch);
    const awaitsXids = this.#fates.size > 0 && !this.isComplete;
    for (let index = 0; index < batch.offsets.length; index++) {
      this.cover.observe(record.read(index));
      // Only its commit tells whose subtransaction a writer is.
      const database = awaitsXids && record.blockCount > 0 && record.blocks[0].database;
      if (database) this.#databases.set(record.xid, database);
      if (this.#fates.has(record.xid)) this.#noteRecord();
      if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) this.#end(batch);
    }
  }

  prepare(): Prepared {
    return {};
  }

  /** For the end of the WAL: throws unless each xid has committed where the catalog can read it. */
  requireAll(catalogLsn: Lsn, database: Database, all: readonly Database[]): void {
    for (const [xid, fate] of this.#fates) {
      if (fate.kind !== "committed") throw this.#notCommitted(xid, fate);
      const written = this.#databases.get(xid) ?? database.oid;
      if (written !== database.oid) {
        const name = all.find(({ oid }) => oid === written)?.name;
        throw new WalsieveError(
          "UNDO_NO_COMMIT",
          `Transaction ${xid} changed database ${name ?? `OID ${written}`}, not ${database.name}`,
          `Pass --dbname ${
            forShell(name ?? String(written))
          }, with --source or a catalog that has that database`,
        );
      }
      if (fate.commit.lsn >= catalogLsn) continue;
      throw new WalsieveError(
        "CATALOG_TOO_NEW",
        `Transaction ${xid} committed before the catalog's point at ${formatLsn(catalogLsn)}`,
        "Give earlier WAL too, or a snapshot or base backup from before it",
        { lsn: fate.commit.lsn },
      );
    }
  }

  #noteRecord(): void {
    const record = this.#record;
    const { xid } = record;
    if (record.is(Rmgr.transaction, XactOp.prepare)) this.#fates.set(xid, { kind: "prepared" });
    else if (this.#fates.get(xid)!.kind === "absent") this.#fates.set(xid, { kind: "open" });
  }

  #end(batch: ClassifiedBatch): void {
    const record = this.#record;
    const fates = this.#fates;
    const { xid, subxacts, isCommit } = readXactEnd(record);
    const asked = [xid, ...subxacts].filter((member) => fates.has(member));
    for (const member of [xid, ...subxacts]) {
      const database = this.#databases.get(member);
      this.#databases.delete(member);
      if (database && fates.has(xid)) this.#databases.set(xid, database);
    }
    if (!isCommit) return asked.forEach((member) => fates.set(member, { kind: "aborted" }));
    const commit = { xid, lsn: record.lsn, time: readXactTime(record) };
    const isChosen = this.chooses(commit);
    for (const member of asked) {
      const kind = member !== xid ? "subtransaction" : isChosen ? "committed" : "outOfRange";
      fates.set(member, { kind, commit });
    }
    const definitions = batch.definitions?.get(record.index);
    if (definitions) this.#history.note(commit, definitions, isChosen);
    if (!isChosen) return;
    this.firstCommit ??= commit;
    this.#history.begin();
    for (const member of [xid, ...subxacts]) {
      if (this.lastXid === undefined || xidPrecedes(this.lastXid, member)) this.lastXid = member;
    }
  }

  #isInRange({ lsn, time }: Commit): boolean {
    const { startLsn = lsn, endLsn = lsn, startTime = time, endTime = time } = this.#range;
    return startLsn <= lsn && lsn <= endLsn && startTime <= time && time <= endTime;
  }

  #notCommitted(xid: number, fate: Fate): WalsieveError {
    const fault = (message: string, remedy: string): WalsieveError =>
      new WalsieveError("UNDO_NO_COMMIT", `Transaction ${xid} ${message}`, remedy);
    const end = formatLsn(this.#endLsn);
    switch (fate.kind) {
      case "subtransaction":
        return fault(
          `is a subtransaction of ${fate.commit.xid}, and only whole transactions can be undone`,
          `Pass --xid ${fate.commit.xid}`,
        );
      case "outOfRange":
        return fault(
          `committed at ${formatLsn(fate.commit.lsn)}, outside the range`,
          "Leave out the range, or this --xid",
        );
      case "aborted":
        return fault("was rolled back, so it has changed nothing", LIST_THEM);
      case "prepared":
        return fault(
          `is prepared, and has not committed by ${end}, where the WAL ends`,
          "If pg_prepared_xacts has it, run ROLLBACK PREPARED. Otherwise give later WAL too",
        );
      case "open":
        return fault(
          `has not ended by ${end}, where the WAL ends`,
          "If it is still open, roll it back. If it has committed since, give later WAL too",
        );
      default:
        return fault(
          `has no record in the WAL from ${formatLsn(this.#startLsn ?? 0n)} to ${end}`,
          `Check the number, or give more WAL. ${LIST_THEM}`,
        );
    }
  }
}
