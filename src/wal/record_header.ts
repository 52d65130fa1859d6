import { advanceCrc } from "./crc32c.ts";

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

export function hasValidCrc(view: DataView, start: number): boolean {
  return recordCrc(view, start) === view.getInt32(start + RecordHeader.crc, true);
}
