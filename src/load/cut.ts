// Where a load and the stream meet. The cut goes by transaction id, never by LSN: a commit can be in
// the WAL before a snapshot sees it, and can be seen before it is flushed.

import type { Lsn } from "../wal/lsn.ts";
import { xidPrecedes } from "../wal/xid.ts";

/** A snapshot, with ids cut to the 32 bits that the WAL has. */
export interface Snapshot {
  readonly xmin: number;
  readonly xmax: number;
  readonly running: readonly number[];
}

/** For these tables, the load has the changes of every transaction that the snapshot sees. */
export interface Cut extends Snapshot {
  readonly tables: readonly number[];
  /** Where rows are held by table name: the names that these tables were loaded under. */
  readonly names?: readonly string[];
  /** It sees no commit from here on. */
  readonly untilLsn: Lsn;
}

/** Takes the text of a `pg_snapshot`. */
export function parseSnapshot(text: string): Snapshot {
  const [xmin, xmax, ...running] = text.split(/[:,]/).filter(Boolean).map((xid) =>
    Number(BigInt.asUintN(32, BigInt(xid)))
  );
  return { xmin, xmax, running };
}

/** Only for a top-level id: a snapshot does not list subtransactions. */
export function sees({ xmin, xmax, running }: Snapshot, xid: number): boolean {
  return xidPrecedes(xid, xmin) || (xidPrecedes(xid, xmax) && !running.includes(xid));
}
