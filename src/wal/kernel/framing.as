// Takes whole pages apart into records.

import {
  fillWindow,
  foldUpTo,
  openWindow,
  seal,
  sealRecords,
  slideWindow,
  windowStart,
} from "./checksums";
import {
  CURSOR,
  DATA,
  HEADER,
  HEADERS,
  offsetOf,
  OFFSETS,
  PAGE,
  PAGE_HEADER,
  positionOf,
  POSITIONS,
} from "./memory";
import { describe } from "./twins";

const MAX_RECORD_BYTES: usize = 0x3fffffff;
/** A bit of xlp_info, in the word that it shares with the magic number. */
const CONTINUES: u64 = 1 << 16;

/** The position of a `Framer`, whose fields of the same names are documented. */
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
 * Moves pages to DATA, and their headers to HEADERS, and frames, seals and folds their
 * records while each page is in the nearest cache. Returns how many pages it took. It stops before one
 * that is not the next or does not continue as it should, and after one with a record that is invalid
 * or a control record, which it leaves unframed.
 *
 * @param from Where the first page lies in INBOX.
 * @param identity The first eight bytes of a page with no flags.
 * @param ignoredFlags The bits of xlp_info that a page may have or not.
 * @param controlTypes A bit for each such type of the XLOG resource manager.
 */
export function addPages(
  from: usize,
  pages: u32,
  identity: u64,
  ignoredFlags: u32,
  address: u64,
  previous: u64,
  controlTypes: u32,
): u32 {
  const cursor = changetype<Cursor>(CURSOR);
  const start = address - cursor.filled - cursor.headersFilled;
  if (cursor.sealed == 0) openWindow(cursor.count ? offsetOf(0) : cursor.next);
  sealRecords(cursor.sealed, cursor.count, cursor.filled);
  const compared = ~(<u64> ignoredFlags << 16);
  let taken: u32 = 0;
  while (taken < pages) {
    const page = from + taken * PAGE;
    const held = cursor.filled - cursor.next;
    if ((load<u64>(page) & compared) != (held ? identity | CONTINUES : identity)) break;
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
    if (!frame(cursor, start, previous, controlTypes)) break;
    foldUpTo(cursor.next);
    slideWindow(cursor.next);
  }
  return taken;
}

/** Returns whether it stopped only for want of bytes. */
function frame(cursor: Cursor, start: u64, previous: u64, controlTypes: u32): bool {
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
    if ((type & 0xff00) == 0) if (controlTypes >> (<u32> type >> 4 & 15) & 1) break;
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
