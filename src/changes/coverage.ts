// Decides whether the WAL and the catalog at hand suffice to print a transaction whole.

import type { Mirror } from "../catalog/mirror.ts";
import type { Seam } from "../catalog/transactions.ts";
import type { WalsieveError, Warning } from "../errors.ts";
import { Horizon } from "../wal/horizon.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import { segmentName } from "../wal/segment_name.ts";
import { xidPrecedes } from "../wal/xact.ts";
import type { OpenTransaction } from "./open_transaction.ts";

const OR_SKIP = "or pass --skip-incomplete to leave such transactions out";

export class Coverage {
  /** The catalog's point. The WAL starts no later, so only transactions open then can be cut. */
  readonly catalogLsn: Lsn;
  readonly #seam: Seam | undefined;
  readonly #openThen: Set<number>;
  #startLsn = 0n;
  #horizon: Horizon | undefined;

  /** The mirror must not have taken a record yet. */
  constructor(catalog: Mirror) {
    this.catalogLsn = catalog.lsn;
    this.#seam = catalog.transactions.seam;
    this.#openThen = new Set(this.#seam?.openTops);
  }

  /** The first call says where the WAL starts. */
  begin(startLsn: Lsn): void {
    this.#horizon ??= new Horizon(this.#startLsn = startLsn);
  }

  observe(record: RecordReader): void {
    this.#horizon?.observe(record);
  }

  /** Why a transaction that ends after the catalog's point cannot be printed, if it cannot. */
  faultOf(
    record: RecordReader,
    xid: number,
    open: OpenTransaction | undefined,
  ): WalsieveError | undefined {
    const seam = this.#seam;
    if (seam && this.#openThen.has(xid) && !this.#horizon?.isWhole(xid)) {
      const { timeline, cluster } = record.batch;
      const needed = xidPrecedes(xid, seam.firstLinkedXid)
        ? `from before segment ${
          segmentName(timeline, this.#startLsn, cluster.segmentBytes)
        } too, back to a checkpoint at which it had not begun`
        : `from segment ${segmentName(timeline, seam.firstLinkedLsn, cluster.segmentBytes)} on`;
      return record.fault(
        "TRANSACTION_INCOMPLETE",
        `Transaction ${xid} may have begun before ${
          formatLsn(this.#startLsn)
        }, where the WAL starts, ` +
          "so some of its changes may be missing",
        `Give the WAL ${needed}, ${OR_SKIP}`,
      );
    }
    if (!open?.hasUnreadRows) return undefined;
    return record.fault(
      "TRANSACTION_INCOMPLETE",
      `Transaction ${xid} wrote rows whose shapes the catalog taken at ${
        formatLsn(this.catalogLsn)
      } does not give, ` +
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
    for (const xid of this.#openThen) if (hasEnded(xid)) this.#openThen.delete(xid);
  }
}

export function commitsLeftOut(catalogLsn: Lsn): Warning {
  const point = formatLsn(catalogLsn);
  return {
    code: "CATALOG_TOO_NEW",
    message: `The catalog was taken at ${point}, so commits before that are left out`,
  };
}
