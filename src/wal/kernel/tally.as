// Counts a batch's records by class and route.

import { CLASSES, LENGTHS, NOTES, ROUTES, TOTALS, TOTALS_BYTES } from "./memory";

/**
 * Sums records into TOTALS: for each class, dropped and then kept, their bytes and their number.
 * Returns whether any has a note.
 */
export function sumRecords(from: i32, to: i32): bool {
  memory.fill(TOTALS, 0, TOTALS_BYTES);
  let notes = i8x16.splat(0);
  // It takes 16 records at a time, and among them all those of one bucket at once.
  for (let index = from; index < to; index += 16) {
    const wanted = i8x16.lt_s(
      i8x16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
      i8x16.splat(<i8> min(to - index, 16)),
    );
    const classes = v128.load(index, CLASSES, 1);
    const kept = v128.and(v128.load(index, ROUTES, 1), i8x16.splat(1));
    const buckets = i8x16.add(i8x16.add(classes, classes), kept);
    notes = v128.or(notes, v128.and(v128.load(index, NOTES, 1), wanted));
    for (let left = i8x16.bitmask(wanted); left != 0;) {
      const bucket = i8x16.swizzle(buckets, i8x16.splat(<i8> ctz(left)));
      const members = v128.and(i8x16.eq(buckets, bucket), wanted);
      const bits = i8x16.bitmask(members);
      const slot = <u32> i8x16.extract_lane_u(bucket, 0) << 3;
      const sum = <u64> popcnt(bits) << 32 | sumOfLengths(index, members);
      store<u64>(slot, load<u64>(slot, TOTALS) + sum, TOTALS);
      left &= ~bits;
    }
  }
  return v128.any_true(notes);
}

/** Adds up the lengths of those of the 16 records from `index` on whose byte in `members` is set. */
@inline
function sumOfLengths(index: i32, members: v128): u32 {
  const sums = i32x4.add(
    sumsOfEight(index, i16x8.extend_low_i8x16_s(members)),
    sumsOfEight(index + 8, i16x8.extend_high_i8x16_s(members)),
  );
  return i32x4.extract_lane(sums, 0) + i32x4.extract_lane(sums, 1) +
    i32x4.extract_lane(sums, 2) + i32x4.extract_lane(sums, 3);
}

@inline
function sumsOfEight(index: i32, members: v128): v128 {
  return i32x4.add(
    v128.and(v128.load(index << 2, LENGTHS, 4), i32x4.extend_low_i16x8_s(members)),
    v128.and(v128.load(index << 2, LENGTHS + 16, 4), i32x4.extend_high_i16x8_s(members)),
  );
}
