// Keeps tables' templates in the row kernel's memory.

import type { TableShape } from "../../catalog/shape.ts";
import { ShapeMap } from "../../catalog/shape_map.ts";
import type { RowText } from "../../decode/row_text.ts";
import { remember } from "../../base/remember.ts";
import { isSameBytes } from "../../base/bytes.ts";
import { type Fallback, type TableTemplates, Template } from "./template.ts";

export type DescribePlan<Plan> = (
  template: Template,
  plan: Plan,
  action: number,
  hasOld: boolean,
) => void;

/** Gives the plan of a transaction's table, or undefined if the table is not selected. */
export interface Drafts<Plan> {
  draft(table: number): Plan | undefined;
}

const NOWHERE = 0;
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
  readonly #memory: DataView;
  readonly #placements = new ShapeMap<number>();
  /** By list of columns, the templates in the kernel's memory that tables with that list can share. */
  #kinds = new WeakMap<RowText["columns"], Uint8Array[]>();
  /** By the address of a table's templates, the fallbacks that they use. */
  readonly #fallbacks = new Map<number, readonly Fallback[]>();
  #usedBytes = 0;
  #isFull = false;
  #transactionsWhileFull = 0;

  /** @param room A part of the kernel's memory. */
  constructor(room: Uint8Array, describe: DescribePlan<Plan>) {
    this.#room = room;
    this.#memory = new DataView(room.buffer);
    this.#describe = describe;
  }

  /** Call it before each transaction. It may drop all templates, which voids earlier addresses. */
  beginTransaction(): void {
    if (!this.#isFull || ++this.#transactionsWhileFull <= TRANSACTIONS_WHILE_FULL) return;
    this.#placements.clear();
    this.#kinds = new WeakMap();
    this.#fallbacks.clear();
    this.#usedBytes = this.#transactionsWhileFull = 0;
    this.#isFull = false;
  }

  /** The address of a `Placement` of rows.as, or 0 if the table has no templates. */
  placementOf(shape: TableShape, plans: Drafts<Plan>, table: number): number {
    let address = this.#placements.get(shape);
    if (address === undefined && !this.#isFull) {
      address = this.#place(plans.draft(table));
      this.#placements.set(shape, address);
    }
    return address ?? NOWHERE;
  }

  fallbacksAt(placement: number): readonly Fallback[] {
    return this.#fallbacks.get(this.#memory.getUint32(placement, true))!;
  }

  #place(plan: Plan | undefined): number {
    const table = plan && this.#template.layOut(
      plan.text,
      (template, action, hasOld) => this.#describe(template, plan, action, hasOld),
    );
    return table ? this.#add(table, plan.text) : NOWHERE;
  }

  #add({ bytes, name, fallbacks }: TableTemplates, { columns }: RowText): number {
    if (this.#usedBytes + bytes.length + PLACEMENT_BYTES + name.length > this.#room.length) {
      this.#isFull = true;
      return NOWHERE;
    }
    const kinds = remember(this.#kinds, columns, () => []);
    let stored = kinds.find((kind) => isSameBytes(kind, bytes));
    if (!stored) {
      stored = this.#take(bytes.length);
      stored.set(bytes);
      this.#fallbacks.set(stored.byteOffset, fallbacks);
      this.#kinds.set(columns, [stored].concat(kinds.slice(0, MAX_KINDS - 1)));
    }
    const placement = this.#take(PLACEMENT_BYTES + name.length);
    this.#memory.setUint32(placement.byteOffset, stored.byteOffset, true);
    this.#memory.setUint32(placement.byteOffset + 4, name.length, true);
    placement.set(name, PLACEMENT_BYTES);
    return placement.byteOffset;
  }

  #take(size: number): Uint8Array {
    return this.#room.subarray(this.#usedBytes, this.#usedBytes += size);
  }
}
