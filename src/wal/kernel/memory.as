// Where everything lies in memory, and the arrays that hold a batch's records.

const KB: usize = 1024;
export const PAGE: usize = 8 * KB;
export const HEADER: usize = 24;
export const PAGE_HEADER: usize = 24;

/** A batch, and a last record as long again. */
export const DATA_BYTES: usize = 2048 * KB;
export const MAX_RECORDS: usize = 46 * KB;
export const INBOX_BYTES: usize = 512 * KB;
export const OUTPUT_BYTES: usize = DATA_BYTES + 2 * PAGE;
export const HEADERS_BYTES: usize = DATA_BYTES / PAGE * PAGE_HEADER;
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
/** A range of DATA as codewords. What has been folded lies before it, to be looked back into. */
export const WINDOW: usize = OUTPUT + OUTPUT_BYTES + 7 * KB;
/** Once a batch is checked, its window is free for the rows that are copied out of it. */
export const ROWS: usize = WINDOW;
export const TAIL: usize = WINDOW + DATA_BYTES + PAGE;
export const HEADERS: usize = TAIL + PAGE;
export const CURSOR: usize = HEADERS + HEADERS_BYTES + KB;
export const TOTALS: usize = CURSOR + 64;
export const NOOP: usize = TOTALS + TOTALS_BYTES;
export const OFFSETS: usize = CURSOR + KB;
export const POSITIONS: usize = OFFSETS + MAX_RECORDS * 4 + KB;
export const LENGTHS: usize = POSITIONS + MAX_RECORDS * 4 + KB;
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
export const RECENT: usize = BY_LINK_IN_PAGE + 4 * KB;
export const RECENT_BYTES: usize = 256 * 16;
export const PHRASES: usize = RECENT + RECENT_BYTES;
export const PHRASES_BYTES: usize = 25 * KB;
export const MANIFEST: usize = PHRASES + PHRASES_BYTES;
export const MANIFEST_BYTES: usize = 256 * KB;

@inline
export function positionOf(index: i32): u32 {
  return load<u32>(index << 2, POSITIONS);
}

@inline
export function offsetOf(index: i32): usize {
  return load<u32>(index << 2, OFFSETS);
}

@inline
export function lengthOf(index: i32): u32 {
  return load<u32>(index << 2, LENGTHS);
}
