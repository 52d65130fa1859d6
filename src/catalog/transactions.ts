// What the mirror knows of transactions. It remembers only those that wrote a mirrored row and are
// open or aborted. Any other xid on a catalog page has committed, so no commit log is needed.

import type { Lsn } from "../wal/lsn.ts";
import type { XactEnd } from "../wal/records/xact.ts";
import { WalLevel } from "../wal/records/xlog.ts";
import { topOfAborted, xidPrecedes } from "../wal/xid.ts";
import type { MirrorHeap, Outcome } from "./heap.ts";
import type { Row } from "./row_page.ts";
import { oidAt } from "./rows.ts";

/** The outcomes of transactions that ended before the mirror existed. Only seeding needs them. */
export interface History {
  outcomeOf(xid: number): Outcome;
  record(xid: number, outcome: Outcome): void;
  updaterOf(multixact: number): number;
}

/** What a snapshot knows of the transactions that were running while it was taken. */
export interface SnapshotXacts {
  /** Where the snapshot was taken. */
  readonly lsn: Lsn;
  /** Xids from this one on have no record before `lsn`. */
  readonly nextXid: number;
  /** Subtransactions before this one named their top in WAL that the snapshot did not read. */
  readonly firstLinkedXid: number;
  /** Xids from `firstLinkedXid` on have no record before this. */
  readonly firstLinkedLsn: Lsn;
  /** The top transactions that were open at `lsn`. */
  readonly openTops: readonly number[];
}

type RowListener = (heap: MirrorHeap, key: number) => void;

/** Told the key of each row that a commit made or removed. */
export interface CommitListener {
  rowCommitted(heap: MirrorHeap, key: number, commit: XactEnd): void;
}

export class Transactions {
  /** The top transaction of each open subtransaction, where the WAL has named it. */
  readonly tops: Map<number, number> = new Map();
  /** Aborted writers. A later page image can still hold their rows. */
  readonly aborted: Set<number> = new Set();
  /** The updating member of each multixact, while that member is open or in `aborted`. */
  readonly updaters: Map<number, number> = new Map();
  /** While this is set, every xid counts as open until {@link settleByHistory} looks it up. */
  history: History | undefined;
  /** Open xids that would outlast a restart: the members of those prepared, and writers from before a snapshot. */
  readonly prepared: Set<number> = new Set();
  /** Undefined once those transactions have all ended. */
  runningAtSnapshot: SnapshotXacts | undefined;
  /** One of {@link WalLevel}. */
  walLevel: number = WalLevel.logical;
  /** The blocks on which each open writer has rows. */
  readonly #writers = new Map<number, Map<MirrorHeap, Set<number>>>();
  readonly #multixacts = new Map<number, number[]>();

  /** Below `wal_level=logical`, a subtransaction does not name its top. */
  get isLogical(): boolean {
    return this.walLevel === WalLevel.logical;
  }

  /** Whether it remembers no open transaction, so that the end of one changes nothing. */
  get isIdle(): boolean {
    return !this.history &&
      this.#writers.size + this.tops.size + this.#multixacts.size + this.prepared.size === 0;
  }

  topOf(xid: number): number {
    return this.tops.get(xid) ?? xid;
  }

  /** The open transactions and subtransactions that have written a mirrored row. */
  get writers(): Iterable<number> {
    return this.#writers.keys();
  }

  /** The OIDs of the mirrored catalogs in which these open transactions have written rows. */
  catalogsWrittenBy(xids: readonly number[]): Set<number> {
    const heaps = xids.flatMap((xid) => [...this.#writers.get(xid)?.keys() ?? []]);
    return new Set(heaps.map(({ catalog }) => catalog.oid));
  }

  /** The keys of the rows that these open transactions have written or deleted in a catalog. */
  keysWrittenBy(xids: ReadonlySet<number>, catalogOid: number): number[] {
    const isOwn = ({ xmin, xmax }: Row): boolean => xids.has(xmin) || xids.has(xmax);
    return [...xids].flatMap((xid) => [...this.#writers.get(xid) ?? []])
      .filter(([{ catalog }]) => catalog.oid === catalogOid)
      .flatMap(([heap, blocks]) =>
        [...blocks].flatMap((block) => [...heap.rows(block)].filter(isOwn))
          .map((row) => oidAt(row, heap.catalog.keyOffset ?? 0))
      );
  }

  isWriter(xid: number): boolean {
    return this.#writers.has(xid);
  }

  /**
   * Whether some open change to the catalogs may or may not be this transaction's own, because the
   * WAL that was read has not said which subtransactions belong together.
   */
  hasUncertainView(xid: number): boolean {
    if (!this.isLogical) return this.#writers.size > 0;
    if (!this.runningAtSnapshot) return false;
    const top = this.topOf(xid);
    if (!xidPrecedes(top, this.runningAtSnapshot.firstLinkedXid)) return false;
    for (const writer of this.writers) {
      const other = this.topOf(writer);
      // Of two members of one tree, the younger is a subtransaction.
      if (other !== top && this.#mayBeChild(xidPrecedes(top, other) ? other : top)) return true;
    }
    return false;
  }

  /** The outcome of an xid found on a page image. */
  outcomeOf(xid: number): Outcome {
    if (this.history || this.#writers.has(xid)) return "open";
    return this.aborted.has(xid) ? "aborted" : "committed";
  }

  /** The member that updated a row, or undefined if it has committed. */
  updaterOf(multixact: number): number | undefined {
    return this.updaters.get(multixact) ?? this.history?.updaterOf(multixact);
  }

  noteUpdater(multixact: number, xid: number): void {
    this.updaters.set(multixact, xid);
    const multixacts = this.#multixacts.get(xid);
    if (multixacts) multixacts.push(multixact);
    else this.#multixacts.set(xid, [multixact]);
  }

  noteWrite(xid: number, heap: MirrorHeap, block: number): void {
    if (xid === 0) return;
    let heaps = this.#writers.get(xid);
    if (!heaps) this.#writers.set(xid, heaps = new Map());
    const blocks = heaps.get(heap) ?? new Set<number>();
    heaps.set(heap, blocks.add(block));
  }

  /** Links the ending xids to their top. Below `wal_level=logical`, no earlier record does so. */
  linkMembers(end: XactEnd): void {
    const top = end.isCommit ? undefined : topOfAborted(end, this.tops);
    if (top !== undefined) this.tops.set(end.xid, top);
    for (const subxid of end.subxacts) this.tops.set(subxid, this.topOf(end.xid));
  }

  /** Applies a commit or abort to the rows that the transaction and its subtransactions wrote. */
  end(end: XactEnd, listener?: CommitListener): void {
    const { xid, subxacts, isCommit } = end;
    if (this.isIdle) return;
    const outcome = isCommit ? "committed" : "aborted";
    const members = [xid, ...subxacts];
    for (const member of members) {
      this.prepared.delete(member);
      this.tops.delete(member);
    }
    if (this.history) {
      for (const member of members) this.history.record(member, outcome);
      return;
    }
    this.#settle(members, () => outcome, (heap, key) => listener?.rowCommitted(heap, key, end));
  }

  /** Aborts the open xids that are older than every running transaction: they died in a crash. */
  abortOlderThan(oldestRunning: number): void {
    if (this.runningAtSnapshot && !xidPrecedes(oldestRunning, this.runningAtSnapshot.nextXid)) {
      this.runningAtSnapshot = undefined;
    }
    this.#abort((xid) => xidPrecedes(xid, oldestRunning));
  }

  /** Aborts open xids when the server has stopped or been promoted. */
  abortUnprepared(): void {
    this.#abort((xid) => !this.prepared.has(xid));
  }

  /** Forgets aborted xids before `oldestOnPages`. Vacuum has removed them, so no image can have one. */
  forgetOlderThan(oldestOnPages: number): void {
    for (const xid of this.aborted) {
      if (!xidPrecedes(xid, oldestOnPages)) continue;
      this.aborted.delete(xid);
      this.#forgetMultixacts(xid);
    }
  }

  /** Applies the outcomes in the commit log to every row that has been read so far. */
  settleByHistory(history: History): void {
    const hasEnded = (xid: number): boolean => history.outcomeOf(xid) !== "open";
    this.#settle([...this.#writers.keys()].filter(hasEnded), (xid) => history.outcomeOf(xid));
  }

  endSeeding(history: History): void {
    this.history = undefined;
    for (const xid of this.writers) this.prepared.add(xid);
    for (const xid of this.#multixacts.keys()) {
      if (!this.aborted.has(xid) && history.outcomeOf(xid) !== "open") this.#forgetMultixacts(xid);
    }
  }

  #abort(isLost: (xid: number) => boolean): void {
    if (this.history) return;
    for (const xid of this.tops.keys()) if (isLost(xid)) this.tops.delete(xid);
    for (const xid of this.prepared) if (isLost(xid)) this.prepared.delete(xid);
    const open = [...this.#writers.keys(), ...this.#multixacts.keys()];
    this.#settle(open.filter(isLost), () => "aborted");
  }

  /** Whether an xid with no known top could still be a subtransaction. */
  #mayBeChild(xid: number): boolean {
    const running = this.runningAtSnapshot;
    if (!running) return false;
    return xidPrecedes(xid, running.firstLinkedXid) && !running.openTops.includes(xid);
  }

  #settle(xids: number[], outcomeOf: (xid: number) => Outcome, onCommit?: RowListener): void {
    const ended = new Map<number, Outcome>();
    const blocks = new Map<MirrorHeap, Set<number>>();
    for (const xid of xids) {
      for (const [heap, written] of this.#writers.get(xid) ?? []) {
        const all = blocks.get(heap) ?? new Set();
        for (const block of written) all.add(block);
        blocks.set(heap, all);
        ended.set(xid, outcomeOf(xid));
      }
      this.#writers.delete(xid);
      if (ended.get(xid) === "aborted") this.aborted.add(xid);
      if (!this.history && !this.aborted.has(xid)) this.#forgetMultixacts(xid);
    }
    for (const [heap, written] of blocks) {
      for (const block of written) {
        heap.settle(block, (xid) => ended.get(xid) ?? "open", (key) => onCommit?.(heap, key));
      }
    }
  }

  #forgetMultixacts(xid: number): void {
    for (const multixact of this.#multixacts.get(xid) ?? []) this.updaters.delete(multixact);
    this.#multixacts.delete(xid);
  }
}
