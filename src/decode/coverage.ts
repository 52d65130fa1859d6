// Decides whether the WAL and the catalog at hand suffice to print a transaction whole.

import type { Mirror } from "../catalog/mirror.ts";
import type { SnapshotXacts } from "../catalog/transactions.ts";
import { WalsieveError, type Warning, type WarningHandler } from "../base/errors.ts";
import { Horizon } from "../wal/horizon.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import { readXactTime } from "../wal/records/xact.ts";
import { isCheckpoint, readCheckPoint } from "../wal/records/xlog.ts";
import { segmentName } from "../wal/segment_name.ts";
import { formatTime, timeOfUnix } from "../wal/time.ts";
import { xidPrecedes } from "../wal/xid.ts";
import type { CommitRange } from "./decode_options.ts";
import type { OpenTransaction } from "./open_transaction.ts";

const OR_SKIP = "or pass --skip-incomplete to leave such transactions out";

interface Range extends CommitRange {
  readonly windowStart?: Lsn;
}

export class Coverage {
  /** Where the catalog was taken. Only a transaction open there can have begun before the WAL. */
  readonly catalogLsn: Lsn;
  readonly #runningAtSnapshot: SnapshotXacts | undefined;
  readonly #openAtCatalog: Set<number>;
  #startLsn = 0n;
  #horizon: Horizon | undefined;
  readonly #range: Range;
  /** The first and the latest time that a checkpoint or the end of a transaction has shown. */
  #firstTime: bigint | undefined;
  #latestTime: bigint | undefined;

  /** The mirror must not have taken a record yet. */
  constructor(catalog: Mirror, range: Range) {
    this.catalogLsn = catalog.lsn;
    this.#range = range;
    requireEndAfterCatalog(range.endLsn, catalog.lsn);
    this.#runningAtSnapshot = catalog.transactions.runningAtSnapshot;
    this.#openAtCatalog = new Set(this.#runningAtSnapshot?.openTops);
  }

  /** Takes each batch's start. Throws at the first if the range begins before it. */
  begin(startLsn: Lsn): void {
    if (this.#horizon) return;
    this.#startLsn = startLsn;
    this.#horizon = new Horizon(startLsn);
    const { startLsn: wanted = startLsn, windowStart } = this.#range;
    if (wanted >= startLsn || windowStart !== undefined) return;
    const point = formatLsn(this.catalogLsn);
    throw new WalsieveError(
      "CATALOG_TOO_NEW",
      `The range starts at ${formatLsn(wanted)}, but the WAL starts at ${formatLsn(startLsn)} ` +
        `and the catalog was taken at ${point}, so commits may be missing`,
      `Use WAL and a catalog from before it, or start at ${point}`,
    );
  }

  /** Whether every record of a transaction is in the WAL that is read. */
  hasAllRecordsOf(xid: number): boolean {
    return this.#horizon?.beganAfterStart(xid) ?? false;
  }

  observe(record: RecordReader): void {
    this.#horizon?.observe(record);
    if (isCheckpoint(record)) this.#noteTime(timeOfUnix(readCheckPoint(record).time * 1000));
  }

  /** Takes any commit or abort. */
  observeEnd(record: RecordReader): void {
    const { startTime, endTime } = this.#range;
    if (startTime !== undefined || endTime !== undefined) this.#noteTime(readXactTime(record));
  }

  /** For the end of the WAL: a warning for each end of the time range that the WAL did not reach. */
  *timesNotReached(): Generator<Warning> {
    const { startTime, endTime, endLsn, windowStart } = this.#range;
    const [first, latest] = [this.#firstTime, this.#latestTime];
    if (first === undefined || latest === undefined) return;
    if (startTime !== undefined && startTime < first && windowStart === undefined) {
      yield {
        code: "WAL_STARTS_LATE",
        message: `The first time in the WAL is ${formatTime(first)}, after the start of the range`,
      };
    }
    if (endTime !== undefined && endTime > latest && endLsn === undefined) {
      yield {
        code: "WAL_ENDS_EARLY",
        message: `The last time in the WAL is ${formatTime(latest)}, before the end of the range`,
      };
    }
  }

  #noteTime(time: bigint): void {
    this.#firstTime ??= time;
    if (this.#latestTime === undefined || time > this.#latestTime) this.#latestTime = time;
  }

  /** Why a transaction that ends after the catalog's point cannot be printed, if it cannot. */
  faultOf(
    record: RecordReader,
    xid: number,
    open: OpenTransaction | undefined,
  ): WalsieveError | undefined {
    const running = this.#runningAtSnapshot;
    if (running && this.#openAtCatalog.has(xid) && !this.hasAllRecordsOf(xid)) {
      const { timeline, cluster } = record.batch;
      const needed = xidPrecedes(xid, running.firstLinkedXid)
        ? `from before segment ${segmentName(timeline, this.#startLsn, cluster.segmentBytes)} ` +
          "too, back to a checkpoint at which it had not begun"
        : `from segment ${segmentName(timeline, running.firstLinkedLsn, cluster.segmentBytes)} on`;
      return record.fault(
        "TRANSACTION_INCOMPLETE",
        `Transaction ${xid} may have begun before ${formatLsn(this.#startLsn)}, where the WAL ` +
          "starts, so some of its changes may be missing",
        `Give the WAL ${needed}, ${OR_SKIP}`,
      );
    }
    if (!open?.hasUnreadRows) return undefined;
    if (open.hasUndecidedRows && !this.#openAtCatalog.has(xid)) {
      return record.fault(
        "TRANSACTION_INCOMPLETE",
        `Transaction ${xid} wrote rows while it and others had open changes to many definitions ` +
          "that those rows use, and below wal_level=logical the WAL does not say which it saw",
        "Pass --skip-incomplete to leave it out. A stream from a server must start afresh, with " +
          "`walsieve drop` and --initial-load",
      );
    }
    return record.fault(
      "TRANSACTION_INCOMPLETE",
      `Transaction ${xid} wrote rows whose shapes the catalog taken at ` +
        `${formatLsn(this.catalogLsn)} does not give, ` +
        "as happens if it was changing definitions at that time",
      `Use a catalog from before it began, ${OR_SKIP}`,
    );
  }

  /** The error for a commit that was asked for, and precedes the catalog. */
  tooEarly(record: RecordReader, xid: number): WalsieveError {
    const point = formatLsn(this.catalogLsn);
    return record.fault(
      "CATALOG_TOO_NEW",
      `Transaction ${xid} committed before the catalog was taken at ${point}, so the shapes of its rows are not known`,
      `Use a snapshot or base backup from before it, or start at ${point}`,
    );
  }

  /** Forgets transactions that have ended, so that their xids can come round again. */
  forget(hasEnded: (xid: number) => boolean): void {
    for (const xid of this.#openAtCatalog) if (hasEnded(xid)) this.#openAtCatalog.delete(xid);
  }
}

export function requireEndAfterCatalog(endLsn: Lsn | undefined, catalogLsn: Lsn): void {
  if (endLsn === undefined || endLsn >= catalogLsn) return;
  throw new WalsieveError(
    "CATALOG_TOO_NEW",
    `The range ends at ${formatLsn(endLsn)}, before the catalog was taken at ` +
      formatLsn(catalogLsn),
    "Use a snapshot or base backup from before the changes",
  );
}

/** Warns if the last whole record ends before the range does. */
export function warnOfEarlyEnd(
  walEnd: Lsn,
  endLsn: Lsn | undefined,
  onWarning?: WarningHandler,
): void {
  if (endLsn === undefined || walEnd >= endLsn) return;
  const message = `The WAL ends at ${formatLsn(walEnd)}, before ${formatLsn(endLsn)}`;
  onWarning?.({ code: "WAL_ENDS_EARLY", message });
}

/** Where the WAL starts that the transactions need which were open at a catalog. Zero if that is not known. */
export function walNeededFrom({ lsn, transactions: { runningAtSnapshot: running } }: Mirror): Lsn {
  if (!running?.openTops.length) return lsn;
  const isAnyOlder = running.openTops.some((xid) => xidPrecedes(xid, running.firstLinkedXid));
  return isAnyOlder ? 0n : running.firstLinkedLsn;
}

/** The warning for a run that gave no change, though its WAL has commits older than the catalog. */
export function commitsLeftOut(catalogLsn: Lsn): Warning {
  const point = formatLsn(catalogLsn);
  return {
    code: "CATALOG_TOO_NEW",
    message: `No change was found after ${point}, where the catalog was taken. ` +
      "For the commits before that, give a range that starts earlier, or use an older snapshot",
  };
}
