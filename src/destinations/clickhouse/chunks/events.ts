// Records what an open transaction does to chunks. The events are logged beside its changes, so they
// spill with those, are cut back with a savepoint, and are forgotten with an abort.

import type { TableShape } from "../../../catalog/shape.ts";
import type { ChangeLog } from "../../../decode/change_log.ts";
import type { ChunkRecorder } from "../../../decode/recorder.ts";
import type { Chunk } from "../../../decode/toast_chunks.ts";
import { InsertFlag, readHeapDelete, readHeapInsert } from "../../../wal/records/heap.ts";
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
  line: 20,
  /** For a chunk that VACUUM FULL or CLUSTER copies, the OID of the transient TOAST table. */
  copiedTo: 24,
  lsn: 28,
  valueId: 36,
  sequence: 40,
  data: 44,
} as const;

const NO_CHUNK: Chunk = { valueId: 0, sequence: 0, bytes: new Uint8Array() };

export const chunkRecorder: ChunkRecorder = {
  wants: (owner) => originalOf(owner) !== undefined,

  insert(log, record, toast, owner, chunk): void {
    const { flags, offnum } = readHeapInsert(record);
    // VACUUM FULL and CLUSTER, whose inserts are not for logical decoding, give the new file to the
    // old TOAST table. Any other rewrite puts the new table in the old one's place.
    const isCopy = toast.rewriteOf && !(flags & InsertFlag.containsNewTuple);
    const [relation, copiedTo] = isCopy ? [toast.rewriteOf.oid, toast.oid] : [toast.oid, 0];
    append(log, record, relation, owner, offnum, chunk, copiedTo);
  },

  delete(log, record, toast, owner): void {
    append(log, record, toast.oid, owner, readHeapDelete(record).offnum);
  },

  truncate(log, record, table): void {
    append(log, record, table.toast, table, 0);
  },
};

function append(
  log: ChangeLog,
  record: RecordReader,
  relation: number,
  owner: TableShape,
  line: number,
  chunk = NO_CHUNK,
  copiedTo = 0,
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
  view.setUint32(at + Event.copiedTo, copiedTo, true);
  view.setBigUint64(at + Event.lsn, record.lsn, true);
  view.setUint32(at + Event.valueId, chunk.valueId, true);
  view.setInt32(at + Event.sequence, chunk.sequence, true);
  bytes.set(chunk.bytes, at + Event.data);
}
