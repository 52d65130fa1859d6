// Which open transactions have changed the followed database's catalogs.
//
// Dirt stays with the xid that wrote it and is merged only when the transaction ends, so that an
// aborted subtransaction takes exactly its own with it.

import type { Lsn } from "../wal/lsn.ts";

export interface Dirt {
  firstTouch: Lsn;
  /** When each user relation was first touched. */
  readonly relations: Map<number, Lsn>;
  /** Whether a change may bear on relations that it does not name. */
  captureAll: boolean;
  /** Whether a record wrote that database's catalogs. An invalidation alone can be a shared one. */
  isProven: boolean;
}

export class DirtyTree {
  readonly #members = new Map<number, { readonly dirt: Dirt; root: number }>();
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

  /** Marks an xid dirty, and returns its dirt to be added to. */
  touch(xid: number, root: number, lsn: Lsn): Dirt {
    let member = this.#members.get(xid);
    if (!member) {
      this.#members.set(xid, member = { dirt: newDirt(lsn), root });
      this.#count(root, 1);
    }
    return member.dirt;
  }

  link(subxid: number, top: number): void {
    const member = this.#members.get(subxid);
    if (!member || member.root === top) return;
    this.#count(member.root, -1);
    member.root = top;
    this.#count(top, 1);
  }

  /** Removes these xids, and returns their dirt together if any had some. */
  drain(xids: readonly number[]): Dirt | undefined {
    let merged: Dirt | undefined;
    for (const xid of xids) {
      const member = this.#members.get(xid);
      if (!member) continue;
      this.#members.delete(xid);
      this.#count(member.root, -1);
      merged = merged ? mergeDirt(merged, member.dirt) : member.dirt;
    }
    return merged;
  }

  #count(root: number, change: number): void {
    const count = (this.#counts.get(root) ?? 0) + change;
    if (count === 0) this.#counts.delete(root);
    else this.#counts.set(root, count);
  }
}

export function newDirt(firstTouch: Lsn): Dirt {
  return { firstTouch, relations: new Map(), captureAll: false, isProven: false };
}

export function touchRelation(dirt: Dirt, oid: number, lsn: Lsn): void {
  if (lsn <= (dirt.relations.get(oid) ?? lsn)) dirt.relations.set(oid, lsn);
}

/** Adds `other` to `dirt`, keeping the earliest touches. */
export function mergeDirt(dirt: Dirt, other: Dirt): Dirt {
  if (other.firstTouch < dirt.firstTouch) dirt.firstTouch = other.firstTouch;
  for (const [oid, lsn] of other.relations) touchRelation(dirt, oid, lsn);
  dirt.captureAll ||= other.captureAll;
  dirt.isProven ||= other.isProven;
  return dirt;
}
