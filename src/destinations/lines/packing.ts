// Packs batches of changes into a buffer, for another thread to print. Each batch is:
//
//   commit LSN, end LSN, time, origin time (64 bits each)
//   xid, origin, flags, entries' length, table count, each table's id and whether it has rows (32 bits)
//   the entries, padded at both ends to 8 bytes
//
// A shape is sent once, beside the buffer, and goes by its id after that. The tables that a commit
// redefines go beside the buffer too. The batches of one buffer belong to one database.

import { MAX_SHAPES, type TableShape } from "../../catalog/shape.ts";
import { viewOf } from "../../base/bytes.ts";
import type { Database } from "../../classify/classified_batch.ts";
import {
  type Entries,
  type Redefinition,
  StoredBatch,
  type Texts,
} from "../../decode/change_batch.ts";
import type { TableUse } from "../../decode/open_transaction.ts";

const Flag = { isFirst: 1, isLast: 2, hasOriginTime: 4, forgetsShapes: 8, redefines: 16 } as const;
/** The flags hold the index of the batch's kind, above those bits. */
const KINDS = ["rows", "message", "loaded"] as const;
const KIND_SHIFT = 5;
const HEAD_BYTES = 52;

/** What goes beside a buffer, in the order in which its batches need it. */
export interface Attachments {
  readonly shapes: TableShape[];
  readonly redefinitions: (readonly Redefinition[])[];
}

export function noAttachments(): Attachments {
  return { shapes: [], redefinitions: [] };
}

/** V8 copies to or from shared memory a byte at a time, unless both sides are aligned. */
function aligned(at: number): number {
  return at + (-at & 7);
}

export function packedBytes({ isFirst, tables, block }: StoredBatch): number {
  return aligned(HEAD_BYTES + (isFirst ? tables.length * 4 : 0)) + aligned(block.length);
}

export class Packer {
  #ids = new WeakMap<TableShape, number>();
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
      this.#ids = new WeakMap();
      this.#count = 0;
    }
    const flags = (isFirst ? Flag.isFirst : 0) | (isLast ? Flag.isLast : 0) |
      (forgets ? Flag.forgetsShapes : 0) | (redefined ? Flag.redefines : 0) |
      KINDS.indexOf(batch.kind) << KIND_SHIFT |
      (transaction.originTime === undefined ? 0 : Flag.hasOriginTime);
    view.setBigUint64(at, transaction.commitLsn, true);
    view.setBigUint64(at + 8, transaction.endLsn, true);
    view.setBigInt64(at + 16, transaction.time, true);
    view.setBigInt64(at + 24, transaction.originTime ?? 0n, true);
    view.setUint32(at + 32, transaction.xid, true);
    view.setUint32(at + 36, transaction.origin, true);
    view.setUint32(at + 40, flags, true);
    view.setUint32(at + 44, block.length, true);
    view.setUint32(at + 48, tables.length, true);
    at += HEAD_BYTES;
    for (const { shape, hasRows } of tables) {
      let id = this.#ids.get(shape);
      if (id === undefined) {
        id = this.#count++;
        this.#ids.set(shape, id);
        shapes.push(shape);
      }
      view.setUint32(at, id * 2 + Number(hasRows), true);
      at += 4;
    }
    bytes.set(block.bytes.subarray(0, block.length), aligned(at));
  }
}

export class Unpacker {
  readonly #texts: Texts;
  /** By id. */
  #shapes: TableShape[] = [];
  #tables: TableUse[] = [];
  #block = new Uint8Array();
  #blockView = viewOf(this.#block);

  constructor(texts: Texts) {
    this.#texts = texts;
  }

  /** Each batch is valid until the next. */
  *unpack(
    bytes: Uint8Array,
    { shapes, redefinitions }: Attachments,
    database: Database,
  ): Generator<StoredBatch> {
    const view = viewOf(bytes);
    for (let at = 0, nextShape = 0, nextRedefined = 0; at < bytes.length;) {
      const flags = view.getUint32(at + 40, true);
      const transaction = {
        xid: view.getUint32(at + 32, true),
        commitLsn: view.getBigUint64(at, true),
        endLsn: view.getBigUint64(at + 8, true),
        time: view.getBigInt64(at + 16, true),
        origin: view.getUint32(at + 36, true),
        originTime: flags & Flag.hasOriginTime ? view.getBigInt64(at + 24, true) : undefined,
      };
      const length = view.getUint32(at + 44, true);
      const headEnd = at + HEAD_BYTES + view.getUint32(at + 48, true) * 4;
      if (flags & Flag.forgetsShapes) this.#shapes = [];
      if (flags & Flag.isFirst) this.#tables = [];
      for (at += HEAD_BYTES; at < headEnd; at += 4) {
        const use = view.getUint32(at, true);
        const shape = this.#shapes[use >>> 1] ??= shapes[nextShape++];
        this.#tables.push({ shape, hasRows: (use & 1) === 1 });
      }
      const start = aligned(headEnd);
      const block = this.#copy(bytes.subarray(start, start + length));
      at = start + aligned(length);
      const kind = KINDS[flags >> KIND_SHIFT];
      const redefined = flags & Flag.redefines ? redefinitions[nextRedefined++] : undefined;
      const head = {
        kind,
        database,
        transaction,
        redefined,
        tables: this.#tables,
        texts: this.#texts,
      };
      yield new StoredBatch(head, !!(flags & Flag.isFirst), !!(flags & Flag.isLast), block);
    }
  }

  /** Not every decoder takes shared memory. The copy also brings the bytes into this core's cache. */
  #copy(entries: Uint8Array): Entries {
    const size = Math.max(entries.length, 256 * 1024);
    if (this.#block.length !== size) this.#blockView = viewOf(this.#block = new Uint8Array(size));
    this.#block.set(entries);
    return { bytes: this.#block, view: this.#blockView, length: entries.length };
  }
}
