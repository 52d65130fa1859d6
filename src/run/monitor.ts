// What a destination brings to the status, the health check and the metrics.

import type { v } from "../base/json.ts";
import { type Lsn, parseLsn } from "../wal/lsn.ts";
import type { Progress } from "./cursor.ts";
import type { LiveStatus, Status } from "./status.ts";

/**
 * `Own` has the members that the destination's stage adds to the status. A monitor goes by the status
 * alone, because `walsieve status` runs in another process. It is also given the status of runs that do
 * not use its destination.
 */
export interface Monitor<Own = unknown> {
  /** The schema of its members, as far as it computes with them. */
  readonly published: v.ObjectEntries;
  readonly metrics: readonly Metric<Own>[];
  /** Its members when no process is running. */
  stored?(progress: Progress): Own;
  /** Why the health check should fail. It must quote no error, since `/health` has no authentication. */
  problem?(status: LiveStatus & Own): string | undefined;
  /** Where it is, if it has been given output that it has yet to apply. */
  backlog?(status: Partial<Status> & Own): Backlog | undefined;
  /** Adds the members that depend on the source's position. */
  complete?(status: Status & Own): Status & Own;
  /** Its members of the answer to `/health`. */
  health?(status: Status & Own): object;
  /** Its lines of `walsieve status`. A line with no value is left out. */
  rows(status: Status & Own): readonly StatusRow[];
}

/** Lets a monitor stand in a list with others. Since a status may lack them, `Own`'s members are optional. */
export function defineMonitor<Own>(monitor: Monitor<Partial<Own>>): Monitor {
  return monitor as Monitor;
}

export interface Backlog {
  readonly lsn: Lsn;
  /** Completes "has made no progress". */
  readonly subject: string;
}

export type StatusRow = readonly [label: string, value: string | number | undefined];

/** A name that ends in `_total` is a counter's. A reading that is a string is an LSN. */
export type Metric<Own = unknown> = readonly [
  name: string,
  help: string,
  read: (status: Status & Own) => number | boolean | string | readonly Sample[] | undefined,
];

/** One of a metric's several readings. All of them have the same labels. */
export interface Sample {
  readonly labels: Readonly<Record<string, string>>;
  readonly value: number;
}

/** Metrics that are named after members of the status's `toast`. */
export function toastMetrics(list: readonly (readonly [name: string, help: string])[]): Metric[] {
  return list.map(([name, help]) => {
    const member = name === "reclaim_lsn" ? "toast_reclaim_lsn" : name.replace(/_total$/, "");
    return [`toast_${name}`, help, ({ toast }) => toast && Reflect.get(toast, member)];
  });
}

/** How far a position is behind the source's, if both are known. */
export function bytesBehind({ source_lsn }: Partial<Status>, lsn?: string): number | undefined {
  if (!lsn || !source_lsn) return undefined;
  return Math.max(0, Number(parseLsn(source_lsn)! - parseLsn(lsn)!));
}
