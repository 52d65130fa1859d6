// The PREPARE record of the Transaction resource manager, which is a two-phase state file (xact.h).

import { align8 } from "../../base/bytes.ts";
import type { RecordReader } from "../record.ts";

/** The size of `xl_xact_prepare`. The GID follows it, and then the subtransactions. */
const HEADER_BYTES = 72;

/** Reads `xl_xact_prepare`, with the subtransactions that had not aborted. */
export function readXactPrepare(
  record: RecordReader,
): { xid: number; database: number; subxacts: number[] } {
  const gidBytes = align8(record.mainU16(54));
  return {
    xid: record.mainU32(8),
    database: record.mainU32(12),
    subxacts: record.mainU32s(HEADER_BYTES + gidBytes, record.mainU32(28)),
  };
}
