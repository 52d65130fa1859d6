// Records of the Sequence resource manager (sequence.h), and the one tuple that a sequence has.

import type { Locator, RecordReader } from "../record.ts";

export const XLOG_SEQ_LOG = 0x00;

/** `xl_seq_rec` is a locator, and the whole tuple follows it. */
const TUPLE_OFFSET = 12;
/** Offsets in `FormData_pg_sequence_data`, after a tuple header with no null bitmap. */
export const SequenceTuple = { lastValue: 24, isCalled: 40, bytes: 41 } as const;

/** What `setval` takes. */
export interface SequenceValue {
  readonly lastValue: bigint;
  readonly isCalled: boolean;
}

/** The logged value is up to 32 calls ahead of the last that was handed out. */
export function readSequenceLog(record: RecordReader): { locator: Locator; value: SequenceValue } {
  const tuple = record.mainAt(TUPLE_OFFSET, SequenceTuple.bytes);
  return { locator: record.mainLocator(0), value: readSequenceTuple(record.view, tuple) };
}

export function readSequenceTuple(view: DataView, at: number): SequenceValue {
  return {
    lastValue: view.getBigInt64(at + SequenceTuple.lastValue, true),
    isCalled: view.getUint8(at + SequenceTuple.isCalled) !== 0,
  };
}
