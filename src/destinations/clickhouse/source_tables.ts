// The source's chosen tables, as of the stream's position.

import type { TableShape } from "../../catalog/shape.ts";
import type { Definition, Definitions } from "../../classify/definitions.ts";
import type { Choices } from "./choices.ts";
import { rootOf } from "./target.ts";

export class SourceTables {
  /** By OID, as of the last commit. */
  readonly committed = new Map<number, TableShape>();
  /** The definitions of the current transaction, which come into force at its commit. */
  pending: Definitions | undefined;
  /** The tables whose rows that transaction has replaced, by truncating or rewriting them. */
  readonly cleared = new Set<number>();
  /** For the tables whose rows it has written with TIDs since, the file of those, or 0 for several. */
  readonly files = new Map<number, number>();
  /** The tables whose rows it has shown since, whether those were written, dropped or passed over. */
  readonly #shown = new Set<number>();
  /** The tables whose changes it has dropped, since their roots were set aside at that point. */
  readonly missed = new Set<number>();
  /** The tables that a run with a server has found chosen, and has yet to make. */
  readonly newcomers = new Set<number>();
  /** The tables that may differ from their targets. */
  readonly changed = new Set<number>();
  /** Relations that have gone since the targets were last brought into line, and why. */
  readonly gone = new Map<number, "dropped" | "detached" | "left">();

  constructor(readonly selection: Choices, private readonly hasTarget: (oid: number) => boolean) {}

  /** Starts a transaction. */
  begin(definitions: Definitions | undefined): void {
    this.pending = definitions;
    if (this.cleared.size > 0) this.cleared.clear();
    if (this.files.size > 0) this.files.clear();
    if (this.#shown.size > 0) this.#shown.clear();
    if (this.missed.size > 0) this.missed.clear();
  }

  clear(oid: number): void {
    this.cleared.add(oid);
    this.files.delete(oid);
    this.#shown.delete(oid);
  }

  /** Call it after the row's target has been made. */
  noteRow(oid: number): void {
    if (this.pending) this.#shown.add(oid);
  }

  noteFile(oid: number, file: number): void {
    this.files.set(oid, (this.files.get(oid) ?? file) === file ? file : 0);
  }

  definitionOf(oid: number): Definition | undefined {
    return this.pending?.tables.get(oid);
  }

  isBeingDropped(oid: number): boolean {
    return this.gone.get(oid) === "dropped" || (this.pending?.dropped.includes(oid) ?? false);
  }

  /** Whether all the rows that a table has are among those of the current transaction. */
  startsEmpty(oid: number): boolean {
    const { isNew = false, isEmpty } = this.definitionOf(oid) ?? {};
    if (this.newcomers.has(oid)) return this.cleared.has(oid);
    return isEmpty || this.cleared.has(oid) || (isNew && !this.selection.refused.has(oid));
  }

  /** Whether a target that begins to follow a table at this point of the transaction lacks rows. */
  hasEarlierRows(oid: number): boolean {
    if (!this.startsEmpty(oid)) return true;
    return this.#shown.has(oid) && !this.definitionOf(oid)?.isEmpty;
  }

  /** A table's shape once the current transaction has committed, if it is chosen then. */
  final(oid: number): TableShape | undefined {
    const { pending } = this;
    const shape = pending?.tables.get(oid)?.shape;
    if (shape) return this.selection.selects(shape) ? shape : undefined;
    const isGone = pending?.dropped.includes(oid) || pending?.unlogged.includes(oid);
    return isGone ? undefined : this.committed.get(oid);
  }

  /** The final shapes of a table, or of the partitions of a root. */
  finalsUnder(root: number): TableShape[] {
    const finals: TableShape[] = [];
    this.everyUnder(root, (shape) => finals.push(shape) > 0);
    return finals;
  }

  /** Whether all of those pass a test. One may be tested twice. */
  everyUnder(root: number, test: (final: TableShape) => boolean): boolean {
    const passes = (oid: number): boolean => {
      const final = this.final(oid);
      return !final || rootOf(final).oid !== root || test(final);
    };
    return this.committed.keys().every(passes) &&
      (this.pending?.tables.keys().every(passes) ?? true);
  }

  add(shape: TableShape): void {
    this.committed.set(shape.oid, shape);
    this.changed.add(shape.oid);
    this.gone.delete(shape.oid);
  }

  /** Applies the pending definitions. `pending` keeps them until the next transaction begins. */
  commit(): void {
    const { tables, dropped, unlogged } = this.pending!;
    for (const { shape } of tables.values()) {
      const old = this.committed.get(shape.oid);
      if (this.selection.selects(shape)) this.add(shape);
      else {
        const isDetached = old?.ancestors.length &&
          `${old.ancestors.map(({ oid }) => oid)}` !== `${shape.ancestors.map(({ oid }) => oid)}`;
        this.#remove(shape.oid, isDetached ? "detached" : "left");
      }
    }
    for (const oid of dropped) {
      this.#remove(oid, "dropped");
      this.selection.refused.delete(oid);
    }
    for (const oid of unlogged) this.#remove(oid, "left");
  }

  #remove(oid: number, reason: "dropped" | "detached" | "left"): void {
    this.changed.delete(oid);
    if (this.committed.delete(oid) || this.hasTarget(oid)) this.gone.set(oid, reason);
  }
}
