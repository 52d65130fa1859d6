// Sends births and tombstones to the store. One batch fills while the one before it is on its way.

import type { CommitDetails } from "../../../decode/change_batch.ts";
import { ByteWriter } from "../../../base/byte_writer.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import type { ChunkCounts } from "./counts.ts";
import { Event, keepsChunks } from "./events.ts";
import { type ChunkTables, type Stamp, writeBirth, writeTombstone } from "./tables.ts";

const BATCH_BYTES = 4 * 1024 * 1024;
/** Batches are large already. Deduplication would drop one that is erased and then sent again. */
const INSERT_SETTINGS = { async_insert: 0, insert_deduplicate: 0 };

export class ChunkWriter {
  /** The owner of each TOAST table that has chunks in the store. */
  relations = new Map<number, number>();
  readonly #tables: ChunkTables;
  readonly #counts: ChunkCounts;
  #births = new ByteWriter();
  #tombstones = new ByteWriter();
  /** The first commit that has births in the batch that is filling. */
  #firstLsn: Lsn | undefined;
  /** After a fault it stays rejected, so that nothing later is taken for acknowledged. */
  #sending: Promise<void> = Promise.resolve();

  constructor(tables: ChunkTables, counts: ChunkCounts) {
    this.#tables = tables;
    this.#counts = counts;
  }

  /** Takes the events of a committed transaction. */
  async commit(
    { chunkEvents, definitions }: Pick<CommitDetails, "chunkEvents" | "definitions">,
    commitLsn: Lsn,
  ): Promise<void> {
    const stamp = { relation: 0, owner: 0, file: 0, block: 0, line: 0, commitLsn, lsn: 0n };
    const finalToasts = new Set(definitions?.tables.values().map(({ shape }) => shape.toast));
    let lastCopiedTo = 0;
    for (const { bytes, view, length } of chunkEvents?.blocks() ?? []) {
      for (let at = 0, size; at < length; at += size) {
        size = view.getUint32(at + Event.size, true);
        const owner = view.getUint32(at + Event.owner, true);
        // A column can become excluded after its chunks were written, by taking a name.
        const final = definitions?.tables.get(owner)?.shape;
        if (final && !keepsChunks(final)) continue;
        stamp.owner = owner;
        const sequence = view.getInt32(at + Event.sequence, true);
        const written = view.getUint32(at + Event.relation, true);
        const replaced = view.getUint32(at + Event.replaced, true);
        // VACUUM FULL and CLUSTER give the new file to the old TOAST table. Any other rewrite keeps
        // the new table. If a later one drops that too, the chunks are dead under either OID.
        const isCopy = replaced !== 0 && !finalToasts.has(written);
        stamp.relation = isCopy ? replaced : written;
        stamp.file = view.getUint32(at + Event.file, true);
        stamp.block = view.getUint32(at + Event.block, true);
        stamp.line = view.getUint32(at + Event.line, true);
        if (sequence === 0) stamp.lsn = view.getBigUint64(at + Event.lsn, true);
        if (isCopy && written !== lastCopiedTo) {
          lastCopiedTo = written;
          this.clear(stamp.relation, owner, commitLsn, stamp.lsn);
        }
        if (size === Event.data) this.#tombstone(stamp);
        else {
          const valueId = view.getUint32(at + Event.valueId, true);
          this.birth(stamp, valueId, sequence, bytes.subarray(at + Event.data, at + size));
          this.#counts.chunk_births++;
        }
      }
      await this.makeRoom();
    }
  }

  birth(stamp: Stamp, valueId: number, sequence: number, data: Uint8Array): void {
    if (sequence === 0) this.relations.set(stamp.relation, stamp.owner);
    this.#firstLsn ??= stamp.commitLsn;
    this.#counts.chunk_bytes += data.length;
    writeBirth(this.#births, stamp, valueId, sequence, data);
  }

  /** Marks every earlier chunk of a TOAST table as dead. */
  clear(relation: number, owner: number, commitLsn: Lsn, lsn: Lsn): void {
    this.#tombstone({ relation, owner, file: 0, block: 0, line: 0, commitLsn, lsn });
  }

  /** Sends a full batch, and then waits for the one before it. */
  makeRoom(): Promise<void> | undefined {
    if (this.#births.length + this.#tombstones.length < BATCH_BYTES) return undefined;
    const earlier = this.#sending;
    this.flush();
    return earlier;
  }

  /** Resolves once the store has acknowledged every birth up to the commit at `lsn`. */
  acknowledged(lsn: Lsn): Promise<void> {
    if (this.#firstLsn === undefined || this.#firstLsn > lsn) return this.#sending;
    this.#counts.forced_inserts++;
    return this.flush();
  }

  /** Resolves once the store has acknowledged all that it has been given so far. */
  flush(): Promise<void> {
    const { chunks, tombstones } = this.#tables;
    if (this.#births.length > 0) {
      this.#send(chunks, this.#births.written());
      this.#births = new ByteWriter();
      this.#firstLsn = undefined;
    }
    if (this.#tombstones.length > 0) {
      this.#send(tombstones, this.#tombstones.written());
      this.#tombstones = new ByteWriter();
    }
    return this.#sending;
  }

  /** Runs a statement after all that has been given so far, and before all that follows. */
  inOrder(statement: () => Promise<void>): Promise<void> {
    return this.#sending = this.flush().then(statement);
  }

  #tombstone(stamp: Stamp): void {
    this.#counts.chunk_tombstones++;
    writeTombstone(this.#tombstones, stamp);
  }

  #send(table: string, rows: Uint8Array): void {
    const { client, inOrder } = this.#tables;
    this.#sending = this.#sending.then(async () => {
      await client.insert(table, rows, { ...inOrder, settings: INSERT_SETTINGS });
      this.#counts.chunk_inserts++;
    });
    // Whoever next needs an acknowledgement gets the fault.
    this.#sending.catch(() => {});
  }
}
