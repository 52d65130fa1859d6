import { viewOf } from "../../wal/bytes.ts";
import { unsupported } from "./codec.ts";

/** A checksum in the making. */
export interface Check {
  update(bytes: Uint8Array): Check;
  /** The checksum as a file stores it. */
  digest(): Uint8Array;
}

/** For each of eight byte positions and each byte, the low and the high word of its remainder. */
function crcTable(polynomialLow: number, polynomialHigh: number): Int32Array {
  const table = new Int32Array(8 * 512);
  for (let byte = 0; byte < 256; byte++) {
    for (let bit = 1, low = byte, high = 0; bit <= 64; bit++) {
      const mask = low << 31 >> 31;
      low = (low >>> 1 | high << 31) ^ polynomialLow & mask;
      high = high >>> 1 ^ polynomialHigh & mask;
      if (bit % 8 !== 0) continue;
      table[64 * (bit - 8) + 2 * byte] = low;
      table[64 * (bit - 8) + 2 * byte + 1] = high;
    }
  }
  return table;
}

const CRC32_TABLE = crcTable(0xedb88320, 0);
const CRC64_TABLE = crcTable(0xd7870f42, 0xc96c5795);

/** CRC-32 or CRC-64, eight bytes at a time. The first is the second with a high word of zero. */
export class Crc implements Check {
  readonly #table: Int32Array;
  #low = -1;
  #high: number;

  constructor(private readonly bits: 32 | 64) {
    this.#table = bits === 32 ? CRC32_TABLE : CRC64_TABLE;
    this.#high = bits === 32 ? 0 : -1;
  }

  update(bytes: Uint8Array): this {
    const table = this.#table;
    const view = viewOf(bytes);
    let low = this.#low;
    let high = this.#high;
    let at = 0;
    for (; at + 8 <= bytes.length; at += 8) {
      const first = low ^ view.getInt32(at, true);
      const second = high ^ view.getInt32(at + 4, true);
      low = high = 0;
      for (let shift = 0; shift < 32; shift += 8) {
        const one = 64 * (56 - shift) + 2 * (first >> shift & 0xff);
        const other = 64 * (24 - shift) + 2 * (second >> shift & 0xff);
        low ^= table[one] ^ table[other];
        high ^= table[one + 1] ^ table[other + 1];
      }
    }
    for (; at < bytes.length; at++) {
      const index = 2 * ((low ^ bytes[at]) & 0xff);
      low = (low >>> 8 | high << 24) ^ table[index];
      high = high >>> 8 ^ table[index + 1];
    }
    this.#low = low;
    this.#high = high;
    return this;
  }

  digest(): Uint8Array {
    return new Uint8Array(Int32Array.of(~this.#low, ~this.#high).buffer, 0, this.bits / 8);
  }
}

const NO_CHECK: Check = { update: () => NO_CHECK, digest: () => new Uint8Array(0) };

/** Starts the kind of checksum that a stream's flags name. */
export async function startCheck(id: number): Promise<Check> {
  if (id === 0) return NO_CHECK;
  if (id === 1) return new Crc(32);
  if (id === 4) return new Crc(64);
  if (id === 10) return (await import("node:crypto")).createHash("sha256");
  throw unsupported(`expected CRC-32, CRC-64, SHA-256 or no check, found check type ${id}`);
}
