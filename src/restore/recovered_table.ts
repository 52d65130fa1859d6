import type { CatalogView } from "../catalog/view.ts";
import type { Room } from "../fs/paged_array.ts";
import { corruptValue } from "../heap/varlena.ts";
import type { Locator } from "../wal/record.ts";
import { HeapScan } from "./heap_scan.ts";
import type { RelationPages } from "./relation_pages.ts";
import { ToastValues } from "./toast_values.ts";
import type { Visibility } from "./visibility.ts";

const SAMPLED_BLOCKS = 16;

const sample = new HeapScan();

/** A table's heap, and its TOAST table's if it has one. */
export function filesOf(view: CatalogView, oid: number): Locator[] {
  const heap = view.relation(oid)!;
  return [heap, ...heap.toast ? [view.relation(heap.toast)!] : []]
    .map((relation) => view.locatorOf(relation));
}

/** The pages of one table as a recovery has left them. */
export class RecoveredTable {
  #values: ToastValues | undefined;

  /** @param room For the index of its TOAST table. */
  constructor(
    readonly heap: RelationPages,
    readonly toast: RelationPages | undefined,
    readonly visibility: Visibility,
    private readonly room: Room,
  ) {}

  /** Going by the visible rows of a few blocks. */
  get estimatedRows(): number {
    const { blockCount } = this.heap;
    const step = Math.ceil(blockCount / SAMPLED_BLOCKS);
    let count = 0;
    sample.open(this.heap, this.visibility);
    for (let block = 0; block < blockCount; block += step) {
      for (sample.seek(block); sample.next();) count += Math.min(step, blockCount - block);
    }
    return count;
  }

  get values(): ToastValues {
    if (!this.toast) throw corruptValue("a TOAST table for an out-of-line value", "none");
    return this.#values ??= new ToastValues(this.toast, this.visibility, this.room);
  }

  /** Lets go of the index of its TOAST table. */
  close(): void {
    this.#values?.close();
    this.#values = undefined;
  }
}
