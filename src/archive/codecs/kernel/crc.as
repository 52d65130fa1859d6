// The CRC-32 and CRC-64 of xz. The first is the second with an upper word of zero.

import { CRC_TABLES } from "./memory";

/** For each of 16 byte positions and each byte, its remainder. */
const TABLE_BYTES: usize = 16 * 256 * 8;

/** Takes a CRC's register through the bytes from `at` up to `end`. */
export function advanceCrc(bits: u32, crc: u64, at: usize, end: usize): u64 {
  const table = bits == 32 ? CRC_TABLES : CRC_TABLES + TABLE_BYTES;
  if (load<u64>(table, 8) == 0) fillTable(table, bits == 32 ? 0xedb88320 : 0xc96c5795_d7870f42);
  for (; at + 16 <= end; at += 16) {
    crc = remainderOf(table, load<u64>(at, 8)) ^ remainderOf(table + 8 * 2048, crc ^ load<u64>(at));
  }
  for (; at < end; at++) crc = crc >> 8 ^ load<u64>(table + ((<u32> crc ^ load<u8>(at)) & 0xff) * 8);
  return crc;
}

@inline
function remainderOf(table: usize, word: u64): u64 {
  return entry(table, word, 0) ^ entry(table, word, 1) ^ entry(table, word, 2) ^
    entry(table, word, 3) ^ entry(table, word, 4) ^ entry(table, word, 5) ^
    entry(table, word, 6) ^ entry(table, word, 7);
}

@inline
function entry(table: usize, word: u64, byte: u32): u64 {
  return load<u64>(table + (7 - byte) * 2048 + (<u32> (word >> byte * 8) & 0xff) * 8);
}

function fillTable(table: usize, polynomial: u64): void {
  for (let byte: u32 = 0; byte < 256; byte++) {
    let crc = <u64> byte;
    for (let position: u32 = 0; position < 16; position++) {
      for (let bit = 0; bit < 8; bit++) crc = crc >> 1 ^ polynomial * (crc & 1);
      store<u64>(table + position * 2048 + byte * 8, crc);
    }
  }
}
