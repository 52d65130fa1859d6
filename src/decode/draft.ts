import { bytesOf, emptySpan, spanOf, type TupleSpan } from "../heap/tuple.ts";
import type { ToastValue } from "./entry.ts";

/** The change being stored. One object is filled in again and again. */
export class Draft {
  /** The action, its flags and the origin, as an entry has them. */
  type = 0;
  lsnLow = 0;
  lsnHigh = 0;
  /** The new tuple and the old. Either may be empty. */
  readonly next: TupleSpan = emptySpan();
  readonly old: TupleSpan = emptySpan();
  values: readonly ToastValue[] | undefined;

  /** A draft that outlasts the current record. */
  copy(): Draft {
    const detach = (span: TupleSpan): TupleSpan => spanOf(bytesOf(span).slice());
    return Object.assign(new Draft(), this, { next: detach(this.next), old: detach(this.old) });
  }
}
