// Reads values from the shadow, in either dialect.

import { WalsieveError } from "../../../base/errors.ts";
import { ServerError } from "../../../pg/connection.ts";
import { type Lsn, maxLsn } from "../../../wal/lsn.ts";
import type { ToastCounts } from "../../../toast/counts.ts";
import { type Dialect, unreadable } from "./dialect.ts";
import type { Pool } from "./pool.ts";
import { type QueryLimits, ValueReader, type Wanted } from "../../../toast/value_reader.ts";

const LIMITS: QueryLimits = { bytes: 1024 * 1024, values: 512 };

export class ShadowReader extends ValueReader {
  readonly unreadable = unreadable;
  #barrierLsn: Lsn = 0n;

  /** @param barrier The last released record that changes files. It must not move during a query. */
  constructor(
    private readonly pool: Pool,
    private readonly dialect: Dialect,
    private readonly counts: ToastCounts,
    private readonly barrier: () => Lsn,
  ) {
    super(LIMITS);
  }

  protected async send(
    relationId: number,
    values: readonly Wanted[],
    floorLsn: Lsn,
  ): Promise<void> {
    const { pool, dialect, counts } = this;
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
