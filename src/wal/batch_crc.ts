// Checks thousands of records with one short CRC.
//
// A message followed by its own CRC register is a codeword: a multiple of the CRC's polynomial.
// Codewords therefore concatenate, and zero bytes between them change nothing. A record becomes one
// when its first four checksummed bytes are inverted (which stands in for the initial register of -1)
// and its header, with xl_crc inverted, moves behind its body. There it covers the padding and the
// next record's header, which has moved on in the same way.
//
// Adding a multiple of the polynomial changes no remainder either. With one of only four terms, a byte
// is cancelled by adding it to three later ones, 16 bytes an instruction. That leaves a tail of five
// kilobytes with the remainder of the whole, in a third of the time that the CRC instruction takes.

import { WalsieveError } from "../base/errors.ts";
import { hex, viewOf } from "../base/bytes.ts";
import { advanceCrc } from "./crc32c.ts";
import type { Kernel } from "./kernel/kernel.ts";
import type { Lsn } from "./lsn.ts";
import { RESTORE_REMEDY } from "./page.ts";
import { hasValidCrc, recordCrc, RecordHeader } from "./record_header.ts";

/**
 * Returns the index of the first of `count` records whose checksum is wrong, or -1.
 *
 * @param kernel The kernel that holds the records, if any does. It finds their twins meanwhile.
 * @param sealed How many of the records the kernel has already added to its running checksum.
 */
export function findBadCrc(
  view: DataView,
  offsets: Int32Array,
  count: number,
  kernel?: Kernel,
  sealed = 0,
): number {
  if (kernel && count > 0) {
    const last = offsets[count - 1];
    if (last + view.getInt32(last, true) <= kernel.tail.length) kernel.loops.describeRecords(count);
    else if (areChecksumsRight(kernel, count, sealed)) return -1;
  }
  for (let index = 0; index < count; index++) if (!hasValidCrc(view, offsets[index])) return index;
  return -1;
}

/** Whether the kernel's first `count` records, at least one, all have the right checksum. */
export function areChecksumsRight({ loops, tail }: Kernel, count: number, sealed = 0): boolean {
  loops.foldChecksums(sealed, count);
  return advanceCrc(0, viewOf(tail), 0, tail.length) === 0;
}

/** The error for the record at `offset`, which {@link findBadCrc} named. */
export function badCrc(view: DataView, offset: number, lsn: Lsn): WalsieveError {
  const stored = hex(view.getInt32(offset + RecordHeader.crc, true), 8);
  const message = `Damaged record: expected checksum ${stored}, found ` +
    `${hex(recordCrc(view, offset), 8)}`;
  return new WalsieveError("WAL_BAD_CRC", message, RESTORE_REMEDY, { lsn });
}
