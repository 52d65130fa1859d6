// A cut divides transactions between a load and the stream. It goes by transaction id, never by LSN: a commit can be in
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
  /** The snapshot sees no transaction that commits at or after this LSN. */
  readonly untilLsn: Lsn;
}

/** Takes the text of a `pg_snapshot`. */
export function parseSnapshot(text: string): Snapshot {
  const [xmin, xmax, ...running] = text.split(/[:,]/).filter(Boolean).map((xid) =>
    Number(BigInt.asUintN(32, BigInt(xid)))
  );
  return { xmin, xmax, running };
}

/** Whether a snapshot sees a top-level transaction. It does not list subtransactions. */
export function sees({ xmin, xmax, running }: Snapshot, xid: number): boolean {
  return xidPrecedes(xid, xmin) || (xidPrecedes(xid, xmax) && !running.includes(xid));
}
