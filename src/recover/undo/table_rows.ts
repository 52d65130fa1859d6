// From the collected changes to the net change of each row, table by table.

import { isSameBytes } from "../../base/bytes.ts";
import type { LogStore } from "../../decode/change_log.ts";
import { xidPrecedes } from "../../wal/xid.ts";
import type { Collector } from "./collector.ts";
import { forEachNetChange, mayHaveLinks } from "./net_effect.ts";
import type { PagedArray } from "../../fs/paged_array.ts";
import { RowLog } from "./row_log.ts";
import { mayNeedCtids, NO_PLACE, type RowPlaces } from "./row_places.ts";
import type { Target } from "./target.ts";

/** The changes that were gathered from the WAL, and room to work in. */
export interface Workspace {
  readonly collector: Collector;
  readonly places: RowPlaces;
  /** A log cannot be read while another of its store grows, so each step has a store of its own. */
  newStore(): LogStore;
  newArray(): PagedArray;
}

export interface TableRows {
  readonly target: Target;
  /** The net change of each row. */
  readonly rows: RowLog;
  /** Whether the table has no key, and rows that may differ only in values that the WAL lacks. */
  readonly needsCtids: boolean;
  /** Whether an update left a long value alone, so that the WAL lacks it. */
  readonly lacksLongValues: boolean;
  /** The oldest transaction that changed the table. */
  readonly firstXid: number;
}

/** A target's changes, in the order in which they were made. */
interface Printed {
  readonly target: Target;
  readonly log: RowLog;
  /** Whether a table got a new file between two of them, which gave its rows other ctids. */
  isRewritten: boolean;
}

/** Leaves out the targets whose changes cancel each other. */
export function tableRows(targets: readonly Target[], workspace: Workspace): TableRows[] {
  const store = workspace.newStore();
  return printChanges(targets, workspace)
    .map((printed) => netRows(printed, store, workspace))
    .filter(({ rows }) => rows.count > 0);
}

function printChanges(targets: readonly Target[], workspace: Workspace): Printed[] {
  const store = workspace.newStore();
  const all = targets.map((target) => ({ target, log: new RowLog(store), isRewritten: false }));
  const routes = new Map(all.flatMap((printed) => {
    const uses = [...printed.target.printers.keys()];
    // A table that has only lost rows, or only gained some, has no two changes to one row.
    const isMixed = uses.some((use) => use.hasNewRows) && uses.some((use) => use.hasOldRows);
    return Array.from(printed.target.printers, ([use, printer]) => {
      const hasCtids = isMixed && mayNeedCtids(use.shape);
      const hasPlaces = hasCtids || (isMixed && use.shape.ancestors.length > 0);
      return [use, { printed, printer, hasCtids, hasPlaces }] as const;
    });
  }));
  /** By table, the file of its latest change. */
  const files = new Map<number, number>();
  let [lastLsn, ordinal] = [0n, 0];
  workspace.collector.drain((cursor, use) => {
    const route = routes.get(use);
    if (!route) return;
    let place = NO_PLACE;
    if (route.hasPlaces) {
      const { lsn } = cursor;
      ordinal = lsn === lastLsn ? ordinal + 1 : 0;
      lastLsn = lsn;
      place = workspace.places.find(lsn, ordinal);
    }
    const file = route.hasCtids ? place.file : 0;
    const lastFile = files.get(use.shape.oid);
    if (file !== lastFile) {
      route.printed.isRewritten ||= lastFile !== undefined;
      files.set(use.shape.oid, file);
    }
    route.printed.log.add(route.printer.print(cursor, place));
  });
  return all;
}

function netRows(printed: Printed, store: LogStore, { newArray }: Workspace): TableRows {
  const { target, log, isRewritten } = printed;
  const uses = [...target.printers.keys()];
  const firstXid = uses.map((use) => use.firstXid).reduce((a, b) => xidPrecedes(a, b) ? a : b);
  const key = target.key.some((column) => log.unknownColumns.has(column)) ? [] : target.key;
  const hasCtids = key.length === 0 && uses.some(({ shape }) => mayNeedCtids(shape));
  const needsCtids = hasCtids && log.unknownColumns.size > 0;
  const lacksLongValues = [...target.printers.values()].some((each) => each.lacksLongValues);
  const table = { target, needsCtids, lacksLongValues, firstXid };
  if (!mayHaveLinks(log)) return { ...table, rows: log };
  // Across a rewrite, equal rows can stand for each other, but only if all their values are known.
  const usesCtids = hasCtids && (!isRewritten || lacksLongValues);
  const rows = new RowLog(store);
  const arrays = { buckets: newArray(), links: newArray() };
  try {
    const identity = { columnCount: target.columns.length, key, usesCtids };
    forEachNetChange(log, identity, arrays, (change) => {
      const isAsItWas = change.old && change.new && isSameBytes(change.old, change.new);
      // Without a key, the script must be able to account for each row that the transactions wrote.
      if (!isAsItWas || key.length === 0) rows.add(change);
    });
  } finally {
    for (const each of [log, arrays.buckets, arrays.links]) each.close();
  }
  return { ...table, rows };
}
