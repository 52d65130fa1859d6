// The fast path for storing inserts and updates that need nothing but their new tuple copied. The kernel
// makes their entries (src/wal/kernel/rows.as), in runs of one transaction, one file and one action.

import { LOOP_COPY_BYTES } from "../heap/tuple.ts";
import type { Kernel } from "../wal/kernel/kernel.ts";
import type { ChangeLog } from "./change_log.ts";
import { Entry } from "./entry.ts";

/** The offsets of the fields of a run's header, in 32-bit words. `words` is its size. */
const Run = { first: 0, last: 1, xid: 2, end: 3, words: 4 } as const;
const TABLE_WORD = Entry.table >> 2;
const ACTION_WORD = Entry.action >> 2;

/** Steps through the runs of a stretch of records. */
export class PlainRuns {
  /** The indexes of the first and the last record of the rows that are left in the current run. */
  first = 0;
  last = 0;
  xid = 0;
  #words: Int32Array = new Int32Array();
  /** Where the entries of those rows start and end, in words. */
  #start = 0;
  #end = 0;

  /** Has the kernel copy the plain rows from `from` on. Returns the index of the record that it stops at. */
  copy(kernel: Kernel, from: number, end: number): number {
    this.#words = kernel.rows;
    this.#end = 0;
    return kernel.loops.copyRuns(from, end);
  }

  next(): boolean {
    const words = this.#words;
    const at = this.#end;
    if (words[at + Run.end] === 0) return false;
    this.first = words[at + Run.first];
    this.last = words[at + Run.last];
    this.xid = words[at + Run.xid] >>> 0;
    this.#start = at + Run.words;
    this.#end = words[at + Run.end] >> 2;
    return true;
  }

  /** An insert or an update, as a value of `Action`. */
  get action(): number {
    return this.#words[this.#start + ACTION_WORD];
  }

  /** Drops the first row of a run that has more. `next` is the index of the second row's record. */
  dropFirst(next: number): void {
    this.first = next;
    this.#start += this.#words[this.#start] >> 2;
  }

  /** Appends the run's entries, as rows of the table with this index. */
  storeIn(log: ChangeLog, table: number): void {
    const words = this.#words;
    const end = this.#end;
    for (let from = this.#start, to = from; from < end; from = to) {
      // These are the entries that fit in the log's last block, or else the one that starts a new block.
      const limit = Math.min(end, from + (log.roomBytes >> 2));
      do {
        words[to + TABLE_WORD] = table;
        to += words[to] >> 2;
      } while (to < limit && to + (words[to] >> 2) <= limit);
      const block = log.append(to - from << 2);
      copyWords(words, from, to, block.words, (block.length >> 2) - (to - from));
    }
  }
}

function copyWords(
  source: Int32Array,
  from: number,
  end: number,
  target: Int32Array,
  to: number,
): void {
  if (end - from > LOOP_COPY_BYTES >> 2) return target.set(source.subarray(from, end), to);
  while (from < end) target[to++] = source[from++];
}
