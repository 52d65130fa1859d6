// Gathers the values that are wanted from the shadow into few queries, and sends those ahead.

import { WalsieveError } from "../errors.ts";
import { ServerError } from "../source/connection.ts";
import { type Lsn, maxLsn } from "../wal/lsn.ts";
import type { ToastPointer } from "../wal/varlena.ts";
import type { ToastCounts } from "./counts.ts";
import { type Dialect, unreadable, type Wanted } from "./dialect.ts";
import type { Pool } from "./pool.ts";
import type { Arrival, Held } from "./window.ts";

/** Where values come from that no recent transaction wrote. Nothing can be written through it. */
export interface ValueReader {
  /**
   * Asks for a value as it is once the commit at `floorLsn` has taken effect. `upperLsn` is that of the
   * record with the pointer, for a store that has later values of the same id.
   */
  read(pointer: ToastPointer, floorLsn: Lsn, upperLsn: Lsn): Held;
}

/** A query goes out when it has this much to fetch, or when somebody waits for it. */
const QUERY_BYTES = 1024 * 1024;
const QUERY_VALUES = 512;

class Query implements Arrival {
  /** By value id. */
  values: Map<number, Wanted> | undefined = new Map();
  bytes = 0;
  floorLsn: Lsn = 0n;
  #sent: Promise<void> | undefined;

  constructor(readonly send: (query: Query, values: Wanted[]) => Promise<void>) {}

  wait(): Promise<void> {
    if (this.#sent) return this.#sent;
    // The window may keep this object for long, and must not keep all the values with it.
    const values = [...this.values!.values()];
    this.values = undefined;
    this.#sent = this.send(this, values);
    this.#sent.catch(() => {});
    return this.#sent;
  }
}

export class ShadowReader implements ValueReader {
  /** By TOAST table, the query that is being filled. */
  readonly #filling = new Map<number, Query>();
  #barrierLsn: Lsn = 0n;

  /** @param barrier The last released record that changes files. It must not move during a query. */
  constructor(
    private readonly pool: Pool,
    private readonly dialect: Dialect,
    private readonly counts: ToastCounts,
    private readonly barrier: () => Lsn,
  ) {}

  read({ relationId, valueId, storedBytes }: ToastPointer, floorLsn: Lsn): Held {
    // A value that has left the window may be wanted again, and one query asks for each id once.
    const filling = this.#filling.get(relationId);
    if (filling?.values?.has(valueId)) filling.wait();
    const query = this.#filling.get(relationId) ??
      new Query((query, values) => this.#send(relationId, values, query.floorLsn));
    const target = new Uint8Array(storedBytes);
    this.#filling.set(relationId, query);
    query.values!.set(valueId, { valueId, target });
    query.floorLsn = maxLsn(query.floorLsn, floorLsn);
    if ((query.bytes += storedBytes) >= QUERY_BYTES || query.values!.size >= QUERY_VALUES) {
      query.wait();
    }
    return { bytes: target, arrival: query };
  }

  async #send(relationId: number, values: readonly Wanted[], floorLsn: Lsn): Promise<void> {
    const { pool, dialect, counts } = this;
    this.#filling.delete(relationId);
    if (this.#barrierLsn !== this.barrier()) dialect.forget?.();
    this.#barrierLsn = this.barrier();
    try {
      await pool.run(maxLsn(floorLsn, this.#barrierLsn), async (connection) => {
        const start = performance.now();
        await dialect.fetch(connection, relationId, values);
        counts.fetch_seconds += (performance.now() - start) / 1000;
      });
    } catch (error) {
      const fault = error instanceof ServerError
        ? unreadable(relationId, error.message, error)
        : error;
      if (fault instanceof WalsieveError && fault.code === "TOAST_UNREADABLE") {
        counts.fetch_misses++;
      }
      throw fault;
    }
    counts.fetches++;
    counts.fetched_values += values.length;
    for (const { target } of values) counts.fetched_bytes += target.length;
  }
}
