// Which commits are listed, and which of those most looks like a mistake.

import { type Commit, type RelationChanges, totalOf } from "./commit.ts";

export const MEASURES = ["bytes", "rows", "inserts", "updates", "deletes"] as const;

/** A way to tell a commit's size. Rows count only in the chosen tables. */
export type Measure = typeof MEASURES[number];

export interface SelectionOptions {
  /** Only commits with a change to a chosen relation. */
  readonly needsChosenTable?: boolean;
  readonly xids?: readonly number[];
  readonly minBytes?: number;
  readonly minRows?: number;
  /** List only this many, the largest first. */
  readonly top?: number;
  readonly by?: Measure;
}

/** The listed commits that a user is most likely to want to take back. */
export interface Suspects {
  /**
   * The one that deleted and updated the most rows, or the last of several such. If the list is
   * ordered by only one of the two, only that one counts.
   */
  mostRows?: Commit;
  /** The last that truncated or dropped a table, or dropped a database. */
  lastEmptying?: Commit;
  /** The last of all. */
  last?: Commit;
}

export class CommitSelection {
  /** How many commits it was offered, how many passed its filters, and how many it has listed. */
  readonly counts = { offered: 0, matching: 0, listed: 0 };
  /** Of the commits that the filters left out, how many may have passed had they been counted whole. */
  partialLeftOut = 0;
  readonly suspects: Suspects = {};
  readonly #options: SelectionOptions;
  readonly #list: (commit: Commit) => void;
  /** Candidates for the top, at most twice as many as it has places. */
  #candidates: { readonly commit: Commit; readonly size: number }[] = [];
  /** A commit of this size or less cannot reach the top any more. */
  #sizeToBeat = -1;
  #mostRows = 0;

  constructor(options: SelectionOptions, list: (commit: Commit) => void) {
    this.#options = options;
    this.#list = list;
  }

  offer(commit: Commit): void {
    const { xids, top, by = "bytes" } = this.#options;
    this.counts.offered++;
    if (xids && !xids.includes(commit.xid)) return;
    if (!this.#passes(commit)) {
      if (commit.isPartial) this.partialLeftOut++;
      return;
    }
    this.counts.matching++;
    if (top === undefined) return this.#emit(commit);
    const size = sizeOf(commit, by);
    if (size <= this.#sizeToBeat) return;
    if (this.#candidates.push({ commit, size }) >= 2 * top) this.#trim(top);
  }

  /** Lists the top, if one was asked for. */
  finish(): void {
    const { top } = this.#options;
    if (top === undefined || this.#candidates.length === 0) return;
    this.#trim(top);
    for (const { commit } of this.#candidates) this.#emit(commit);
  }

  #passes(commit: Commit): boolean {
    const { needsChosenTable, minBytes = 0, minRows, by } = this.#options;
    return commit.bytes >= minBytes &&
      (by === undefined || sizeOf(commit, by) > 0) &&
      (minRows === undefined || sizeOf(commit, "rows") >= minRows) &&
      (!needsChosenTable || commit.relations.some(isChosen) || !!commit.droppedDatabase?.isListed);
  }

  /** The sort is stable, so of equal commits the earlier wins. */
  #trim(top: number): void {
    this.#candidates = this.#candidates.sort((a, b) => b.size - a.size).slice(0, top);
    this.#sizeToBeat = this.#candidates.at(-1)!.size;
  }

  #emit(commit: Commit): void {
    const { suspects } = this;
    const isAfter = (other: Commit | undefined): boolean => !other || commit.lsn > other.lsn;
    const total = totalOf(commit, isChosen);
    const rows = lossesBy(this.#options.by).reduce((sum, kind) => sum + total[kind], 0);
    const isLaterEqual = rows > 0 && rows === this.#mostRows && isAfter(suspects.mostRows);
    if (rows > this.#mostRows || isLaterEqual) {
      this.#mostRows = rows;
      suspects.mostRows = commit;
    }
    const empties = commit.droppedDatabase ||
      commit.relations.some((each) => each.isChosen && isEmptied(each));
    if (empties && isAfter(suspects.lastEmptying)) suspects.lastEmptying = commit;
    if (isAfter(suspects.last)) suspects.last = commit;
    this.counts.listed++;
    this.#list(commit);
  }
}

/** The kinds of change that make a commit the suspect of a list in this order. */
export function lossesBy(measure: Measure | undefined): ("deletes" | "updates")[] {
  return measure === "deletes" || measure === "updates" ? [measure] : ["deletes", "updates"];
}

/** Whether a table that was there before the transaction lost all its rows, with no record of each. */
export function isEmptied({ isTable, truncates, ddl }: RelationChanges): boolean {
  const isNew = ddl === "created" || ddl === "transient";
  return isTable && !isNew && (truncates > 0 || ddl === "dropped");
}

function isChosen(relation: RelationChanges): boolean {
  return relation.isChosen;
}

function sizeOf(commit: Commit, measure: Measure): number {
  if (measure === "bytes") return commit.bytes;
  const total = totalOf(commit, isChosen);
  return measure === "rows" ? total.inserts + total.updates + total.deletes : total[measure];
}
