// Helpers for comparing a rewound catalog with one that has been redone forward to the same point.

import { Buffer } from "node:buffer";
import { type FilePlan, planRun } from "../../src/archive/plan.ts";
import { RunReader } from "../../src/archive/run_reader.ts";
import type { Mirror } from "../../src/catalog/mirror.ts";
import { readClassRow, readDatabaseRow } from "../../src/catalog/rows.ts";
import { CatalogOid, SYSTEM_CATALOGS } from "../../src/catalog/system_catalogs.ts";
import { Classifier } from "../../src/classify/classifier.ts";
import { endIn } from "../../src/recover/rewind/redo_point.ts";
import { LAST_LSN, spansOf, type WalSpan } from "../../src/recover/wal_span.ts";
import { recordsBefore, recordsFrom } from "../../src/wal/batch.ts";
import type { Lsn } from "../../src/wal/lsn.ts";
import { type CheckPoint, isCheckpoint, readCheckPoint } from "../../src/wal/records/xlog.ts";

export async function spanOf(folder: string) {
  return spansOf(await planRun([folder]) as FilePlan, {}).at(-1)!;
}

export async function checkpointsIn(span: WalSpan, from: Lsn, to = LAST_LSN) {
  const found: (CheckPoint & { isShutdown: boolean })[] = [];
  await span.read(from, to, (record) => {
    if (isCheckpoint(record) && readCheckPoint(record).redo >= from) {
      const checkpoint = readCheckPoint(record);
      found.push({ ...checkpoint, isShutdown: checkpoint.redo === record.lsn });
    }
  });
  return found;
}

/** The xids and subxids that commit. */
export async function committedIn(span: WalSpan) {
  const xids = new Set<number>();
  await span.read(0n, LAST_LSN, (record) => {
    const end = endIn(record);
    if (end?.isCommit) [end.xid, ...end.subxacts].forEach((xid) => xids.add(xid));
  });
  return xids;
}

/** The committed rows of the followed database's catalogs, less the columns that are set in place. */
export function rowsOf(mirror: Mirror) {
  const view = mirror.view(mirror.database!);
  return [...SYSTEM_CATALOGS.keys()].flatMap((oid) =>
    Array.from(view.allRows(oid), (row) => {
      const bytes = new Uint8Array(row.data.buffer, row.data.byteOffset, row.data.byteLength);
      if (oid === CatalogOid.class) return `${Object.values(readClassRow(row, mirror.layout))}`;
      if (oid === CatalogOid.database) {
        return JSON.stringify({ ...readDatabaseRow(row), isInvalid: 0 });
      }
      return `${oid} ${Buffer.from(bytes).toString("latin1")}`;
    })
  );
}

/** The rows that only one of two lists has, or has more often. */
export function differences(ours: readonly string[], theirs: readonly string[]) {
  const counts = new Map<string, number>();
  for (const row of ours) counts.set(row, (counts.get(row) ?? 0) + 1);
  for (const row of theirs) counts.set(row, (counts.get(row) ?? 0) - 1);
  return [...counts].filter(([, count]) => count !== 0)
    .map(([row, count]) => `${count} ${row.replaceAll("\0", "")}`);
}

/** Redoes the WAL on a mirror, and shows it to `visit` at each of these points that it has not passed. */
export async function redoThrough(
  span: WalSpan,
  mirror: Mirror,
  points: readonly Lsn[],
  visit: (lsn: Lsn) => void,
) {
  const due = points.filter((lsn) => lsn >= mirror.lsn).sort((a, b) => Number(a - b));
  const classifier = new Classifier({ mirrors: [mirror], database: mirror.database });
  const files = span.files.slice(span.files.findLastIndex(({ lsn }) => lsn <= mirror.lsn));
  const plan = { cluster: span.cluster, files, before: [], after: [], extras: [] };
  for await (let batch of new RunReader(plan).batches()) {
    while (due.length > 0 && due[0] < batch.startLsn + BigInt(batch.byteLength)) {
      classifier.classify(recordsBefore(batch, due[0]));
      batch = recordsFrom(batch, due[0]);
      visit(due.shift()!);
    }
    if (due.length === 0) return;
    classifier.classify(batch);
  }
  for (const lsn of due) visit(lsn);
}
