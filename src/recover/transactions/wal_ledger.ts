// Charges every byte of WAL to a transaction, and in the end to an account for how that ended.

import type { Lsn } from "../../wal/lsn.ts";
import type { RecordReader } from "../../wal/record.ts";
import type { XactEnd } from "../../wal/records/xact.ts";
import { topOfAborted } from "../../wal/xid.ts";

/**
 * What became of the writers of some WAL. `committed_later` is after the range, and `aborted` includes
 * those that a crash ended.
 */
export type Outcome = "committed" | "committed_later" | "aborted" | "open" | "no_xid";

/** The WAL in the range that has one outcome. */
export interface Account {
  readonly outcome: Outcome;
  /** For `committed`, the OID of the database. Otherwise 0. */
  readonly database: number;
  readonly bytes: number;
  /** The transaction that wrote the most of it. */
  readonly largest?: { readonly xid: number; readonly bytes: number };
  /** The bytes by the name of the relation whose pages they change. */
  readonly relations: ReadonlyMap<string, number>;
}

/** The WAL about one relation. */
interface Share {
  bytes: number;
  inRange: number;
  /** The bytes that will be in the range if the next time in the WAL is. */
  undated: number;
}

/** The WAL of a transaction, or of a subtransaction whose top is not known yet. */
export class Charges {
  bytes = 0;
  /** The OID of its database, or 0 if no record has shown that. */
  database = 0;
  readonly shares: Map<string, Share> = new Map();

  constructor(public firstLsn: Lsn) {}

  shareOf(relation: string): Share {
    let share = this.shares.get(relation);
    if (!share) this.shares.set(relation, share = { bytes: 0, inRange: 0, undated: 0 });
    return share;
  }

  get bytesInRange(): number {
    let sum = 0;
    for (const { inRange } of this.shares.values()) sum += inRange;
    return sum;
  }

  /** The relation that has the most of its WAL, if any has some. */
  get largestRelation(): string | undefined {
    let largest: string | undefined;
    let most = 0;
    for (const [relation, { bytes }] of this.shares) {
      if (relation === NO_RELATION || bytes <= most) continue;
      largest = relation;
      most = bytes;
    }
    return largest;
  }
}

interface OpenAccount {
  readonly outcome: Outcome;
  readonly database: number;
  readonly charges: Charges;
  largest?: Account["largest"];
}

/** Stands for the relation of a record that changes no page. */
export const NO_RELATION = "";
/** How many aborted xids wait for an assignment record, which comes after 64 subtransactions. */
const MAX_ABORTED = 16_384;

export class WalLedger {
  /** The top of each open subtransaction, where the WAL has named it. */
  readonly #tops = new Map<number, number>();
  readonly #open = new Map<number, Charges>();
  /** Xids that aborted with no known top. An assignment record may yet show them to be savepoints. */
  readonly #aborted = new Map<number, Charges>();
  readonly #accounts = new Map<Outcome | number, OpenAccount>();
  readonly #undated: Share[] = [];
  readonly #noXid = this.#account("no_xid").charges;

  topOf(xid: number): number {
    return this.#tops.get(xid) ?? xid;
  }

  /** Charges a record to an xid, which may be 0. It counts for the range once {@link date} says so. */
  charge(record: RecordReader, xid: number, relation: string, isAtRangePosition: boolean): Charges {
    const charges = xid === 0 ? this.#noXid : this.#chargesOf(this.topOf(xid), record);
    const share = charges.shareOf(relation);
    charges.bytes += record.totalBytes;
    share.bytes += record.totalBytes;
    if (record.blockCount > 0) charges.database ||= record.blocks[0].database;
    if (isAtRangePosition) this.#addUndated(share, record.totalBytes);
    return charges;
  }

  /** Says whether the records since the last call are in the range. */
  date(isInRange: boolean): void {
    for (let share; (share = this.#undated.pop());) {
      if (isInRange) share.inRange += share.undated;
      share.undated = 0;
    }
  }

  /** The current record names the top of a subtransaction, which may have aborted already. */
  link(record: RecordReader, subxid: number, top: number): void {
    const aborted = this.#aborted.get(subxid);
    if (aborted) this.#aborted.delete(subxid);
    else this.#tops.set(subxid, top);
    const charges = aborted ?? this.#take(subxid);
    if (charges) this.#merge(this.#chargesOf(top, record), charges);
  }

  /** Takes a commit, once its record is charged. Pass the result to {@link close}. */
  commit({ xid, subxacts }: XactEnd): Charges {
    const charges = this.#take(xid)!;
    this.#gather(charges, subxacts);
    return charges;
  }

  /** Takes an abort, once its record is charged. A savepoint's WAL stays with its top, if that is known. */
  abort(record: RecordReader, end: XactEnd): void {
    const top = topOfAborted(end, this.#tops);
    if (top !== undefined) {
      return this.#gather(this.#chargesOf(top, record), [end.xid, ...end.subxacts]);
    }
    const earlier = this.#aborted.get(end.xid);
    // An xid comes round again after a wraparound.
    if (earlier) this.close(end.xid, earlier, "aborted");
    this.#aborted.set(end.xid, this.commit(end));
    if (this.#aborted.size <= MAX_ABORTED) return;
    this.#closeAll(this.#aborted, "aborted", () => this.#aborted.size > MAX_ABORTED / 2);
  }

  /** Closes the transactions that have ended with no record, as in a crash. */
  forget(isLost: (xid: number) => boolean): void {
    this.#closeAll(this.#open, "aborted", isLost);
    this.#closeAll(this.#aborted, "aborted", isLost);
    for (const xid of this.#tops.keys()) if (isLost(xid)) this.#tops.delete(xid);
  }

  close(xid: number, charges: Charges, outcome: Outcome, database = 0): void {
    const account = this.#account(outcome, database);
    const bytes = charges.bytesInRange;
    if (bytes > (account.largest?.bytes ?? 0)) account.largest = { xid, bytes };
    this.#merge(account.charges, charges);
  }

  /** For the end of the WAL, after the last call of {@link date}. The largest account is first. */
  finish(): Account[] {
    this.#closeAll(this.#aborted, "aborted", () => true);
    this.#closeAll(this.#open, "open", () => true);
    const accounts = Array.from(this.#accounts.values(), ({ charges, ...account }): Account => {
      const shares = [...charges.shares].filter(([name, share]) => name && share.inRange > 0);
      const relations = new Map(shares.map(([name, { inRange }]) => [name, inRange]));
      return { ...account, bytes: charges.bytesInRange, relations };
    });
    return accounts.filter(({ bytes }) => bytes > 0).sort((a, b) => b.bytes - a.bytes);
  }

  #chargesOf(top: number, record: RecordReader): Charges {
    let charges = this.#open.get(top);
    if (!charges) this.#open.set(top, charges = new Charges(record.lsn));
    return charges;
  }

  #take(xid: number): Charges | undefined {
    const charges = this.#open.get(xid);
    this.#open.delete(xid);
    return charges;
  }

  /** Moves to `target` the charges of xids that have ended. */
  #gather(target: Charges, xids: readonly number[]): void {
    for (const xid of xids) {
      this.#tops.delete(xid);
      const charges = this.#take(xid);
      if (charges) this.#merge(target, charges);
    }
  }

  #merge(target: Charges, charges: Charges): void {
    target.bytes += charges.bytes;
    target.database ||= charges.database;
    if (charges.firstLsn < target.firstLsn) target.firstLsn = charges.firstLsn;
    for (const [relation, { bytes, inRange, undated }] of charges.shares) {
      const share = target.shareOf(relation);
      share.bytes += bytes;
      share.inRange += inRange;
      if (undated > 0) this.#addUndated(share, undated);
    }
  }

  #addUndated(share: Share, bytes: number): void {
    if (share.undated === 0) this.#undated.push(share);
    share.undated += bytes;
  }

  #closeAll(all: Map<number, Charges>, outcome: Outcome, isDue: (xid: number) => boolean): void {
    for (const [xid, charges] of all) {
      if (!isDue(xid)) continue;
      all.delete(xid);
      this.close(xid, charges, outcome);
    }
  }

  #account(outcome: Outcome, database = 0): OpenAccount {
    const key = outcome === "committed" ? database : outcome;
    let account = this.#accounts.get(key);
    if (!account) {
      this.#accounts.set(key, account = { outcome, database, charges: new Charges(0n) });
    }
    return account;
  }
}

/** Adds up the accounts that several ledgers have for the same writers. The largest comes first. */
export function mergeAccounts(accounts: readonly Account[]): Account[] {
  const groups = Map.groupBy(accounts, ({ outcome, database }) => `${outcome} ${database}`);
  return Array.from(groups.values(), (group) =>
    group.reduce((a, b) => {
      const relations = new Map(a.relations);
      for (const [name, bytes] of b.relations) {
        relations.set(name, (relations.get(name) ?? 0) + bytes);
      }
      const largest = (b.largest?.bytes ?? 0) > (a.largest?.bytes ?? 0) ? b.largest : a.largest;
      return { ...a, bytes: a.bytes + b.bytes, largest, relations };
    })).sort((a, b) => b.bytes - a.bytes);
}
