// A delete whose old row has out-of-line values. PostgreSQL deletes their chunks just after the row, so
// the change is stored once the last of those has come.

import type { Draft } from "./draft.ts";
import type { OldTuple } from "./old_tuple.ts";
import type { Chunk, ToastChunks } from "./toast_chunks.ts";

export class PendingDelete {
  readonly draft: Draft;
  /** By value id, how many bytes are yet to come. */
  readonly #awaited: Map<number, number>;

  /** @param tuple Has the draft's old tuple open. */
  constructor(draft: Draft, readonly tuple: OldTuple) {
    this.draft = draft.copy();
    const pointers = tuple.pointers().map(([, pointer]) => pointer);
    this.#awaited = new Map(pointers.map(({ valueId, storedBytes }) => [valueId, storedBytes]));
  }

  /** Takes a chunk that has just joined `deleted`. Returns whether the draft is now complete. */
  take({ valueId, bytes }: Chunk, deleted: ToastChunks): boolean {
    const left = (this.#awaited.get(valueId) ?? 0) - bytes.length;
    if (left > 0) this.#awaited.set(valueId, left);
    else this.#awaited.delete(valueId);
    if (this.#awaited.size > 0) return false;
    const { old } = this.draft;
    this.tuple.open({ ...old }).form(old, deleted);
    return true;
  }
}
