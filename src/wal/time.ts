// PostgreSQL counts time in microseconds from 2000-01-01 UTC.

const EPOCH_MILLISECONDS = Date.UTC(2000, 0, 1);

/** Takes milliseconds since 1970. */
export function timeOfUnix(milliseconds: number): bigint {
  return BigInt(milliseconds - EPOCH_MILLISECONDS) * 1000n;
}

/** The reverse of {@link timeOfUnix}. */
export function unixOfTime(time: bigint): number {
  return EPOCH_MILLISECONDS + Number(time / 1000n);
}

/** In ISO 8601, to the millisecond. */
export function formatTime(time: bigint): string {
  return new Date(unixOfTime(time)).toJSON();
}
