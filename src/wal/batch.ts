import type { Lsn } from "./lsn.ts";
import { type ClusterInfo, PAGE_BYTES, pageHeaderBytes } from "./page.ts";

/** The usual size of a batch. Smaller ones fit the cache better, but cost more JavaScript. */
export const BATCH_BYTES = 1024 * 1024;

/**
 * A range of WAL and the whole, checked records in it. Batches follow one another with no gap.
 * What no record or page header accounts for is padding, a fragment or a stale tail.
 *
 * @example Find a record's LSN
 * ```ts
 * import type { WalBatch } from "@walsieve/walsieve";
 *
 * const lsnOf = (batch: WalBatch, index: number) => batch.startLsn + BigInt(batch.positions[index]);
 * ```
 */
export interface WalBatch {
  /** The cluster that wrote the WAL. */
  readonly cluster: ClusterInfo;
  /** The timeline of the records. */
  readonly timeline: number;
  /** Where the range starts. */
  readonly startLsn: Lsn;
  /** Its size in the WAL, page headers included. */
  readonly byteLength: number;
  /** The records, each in one piece: the range without its page headers. */
  readonly data: Uint8Array;
  /** Where each record starts in `data`. Its first four bytes give its length. */
  readonly offsets: Int32Array;
  /** Each record's LSN, less `startLsn`. */
  readonly positions: Int32Array;
  /** The headers of the pages that start in the range, end to end. Empty for padding and tails. */
  readonly pageHeaders: Uint8Array;
  /** For a record that a crash tore: how much of its header opens `data`. Otherwise 0. */
  readonly tornHeaderBytes: number;
}

/** Copies a batch out of the buffers that its producer is about to reuse. */
export function copyBatch(batch: WalBatch): WalBatch {
  return {
    ...batch,
    data: batch.data.slice(),
    offsets: batch.offsets.slice(),
    positions: batch.positions.slice(),
    pageHeaders: batch.pageHeaders.slice(),
  };
}

export function endLsnOf(batch: WalBatch): Lsn {
  return batch.startLsn + BigInt(batch.byteLength);
}

/** The index of the first record at or after `lsn`, which is the record count if there is none. */
export function firstRecordFrom(batch: WalBatch, lsn: Lsn): number {
  if (lsn <= batch.startLsn) return 0;
  const position = Number(lsn - batch.startLsn);
  if (position >= batch.byteLength) return batch.positions.length;
  let low = 0;
  for (let high = batch.positions.length; low < high;) {
    const middle = (low + high) >> 1;
    if (batch.positions[middle] < position) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The batch without its records before `lsn`. */
export function recordsFrom(batch: WalBatch, lsn: Lsn): WalBatch {
  const first = firstRecordFrom(batch, lsn);
  return {
    ...batch,
    offsets: batch.offsets.subarray(first),
    positions: batch.positions.subarray(first),
  };
}

/** The batch cut short at `lsn`, which must be the start of a record. */
export function recordsBefore(batch: WalBatch, lsn: Lsn): WalBatch {
  if (lsn >= endLsnOf(batch)) return batch;
  const count = firstRecordFrom(batch, lsn);
  const byteLength = Number(lsn - batch.startLsn);
  const headerBytes = count < batch.offsets.length
    ? batch.positions[count] - batch.offsets[count]
    : 0;
  return {
    ...batch,
    byteLength,
    pageHeaders: batch.pageHeaders.subarray(0, headerBytes),
    offsets: batch.offsets.subarray(0, count),
    positions: batch.positions.subarray(0, count),
  };
}

/** The batch without its records that start at `limit` or later. */
export function recordsUpTo(batch: WalBatch, limit: Lsn | undefined): WalBatch {
  const next = limit === undefined ? undefined : batch.positions[firstRecordFrom(batch, limit)];
  return next === undefined ? batch : recordsBefore(batch, batch.startLsn + BigInt(next));
}

/**
 * The part of a batch from `lsn` on, as if the WAL had been cut there. Undefined if `lsn`, which must
 * lie in the batch, is in the middle of a record.
 */
export function batchFrom(batch: WalBatch, lsn: Lsn): WalBatch | undefined {
  const cut = Number(lsn - batch.startLsn);
  const rest = { ...batch, startLsn: lsn, byteLength: batch.byteLength - cut, tornHeaderBytes: 0 };
  if (batch.data.length === 0) return rest;
  const first = firstRecordFrom(batch, lsn);
  const { segmentBytes } = batch.cluster;
  const inSegment = Number(lsn % BigInt(segmentBytes));
  const header = inSegment % PAGE_BYTES === 0 ? pageHeaderBytes(inSegment, segmentBytes) : 0;
  if (batch.positions[first] !== cut + header) return undefined;
  const start = batch.offsets[first];
  return {
    ...rest,
    data: batch.data.subarray(start),
    offsets: batch.offsets.slice(first).map((offset) => offset - start),
    positions: batch.positions.slice(first).map((position) => position - cut),
    pageHeaders: batch.pageHeaders.subarray(cut - start),
  };
}
