// What DDL has done to the tables' columns, from the first chosen commit to the end of the WAL.
// A column is known by its table's OID and its position, which no rename changes.

import type { Column, TableShape } from "../../catalog/shape.ts";
import type { Definitions } from "../../classify/definitions.ts";
import { labelOf } from "../../decode/row_text.ts";
import { nameForMessage } from "../../values/encoding.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { type Fate, type LostTable, nameToRestore } from "../restore_advice.ts";
import type { Commit } from "./commit_choice.ts";

/** Data that a chosen transaction destroyed without writing it to the WAL. */
export interface Loss extends LostTable {
  readonly xid: number;
  readonly table: TableShape;
  /** Completes a sentence that begins with the transaction. */
  readonly deed: string;
}

interface Retyping {
  readonly lsn: Lsn;
  /** Only a rewrite can change the stored values. */
  readonly isRewritten: boolean;
  /** As it was afterwards. */
  readonly column: Column;
}

export class SchemaHistory {
  readonly losses: Loss[] = [];
  /** Whether a chosen transaction has changed the definition of any table. */
  hasChosenDdl = false;
  #hasBegun = false;
  readonly #retypings = new Map<string, Retyping[]>();
  /** The columns that were added with no rewrite, as they were then. */
  readonly #added = new Map<string, Column>();
  /** The tables that chosen transactions have created. */
  readonly #created = new Set<number>();
  /** As `xid.oid`: the rewrites of chosen transactions that need no further word. */
  readonly #explainedRewrites = new Set<string>();

  note(commit: Commit, definitions: Definitions, isChosen: boolean): void {
    const { tables, before, dropped, transient } = definitions;
    if (isChosen) this.#hasBegun = this.hasChosenDdl = true;
    for (const [oid, { shape, isNew, hasNewFile }] of tables) {
      const old = before.get(oid);
      if (isChosen && isNew) this.#created.add(oid);
      if (isChosen && !old) this.#explainedRewrites.add(`${commit.xid}.${oid}`);
      if (old && old !== shape && this.#hasBegun) {
        this.#compare(commit, old, shape, hasNewFile, isChosen);
      }
    }
    if (!isChosen) return;
    for (const oid of transient) this.#created.add(oid);
    for (const table of dropped.flatMap((oid) => before.get(oid) ?? [])) {
      this.#lose(
        commit.xid,
        table,
        "dropped",
        `dropped ${labelOf(table)}`,
        nameToRestore(table, dropped),
      );
    }
  }

  /** Says that a commit has been chosen. What came before it does not matter. */
  begin(): void {
    this.#hasBegun = true;
  }

  noteTruncate(xid: number, table: TableShape): void {
    this.#lose(xid, table, "truncated", `truncated ${labelOf(table)}`);
  }

  noteRewrite(xid: number, table: TableShape): void {
    if (this.#explainedRewrites.has(`${xid}.${table.oid}`)) return;
    this.#lose(xid, table, "altered", `rewrote ${labelOf(table)} with ALTER TABLE`);
  }

  /** Whether a table was created by one of the chosen transactions. */
  isCreated(oid: number): boolean {
    return this.#created.has(oid);
  }

  /** Whether the values that a commit saw in a column may have been converted since. */
  isConverted(then: TableShape, commitLsn: Lsn, today: TableShape, index: number): boolean {
    const retypings = this.#retypings.get(`${then.oid}.${index}`) ?? [];
    const rewrites = retypings.filter(({ isRewritten }) => isRewritten);
    if (rewrites.some(({ lsn }) => lsn > commitLsn)) return true;
    // A change that the WAL has not shown lies in a gap, and may have been a rewrite.
    const lastSeen = retypings.at(-1)?.column ?? then.columns[index];
    if (!hasSameType(lastSeen, today.columns[index])) return true;
    if (hasSameType(then.columns[index], today.columns[index])) return false;
    return rewrites.some(({ lsn }) => lsn === commitLsn);
  }

  /** A column as it was added, if all rows then got the same value, which is its missing value. */
  addedColumn(oid: number, index: number): Column | undefined {
    return this.#added.get(`${oid}.${index}`);
  }

  #compare(
    { xid, lsn }: Commit,
    old: TableShape,
    shape: TableShape,
    isRewritten: boolean,
    isChosen: boolean,
  ): void {
    const lose = (deed: string, { name }: Column): void => {
      const column = `column ${nameForMessage(name, old.encoding)} of ${labelOf(old)}`;
      if (isChosen) this.#lose(xid, old, "altered", `${deed} ${column}`);
    };
    for (const [index, column] of shape.columns.entries()) {
      const key = `${shape.oid}.${index}`;
      const was = old.columns.at(index);
      if (!was) {
        if (!isRewritten || column.missingValue) this.#added.set(key, column);
      } else if (was.type && !column.type) {
        if (was.generated === "no") lose("dropped", was);
        continue;
      } else if (!hasSameType(was, column)) {
        this.#retypings.set(key, [...this.#retypings.get(key) ?? [], { lsn, isRewritten, column }]);
        if (!isRewritten) continue;
        this.#added.delete(key);
        lose("converted", was);
      } else continue;
      if (isChosen) this.#explainedRewrites.add(`${xid}.${shape.oid}`);
    }
  }

  #lose(xid: number, table: TableShape, fate: Fate, deed: string, name = labelOf(table)): void {
    if (table.kind === "m" || this.#created.has(table.oid)) return;
    this.losses.push({ xid, table, fate, deed, name });
  }
}

function hasSameType(a: Column, b: Column): boolean {
  return a.type?.oid === b.type?.oid && a.typeModifier === b.typeModifier;
}
