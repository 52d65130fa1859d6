// The columns of the log that say where a row stands and what it means.

import { ByteWriter } from "../../base/byte_writer.ts";
import type { StoredBatch } from "../../decode/change_batch.ts";
import { POSITION_BYTES, Positions } from "../../decode/position.ts";
import { LENGTH_BYTES, Tag, writeString } from "./row_writer.ts";

/** From 1970 to 2000, which is PostgreSQL's epoch. */
const EPOCH_MICROSECONDS = 946_684_800_000_000n;
/** Where the position's text starts in a spooled row. */
const POSITION_OFFSET = 1 + LENGTH_BYTES;
/** `_time` and `_xid` each have a tag and eight bytes. */
const INT64_BYTES = 9;

function spooled(text: string): ByteWriter {
  const out = new ByteWriter(16);
  writeString(new TextEncoder().encode(text), out);
  return out;
}

/** The values of `_op`, as they are spooled. */
export const Op = {
  load: spooled("load"),
  insert: spooled("insert"),
  update: spooled("update"),
  replace: spooled("replace"),
  delete: spooled("delete"),
  truncate: spooled("truncate"),
  schema: spooled("schema"),
} as const;

export class Stamp {
  readonly positions = new Positions();
  /** `_time` and `_xid` of the transaction in hand. */
  readonly #shared = new ByteWriter(2 * INT64_BYTES);
  #endLsn = 0n;

  begin(batch: StoredBatch, time: bigint): void {
    const { xid, endLsn } = batch.transaction;
    const { view } = this.#shared;
    this.positions.begin(batch);
    this.#endLsn = endLsn;
    view.setUint8(0, Tag.value);
    view.setBigInt64(1, time + EPOCH_MICROSECONDS, true);
    view.setUint8(INT64_BYTES, Tag.value);
    view.setUint32(INT64_BYTES + 1, xid, true);
  }

  /** Moves past all of the transaction's changes, to the row that gives a table's new columns. */
  advanceToSchema(tableOid: number): void {
    const { positions } = this;
    positions.recordHigh = Number(this.#endLsn >> 32n);
    positions.recordLow = Number(this.#endLsn & 0xffffffffn);
    positions.ordinal = tableOid;
  }

  /** Starts a row: writes `_position`, `_time`, `_xid` and `_op`. */
  write(op: ByteWriter, out: ByteWriter): void {
    out.reserve(POSITION_OFFSET);
    out.bytes[out.length] = Tag.value;
    out.view.setInt32(out.length + 1, POSITION_BYTES, true);
    out.length += POSITION_OFFSET;
    this.positions.writeTo(out);
    out.copy(this.#shared.bytes, this.#shared.view, 0, 2 * INT64_BYTES);
    out.copy(op.bytes, op.view, 0, op.length);
  }
}

/** The position of the spooled row that starts at `at`. */
export function positionAt(rows: Uint8Array, at: number): string {
  const start = at + POSITION_OFFSET;
  return new TextDecoder().decode(rows.subarray(start, start + POSITION_BYTES));
}
