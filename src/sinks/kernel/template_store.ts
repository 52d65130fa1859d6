// Keeps tables' templates in the row kernel's memory.

import type { RowText } from "../../changes/row_text.ts";
import { remember } from "../../remember.ts";
import { isSameBytes, viewOf } from "../../wal/bytes.ts";
import { type Fallback, type TableTemplates, Template } from "./template.ts";

export type DescribePlan<Plan> = (
  template: Template,
  plan: Plan,
  action: number,
  hasOld: boolean,
) => void;

/** The address of a `Placement` of rows.as, or 0 if the table has no templates. */
interface Placement {
  readonly address: number;
  readonly fallbacks: readonly Fallback[];
}

/** Templates where they lie in the kernel. */
type Stored = Omit<TableTemplates, "name">;

const NOWHERE: Placement = { address: 0, fallbacks: [] };
const PLACEMENT_BYTES = 8;
/** Tables with the same columns can differ in their keys. This many kinds of them share templates. */
const MAX_KINDS = 4;

/**
 * Once the room is used up, new tables go without. After this many transactions all templates are
 * dropped, which is seldom enough for making them again to cost little.
 */
const TRANSACTIONS_WHILE_FULL = 100_000;

export class TemplateStore<Plan extends { readonly text: RowText }> {
  readonly #room: Uint8Array;
  readonly #describe: DescribePlan<Plan>;
  readonly #template = new Template();
  #placements = new WeakMap<Plan, Placement>();
  #kinds = new WeakMap<RowText["columns"], Stored[]>();
  #usedBytes = 0;
  #isFull = false;
  #transactionsWhileFull = 0;

  /** @param room A part of the kernel's memory. */
  constructor(room: Uint8Array, describe: DescribePlan<Plan>) {
    this.#room = room;
    this.#describe = describe;
  }

  /** Placements last until this is called. */
  beginTransaction(): void {
    if (!this.#isFull || ++this.#transactionsWhileFull <= TRANSACTIONS_WHILE_FULL) return;
    this.#placements = new WeakMap();
    this.#kinds = new WeakMap();
    this.#usedBytes = this.#transactionsWhileFull = 0;
    this.#isFull = false;
  }

  placementOf(plan: Plan | undefined): Placement {
    return plan ? this.#placements.get(plan) ?? this.#place(plan) : NOWHERE;
  }

  #place(plan: Plan): Placement {
    if (this.#isFull) return NOWHERE;
    const table = this.#template.layOut(
      plan.text,
      (template, action, hasOld) => this.#describe(template, plan, action, hasOld),
    );
    const placement = table ? this.#add(table, plan.text) : NOWHERE;
    this.#placements.set(plan, placement);
    return placement;
  }

  #add({ bytes, name, fallbacks }: TableTemplates, { columns }: RowText): Placement {
    if (this.#usedBytes + bytes.length + PLACEMENT_BYTES + name.length > this.#room.length) {
      this.#isFull = true;
      return NOWHERE;
    }
    const kinds = remember(this.#kinds, columns, () => []);
    let stored = kinds.find((kind) => isSameBytes(kind.bytes, bytes));
    if (!stored) {
      stored = { bytes: this.#take(bytes.length), fallbacks };
      stored.bytes.set(bytes);
      this.#kinds.set(columns, [stored].concat(kinds.slice(0, MAX_KINDS - 1)));
    }
    const placement = this.#take(PLACEMENT_BYTES + name.length);
    const view = viewOf(placement);
    view.setUint32(0, stored.bytes.byteOffset, true);
    view.setUint32(4, name.length, true);
    placement.set(name, PLACEMENT_BYTES);
    return { address: placement.byteOffset, fallbacks: stored.fallbacks };
  }

  #take(size: number): Uint8Array {
    return this.#room.subarray(this.#usedBytes, this.#usedBytes += size);
  }
}
