// Packs batches of changes into a buffer, for another thread to print. Each batch is:
//
//   commit LSN, end LSN, time, origin time (64 bits each)
//   xid, origin, flags, entries' length, table count, each table's id and whether it has rows (32 bits)
//   the entries, padded at both ends to 8 bytes, or V8 would copy them a byte at a time
//
// A shape is sent once, beside the buffer, and goes by its id after that. The tables that a commit
// redefines go beside the buffer too. The batches of one buffer belong to one database.

import { MAX_SHAPES, type TableShape } from "../../catalog/shape.ts";
import { ShapeMap } from "../../catalog/shape_map.ts";
import { align8, viewOf } from "../../base/bytes.ts";
import type { Database } from "../../classify/classified_batch.ts";
import {
  type Redefinition,
  StoredBatch,
  type Texts,
  type Transaction,
} from "../../decode/change_batch.ts";
import { Block } from "../../decode/change_log.ts";
import type { TableUse } from "../../decode/open_transaction.ts";
import { copyLiterals } from "../../wal/copy.ts";

const Flag = { isFirst: 1, isLast: 2, hasOriginTime: 4, forgetsShapes: 8, redefines: 16 } as const;
/** The flags hold the index of the batch's kind, above those bits. */
const KINDS = ["rows", "message", "loaded"] as const;
const KIND_SHIFT = 5;
/** The offsets of a batch's fields. `bytes` is where its tables start. */
const Head = {
  commitLsn: 0,
  endLsn: 8,
  time: 16,
  originTime: 24,
  xid: 32,
  origin: 36,
  flags: 40,
  length: 44,
  tableCount: 48,
  bytes: 52,
} as const;
/** The entries of most batches fit in this. */
const USUAL_BYTES = 256 * 1024;

/** What goes beside a buffer, in the order in which its batches need it. */
export interface Attachments {
  readonly shapes: TableShape[];
  readonly redefinitions: (readonly Redefinition[])[];
}

export function noAttachments(): Attachments {
  return { shapes: [], redefinitions: [] };
}

export function packedBytes({ isFirst, tables, block }: StoredBatch): number {
  return align8(Head.bytes + (isFirst ? tables.length * 4 : 0)) + align8(block.length);
}

export class Packer {
  readonly #ids = new ShapeMap<number>();
  #count = 0;

  /** Writes a batch at `at`, and attaches what the other side lacks. */
  pack(
    batch: StoredBatch,
    bytes: Uint8Array,
    view: DataView,
    at: number,
    { shapes, redefinitions }: Attachments,
  ): void {
    const { transaction, isFirst, isLast, block } = batch;
    const tables = isFirst ? batch.tables : [];
    const redefined = isFirst ? batch.redefined : undefined;
    if (redefined) redefinitions.push(redefined);
    const forgets = isFirst && this.#count > MAX_SHAPES;
    if (forgets) {
      this.#ids.clear();
      this.#count = 0;
    }
    const flags = (isFirst ? Flag.isFirst : 0) | (isLast ? Flag.isLast : 0) |
      (forgets ? Flag.forgetsShapes : 0) | (redefined ? Flag.redefines : 0) |
      KINDS.indexOf(batch.kind) << KIND_SHIFT |
      (transaction.originTime === undefined ? 0 : Flag.hasOriginTime);
    view.setBigUint64(at + Head.commitLsn, transaction.commitLsn, true);
    view.setBigUint64(at + Head.endLsn, transaction.endLsn, true);
    view.setBigInt64(at + Head.time, transaction.time, true);
    if (transaction.originTime !== undefined) {
      view.setBigInt64(at + Head.originTime, transaction.originTime, true);
    }
    view.setUint32(at + Head.xid, transaction.xid, true);
    view.setUint32(at + Head.origin, transaction.origin, true);
    view.setUint32(at + Head.flags, flags, true);
    view.setUint32(at + Head.length, block.length, true);
    view.setUint32(at + Head.tableCount, tables.length, true);
    at += Head.bytes;
    for (const { shape, hasRows } of tables) {
      let id = this.#ids.get(shape);
      if (id === undefined) {
        id = this.#ids.set(shape, this.#count++);
        shapes.push(shape);
      }
      view.setUint32(at, id * 2 + Number(hasRows), true);
      at += 4;
    }
    copyLiterals(block.bytes, block.view, 0, bytes, view, align8(at), block.length);
  }
}

export class Unpacker {
  readonly #texts: Texts;
  /** By twice a shape's id, and one more for a table that has rows. */
  #uses: TableUse[] = [];
  #tables: TableUse[] = [];
  /** Not every decoder takes shared memory. The copy also brings the bytes into this core's cache. */
  #block = new Block(USUAL_BYTES);

  constructor(texts: Texts) {
    this.#texts = texts;
  }

  /** Gives each batch to `take`. A batch is valid until that returns. */
  unpack(
    bytes: Uint8Array,
    { shapes, redefinitions }: Attachments,
    database: Database,
    take: (batch: StoredBatch) => void,
  ): void {
    const view = viewOf(bytes);
    const texts = this.#texts;
    const [newShapes, redefined] = [shapes.values(), redefinitions.values()];
    for (let at = 0; at < bytes.length;) {
      const flags = view.getUint32(at + Head.flags, true);
      const length = view.getUint32(at + Head.length, true);
      const tableCount = view.getUint32(at + Head.tableCount, true);
      if (flags & Flag.forgetsShapes) this.#uses = [];
      if (flags & Flag.isFirst) this.#readTables(view, at + Head.bytes, tableCount, newShapes);
      const head = {
        kind: KINDS[flags >> KIND_SHIFT],
        database,
        transaction: readTransaction(view, at, flags),
        redefined: flags & Flag.redefines ? redefined.next().value : undefined,
        tables: this.#tables,
        texts,
      };
      const start = align8(at + Head.bytes + tableCount * 4);
      const block = this.#blockFor(length);
      copyLiterals(bytes, view, start, block.bytes, block.view, 0, length);
      at = start + align8(length);
      take(new StoredBatch(head, !!(flags & Flag.isFirst), !!(flags & Flag.isLast), block));
    }
  }

  #readTables(view: DataView, at: number, count: number, newShapes: Iterator<TableShape>): void {
    const uses = this.#uses;
    const tables = this.#tables = new Array(count);
    for (let index = 0; index < count; index++) {
      const use = view.getUint32(at + 4 * index, true);
      if (use >= uses.length) {
        const shape = newShapes.next().value;
        uses.push({ shape, hasRows: false }, { shape, hasRows: true });
      }
      tables[index] = uses[use];
    }
  }

  #blockFor(length: number): Block {
    const capacity = Math.max(length, USUAL_BYTES);
    if (this.#block.capacity !== capacity) this.#block = new Block(capacity);
    this.#block.length = length;
    return this.#block;
  }
}

function readTransaction(view: DataView, at: number, flags: number): Transaction {
  const hasOriginTime = flags & Flag.hasOriginTime;
  return {
    xid: view.getUint32(at + Head.xid, true),
    commitLsn: view.getBigUint64(at + Head.commitLsn, true),
    endLsn: view.getBigUint64(at + Head.endLsn, true),
    time: view.getBigInt64(at + Head.time, true),
    origin: view.getUint32(at + Head.origin, true),
    originTime: hasOriginTime ? view.getBigInt64(at + Head.originTime, true) : undefined,
  };
}
