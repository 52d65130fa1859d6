// Reads values from the chunk store, each as it was at the record that points to it.

import { WalsieveError } from "../../errors.ts";
import type { ClickHouseClient } from "../../sinks/clickhouse/client.ts";
import { viewOf } from "../../wal/bytes.ts";
import { type Lsn, maxLsn } from "../../wal/lsn.ts";
import type { ToastPointer } from "../../wal/varlena.ts";
import type { ToastCounts } from "../counts.ts";
import type { ValueReader } from "../shadow_reader.ts";
import type { Arrival, Held } from "../window.ts";

export interface ChunkReaderOptions {
  readonly client: Pick<ClickHouseClient, "query">;
  /** The quoted table of births. */
  readonly table: string;
  readonly counts: ToastCounts;
  /** Resolves once the store has every birth up to the commit at `lsn`. */
  readonly acknowledged: (lsn: Lsn) => Promise<void>;
}

interface Wanted {
  readonly target: Uint8Array;
  readonly upperLsn: Lsn;
  /** How many bytes have come, and in how many chunks. */
  at: number;
  next: number;
}

/** By value id. */
type Values = Map<number, Wanted>;

/** A query costs milliseconds whatever its size, so these are larger than the shadow's. */
const QUERY_BYTES = 2 * 1024 * 1024;
const QUERY_VALUES = 1024;
/** A longer value is read in slices of this many chunks, about 8 MB. */
const SLICE_CHUNKS = 4096;
const QUERIES_AT_ONCE = 2;

class Query implements Arrival {
  values: Values | undefined = new Map();
  bytes = 0;
  floorLsn: Lsn = 0n;
  #sent: Promise<void> | undefined;

  constructor(readonly send: (values: Values, floorLsn: Lsn) => Promise<void>) {}

  wait(): Promise<void> {
    if (this.#sent) return this.#sent;
    this.#sent = this.send(this.values!, this.floorLsn);
    this.#sent.catch(() => {});
    // The window may keep this object for long, and must not keep all the values with it.
    this.values = undefined;
    return this.#sent;
  }
}

export class ChunkReader implements ValueReader {
  readonly #options: ChunkReaderOptions;
  /** By TOAST table, the query that is being filled. */
  readonly #filling = new Map<number, Query>();
  /** The last queries, oldest first. The next one waits for the first of them. */
  readonly #lanes: Promise<unknown>[] = new Array(QUERIES_AT_ONCE).fill(Promise.resolve());

  constructor(options: ChunkReaderOptions) {
    this.#options = options;
  }

  read({ relationId, valueId, storedBytes }: ToastPointer, floorLsn: Lsn, upperLsn: Lsn): Held {
    // An id that is wanted again may have been reused, and one query has one bound for each id.
    const filling = this.#filling.get(relationId);
    if (filling?.values?.has(valueId)) filling.wait();
    const query = this.#filling.get(relationId) ??
      new Query((values, floorLsn) => this.#send(relationId, values, floorLsn));
    const target = new Uint8Array(storedBytes);
    this.#filling.set(relationId, query);
    query.values!.set(valueId, { target, upperLsn, at: 0, next: 0 });
    query.floorLsn = maxLsn(query.floorLsn, floorLsn);
    if ((query.bytes += storedBytes) >= QUERY_BYTES || query.values!.size >= QUERY_VALUES) {
      query.wait();
    }
    return { bytes: target, arrival: query };
  }

  #send(relationId: number, values: Values, floorLsn: Lsn): Promise<void> {
    const { counts, acknowledged } = this.#options;
    this.#filling.delete(relationId);
    counts.fetches_queued++;
    const done = Promise.all([this.#lanes.shift(), acknowledged(floorLsn)]).then(async () => {
      const start = performance.now();
      counts.fetches_queued--;
      counts.connections_busy++;
      try {
        await this.#fetch(relationId, values);
      } catch (error) {
        counts.fetch_errors++;
        if ((error as WalsieveError).code === "TOAST_UNREADABLE") counts.fetch_misses++;
        throw error;
      } finally {
        counts.connections_busy--;
        counts.fetch_seconds += (performance.now() - start) / 1000;
      }
    });
    this.#lanes.push(done.catch(() => {}));
    return done;
  }

  async #fetch(relationId: number, values: Values): Promise<void> {
    const { client, counts } = this.#options;
    for (let from = 0, rest = values; rest.size > 0; from += SLICE_CHUNKS) {
      fill(relationId, rest, await client.query(this.#statement(relationId, rest, from)));
      counts.fetches++;
      rest = new Map([...rest].filter(([, { next }]) => next === from + SLICE_CHUNKS));
    }
    for (const [valueId, { target, at }] of values) {
      if (at !== target.length) {
        throw missing(
          relationId,
          `expected ${target.length} bytes of value ${valueId}, found ${at}`,
        );
      }
      counts.fetched_values++;
      counts.fetched_bytes += at;
    }
  }

  /** Of each id it takes the last value born by its bound. An insert may have been applied twice. */
  #statement(relationId: number, values: Values, from: number): string {
    const { table } = this.#options;
    const ids = [...values.keys()];
    const bounds = Array.from(values.values(), ({ upperLsn }) => upperLsn);
    const where = `relation = ${relationId} AND value_id IN (${ids})`;
    return `SELECT value_id, sequence, data FROM ${table}
      WHERE ${where} AND sequence >= ${from} AND sequence < ${from + SLICE_CHUNKS}
        AND (value_id, commit_lsn, lsn) IN (
          SELECT value_id, commit_lsn, lsn FROM ${table}
          WHERE ${where} AND sequence = 0
            AND commit_lsn <= arrayElement([${bounds}], indexOf([${ids}], value_id))
          ORDER BY value_id, commit_lsn DESC, lsn DESC LIMIT 1 BY value_id)
      ORDER BY value_id, sequence LIMIT 1 BY value_id, sequence`;
  }
}

/** Copies chunks, which are in RowBinary, into their values. */
function fill(relationId: number, values: Values, rows: Uint8Array): void {
  const view = viewOf(rows);
  for (let at = 0; at < rows.length;) {
    if (at + 9 > rows.length) throw missing(relationId, "expected a chunk, found part of one");
    const [valueId, sequence] = [view.getUint32(at, true), view.getInt32(at + 4, true)];
    let length = 0;
    at += 8;
    for (let shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
      length += ((byte = rows[at++]) & 0x7f) * 2 ** shift;
    }
    const value = values.get(valueId);
    if (value?.next !== sequence) {
      throw missing(
        relationId,
        `expected chunk ${value?.next} of value ${valueId}, found ${sequence}`,
      );
    }
    const data = rows.subarray(at, at += length);
    if (value.at + data.length <= value.target.length) value.target.set(data, value.at);
    value.at += data.length;
    value.next++;
  }
}

function missing(relationId: number, problem: string): WalsieveError {
  return new WalsieveError(
    "TOAST_UNREADABLE",
    `Cannot read a value of TOAST table ${relationId} from the chunk store: ${problem}`,
    "Check that --clickhouse always reaches the same server, and that nothing else changes the " +
      "_walsieve tables. Then start afresh with `walsieve drop` and a new run with --initial-load",
  );
}
