/** A byte position in the WAL: PostgreSQL's `XLogRecPtr`. */
export type Lsn = bigint;

/**
 * Formats an LSN as PostgreSQL does.
 *
 * @example Print a position
 * ```ts
 * import { formatLsn } from "@walsieve/walsieve";
 *
 * console.log(formatLsn(0x1000000a0n)); // 1/A0
 * ```
 */
export function formatLsn(lsn: Lsn): string {
  return `${(lsn >> 32n).toString(16)}/${(lsn & 0xffffffffn).toString(16)}`.toUpperCase();
}

export function minLsn(a: Lsn, b: Lsn): Lsn {
  return a < b ? a : b;
}

export function maxLsn(a: Lsn, b: Lsn): Lsn {
  return a > b ? a : b;
}

/** Parses PostgreSQL's notation, or returns undefined if `text` is not an LSN. */
export function parseLsn(text: string): Lsn | undefined {
  const halves = /^([0-9a-f]{1,8})\/([0-9a-f]{1,8})$/i.exec(text);
  return halves ? BigInt(`0x${halves[1]}`) << 32n | BigInt(`0x${halves[2]}`) : undefined;
}
