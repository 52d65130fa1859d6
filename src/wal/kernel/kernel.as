// The loops that run once for every record or byte, in AssemblyScript. `deno task kernel` compiles
// this file into binary.ts. The same loops in JavaScript take two to three times as long.
//
// They only speed up the usual case. Whatever they pass over, and every error, is left to the
// TypeScript beside their callers. They trust the offsets that they are given, so a batch must be
// framed first.
//
// Deno checks the bounds of every access to memory, which costs three times what the access does. So
// the inner loops load whole words and take them apart.

const KB: usize = 1024;
const PAGE: usize = 8 * KB;
const HEADER: usize = 24;
const PAGE_HEADER: usize = 24;
const LONG_PAGE_HEADER: usize = 40;
const MAX_RECORD_BYTES: usize = 0x3fffffff;
/** Bits of xlp_info, in the word that they share with the magic number. */
const CONTINUES: u64 = 1 << 16;
const REMOVABLE: u64 = 4 << 16;

// Where everything lies in memory. kernel.ts reads these.
/** A batch, and a last record as long again. */
export const DATA_BYTES: usize = 2048 * KB;
export const MAX_RECORDS: usize = 46 * KB;
export const INBOX_BYTES: usize = 256 * KB;
export const OUTPUT_BYTES: usize = DATA_BYTES + 2 * PAGE;
export const HEADERS_BYTES: usize = INBOX_BYTES / PAGE * PAGE_HEADER;
export const TAIL_BYTES: usize = 5280;
export const TOTALS_BYTES: usize = 64;
export const TABLED_LENGTHS: usize = 16 * KB;

export const DATA: usize = 0;
/**
 * The pages that come in. The areas are out of step with each other, since a load waits for an earlier
 * store whose address ends in the same twelve bits.
 */
export const INBOX: usize = DATA + DATA_BYTES + KB;
export const OUTPUT: usize = INBOX + INBOX_BYTES + 2 * KB;
/** A stretch of DATA as codewords. What has been folded lies before it, to be looked back into. */
const WINDOW: usize = OUTPUT + OUTPUT_BYTES + 7 * KB;
export const TAIL: usize = WINDOW + DATA_BYTES + PAGE;
export const HEADERS: usize = TAIL + PAGE;
export const CURSOR: usize = HEADERS + KB;
export const TOTALS: usize = CURSOR + 64;
const NOOP: usize = TOTALS + TOTALS_BYTES;
export const OFFSETS: usize = CURSOR + KB;
export const POSITIONS: usize = OFFSETS + MAX_RECORDS * 4 + KB;
const LENGTHS: usize = POSITIONS + MAX_RECORDS * 4 + KB;
export const TWINS: usize = LENGTHS + MAX_RECORDS * 4 + KB;
export const ROUTES: usize = TWINS + MAX_RECORDS * 4;
export const CLASSES: usize = ROUTES + MAX_RECORDS;
export const NOTES: usize = CLASSES + MAX_RECORDS;
/** For each length: the first word of a NOOP's body, or 0 if not known yet, and its unlinked CRC. */
export const BY_LENGTH: usize = NOTES + MAX_RECORDS;
/** What each value of each of the eight bytes of xl_prev adds to a NOOP's CRC. */
export const BY_LINK_BYTE: usize = BY_LENGTH + TABLED_LENGTHS * 8;
/** The same for the part of xl_prev that lies within a page, in steps of eight. */
export const BY_LINK_IN_PAGE: usize = BY_LINK_BYTE + 8 * KB;
const RECENT: usize = BY_LINK_IN_PAGE + 4 * KB;
const RECENT_BYTES: usize = 256 * 16;

/** CRC-32C's polynomial divides x^5275 + x^4508 + x^2751 + 1, and so does its eighth power. */
const LAG_1: usize = 5275 - 4508;
const LAG_2: usize = 5275 - 2751;
const LAG_3: usize = 5275;
const LOOK_BACK: usize = LAG_3 + 63 & ~63;
/** The window moves on when this much of it has been folded, and so stays in the cache. */
const SLIDE_BYTES: usize = 48 * KB;

/** The offsets in DATA at which the window starts, and up to which it is filled and folded. */
let windowStart: usize = 0;
let windowFilled: usize = 0;
let windowFolded: usize = 0;

/** How far a framer is. Its fields of the same names explain these. */
@unmanaged
class Cursor {
  filled: u32;
  next: u32;
  count: u32;
  headersFilled: u32;
  headersBeforeNext: u32;
  headersFramed: u32;
  sealed: u32;
}

/**
 * Moves pages from INBOX to DATA, and their headers to HEADERS, and frames, seals and folds their
 * records while each page is in the nearest cache. Returns how many pages it took. It stops before one
 * that is not the next or does not continue as it should, and after one with a record that is invalid
 * or a landmark, which it leaves unframed.
 *
 * @param from Where the first page lies in INBOX.
 * @param identity The first eight bytes of a page with no flags.
 * @param landmarks A bit for each such type of the XLOG resource manager.
 */
export function addPages(
  from: usize,
  pages: u32,
  identity: u64,
  address: u64,
  previous: u64,
  landmarks: u32,
): u32 {
  const cursor = changetype<Cursor>(CURSOR);
  const start = address - cursor.filled - cursor.headersFilled;
  if (cursor.sealed == 0) openWindow(cursor.count ? offsetOf(0) : cursor.next);
  sealRecords(cursor.sealed, cursor.count, cursor.filled);
  let taken: u32 = 0;
  while (taken < pages) {
    const page = INBOX + from + taken * PAGE;
    const held = cursor.filled - cursor.next;
    if ((load<u64>(page) & ~REMOVABLE) != (held ? identity | CONTINUES : identity)) break;
    if (load<u64>(page, 8) != address + taken * PAGE) break;
    if (held && load<u32>(page, 16) != load<u32>(cursor.next, DATA) - held) break;
    v128.store(taken * PAGE_HEADER, v128.load(page), HEADERS);
    store<u64>(taken * PAGE_HEADER, load<u64>(page, 16), HEADERS + 16);
    memory.copy(DATA + cursor.filled, page + PAGE_HEADER, PAGE - PAGE_HEADER);
    taken++;
    cursor.filled += <u32> (PAGE - PAGE_HEADER);
    cursor.headersFilled += <u32> PAGE_HEADER;
    if (!held) cursor.headersBeforeNext = cursor.headersFilled;
    if (cursor.count) previous = start + positionOf(cursor.count - 1);
    fillWindow(cursor.next, cursor.filled);
    if (!frame(cursor, start, previous, landmarks)) break;
    foldUpTo(cursor.next);
    if (windowFolded - windowStart >= SLIDE_BYTES) slideWindow(cursor.next);
  }
  return taken;
}

/** Returns whether it stopped only for want of bytes. */
function frame(cursor: Cursor, start: u64, previous: u64, landmarks: u32): bool {
  const filled = cursor.filled;
  const headersFilled = cursor.headersFilled;
  const shift = windowStart;
  let next = cursor.next;
  let slot = cursor.count << 2;
  let position = next + cursor.headersBeforeNext;
  while (true) {
    const totalBytes = load<u32>(next, DATA);
    const end = next + totalBytes + 7 & ~7;
    const head = v128.load(next, DATA);
    if (totalBytes - HEADER > filled - next - HEADER) break;
    if (i64x2.extract_lane(head, 1) != previous) break;
    const type = load<u64>(next, DATA + 16);
    if ((type & 0xff00) == 0) if (landmarks >> (<u32> type >> 4 & 15) & 1) break;
    store<u32>(slot, next, OFFSETS);
    store<u32>(slot, position, POSITIONS);
    const body = load<u64>(next, DATA + HEADER);
    describe(slot, next, totalBytes, type, body);
    seal(next - shift, totalBytes, head, type, body);
    slot += 4;
    previous = start + position;
    next = end;
    position = end + headersFilled;
    if (end + HEADER > filled) break;
  }
  if (next > cursor.next) cursor.headersBeforeNext = cursor.headersFramed = headersFilled;
  cursor.next = next;
  cursor.count = slot >> 2;
  if (next == filled) return true;
  const totalBytes = load<u32>(next, DATA);
  return totalBytes >= HEADER && totalBytes <= MAX_RECORD_BYTES && next + totalBytes > filled &&
    (next + 16 > filled || load<u64>(next, DATA + 8) == previous);
}

/**
 * Reduces the checksums of all records to TAIL, whose CRC from a zero register is zero if theirs are
 * right. batch_crc.ts explains both steps. It describes the records too, while it has them in hand.
 *
 * @param sealed How many of them {@link addPages} has dealt with.
 */
export function foldChecksums(sealed: i32, count: i32): void {
  const last = offsetOf(count - 1);
  const end = last + load<u32>(last, DATA) + 7 & ~7;
  if (sealed == 0) openWindow(offsetOf(0));
  sealRecords(sealed, count, end);
  memory.fill(WINDOW + end + HEADER - windowStart, 0, TAIL_BYTES + 64);
  foldUpTo(end + HEADER + 63);
  const at = windowFolded - windowStart;
  for (let i: usize = 0; i < TAIL_BYTES; i += 16) v128.store(i, folded(at + i), TAIL);
}

/** Starts on a new batch, at its first record. */
function openWindow(first: usize): void {
  memory.fill(WINDOW - LOOK_BACK, 0, LOOK_BACK + HEADER);
  windowStart = windowFilled = windowFolded = first;
  forgetRecent();
}

/** Copies data up to `end`. The record before `next` has its header where that of `next` would be. */
function fillWindow(next: usize, end: usize): void {
  const from = max(windowFilled, next + HEADER);
  if (from >= end) return;
  memory.copy(WINDOW + from - windowStart, DATA + from, end - from);
  windowFilled = end;
}

function slideWindow(next: usize): void {
  const keptBytes = LOOK_BACK + max(windowFilled, next + HEADER) - windowFolded;
  memory.copy(WINDOW - LOOK_BACK, WINDOW - LOOK_BACK + windowFolded - windowStart, keptBytes);
  windowStart = windowFolded;
}

/** Catches up with records that TypeScript framed, which end at `end` or before. */
function sealRecords(from: i32, to: i32, end: usize): void {
  if (from < to) fillWindow(offsetOf(from), end);
  for (let index = from; index < to; index++) {
    const record = offsetOf(index);
    const totalBytes = load<u32>(record, DATA);
    const type = load<u64>(record, DATA + 16);
    const body = load<u64>(record, DATA + HEADER);
    describe(index << 2, record, totalBytes, type, body);
    seal(record - windowStart, totalBytes, v128.load(record, DATA), type, body);
  }
}

/**
 * Turns a record's copy, at `copy` in the window, into a codeword. The zeros after it run into the next
 * record's first word of body, so each record writes that word again.
 */
@inline
function seal(copy: usize, totalBytes: u32, head: v128, type: u64, body: u64): void {
  const end = copy + totalBytes;
  store<u64>(copy, body ^ 0xffffffff, WINDOW + HEADER);
  v128.store(end, head, WINDOW, 1);
  v128.store(end, i64x2.replace_lane(i64x2.splat(0), 0, type ^ 0xffffffff_00000000), WINDOW + 16, 1);
  // A body under four bytes leaves header bytes to be inverted.
  if (totalBytes < 28) store<u32>(end, totalBytes ^ <u32> -1 >>> (totalBytes - 24) * 8, WINDOW, 1);
}

function foldUpTo(limit: usize): void {
  let at = windowFolded - windowStart;
  for (const end = limit - windowStart; at + 64 <= end; at += 64) {
    v128.store(at, folded(at), WINDOW);
    v128.store(at + 16, folded(at + 16), WINDOW);
    v128.store(at + 32, folded(at + 32), WINDOW);
    v128.store(at + 48, folded(at + 48), WINDOW);
  }
  windowFolded = windowStart + at;
}

@inline
function folded(at: usize): v128 {
  return v128.xor(
    v128.xor(v128.load(at, WINDOW), v128.load(at, WINDOW - LAG_1, 1)),
    v128.xor(v128.load(at, WINDOW - LAG_2, 1), v128.load(at, WINDOW - LAG_3, 1)),
  );
}

/** Notes the length and the twin of each record. */
export function describeRecords(count: i32): void {
  forgetRecent();
  for (let index = 0; index < count; index++) {
    const record = offsetOf(index);
    const type = load<u64>(record, DATA + 16);
    describe(index << 2, record, load<u32>(record, DATA), type, load<u64>(record, DATA + HEADER));
  }
}

@inline
function forgetRecent(): void {
  memory.fill(RECENT, 0xff, RECENT_BYTES);
}

/**
 * A plain record's twin is an earlier plain record of the same type and file. The first of each kind,
 * and all other records, get -1. `slot` is four times the record's index.
 */
@inline
function describe(slot: usize, record: usize, totalBytes: u32, type: u64, body: u64): void {
  store<u32>(slot, totalBytes, LENGTHS);
  store<i32>(slot, twinOf(slot, record, totalBytes, type, body), TWINS);
}

/**
 * A plain record is well formed and of the usual kind: one block of a main fork with no image, perhaps
 * the old block of an update, and short main data.
 */
@inline
function twinOf(slot: usize, record: usize, totalBytes: u32, type: u64, body: u64): i32 {
  // Block 0, with WILL_INIT or not, and with HAS_DATA just if it has some.
  const dataBytes = <u32> body >> 16;
  if ((<u32> body & 0xbfff) != (dataBytes + 0xffff >> 3 & 0x2000)) return -1;
  // The header that the main data must have. None matches if the record is too short or too long.
  const main = (totalBytes - dataBytes - 46 << 8) + 255;
  if (load<u16>(record, DATA + 44) != main) {
    // Block 1, with SAME_REL and nothing else, takes eight bytes.
    if (load<u32>(record, DATA + 44) != 0x8001) return -1;
    if (load<u16>(record, DATA + 52) != main - (8 << 8)) return -1;
  }
  // The record's tablespace and type, with room for an index, and its database and file number.
  const kind = body >> 32 << 32 | <u32> type << 16;
  const file = load<u64>(record, DATA + 32);
  const entry = (<u32> (file >> 32) + <u32> kind) * 0x9e3779b1 >> 24 << 4;
  const recent = v128.load(entry, RECENT);
  const twin = <u64> i64x2.extract_lane(recent, 1) ^ kind;
  if (i64x2.extract_lane(recent, 0) == file) if (twin < 0xffff) return <i32> twin;
  store<u64>(entry, file, RECENT);
  store<u64>(entry, kind | slot >> 2, RECENT + 8);
  return -1;
}

/**
 * Sums records into TOTALS: for each class, dropped and then kept, their bytes and their number.
 * Returns whether any has a note.
 */
export function sumVerdicts(from: i32, to: i32): bool {
  memory.fill(TOTALS, 0, TOTALS_BYTES);
  let notes: u64 = 0;
  for (let index = from; index < to;) {
    const slot = <u32> load<u8>(index, CLASSES) << 4 | (<u32> load<u8>(index, ROUTES) & 1) << 3;
    let sum = <u64> 1 << 32 | lengthOf(index);
    notes |= load<u8>(index++, NOTES);
    // Most records have the verdict of the one before, so eight are compared at a time.
    let lengths = i32x4.splat(0);
    for (; index + 8 <= to && repeats(index, CLASSES) && repeats(index, ROUTES); index += 8) {
      lengths = i32x4.add(lengths, v128.load(index << 2, LENGTHS, 4));
      lengths = i32x4.add(lengths, v128.load(index << 2, LENGTHS + 16, 4));
      sum += <u64> 8 << 32;
      notes |= load<u64>(index, NOTES);
    }
    sum += i32x4.extract_lane(lengths, 0) + i32x4.extract_lane(lengths, 1) +
      i32x4.extract_lane(lengths, 2) + i32x4.extract_lane(lengths, 3);
    store<u64>(slot, load<u64>(slot, TOTALS) + sum, TOTALS);
  }
  return notes != 0;
}

@inline
function repeats(index: i32, bytes: usize): bool {
  return load<u64>(bytes + index) == load<u64>(bytes - 1 + index);
}

@inline
function lengthOf(index: i32): u32 {
  return load<u32>(index << 2, LENGTHS);
}

/**
 * Writes records to OUTPUT, which must hold zeros, from index `first` on. Returns the index of the
 * first that is a NOOP of a length not in the table, or has the type `special`.
 *
 * @param start The batch's LSN.
 */
export function writeRecords(
  first: i32,
  count: i32,
  start: u64,
  segmentBytes: u32,
  noopType: u32,
  special: u32,
): i32 {
  const inSegment = <u32> start & segmentBytes - 1;
  let index = first;
  let kept = first;
  while (index < count) {
    const record = offsetOf(index);
    const totalBytes = lengthOf(index);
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
    if (kept <= index) kept = nextKept(index + 1, count);
    index = writeNoops(index + 1, kept, start, noopType);
  }
  return index;
}

function nextKept(from: i32, count: i32): i32 {
  for (; from < count; from += 16) {
    const bits = i8x16.bitmask(i8x16.shl(v128.load(from, ROUTES, 1), 7));
    if (bits) return min(from + ctz(bits), count);
  }
  return count;
}

/** Writes a run of NOOPs on the page of the record before them, without reading the records. */
function writeNoops(first: i32, limit: i32, start: u64, noopType: u32): i32 {
  if (first == limit) return first;
  const link = start + positionOf(first - 1);
  const page = link & ~<u64> (PAGE - 1);
  const pageAt = <usize> (page - start);
  let before = <usize> (link - page);
  let inPage = positionOf(first) - pageAt;
  if (inPage > PAGE - 32) return first;
  const common = <u64> crcOfLink(page) << 32 | noopType;
  let slot = first << 2;
  do {
    const totalBytes = load<u32>(slot, LENGTHS);
    if (totalBytes >= <u32> TABLED_LENGTHS) break;
    const entry = load<u64>(totalBytes << 3, BY_LENGTH);
    if (entry == 0) break;
    const type = <u64> load<u32>(before >> 1, BY_LINK_IN_PAGE) << 32 ^ common;
    writeNoop(OUTPUT + pageAt + inPage, totalBytes, page + before, entry, type);
    before = inPage;
    inPage += totalBytes + 7 & ~7;
    slot += 4;
    if (inPage > PAGE - 32) break;
  } while (slot < limit << 2);
  return slot >> 2;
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
  return load<u32>((<u32> (link >> byte * 8) & 0xff) * 4 + byte * <u32> KB, BY_LINK_BYTE);
}

@inline
function positionOf(index: i32): u32 {
  return load<u32>(index << 2, POSITIONS);
}

@inline
function offsetOf(index: i32): usize {
  return load<u32>(index << 2, OFFSETS);
}
