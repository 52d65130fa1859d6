// Counts a batch's records by class and route.

import { CLASSES, lengthOf, LENGTHS, NOTES, ROUTES, TOTALS, TOTALS_BYTES } from "./memory";

/**
 * Sums records into TOTALS: for each class, dropped and then kept, their bytes and their number.
 * Returns whether any has a note.
 */
export function sumRecords(from: i32, to: i32): bool {
  memory.fill(TOTALS, 0, TOTALS_BYTES);
  let notes: u64 = 0;
  for (let index = from; index < to;) {
    const slot = <u32> load<u8>(index, CLASSES) << 4 | (<u32> load<u8>(index, ROUTES) & 1) << 3;
    let sum = <u64> 1 << 32 | lengthOf(index);
    notes |= load<u8>(index++, NOTES);
    // Most records have the class and route of the one before, so eight are compared at a time.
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
