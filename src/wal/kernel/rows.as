// Copies a run of one transaction's inserts and updates of one table, as the entries that
// src/decode/entry.ts describes. It stops at the first record that needs more than its tuple copied.

import { CLASSES, DATA, HEADER, NOTES, offsetOf, positionOf, ROUTES, ROWS } from "./memory";

/** As in src/classify/classified_batch.ts. */
const FOR_DECODER = 2;
const USER_CLASS = 2;
const LINKS_SUBTRANSACTION = 64;

/** The heap's resource manager above each kind of record, without the bit for a new page. */
const TYPE_MASK: u32 = 0xff70;
const INSERT: u32 = 0x0a00;
const UPDATE: u32 = 0x0a20;
const HOT_UPDATE: u32 = 0x0a40;

const HEAP_HEADER_BYTES: u32 = 5;
const HAS_EXTERNAL = 4;
const ENTRY_BYTES: u32 = 28;

let copiedBytes: u32 = 0;

/** How much the last call has written to ROWS. */
export function rowsBytes(): u32 {
  return copiedBytes;
}

/**
 * Returns the index after the last row that it copied. The rows have the transaction and the file of
 * record `model`, and follow it. The classifier must have found the records well formed.
 *
 * @param room The most bytes to write.
 * @param start The batch's LSN.
 */
export function copyRows(
  model: i32,
  count: i32,
  table: u32,
  room: u32,
  start: u64,
  takesUpdates: bool,
): i32 {
  const xid = load<u32>(offsetOf(model), DATA + 4);
  const tablespace = load<u32>(offsetOf(model), DATA + 28);
  const file = load<u64>(offsetOf(model), DATA + 32);
  let at: u32 = 0;
  let last = model;
  for (let index = model + 1; index < count; index++) {
    if (!(load<u8>(index, ROUTES) & FOR_DECODER)) {
      if (load<u8>(index, CLASSES) != USER_CLASS) break;
      if (load<u8>(index, NOTES) & LINKS_SUBTRANSACTION) break;
      continue;
    }
    const record = offsetOf(index);
    if (load<u32>(record, DATA + 4) != xid) break;
    // Block 0 of the main fork, with data and no image, and with WILL_INIT or not.
    const block = load<u64>(record, DATA + HEADER);
    if ((<u32> block & 0xbfff) != 0x2000 || <u32> (block >> 32) != tablespace) break;
    if (load<u64>(record, DATA + 32) != file) break;
    const tupleBytes = <u32> block >> 16;
    // An update's old page may follow: block 1 of the same file, with nothing else.
    const main = load<u32>(record, DATA + 44) == 0x8001 ? record + 52 : record + 44;
    // The header of short main data, and then the tuple's.
    const head = load<u64>(main, DATA);
    if (<u8> head != 255 || tupleBytes < HEAP_HEADER_BYTES) break;
    if (<u8> (head >> 32) & HAS_EXTERNAL) break;
    const tuple = main + 2;
    const type = load<u16>(record, DATA + 16) & TYPE_MASK;
    const action = actionOf(type, tuple + tupleBytes, <u8> (head >> 8));
    const size = ENTRY_BYTES + tupleBytes + 3 & ~3;
    if (action < 0 || action > <i32> takesUpdates || at + size > room) break;
    v128.store(at, i32x4(size, action, table, tupleBytes), ROWS, 4);
    store<u32>(at, 0, ROWS + 16);
    store<u64>(at, start + positionOf(index), ROWS + 20, 4);
    for (let done: u32 = 0; done < tupleBytes; done += 32) {
      v128.store(at + done, v128.load(tuple + done, DATA, 1), ROWS + ENTRY_BYTES, 4);
      v128.store(at + done, v128.load(tuple + done, DATA + 16, 1), ROWS + ENTRY_BYTES + 16, 4);
    }
    at += size;
    last = index;
  }
  copiedBytes = at;
  return last + 1;
}

/** 0 for a finished insert, 1 for an update with no old key or row, and else -1. */
@inline
function actionOf(type: u32, main: usize, mainBytes: u32): i32 {
  if (type == INSERT) {
    // The flag is for a speculative insert.
    if (mainBytes > 2) if (!(load<u8>(main, DATA + 2) & 4)) return 0;
  } else if (type == UPDATE || type == HOT_UPDATE) {
    // The flags are for an old row, an old key and a new tuple.
    if (mainBytes > 7) if ((load<u8>(main, DATA + 7) & (4 | 8 | 16)) == 16) return 1;
  }
  return -1;
}
