// Finds the keys whose rows differ between the source and one ClickHouse table.
//
// The comparison has a position in the WAL, and the source was read after it. So a key that no commit
// has changed since then has the same rows on both sides, whenever each is read. A key that has
// changed is left out: it has a later version or tombstone in ClickHouse, or is in the backlog.

import type { Lsn } from "../../../wal/lsn.ts";
import type { ClickHouseClient } from "../client.ts";
import type { Target } from "../target.ts";
import { type Checksum, CopiedRows } from "./copied_rows.ts";
import type { Digest, DigestLog } from "./digest_log.ts";
import { HASH_LIMIT } from "./digests.ts";

export interface ComparisonOptions {
  readonly client: ClickHouseClient;
  readonly target: Target;
  readonly lsn: Lsn;
  readonly log: DigestLog;
  /** The changed keys that ClickHouse has not been sent. */
  readonly backlog: () => ReadonlySet<number> | undefined;
  /** A position after every commit that ClickHouse can have now. */
  readonly endLsn: () => Promise<Lsn>;
}

/** A key whose rows differ. */
export interface Mismatch {
  readonly key: number;
  readonly sourceCount: number;
  readonly copyCount: number;
  /** One of the source's rows. */
  readonly row?: Digest;
}

/** A range whose checksums differ, with the rows of its fuller side. */
export interface Range {
  readonly index: number;
  readonly rows: number;
}

const ROWS_PER_RANGE = 64;
const MAX_RANGES = 2 ** 18;
/** No statement sends or returns many more keys than this. */
const BATCH_KEYS = 200_000;

export class Comparison {
  /** How many keys the last {@link differingRanges} left out as changed. */
  changedKeys = 0;
  readonly copy: CopiedRows;
  readonly #options: ComparisonOptions;
  readonly #rangeCount: number;
  readonly #rangeWidth: number;

  /** @param storedRows At least the number of rows in ClickHouse. */
  constructor(options: ComparisonOptions, storedRows: number) {
    const { client, target, lsn, log } = options;
    const wanted = Math.max(1, Math.max(log.rows, storedRows) / ROWS_PER_RANGE);
    this.#options = options;
    this.#rangeCount = Math.min(MAX_RANGES, 2 ** Math.ceil(Math.log2(wanted)));
    this.#rangeWidth = HASH_LIMIT / this.#rangeCount;
    this.copy = new CopiedRows(client, target, lsn, this.#rangeWidth);
  }

  /** With none, the table is equal. Any may differ only because of a change that came meanwhile. */
  async differingRanges(): Promise<Range[]> {
    const { log, backlog, endLsn } = this.#options;
    const changes = (await this.copy.count()).changed + (backlog()?.size ?? 0);
    const step = Math.ceil(this.#rangeCount / Math.max(1, Math.ceil(changes / BATCH_KEYS)));
    const differing: Range[] = [];
    this.changedKeys = 0;
    for (let from = 0; from < this.#rangeCount; from += step) {
      const to = from + step;
      const isWithin = (key: number): boolean =>
        this.#rangeOf(key) >= from && this.#rangeOf(key) < to;
      const known = [...backlog()?.values().filter(isWithin) ?? []];
      const { checksums, changed } = await this.copy.checksums({ from, to }, await endLsn(), known);
      this.changedKeys += changed.size;
      const ours = new Map<number, Checksum>();
      log.forEach(({ key, digest }) => {
        if (isWithin(key) && !changed.has(key)) addTo(ours, this.#rangeOf(key), digest);
      });
      for (const [index, own, other] of unequal(ours, checksums)) {
        differing.push({ index, rows: Math.max(own, other) });
      }
    }
    return differing;
  }

  /** Looks at each key of these ranges. The stream must have passed the reading of the source. */
  async *mismatchesIn(
    ranges: readonly Range[],
  ): AsyncGenerator<{ mismatches: Mismatch[]; isLast: boolean }> {
    let batch: number[] = [];
    let rowCount = 0;
    for (const [at, { index, rows }] of ranges.entries()) {
      batch.push(index);
      rowCount += rows;
      const isLast = at === ranges.length - 1;
      if (rowCount < BATCH_KEYS && !isLast) continue;
      yield { mismatches: await this.#mismatches(batch), isLast };
      [batch, rowCount] = [[], 0];
    }
  }

  async #mismatches(ranges: readonly number[]): Promise<Mismatch[]> {
    const { log, backlog, endLsn } = this.#options;
    const wanted = new Set(ranges);
    const ours = new Map<number, Checksum>();
    const rows = new Map<number, Digest>();
    log.forEach((row) => {
      if (!wanted.has(this.#rangeOf(row.key))) return;
      addTo(ours, row.key, row.digest);
      rows.set(row.key, { ...row });
    });
    const suspects = [...unequal(ours, await this.copy.keysIn(ranges))];
    if (suspects.length === 0) return [];
    // These come after the rows, so they cover every change that the rows show.
    const changes = await this.copy.changesOf(suspects.map(([key]) => key));
    const end = await endLsn();
    const changed = new Set(changes.filter(([, lsn]) => lsn < end).map(([key]) => key));
    return suspects
      .filter(([key]) => !changed.has(key) && !backlog()?.has(key))
      .map(([key, sourceCount, copyCount]) => ({
        key,
        sourceCount,
        copyCount,
        row: rows.get(key),
      }));
  }

  #rangeOf(key: number): number {
    return Math.floor(key / this.#rangeWidth);
  }
}

function addTo(checksums: Map<number, Checksum>, id: number, digest: number): void {
  const checksum = checksums.get(id);
  if (!checksum) return void checksums.set(id, { count: 1, sum: digest });
  checksum.count++;
  checksum.sum = (checksum.sum + digest) % HASH_LIMIT;
}

/** The entries whose checksums differ, each with the counts of both sides. */
function* unequal(
  ours: ReadonlyMap<number, Checksum>,
  theirs: ReadonlyMap<number, Checksum>,
): Generator<[id: number, ownCount: number, otherCount: number]> {
  for (const [id, { count, sum }] of ours) {
    const other = theirs.get(id);
    if (other?.count !== count || other.sum !== sum) yield [id, count, other?.count ?? 0];
  }
  for (const [id, { count }] of theirs) if (!ours.has(id)) yield [id, 0, count];
}
