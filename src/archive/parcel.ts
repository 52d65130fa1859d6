// What the reading thread sends: some batches, packed into one buffer that changes hands without a copy.

import type { WalsieveError, Warning } from "../errors.ts";
import type { WalBatch } from "../wal/batch.ts";
import { align8 } from "../wal/bytes.ts";
import type { RunReader } from "./run_reader.ts";
import type { SegmentFile } from "./segment_file.ts";

/** Large enough that messages cost little, small enough to stay in the cache that cores share. */
export const PARCEL_BYTES = 1536 * 1024;
/** How many parcels can be under way. The reading thread waits for one to come back. */
export const PARCEL_COUNT = 4;

export interface Parcel extends Pick<RunReader, "windowEnd" | "end"> {
  readonly buffer: ArrayBuffer;
  /** Their arrays are views of `buffer`. */
  readonly batches: WalBatch[];
  /** What has happened since the last parcel. */
  readonly started: SegmentFile[];
  readonly warnings: Warning[];
  readonly progress?: [done: number, total: number];
  readonly isLast: boolean;
  readonly failure?: Pick<WalsieveError, "code" | "message" | "remedy" | "position">;
}

export function packedBytes({ data, offsets, pageHeaders }: WalBatch): number {
  return align8(data.length) + 2 * align8(offsets.byteLength) + align8(pageHeaders.length);
}

/** Copies a batch into the buffer from `at` on. */
export function pack(batch: WalBatch, buffer: ArrayBuffer, at: number): WalBatch {
  const place = <Items extends Uint8Array | Int32Array>(
    type: new (buffer: ArrayBuffer, at: number, length: number) => Items,
    items: Items,
  ): Items => {
    const copy = new type(buffer, at, items.length);
    copy.set(items);
    at += align8(items.byteLength);
    return copy;
  };
  return {
    ...batch,
    data: place<Uint8Array>(Uint8Array, batch.data),
    offsets: place<Int32Array>(Int32Array, batch.offsets),
    positions: place<Int32Array>(Int32Array, batch.positions),
    pageHeaders: place<Uint8Array>(Uint8Array, batch.pageHeaders),
  };
}
