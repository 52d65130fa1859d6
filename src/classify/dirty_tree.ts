// Which open transactions have changed the followed database's catalogs.
//
// Changes are kept by the xid that made them, and merged only when the transaction ends, so that the
// abort of a subtransaction removes exactly its own.

import type { Lsn } from "../wal/lsn.ts";

export interface CatalogChanges {
  firstTouch: Lsn;
  /** When each user relation was first touched. */
  readonly relations: Map<number, Lsn>;
  /** Whether a change may bear on relations that it does not name. */
  captureAll: boolean;
  /** Whether a record wrote that database's catalogs. An invalidation alone can be a shared one. */
  isProven: boolean;
}

export class DirtyTree {
  readonly #members = new Map<number, { readonly changes: CatalogChanges; root: number }>();
  /** How many members of each tree are dirty. A subxid is its own root until its top is known. */
  readonly #counts = new Map<number, number>();

  get isClean(): boolean {
    return this.#members.size === 0;
  }

  get dirtyXids(): number[] {
    return [...this.#members.keys()];
  }

  isDirty(root: number): boolean {
    return this.#counts.has(root);
  }

  /** Marks an xid dirty, and returns its changes for the caller to add to. */
  touch(xid: number, root: number, lsn: Lsn): CatalogChanges {
    let member = this.#members.get(xid);
    if (!member) {
      member = { changes: newChanges(lsn), root };
      this.#members.set(xid, member);
      this.#count(root, 1);
    }
    return member.changes;
  }

  link(subxid: number, top: number): void {
    const member = this.#members.get(subxid);
    if (!member || member.root === top) return;
    this.#count(member.root, -1);
    member.root = top;
    this.#count(top, 1);
  }

  /** Removes these xids, and returns their changes together if any had some. */
  drain(xids: readonly number[]): CatalogChanges | undefined {
    let merged: CatalogChanges | undefined;
    for (const xid of xids) {
      const member = this.#members.get(xid);
      if (!member) continue;
      this.#members.delete(xid);
      this.#count(member.root, -1);
      merged = merged ? mergeChanges(merged, member.changes) : member.changes;
    }
    return merged;
  }

  #count(root: number, change: number): void {
    const count = (this.#counts.get(root) ?? 0) + change;
    if (count === 0) this.#counts.delete(root);
    else this.#counts.set(root, count);
  }
}

export function newChanges(firstTouch: Lsn): CatalogChanges {
  return { firstTouch, relations: new Map(), captureAll: false, isProven: false };
}

export function touchRelation(changes: CatalogChanges, oid: number, lsn: Lsn): void {
  if (lsn <= (changes.relations.get(oid) ?? lsn)) changes.relations.set(oid, lsn);
}

/** Adds `other` to `changes`, keeping the earliest touches. */
export function mergeChanges(changes: CatalogChanges, other: CatalogChanges): CatalogChanges {
  if (other.firstTouch < changes.firstTouch) changes.firstTouch = other.firstTouch;
  for (const [oid, lsn] of other.relations) touchRelation(changes, oid, lsn);
  changes.captureAll ||= other.captureAll;
  changes.isProven ||= other.isProven;
  return changes;
}
