// An empty B-tree index: a metapage with no root (nbtree.h), as a page and as a WAL record.

import { viewOf } from "../base/bytes.ts";
import { PAGE_BYTES } from "./page.ts";
import { Fork, HAS_IMAGE, ImageFlag, type Locator } from "./record.ts";
import { Fragment, RECORD_HEADER_BYTES, RecordHeader, setRecordCrc } from "./record_header.ts";
import { Rmgr, XlogOp } from "./rmgr.ts";

/** Offsets in the page header, in `BTMetaPageData` after it, and in `BTPageOpaqueData` at the end. */
const Page = {
  lower: 12,
  upper: 14,
  special: 16,
  sizeAndVersion: 18,
  magic: 24,
  version: 28,
  flags: PAGE_BYTES - 4,
} as const;

const METADATA_END = 72;
const SPECIAL_START = PAGE_BYTES - 16;
const PAGE_LAYOUT_VERSION = 4;
const BTREE_MAGIC = 0x053162;
const BTREE_VERSION = 4;
const BTP_META = 8;

/** All between the version's first byte and the flags is zeros, so an image can leave it out. */
const HOLE_START = Page.version + 1;
const HOLE_END = Page.flags;
const IMAGE_BYTES = PAGE_BYTES - (HOLE_END - HOLE_START);
/** A block header of 4 bytes, an image header of 5, a locator of 12 and a block number of 4. */
const REFERENCE_BYTES = 25;
const MAX_SHORT_MAIN_BYTES = 255;

/** The only page of an empty index. It has no checksum. */
export function emptyMetapage(): Uint8Array {
  const page = new Uint8Array(PAGE_BYTES);
  const view = viewOf(page);
  view.setUint16(Page.lower, METADATA_END, true);
  view.setUint16(Page.upper, SPECIAL_START, true);
  view.setUint16(Page.special, SPECIAL_START, true);
  view.setUint16(Page.sizeAndVersion, PAGE_BYTES | PAGE_LAYOUT_VERSION, true);
  view.setUint32(Page.magic, BTREE_MAGIC, true);
  view.setUint32(Page.version, BTREE_VERSION, true);
  view.setUint16(Page.flags, BTP_META, true);
  return page;
}

export function isMetapage(page: Uint8Array): boolean {
  const view = viewOf(page);
  return view.getUint16(Page.special, true) === SPECIAL_START &&
    view.getUint32(Page.magic, true) === BTREE_MAGIC;
}

const METAPAGE = emptyMetapage();

/** How many indexes a record of this length has room to empty. */
export function roomForIndexes(totalBytes: number): number {
  return Math.floor((totalBytes - RECORD_HEADER_BYTES) / (REFERENCE_BYTES + IMAGE_BYTES));
}

/**
 * An `XLOG_FPI` record that empties indexes, to stand in for another record. It has that record's
 * length and link, and nothing else of it. Replay ignores its main data, which is zeros.
 */
export function emptyIndexRecord(original: Uint8Array, indexes: readonly Locator[]): Uint8Array {
  const record = new Uint8Array(original.length);
  const view = viewOf(record);
  view.setUint32(RecordHeader.totalBytes, record.length, true);
  record.set(original.subarray(RecordHeader.previous, RecordHeader.info), RecordHeader.previous);
  record[RecordHeader.info] = XlogOp.pageImage;
  record[RecordHeader.rmid] = Rmgr.xlog;

  const spareBytes = record.length - RECORD_HEADER_BYTES -
    indexes.length * (REFERENCE_BYTES + IMAGE_BYTES);
  // One spare byte is too few for a header of main data, so the first image takes it.
  const holeStarts = indexes.map((_, id) => HOLE_START + (id === 0 && spareBytes === 1 ? 1 : 0));
  let at = RECORD_HEADER_BYTES;
  for (const [id, index] of indexes.entries()) {
    writeReference(view, at, id, index, holeStarts[id]);
    at += REFERENCE_BYTES;
  }
  if (spareBytes > 1) at += writeMainHeader(view, at, spareBytes);
  for (const holeStart of holeStarts) {
    for (const part of [METAPAGE.subarray(0, holeStart), METAPAGE.subarray(HOLE_END)]) {
      record.set(part, at);
      at += part.length;
    }
  }
  setRecordCrc(record);
  return record;
}

/** The length of the block's data and its block number stay 0. */
function writeReference(
  view: DataView,
  at: number,
  id: number,
  { tablespace, database, relNumber }: Locator,
  holeStart: number,
): void {
  view.setUint8(at, id);
  view.setUint8(at + 1, Fork.main | HAS_IMAGE);
  view.setUint16(at + 4, PAGE_BYTES - (HOLE_END - holeStart), true);
  view.setUint16(at + 6, holeStart, true);
  view.setUint8(at + 8, ImageFlag.hole | ImageFlag.apply);
  view.setUint32(at + 9, tablespace, true);
  view.setUint32(at + 13, database, true);
  view.setUint32(at + 17, relNumber, true);
}

/** Announces main data that, with this header, takes `bytes`. Returns the header's size. */
function writeMainHeader(view: DataView, at: number, bytes: number): number {
  if (bytes - 2 <= MAX_SHORT_MAIN_BYTES) {
    view.setUint8(at, Fragment.mainShort);
    view.setUint8(at + 1, bytes - 2);
    return 2;
  }
  view.setUint8(at, Fragment.mainLong);
  view.setUint32(at + 1, bytes - 5, true);
  return 5;
}
