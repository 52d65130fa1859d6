// Lays a batch out as WAL again, with NOOPs in place of the records that are dropped.

import {
  BY_LENGTH,
  BY_LINK_BYTE,
  BY_LINK_IN_PAGE,
  DATA,
  lengthOf,
  NOOP,
  offsetOf,
  OUTPUT,
  OUTPUT_BYTES,
  PAGE,
  PAGE_HEADER,
  positionOf,
  ROUTES,
  TABLED_LENGTHS,
} from "./memory";

const LONG_PAGE_HEADER: usize = 40;
/** Up to this length, a loop is quicker than the call that `memory.copy` makes. */
const SHORT_RECORD_BYTES: u32 = 256;

/** OUTPUT holds an earlier batch from here on. */
let cleared: usize = 0;

export function beginOutput(): void {
  cleared = 0;
}

/**
 * Zeros the part of OUTPUT before `end` that has not been zeroed for this batch. Doing so page by page
 * leaves each in the nearest cache for its records.
 */
export function clearOutput(end: usize): void {
  end = min(end, OUTPUT_BYTES);
  if (end <= cleared) return;
  memory.fill(OUTPUT + cleared, 0, end - cleared);
  cleared = end;
}

/**
 * Writes records to OUTPUT from index `first` on. Returns the index of the first that is a NOOP of a
 * length not in the table, or has the type `special`. OUTPUT is zeroed up to that record's end.
 *
 * @param start The batch's LSN.
 */
export function writeRecords(
  first: i32,
  count: i32,
  start: u64,
  byteLength: u32,
  segmentBytes: u32,
  noopType: u32,
  special: u32,
): i32 {
  const inSegment = <u32> start & segmentBytes - 1;
  let index = first;
  while (index < count) {
    const record = offsetOf(index);
    const totalBytes = lengthOf(index);
    // The records that follow on the page where this one ends are written with it.
    const next = index + 1 < count ? positionOf(index + 1) : byteLength;
    clearOutput(next + <u32> PAGE - (inSegment + next & <u32> PAGE - 1));
    if (load<u8>(index, ROUTES) & 1) {
      if ((load<u16>(record, DATA + 16) & 0xfff0) == special) break;
      scatter(DATA + record, totalBytes, positionOf(index), inSegment, segmentBytes);
    } else {
      const entry = entryOf(totalBytes);
      if (entry == 0) break;
      const link = load<u64>(record, DATA + 8);
      const position = positionOf(index);
      const isSplit = (inSegment + position & <u32> PAGE - 1) > <u32> PAGE - 32;
      const type = <u64> crcOfLink(link) << 32 | noopType;
      writeNoop(isSplit ? NOOP : OUTPUT + position, totalBytes, link, entry, type);
      if (isSplit) scatter(NOOP, 32, position, inSegment, segmentBytes);
    }
    index = writeRestOfPage(index + 1, count, start, noopType, special);
  }
  return index;
}

/**
 * Writes the records that follow on the page of the one before `first`. It does not read those that it
 * drops, since their links follow from their lengths. Returns the index of the first that it leaves.
 */
function writeRestOfPage(first: i32, count: i32, start: u64, noopType: u32, special: u32): i32 {
  if (first == count) return first;
  const link = start + positionOf(first - 1);
  const page = link & ~<u64> (PAGE - 1);
  const pageAt = <usize> (page - start);
  let before = <usize> (link - page);
  let inPage = positionOf(first) - pageAt;
  const common = <u64> crcOfLink(page) << 32 | noopType;
  let index = first;
  for (; index < count && inPage <= PAGE - 32; index++) {
    const totalBytes = lengthOf(index);
    if (load<u8>(index, ROUTES) & 1) {
      const record = offsetOf(index);
      if (totalBytes > SHORT_RECORD_BYTES || inPage + totalBytes > PAGE) break;
      if ((load<u16>(record, DATA + 16) & 0xfff0) == special) break;
      copyShort(pageAt + inPage, record, totalBytes);
    } else {
      const entry = entryOf(totalBytes);
      if (entry == 0) break;
      const type = <u64> load<u32>(before >> 1, BY_LINK_IN_PAGE) << 32 ^ common;
      writeNoop(OUTPUT + pageAt + inPage, totalBytes, page + before, entry, type);
    }
    before = inPage;
    inPage += totalBytes + 7 & ~7;
  }
  return index;
}

/** Copies a record from DATA to OUTPUT. The last piece overlaps the others, so the padding stays zero. */
@inline
function copyShort(to: usize, record: usize, totalBytes: u32): void {
  const last = totalBytes - 16;
  for (let at: u32 = 0; at < last; at += 16) {
    v128.store(to + at, v128.load(record + at, DATA, 8), OUTPUT, 8);
  }
  v128.store(to + last, v128.load(record + last, DATA, 1), OUTPUT, 1);
}

@inline
function entryOf(totalBytes: u32): u64 {
  if (totalBytes >= <u32> TABLED_LENGTHS) return 0;
  return load<u64>(totalBytes << 3, BY_LENGTH);
}

/** `type` has above it what the link adds to the CRC. */
@inline
function writeNoop(to: usize, totalBytes: u32, link: u64, entry: u64, type: u64): void {
  v128.store(to, i64x2(totalBytes, link));
  v128.store(to, i64x2(entry & 0xffffffff_00000000 ^ type, <u32> entry), 16);
}

/** Copies bytes to a position in the output, stepping over page headers. */
function scatter(from: usize, bytes: u32, position: u32, inSegment: u32, segmentBytes: u32): void {
  while (bytes > 0) {
    const piece = min(bytes, <u32> PAGE - (inSegment + position & <u32> PAGE - 1));
    memory.copy(OUTPUT + position, from, piece);
    from += piece;
    bytes -= piece;
    position += piece;
    position += <u32> (inSegment + position & segmentBytes - 1 ? PAGE_HEADER : LONG_PAGE_HEADER);
  }
}

function crcOfLink(link: u64): u32 {
  return crcOfLinkByte(link, 0) ^ crcOfLinkByte(link, 1) ^ crcOfLinkByte(link, 2) ^
    crcOfLinkByte(link, 3) ^ crcOfLinkByte(link, 4) ^ crcOfLinkByte(link, 5) ^
    crcOfLinkByte(link, 6) ^ crcOfLinkByte(link, 7);
}

@inline
function crcOfLinkByte(link: u64, byte: u32): u32 {
  return load<u32>((<u32> (link >> byte * 8) & 0xff) * 4 + byte * 1024, BY_LINK_BYTE);
}
