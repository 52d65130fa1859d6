// What the shadow's reader and the chunk store's have in common: values are gathered into few
// queries, and those are sent ahead.

import { type Lsn, maxLsn } from "../wal/lsn.ts";
import type { ToastPointer } from "../heap/varlena.ts";
import { Slabs } from "./slabs.ts";
import type { Arrival, Held } from "./window.ts";

/** An out-of-line value to be read. */
export interface Wanted {
  readonly valueId: number;
  /** Gets the value's chunks, joined and still compressed. Its length is the stored size. */
  readonly target: Uint8Array;
}

/** A value in a query, with the `upperLsn` that it was asked for with. */
export interface Asked extends Wanted {
  readonly upperLsn: Lsn;
}

/** A query goes out when it has this much to fetch, or when somebody waits for it. */
export interface QueryLimits {
  readonly bytes: number;
  readonly values: number;
}

/** Reads one database's out-of-line values that are too old for the window. */
export abstract class ValueReader {
  readonly #limits: QueryLimits;
  readonly #slabs = new Slabs();
  /** By TOAST table, the query that is being filled. */
  readonly #filling = new Map<number, Query>();

  constructor(limits: QueryLimits) {
    this.#limits = limits;
  }

  /** Makes the error for a value that is not as its pointer says, with the remedy for this store. */
  abstract readonly unreadable: (relationId: number, problem: string) => Error;

  /** Fills the targets of values of one TOAST table. Their ids are distinct. */
  protected abstract send(
    relationId: number,
    values: readonly Asked[],
    floorLsn: Lsn,
  ): Promise<void>;

  /**
   * Asks for a value as it is once the commit at `floorLsn` has taken effect. `upperLsn` is that of the
   * record with the pointer, for a store that has later values of the same id.
   */
  read({ relationId, valueId, storedBytes }: ToastPointer, floorLsn: Lsn, upperLsn: Lsn): Held {
    // An id that has left the window may be wanted again, perhaps for another value by then.
    const filling = this.#filling.get(relationId);
    if (filling?.values.has(valueId)) filling.wait();
    const query = this.#filling.get(relationId) ?? this.#begin(relationId);
    const { bytes: target, slab } = this.#slabs.carve(storedBytes);
    query.values.set(valueId, { valueId, target, upperLsn });
    query.bytes += storedBytes;
    query.floorLsn = maxLsn(query.floorLsn, floorLsn);
    if (query.bytes >= this.#limits.bytes || query.values.size >= this.#limits.values) query.wait();
    return { bytes: target, arrival: query, slab };
  }

  #begin(relationId: number): Query {
    const query = new Query((values, floorLsn) => {
      this.#filling.delete(relationId);
      return this.send(relationId, values, floorLsn);
    });
    this.#filling.set(relationId, query);
    return query;
  }
}

class Query implements Arrival {
  /** By value id. */
  readonly values = new Map<number, Asked>();
  bytes = 0;
  floorLsn: Lsn = 0n;
  #sent: Promise<void> | undefined;

  constructor(readonly send: (values: readonly Asked[], floorLsn: Lsn) => Promise<void>) {}

  wait(): Promise<void> {
    if (this.#sent) return this.#sent;
    this.#sent = this.send([...this.values.values()], this.floorLsn);
    this.#sent.catch(() => {});
    // The window may keep this object for long, and must not keep all the values with it.
    this.values.clear();
    return this.#sent;
  }
}
