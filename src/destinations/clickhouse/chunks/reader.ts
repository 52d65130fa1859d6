// Reads values from the chunk store, each as it was at the record that points to it.

import { WalsieveError } from "../../../base/errors.ts";
import type { ClickHouseClient } from "../client.ts";
import { viewOf } from "../../../base/bytes.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import { Assembly } from "../../../toast/assembly.ts";
import type { ToastCounts } from "../../../toast/counts.ts";
import { type Asked, type QueryLimits, ValueReader } from "../../../toast/value_reader.ts";

export interface ChunkReaderOptions {
  readonly client: Pick<ClickHouseClient, "query">;
  /** The quoted table of births. */
  readonly table: string;
  readonly counts: ToastCounts;
  /** Resolves once the store has every birth up to the commit at `lsn`. */
  readonly acknowledged: (lsn: Lsn) => Promise<void>;
}

/** A query costs milliseconds whatever its size, so these are larger than the shadow's. */
const LIMITS: QueryLimits = { bytes: 2 * 1024 * 1024, values: 1024 };
/** A longer value is read in slices of this many chunks, about 8 MB. */
const SLICE_CHUNKS = 4096;
const QUERIES_AT_ONCE = 2;

export class ChunkReader extends ValueReader {
  readonly unreadable = missing;
  readonly #options: ChunkReaderOptions;
  /** The last queries, oldest first. The next one waits for the first of them. */
  readonly #recent: Promise<unknown>[] = new Array(QUERIES_AT_ONCE).fill(Promise.resolve());

  constructor(options: ChunkReaderOptions) {
    super(LIMITS);
    this.#options = options;
  }

  protected send(relationId: number, values: readonly Asked[], floorLsn: Lsn): Promise<void> {
    const { counts, acknowledged } = this.#options;
    counts.fetches_queued++;
    const done = Promise.all([this.#recent.shift(), acknowledged(floorLsn)]).then(async () => {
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
    this.#recent.push(done.catch(() => {}));
    return done;
  }

  async #fetch(relationId: number, values: readonly Asked[]): Promise<void> {
    const { client, counts } = this.#options;
    const assembly = new Assembly(values, (problem) => missing(relationId, problem));
    for (let from = 0, rest = values; rest.length > 0; from += SLICE_CHUNKS) {
      addChunks(relationId, await client.query(this.#statement(relationId, rest, from)), assembly);
      counts.fetches++;
      rest = rest.filter(({ valueId }) => assembly.chunkCountOf(valueId) === from + SLICE_CHUNKS);
    }
    assembly.requireWhole();
    counts.fetched_values += values.length;
    for (const { target } of values) counts.fetched_bytes += target.length;
  }

  /** Selects each id's last value committed by its `upperLsn`, without chunks that came twice. */
  #statement(relationId: number, values: readonly Asked[], from: number): string {
    const { table } = this.#options;
    const ids = values.map(({ valueId }) => valueId);
    const bounds = values.map(({ upperLsn }) => upperLsn);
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

/** `rows` are in RowBinary. */
function addChunks(relationId: number, rows: Uint8Array, assembly: Assembly): void {
  const view = viewOf(rows);
  for (let at = 0; at < rows.length;) {
    if (at + 9 > rows.length) throw missing(relationId, "expected a chunk, found part of one");
    const [valueId, sequence] = [view.getUint32(at, true), view.getInt32(at + 4, true)];
    let length = 0;
    at += 8;
    for (let shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
      byte = rows[at++];
      length += (byte & 0x7f) * 2 ** shift;
    }
    assembly.add(valueId, sequence, rows.subarray(at, at + length));
    at += length;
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
