// Takes a record apart: block references, images and main data, as laid out in xlogrecord.h.
//
// What the main data and block data mean depends on the record's type. records/ has a reader for each
// type, and only those readers call the `main*` methods.

import { type ErrorCode, WalsieveError } from "../base/errors.ts";
import type { WalBatch } from "./batch.ts";
import { align8, viewOf } from "../base/bytes.ts";
import type { Lsn } from "./lsn.ts";
import { advanceLsn, PAGE_BYTES, RESTORE_REMEDY } from "./page.ts";
import { Fragment, RECORD_HEADER_BYTES, RecordHeader } from "./record_header.ts";
import { opOf } from "./rmgr.ts";

/** Names a relation's file: `RelFileLocator`. */
export interface Locator {
  readonly tablespace: number;
  readonly database: number;
  readonly relNumber: number;
}

export const Fork = { main: 0, init: 3 } as const;

/** Bits of `bimg_info`. */
export const ImageFlag = { hole: 1, apply: 2, pglz: 4, lz4: 8, zstd: 16, compressed: 28 } as const;

const MAX_BLOCK_ID = 32;
/** Bits of `fork_flags`. */
export const HAS_IMAGE = 0x10;
const HAS_DATA = 0x20;
const SAME_RELATION = 0x80;

/** A page that a record changes. Positions are offsets in the batch's data. */
export class BlockReference implements Locator {
  id = 0;
  tablespace = 0;
  database = 0;
  relNumber = 0;
  fork = 0;
  block = 0;
  /** The image comes first and the data after it. Either can be empty. */
  start = 0;
  imageBytes = 0;
  dataBytes = 0;
  /** Where the image's header is. */
  imageHeader = 0;
  /** 0 without an image. */
  imageFlags = 0;

  get dataStart(): number {
    return this.start + this.imageBytes;
  }

  get dataEnd(): number {
    return this.dataStart + this.dataBytes;
  }
}

/** A cursor over the records of a batch. It allocates nothing, and each read replaces the last. */
export class RecordReader {
  batch!: WalBatch;
  data: Uint8Array = new Uint8Array();
  view: DataView = viewOf(this.data);
  index = 0;
  totalBytes = 0;
  xid = 0;
  info = 0;
  rmid = 0;
  /** The replication origin, or 0. */
  origin = 0;
  /** On a subtransaction's first record at `wal_level=logical`, its top transaction. Else 0. */
  topXid = 0;
  blockCount = 0;
  /** Only the first `blockCount` belong to this record. */
  readonly blocks: BlockReference[] = [];
  mainStart = 0;
  mainBytes = 0;
  /** Where the batch starts within its first page. */
  #startInPage = 0;

  load(batch: WalBatch): this {
    this.batch = batch;
    this.#startInPage = Number(batch.startLsn % BigInt(PAGE_BYTES));
    if (batch.data !== this.data) this.view = viewOf(batch.data);
    this.data = batch.data;
    return this;
  }

  /** The record's type within its resource manager, such as `HeapOp.insert`. */
  get op(): number {
    return opOf(this.rmid, this.info);
  }

  is(rmid: number, op: number): boolean {
    return this.rmid === rmid && this.op === op;
  }

  get lsn(): Lsn {
    return this.batch.startLsn + BigInt(this.batch.positions[this.index]);
  }

  /** The LSN just past the record and its padding. */
  get endLsn(): Lsn {
    const { startLsn, positions, cluster } = this.batch;
    const position = positions[this.index];
    const bytes = align8(this.totalBytes);
    const isOnOnePage = (this.#startInPage + position) % PAGE_BYTES + bytes <= PAGE_BYTES;
    return isOnOnePage
      ? startLsn + BigInt(position + bytes)
      : advanceLsn(this.lsn, bytes, cluster.segmentBytes);
  }

  read(index: number): this {
    const { data, view } = this;
    const start = this.batch.offsets[index];
    const end = start + (this.totalBytes = view.getInt32(start, true));
    this.index = index;
    this.xid = view.getUint32(start + RecordHeader.xid, true);
    this.info = data[start + RecordHeader.info];
    this.rmid = data[start + RecordHeader.rmid];
    this.origin = this.topXid = this.blockCount = 0;
    let at = start + RECORD_HEADER_BYTES;
    let blockBytes = 0;
    let mainBytes = 0;
    while (at + blockBytes < end) {
      const id = data[at];
      if (id <= MAX_BLOCK_ID) {
        at = this.#readBlock(at, end, blockBytes);
        const block = this.blocks[this.blockCount - 1];
        blockBytes += block.imageBytes + block.dataBytes;
        continue;
      }
      const size = id === Fragment.mainShort ? 1 : id === Fragment.origin ? 2 : 4;
      if (id < Fragment.topXid || at + 1 + size > end) throw this.malformed(`fragment id ${id}`);
      const value = size === 1
        ? data[at + 1]
        : size === 2
        ? view.getUint16(at + 1, true)
        : view.getUint32(at + 1, true);
      at += 1 + size;
      if (id === Fragment.origin) this.origin = value;
      else if (id === Fragment.topXid) this.topXid = value;
      else {
        mainBytes = value;
        break;
      }
    }
    if (at + blockBytes + mainBytes !== end) throw this.malformed("parts that do not add up");
    for (let i = 0; i < this.blockCount; i++) this.blocks[i].start += at;
    this.mainStart = at + blockBytes;
    this.mainBytes = mainBytes;
    return this;
  }

  /** The reference with this id, if the record has one. */
  blockWithId(id: number): BlockReference | undefined {
    for (let i = 0; i < this.blockCount; i++) if (this.blocks[i].id === id) return this.blocks[i];
    return undefined;
  }

  /** The position in the data of `bytes` of main data, after checking that they are there. */
  mainAt(offset: number, bytes: number): number {
    if (offset + bytes > this.mainBytes) throw this.malformed("main data that is too short");
    return this.mainStart + offset;
  }

  mainU8(offset: number): number {
    return this.data[this.mainAt(offset, 1)];
  }

  mainU16(offset: number): number {
    return this.view.getUint16(this.mainAt(offset, 2), true);
  }

  mainU32(offset: number): number {
    return this.view.getUint32(this.mainAt(offset, 4), true);
  }

  mainU64(offset: number): bigint {
    return this.view.getBigUint64(this.mainAt(offset, 8), true);
  }

  /** A `TimestampTz`. */
  mainTime(offset: number): bigint {
    return this.view.getBigInt64(this.mainAt(offset, 8), true);
  }

  /** The result shares the batch's memory. */
  mainSlice(offset: number, bytes: number): Uint8Array {
    const start = this.mainAt(offset, bytes);
    return this.data.subarray(start, start + bytes);
  }

  /** Reads a count and that many items, after checking that they are all there. */
  mainList<Item>(offset: number, itemBytes: number, readItem: (offset: number) => Item): Item[] {
    const length = this.mainU32(offset);
    this.mainAt(offset + 4, length * itemBytes);
    return Array.from({ length }, (_, i) => readItem(offset + 4 + i * itemBytes));
  }

  mainU32s(offset: number, count: number): number[] {
    const at = this.mainAt(offset, count * 4);
    const values = [];
    for (let i = 0; i < count; i++) values.push(this.view.getUint32(at + i * 4, true));
    return values;
  }

  mainLocator(offset: number): Locator {
    const [tablespace, database, relNumber] = this.mainU32s(offset, 3);
    return { tablespace, database, relNumber };
  }

  /** An error at this record. */
  fault(code: ErrorCode, message: string, remedy: string): WalsieveError {
    return new WalsieveError(code, message, remedy, { lsn: this.lsn });
  }

  /** For a record whose checksum is right and whose content is not. */
  malformed(found: string): WalsieveError {
    const message = `Malformed record: expected PostgreSQL's layout, found ${found}`;
    return this.fault("WAL_BAD_RECORD", message, RESTORE_REMEDY);
  }

  /** Reads a block header and returns its end. `start` is relative until all headers are read. */
  #readBlock(at: number, end: number, start: number): number {
    const { data, view } = this;
    const previous = this.blockCount > 0 ? this.blocks[this.blockCount - 1] : undefined;
    if (previous && data[at] <= previous.id) throw this.malformed("block ids out of order");
    if (at + 8 > end) throw this.malformed("a cut block reference");
    const block = this.blocks[this.blockCount++] ??= new BlockReference();
    const flags = data[at + 1];
    block.id = data[at];
    block.fork = flags & 0x0f;
    block.start = start;
    block.dataBytes = view.getUint16(at + 2, true);
    if ((flags & HAS_DATA) === 0 !== (block.dataBytes === 0)) {
      throw this.malformed("block data that contradicts its flag");
    }
    at += 4;
    block.imageBytes = block.imageFlags = 0;
    if (flags & HAS_IMAGE) {
      block.imageHeader = at;
      block.imageBytes = view.getUint16(at, true);
      block.imageFlags = data[at + 4];
      const hasHoleLength = block.imageFlags & ImageFlag.hole &&
        block.imageFlags & ImageFlag.compressed;
      at += hasHoleLength ? 7 : 5;
    }
    if (at + (flags & SAME_RELATION ? 4 : 16) > end) throw this.malformed("a cut block reference");
    if (flags & SAME_RELATION) {
      if (!previous) throw this.malformed("a block reference with no relation");
      block.tablespace = previous.tablespace;
      block.database = previous.database;
      block.relNumber = previous.relNumber;
    } else {
      block.tablespace = view.getUint32(at, true);
      block.database = view.getUint32(at + 4, true);
      block.relNumber = view.getUint32(at + 8, true);
      at += 12;
    }
    block.block = view.getUint32(at, true);
    return at + 4;
  }
}
