import type { Lsn } from "./lsn.ts";

/** A place in the WAL, on one timeline. */
export interface SegmentId {
  readonly timeline: number;
  /** The LSN of the segment's first byte. */
  readonly lsn: Lsn;
}

export function hex8(value: number | bigint): string {
  return value.toString(16).toUpperCase().padStart(8, "0");
}

/** The file name of the segment that holds `lsn`. */
export function segmentName(timeline: number, lsn: Lsn, segmentBytes: number): string {
  return hex8(timeline) + hex8(lsn >> 32n) + hex8((lsn & 0xffffffffn) / BigInt(segmentBytes));
}

export function historyName(timeline: number): string {
  return `${hex8(timeline)}.history`;
}

/** The reverse of {@link segmentName}, for a name of 24 hexadecimal digits. */
export function parseSegmentName(name: string, segmentBytes: number): SegmentId {
  const part = (index: number): bigint => BigInt(`0x${name.slice(index * 8, index * 8 + 8)}`);
  return { timeline: Number(part(0)), lsn: (part(1) << 32n) + part(2) * BigInt(segmentBytes) };
}

/** The LSN at which the segment that holds `lsn` starts. */
export function segmentStart(lsn: Lsn, segmentBytes: number): Lsn {
  return lsn - lsn % BigInt(segmentBytes);
}
