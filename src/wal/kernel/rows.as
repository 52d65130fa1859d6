// Copies plain inserts and updates to ROWS, as the entries that src/decode/entry.ts describes. A plain
// row needs nothing but its new tuple copied. src/decode/plain_rows.ts reads the result.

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
/** No row is started beyond this, so that the entries stay in the nearest cache. */
const FULL_BYTES: u32 = 16 * 1024;

/** Consecutive rows of one transaction, one file and one action. Their entries follow this header. */
@unmanaged
class Run {
  /** The indexes of the first row's record and of the last's. */
  first: i32;
  last: i32;
  xid: u32;
  /** Where its entries end, from the start of ROWS. It is 0 in the header that follows the last run. */
  end: u32;
}

let batchLsn: u64 = 0;

/** Takes the LSN at which the batch starts. */
export function beginRows(lsn: u64): void {
  batchLsn = lsn;
}

/**
 * Writes the runs of the records from `index` on, and passes over those that mean nothing to the decoder.
 * Returns the index of the first record that it leaves. The classifier must have found them well formed.
 */
export function copyRuns(index: i32, count: i32): i32 {
  let at: u32 = 0;
  let run = changetype<Run>(ROWS);
  /** The run's file, its xid and tablespace, and its action. */
  let runFile: u64 = 0;
  let runOwner: u64 = 0;
  let runAction = -1;
  for (; index < count && at < FULL_BYTES; index++) {
    if (!(load<u8>(index, ROUTES) & FOR_DECODER)) {
      if (load<u8>(index, CLASSES) != USER_CLASS) break;
      if (load<u8>(index, NOTES) & LINKS_SUBTRANSACTION) break;
      continue;
    }
    const record = offsetOf(index);
    // Block 0 of the main fork, with data and no image, and with WILL_INIT or not.
    const block = load<u64>(record, DATA + HEADER);
    if ((<u32> block & 0xbfff) != 0x2000) break;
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
    if (action < 0) break;
    const xid = load<u32>(record, DATA + 4);
    const owner = block >> 32 << 32 | xid;
    const file = load<u64>(record, DATA + 32);
    if (action != runAction || owner != runOwner || file != runFile) {
      runAction = action;
      runOwner = owner;
      runFile = file;
      run = changetype<Run>(ROWS + at);
      run.first = index;
      run.xid = xid;
      at += <u32> offsetof<Run>();
    }
    at = copyRow(at, action, batchLsn + positionOf(index), tuple, tupleBytes);
    run.last = index;
    run.end = at;
  }
  changetype<Run>(ROWS + at).end = 0;
  return index;
}

/** Writes an entry with no table, and returns where it ends. */
@inline
function copyRow(at: u32, action: i32, lsn: u64, tuple: usize, tupleBytes: u32): u32 {
  const size = ENTRY_BYTES + tupleBytes + 3 & ~3;
  v128.store(at, i32x4(size, action, 0, tupleBytes), ROWS, 4);
  store<u32>(at, 0, ROWS + 16);
  store<u64>(at, lsn, ROWS + 20, 4);
  for (let done: u32 = 0; done < tupleBytes; done += 32) {
    v128.store(at + done, v128.load(tuple + done, DATA, 1), ROWS + ENTRY_BYTES, 4);
    v128.store(at + done, v128.load(tuple + done, DATA + 16, 1), ROWS + ENTRY_BYTES + 16, 4);
  }
  return at + size;
}

/** 0 for a finished insert, 1 for an update with no old key or row, and else -1. */
@inline
function actionOf(type: u32, main: usize, mainBytes: u32): i32 {
  if (type == INSERT) {
    // The flag is for a speculative insert.
    if (mainBytes > 2) if (!(load<u8>(main, DATA + 2) & 4)) return 0;
  } else if (type == UPDATE || type == HOT_UPDATE) {
    // The flags are for an old row, an old key, a new tuple, and a prefix or suffix that is left out.
    if (mainBytes > 13) if ((load<u8>(main, DATA + 7) & (4 | 8 | 16 | 32 | 64)) == 16) return 1;
  }
  return -1;
}
