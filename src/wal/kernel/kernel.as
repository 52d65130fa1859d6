// The loops that run once for every record or byte, in AssemblyScript. `deno task kernel` compiles
// this file into binary.ts. The same loops in JavaScript take two to three times as long.
//
// They only speed up the usual case. Whatever they pass over, and every error, is left to the
// TypeScript beside their callers. They trust the offsets that they are given, so a batch must be
// framed first.

const KB: usize = 1024;
const PAGE: usize = 8 * KB;
const HEADER: usize = 24;

// Where everything lies in memory. kernel.ts reads these.
export const DATA_BYTES: usize = 320 * KB;
export const MAX_RECORDS: usize = 14 * KB;
export const OUTPUT_BYTES: usize = DATA_BYTES + 2 * PAGE;
export const TAIL_BYTES: usize = 5280;
export const TABLED_LENGTHS: usize = 16 * KB;

export const DATA: usize = 0;
/** A page of zeros lies before it, for the fold to look back into. */
const SCRATCH: usize = DATA + DATA_BYTES + PAGE;
export const TAIL: usize = SCRATCH + DATA_BYTES + PAGE;
export const OUTPUT: usize = TAIL + PAGE;
export const OFFSETS: usize = OUTPUT + OUTPUT_BYTES;
export const POSITIONS: usize = OFFSETS + MAX_RECORDS * 4;
export const TWINS: usize = POSITIONS + MAX_RECORDS * 4;
export const ROUTES: usize = TWINS + MAX_RECORDS * 2;
/** For each length: the first word of a NOOP's body, or 0 if not known yet, and its unlinked CRC. */
export const BY_LENGTH: usize = ROUTES + MAX_RECORDS;
/** What each value of each of the eight bytes of xl_prev adds to a NOOP's CRC. */
export const BY_LINK_BYTE: usize = BY_LENGTH + TABLED_LENGTHS * 8;
const RECENT: usize = BY_LINK_BYTE + 8 * KB;
const RECENT_COUNT: usize = 256;

/** CRC-32C's polynomial divides x^5275 + x^4508 + x^2751 + 1, and so does its eighth power. */
const LAG_1: usize = 5275 - 4508;
const LAG_2: usize = 5275 - 2751;
const LAG_3: usize = 5275;

/**
 * Reduces the checksums of all records to TAIL, whose CRC from a zero register is zero if theirs are
 * right. batch_crc.ts explains both steps.
 */
export function foldChecksums(count: i32, dataBytes: usize): void {
  memory.copy(SCRATCH, DATA, dataBytes);
  memory.fill(SCRATCH, 0, offsetOf(0) + HEADER);
  let limit: usize = 0;
  for (let index = 0; index < count; index++) {
    const record = offsetOf(index);
    const end = record + load<u32>(record, DATA);
    limit = (end + HEADER + 7) & ~7;
    store<u64>(limit - 8, 0, SCRATCH);
    v128.store(end, v128.load(record, DATA), SCRATCH, 1);
    store<u64>(end, load<u64>(record, DATA + 16) ^ 0xffffffff_00000000, SCRATCH + 16, 1);
    // Last, because a body under four bytes leaves header bytes to be inverted.
    store<u32>(record, ~load<u32>(record, SCRATCH + HEADER), SCRATCH + HEADER);
  }
  memory.fill(SCRATCH + limit, 0, TAIL_BYTES + 64);
  let at: usize = 0;
  for (; at < limit; at += 64) {
    v128.store(at, folded(at), SCRATCH);
    v128.store(at + 16, folded(at + 16), SCRATCH);
    v128.store(at + 32, folded(at + 32), SCRATCH);
    v128.store(at + 48, folded(at + 48), SCRATCH);
  }
  for (let i: usize = 0; i < TAIL_BYTES; i += 16) v128.store(i, folded(at + i), TAIL);
}

@inline
function folded(at: usize): v128 {
  return v128.xor(
    v128.xor(v128.load(at, SCRATCH), v128.load(at, SCRATCH - LAG_1, 1)),
    v128.xor(v128.load(at, SCRATCH - LAG_2, 1), v128.load(at, SCRATCH - LAG_3, 1)),
  );
}

/**
 * Gives each plain record its twin: an earlier plain record of the same type and file. The first of
 * each kind, and all other records, get -1.
 */
export function findTwins(count: i32): void {
  memory.fill(RECENT, 0xff, RECENT_COUNT * 16);
  for (let index = 0; index < count; index++) {
    const record = offsetOf(index);
    let twin = -1;
    if (isPlain(record)) {
      const file = load<u64>(record, DATA + 32);
      const kind = <u64> load<u32>(record, DATA + 28) << 16 | load<u16>(record, DATA + 16);
      const slot = ((<u32> (file >> 32) * 31 + <u32> kind) * 0x9e3779b1 >> 24) << 4;
      // An entry is the file, then the kind, then the index in the last two bytes.
      const entry = load<u64>(slot, RECENT + 8);
      if (load<u64>(slot, RECENT) == file && entry << 16 == kind << 16) twin = <i32> (<i64> entry >> 48);
      else {
        store<u64>(slot, file, RECENT);
        store<u64>(slot, <u64> index << 48 | kind, RECENT + 8);
      }
    }
    store<i16>(index << 1, twin, TWINS);
  }
}

/**
 * Whether a record is well formed and of the usual kind: one block of a main fork with no image,
 * perhaps the old block of an update, and short main data.
 */
@inline
function isPlain(record: usize): bool {
  const totalBytes = load<u32>(record, DATA);
  const block = load<u32>(record, DATA + 24);
  const dataBytes = block >> 16;
  // Block 0, with WILL_INIT or not, and with HAS_DATA just if it has some.
  if (totalBytes < 46 || (block & 0xbfff) != (dataBytes ? 0x2000 : 0)) return false;
  // Block 1, with SAME_REL and nothing else, takes eight bytes.
  const headerBytes: u32 = totalBytes >= 54 && load<u32>(record, DATA + 44) == 0x8001 ? 52 : 44;
  const main = <u32> load<u16>(record + headerBytes, DATA);
  return (main & 0xff) == 255 && totalBytes == headerBytes + 2 + dataBytes + (main >> 8);
}

/**
 * Writes records to OUTPUT, which must hold zeros, from index `first` on. Returns the index of the
 * first that has a page header in the way, is a NOOP of a length not in the table, or has the type
 * `special`.
 */
export function writeRecords(first: i32, count: i32, inPage: u32, noopType: u32, special: u32): i32 {
  // All but the two lowest bytes of the link seldom change.
  let upper: u64 = 0;
  let upperCrc: u32 = 0;
  let index = first;
  for (; index < count; index++) {
    const record = offsetOf(index);
    const totalBytes = load<u32>(record, DATA);
    const position = load<u32>(index << 2, POSITIONS);
    const room = <u32> PAGE - ((inPage + position) & (<u32> PAGE - 1));
    if (load<u8>(index, ROUTES) & 1) {
      if (totalBytes > room || (load<u16>(record, DATA + 16) & 0xfff0) == special) break;
      memory.copy(OUTPUT + position, DATA + record, totalBytes);
      continue;
    }
    if (room < 32 || totalBytes >= <u32> TABLED_LENGTHS) break;
    const entry = load<u64>(totalBytes << 3, BY_LENGTH);
    if (<u32> entry == 0) break;
    const link = load<u64>(record, DATA + 8);
    if (link >> 16 != upper) {
      upper = link >> 16;
      upperCrc = 0;
      for (let byte: u32 = 2; byte < 8; byte++) upperCrc ^= crcOfLinkByte(link, byte);
    }
    const crc = <u32> (entry >> 32) ^ upperCrc ^ crcOfLinkByte(link, 0) ^ crcOfLinkByte(link, 1);
    store<u32>(position, totalBytes, OUTPUT);
    store<u64>(position, link, OUTPUT + 8);
    store<u32>(position, noopType, OUTPUT + 16);
    store<u32>(position, crc, OUTPUT + 20);
    store<u32>(position, <u32> entry, OUTPUT + 24);
  }
  return index;
}

@inline
function crcOfLinkByte(link: u64, byte: u32): u32 {
  return load<u32>((byte << 8 | <u32> (link >> byte * 8) & 0xff) << 2, BY_LINK_BYTE);
}

@inline
function offsetOf(index: i32): usize {
  return load<u32>(index << 2, OFFSETS);
}
