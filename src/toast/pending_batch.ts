// A batch of changes that waits for the out-of-line values which its updates lack.

import type { StoredBatch } from "../decode/change_batch.ts";
import { Entry, valuesBytes, writeValues } from "../decode/entry.ts";
import { WalsieveError } from "../base/errors.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { viewOf } from "../base/bytes.ts";
import { freeIfLarge } from "../base/large.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ToastPointer } from "../heap/varlena.ts";
import type { ValueReader } from "./value_reader.ts";
import type { Arrival, Held } from "./window.ts";

export interface Found extends Held {
  readonly column: number;
  readonly pointer: ToastPointer;
  readonly isCompressed: boolean;
}

/** The values of one entry, and where that entry lies in the batch. */
export interface Addition {
  readonly start: number;
  readonly end: number;
  readonly lsn: Lsn;
  readonly values: readonly Found[];
}

/** The low bits of the word that opens a compressed value. */
const RAW_SIZE_MASK = 0x3fffffff;

export class PendingBatch {
  /** @param batch It must stay valid until it has been completed and passed on. */
  constructor(
    readonly batch: StoredBatch,
    readonly additions: readonly Addition[],
    readonly byteLength: number,
  ) {}

  /** Waits for the values, and returns the batch with them added, in `out`. Call it only once. */
  async complete(
    out: ByteWriter,
    reader: ValueReader,
    toleratesMisses = false,
  ): Promise<StoredBatch> {
    const { batch, additions } = this;
    if (additions.length === 0) return batch;
    const { bytes, length } = batch.block;
    let copied = 0;
    let awaited: Arrival | undefined;
    out.length = 0;
    for (const { start, end, lsn, values } of additions) {
      try {
        for (const value of values) {
          if (value.arrival && value.arrival !== awaited) {
            await value.arrival.wait();
            awaited = value.arrival;
          }
          checkSizes(value, reader);
        }
      } catch (error) {
        if (!(error instanceof WalsieveError)) throw error;
        error.position.lsn ??= lsn;
        if (!toleratesMisses || error.code !== "TOAST_UNREADABLE") throw error;
        for (const { slab } of values) slab?.release();
        continue;
      }
      const added = values.map(({ column, isCompressed, bytes }) => (
        { column, isCompressed, parts: [bytes], byteLength: bytes.length }
      ));
      const size = valuesBytes(added);
      out.append(bytes.subarray(copied, end));
      copied = end;
      out.view.setInt32(out.length - (end - start) + Entry.size, end - start + size, true);
      out.reserve(size);
      writeValues(added, out.bytes, out.view, out.length);
      out.length += size;
      for (const { slab, isOwned, bytes } of values) {
        slab?.release();
        if (isOwned) freeIfLarge(bytes);
      }
    }
    out.append(bytes.subarray(copied, length));
    return batch.with({ bytes: out.bytes, view: out.view, length: out.length });
  }
}

/** Compares a value's sizes with its pointer's. Decompression later checks the raw size again. */
function checkSizes({ bytes, isCompressed, pointer }: Found, reader: ValueReader): void {
  const rawBytes = isCompressed && bytes.length >= 4
    ? viewOf(bytes).getUint32(0, true) & RAW_SIZE_MASK
    : bytes.length;
  if (rawBytes === pointer.rawBytes && bytes.length === pointer.storedBytes) return;
  throw reader.unreadable(
    pointer.relationId,
    `expected value ${pointer.valueId} to hold ${pointer.rawBytes} bytes in ${pointer.storedBytes}, ` +
      `found ${rawBytes} in ${bytes.length}`,
  );
}
