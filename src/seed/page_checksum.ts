// The checksum of a data page (checksum_impl.h): 32 interleaved FNV-like sums, folded to 16 bits.

import { viewOf } from "../base/bytes.ts";
import { isBlankPage } from "../heap/page.ts";
import { PAGE_BYTES } from "../wal/page.ts";

// deno-fmt-ignore
const FIRST_SUMS = [
  0x5b1f36e9, 0xb8525960, 0x02ab50aa, 0x1de66d2a, 0x79ff467a, 0x9bb9f8a3, 0x217e7cd2, 0x83e13d2c,
  0xf8d4474f, 0xe39eb970, 0x42c6ae16, 0x993216fa, 0x7b093b5d, 0x98daff3c, 0xf718902a, 0x0b1c9cdb,
  0xe58f764b, 0x187636bc, 0x5d7b3bb1, 0xe73de7de, 0x92bec979, 0xcca6c0b2, 0x304a0979, 0x85aa43d4,
  0x783125bb, 0x6ca8eaa2, 0xe407eac6, 0x4b5cfc3e, 0x9fbf8c76, 0x15ca20be, 0xf2ca9fd3, 0x959bd756,
];
const FNV_PRIME = 16777619;
const CHECKSUM_OFFSET = 8;
/** Two rounds of zeros follow the page. */
const SUMMED_BYTES = PAGE_BYTES + 2 * FIRST_SUMS.length * 4;

/** Whether a page matches its checksum. One that was never written has none. */
export function hasRightChecksum(page: Uint8Array, block: number): boolean {
  const stored = viewOf(page).getUint16(CHECKSUM_OFFSET, true);
  if (stored === 0) return isBlankPage(page);
  return checksumOf(page, block) === stored;
}

export function setChecksum(page: Uint8Array, block: number): void {
  viewOf(page).setUint16(CHECKSUM_OFFSET, checksumOf(page, block), true);
}

function checksumOf(page: Uint8Array, block: number): number {
  const view = viewOf(page);
  const stored = view.getUint16(CHECKSUM_OFFSET, true);
  const sums = Int32Array.from(FIRST_SUMS);
  for (let at = 0; at < SUMMED_BYTES; at += 4) {
    const word = at < PAGE_BYTES ? view.getInt32(at, true) : 0;
    const lane = at >> 2 & 31;
    const mixed = sums[lane] ^ (at === CHECKSUM_OFFSET ? word ^ stored : word);
    sums[lane] = Math.imul(mixed, FNV_PRIME) ^ mixed >>> 17;
  }
  return (sums.reduce((all, sum) => all ^ sum, block) >>> 0) % 65535 + 1;
}
