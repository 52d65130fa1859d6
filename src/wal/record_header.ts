import { viewOf } from "../base/bytes.ts";
import type { WalBatch } from "./batch.ts";
import { advanceCrc } from "./crc32c.ts";
import type { Lsn } from "./lsn.ts";

/** The size of `XLogRecord`, the fixed header of every record. */
export const RECORD_HEADER_BYTES = 24;

/** Byte offsets in `XLogRecord`. A page boundary can split it, but never its first eight bytes. */
export const RecordHeader = {
  totalBytes: 0, // xl_tot_len
  xid: 4, // xl_xid
  previous: 8, // xl_prev
  info: 16, // xl_info
  rmid: 17, // xl_rmid, then two bytes of padding
  crc: 20, // xl_crc
} as const;

/** PostgreSQL cannot read a longer record back: it must fit in one allocation. */
export const MAX_RECORD_BYTES = 0x3fffffff;

/** Markers that stand where a block id would in a record's body. */
export const Fragment = { topXid: 252, origin: 253, mainLong: 254, mainShort: 255 } as const;

/** Computes a record's checksum, which covers its body and then the header up to `xl_crc`. */
export function recordCrc(view: DataView, start: number): number {
  const end = start + view.getUint32(start, true);
  const body = advanceCrc(-1, view, start + RECORD_HEADER_BYTES, end);
  return ~advanceCrc(body, view, start, start + RecordHeader.crc);
}

/** Gives a record that was built or changed its checksum. */
export function setRecordCrc(record: Uint8Array): void {
  const view = viewOf(record);
  view.setInt32(RecordHeader.crc, recordCrc(view, 0), true);
}

export function hasValidCrc(view: DataView, start: number): boolean {
  return recordCrc(view, start) === view.getInt32(start + RecordHeader.crc, true);
}

// These read one field of a record's header, by its index in a batch, without taking the record apart.

export function totalBytesOf(batch: WalBatch, index: number): number {
  return headerWord(batch, index, RecordHeader.totalBytes);
}

export function xidOf(batch: WalBatch, index: number): number {
  return headerWord(batch, index, RecordHeader.xid) >>> 0;
}

/** The LSN of the record before. */
export function previousLsnOf({ data, offsets }: WalBatch, index: number): Lsn {
  return viewOf(data).getBigUint64(offsets[index] + RecordHeader.previous, true);
}

export function infoOf({ data, offsets }: WalBatch, index: number): number {
  return data[offsets[index] + RecordHeader.info];
}

export function rmidOf({ data, offsets }: WalBatch, index: number): number {
  return data[offsets[index] + RecordHeader.rmid];
}

/** The stored checksum, as a signed number. */
export function crcOf(batch: WalBatch, index: number): number {
  return headerWord(batch, index, RecordHeader.crc);
}

/** Four bytes of the header, at one of the offsets of {@link RecordHeader}. */
export function headerWord({ data, offsets }: WalBatch, index: number, field: number): number {
  const at = offsets[index] + field;
  return data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24;
}
