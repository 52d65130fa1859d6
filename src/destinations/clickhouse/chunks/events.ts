// Records what an open transaction does to chunks. The events are logged beside its changes, so they
// spill with those, are cut back with a savepoint, and are forgotten with an abort.

import { remember } from "../../../base/remember.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { ChangeLog } from "../../../decode/change_log.ts";
import { Entry } from "../../../decode/entry.ts";
import type { ChunkRecorder } from "../../../decode/recorder.ts";
import type { Chunk } from "../../../decode/toast_chunks.ts";
import { readHeapDelete, readHeapInsert } from "../../../wal/records/heap.ts";
import type { RecordReader } from "../../../wal/record.ts";
import { originalOf } from "./repack.ts";

/**
 * Offsets in an event. One with line 0 is a truncation, one with data an insert, and any other a
 * delete.
 */
export const Event = {
  size: 0,
  relation: 4,
  owner: 8,
  file: 12,
  block: 16,
  lsn: Entry.lsn,
  line: 28,
  /** For a chunk that a rewrite writes to a transient TOAST table, the OID of the table's old one. */
  replaced: 32,
  valueId: 36,
  sequence: 40,
  data: 44,
} as const;

const NO_CHUNK: Chunk = { valueId: 0, sequence: 0, bytes: new Uint8Array() };

/**
 * A TOAST table does not say which column a chunk is of. So the store takes none of a table that has a
 * column which is left out and can be long.
 */
export function keepsChunks({ columns }: TableShape): boolean {
  return !columns.some(({ isExcluded, length }) => isExcluded && length === -1);
}

/** @param isKept Whether the store keeps the chunks of the table with this OID. */
export function chunkRecorderFor(isKept: (oid: number) => boolean): ChunkRecorder {
  const verdicts = new WeakMap<TableShape, boolean>();
  const keeps = (owner: TableShape): boolean =>
    remember(verdicts, owner, () => {
      const original = originalOf(owner);
      return original === undefined ? keepsChunks(owner) : isKept(original);
    });
  return {
    wants: (owner) => originalOf(owner) !== undefined,

    insert(log, record, toast, owner, chunk): void {
      if (!keeps(owner)) return;
      const { offnum } = readHeapInsert(record);
      append(log, record, toast.oid, owner, offnum, chunk, toast.rewriteOf?.oid);
    },

    delete(log, record, toast, owner): void {
      if (keeps(owner)) append(log, record, toast.oid, owner, readHeapDelete(record).offnum);
    },

    truncate(log, record, table): void {
      if (keeps(table)) append(log, record, table.toast, table, 0);
    },
  };
}

function append(
  log: ChangeLog,
  record: RecordReader,
  relation: number,
  owner: TableShape,
  line: number,
  chunk = NO_CHUNK,
  replaced = 0,
): void {
  const size = Event.data + chunk.bytes.length;
  const { bytes, view, length } = log.append(size);
  const at = length - size;
  const page = line === 0 ? undefined : record.blocks[0];
  view.setUint32(at + Event.size, size, true);
  view.setUint32(at + Event.relation, relation, true);
  view.setUint32(at + Event.owner, originalOf(owner) ?? owner.oid, true);
  view.setUint32(at + Event.file, page?.relNumber ?? 0, true);
  view.setUint32(at + Event.block, page?.block ?? 0, true);
  view.setUint32(at + Event.line, line, true);
  view.setUint32(at + Event.replaced, replaced, true);
  view.setBigUint64(at + Event.lsn, record.lsn, true);
  view.setUint32(at + Event.valueId, chunk.valueId, true);
  view.setInt32(at + Event.sequence, chunk.sequence, true);
  bytes.set(chunk.bytes, at + Event.data);
}
