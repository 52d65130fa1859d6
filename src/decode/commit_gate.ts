// Decides at each commit whether its transaction is given: it must lie in the range, and be whole.

import type { WalsieveError } from "../base/errors.ts";
import type { RecordReader } from "../wal/record.ts";
import type { XactEnd } from "../wal/records/xact.ts";
import { WalLevel } from "../wal/records/xlog.ts";
import type { Transaction } from "./change_batch.ts";
import type { Coverage } from "./coverage.ts";
import type { DecoderOptions } from "./decode_options.ts";
import type { OpenTransaction } from "./open_transaction.ts";
import { chunksNotDeleted } from "./recorder.ts";

export class CommitGate {
  /** Whether commits with changes came before the catalog's point, and so could not be read. */
  hasEarlyCommits = false;
  /** The `wal_level` that the current record was written at. */
  walLevel: number;
  /** In the current batch, the first record that the catalog is valid for. */
  firstCovered = 0;
  readonly #options: DecoderOptions;
  readonly #coverage: Coverage;

  constructor(coverage: Coverage, walLevel: number, options: DecoderOptions) {
    this.#coverage = coverage;
    this.walLevel = walLevel;
    this.#options = options;
  }

  isInRange(transaction: Transaction): boolean {
    const { commitLsn, time } = transaction;
    if (this.#options.chooses?.(transaction) === false) return false;
    const { hasStarted, windowStart, startLsn, endLsn, startTime, endTime } = this.#options;
    return (hasStarted?.() ?? true) && isWithin(commitLsn, windowStart, undefined) &&
      isWithin(commitLsn, startLsn, endLsn) && isWithin(time, startTime, endTime);
  }

  /** Whether a message outside any transaction is given. It has no time for a range to go by. */
  admitsMessage(record: RecordReader, transaction: Transaction): boolean {
    const { startLsn, startTime, endTime } = this.#options;
    if (startTime !== undefined || endTime !== undefined) return false;
    return this.isInRange(transaction) &&
      (record.index >= this.firstCovered || startLsn !== undefined);
  }

  /** Whether a commit in the range is given. Throws if it can be neither given nor left out. */
  admits(record: RecordReader, end: XactEnd, open: OpenTransaction | undefined): boolean {
    if (record.index < this.firstCovered) {
      this.#noteEarly(record, end.xid, open);
      return false;
    }
    if (this.walLevel === WalLevel.minimal) throw levelTooLow(record);
    const incomplete = this.#coverage.faultOf(record, end.xid, open);
    if (incomplete) {
      const { skipIncomplete, onWarning } = this.#options;
      if (!skipIncomplete) throw incomplete;
      onWarning?.({ code: incomplete.code, message: `${incomplete.message}. It is left out` });
      return false;
    }
    if (open?.fault) throw open.fault;
    if (open?.pendingDelete) {
      throw Object.assign(chunksNotDeleted(), { position: { lsn: record.lsn } });
    }
    if (open?.hasChangesOutside(end.subxacts)) {
      throw record.malformed("a commit that leaves out a subtransaction which did not abort");
    }
    return true;
  }

  /** Takes a commit from before the catalog's point, which is an error if the range asks for it. */
  #noteEarly(record: RecordReader, xid: number, open: OpenTransaction | undefined): void {
    const { startLsn, startTime } = this.#options;
    if (startLsn === undefined && startTime === undefined) {
      if (open?.hasUnreadRows || open?.tables.length) this.hasEarlyCommits = true;
    } else if (open?.hasUnreadRows || open?.log.size || !this.#coverage.hasAllRecordsOf(xid)) {
      // Its changes may all lie before the WAL that is read.
      throw this.#coverage.tooEarly(record, xid);
    }
  }
}

function levelTooLow(record: RecordReader): WalsieveError {
  return record.fault(
    "WAL_LEVEL_MINIMAL",
    "This WAL does not hold all row changes: the source had wal_level=minimal",
    "Set wal_level=replica and restart the source. Then take a new snapshot, and read the WAL " +
      "from there on. A stream must start afresh: run `walsieve drop`, and then a new stream with " +
      "--initial-load",
  );
}

function isWithin(value: bigint, least: bigint | undefined, most: bigint | undefined): boolean {
  return (least === undefined || value >= least) && (most === undefined || value <= most);
}
