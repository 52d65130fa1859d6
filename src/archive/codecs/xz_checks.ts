import { unsupported } from "./codec.ts";
import type { CodecKernel } from "./kernel/kernel.ts";

/** A checksum in the making. */
export interface Check {
  update(bytes: Uint8Array): Check;
  /** The checksum as a file stores it. */
  digest(): Uint8Array;
}

/** CRC-32 or CRC-64. */
export class Crc implements Check {
  #register: bigint;

  constructor(private readonly kernel: CodecKernel, private readonly bits: 32 | 64) {
    this.#register = BigInt.asUintN(bits, -1n);
  }

  update(bytes: Uint8Array): this {
    const { kernel, bits } = this;
    const { byteOffset: at } = bytes.buffer === kernel.buffer ? bytes : kernel.load(bytes);
    this.#register = kernel.loops.advanceCrc(bits, this.#register, at, at + bytes.length);
    return this;
  }

  digest(): Uint8Array {
    return new Uint8Array(BigInt64Array.of(~this.#register).buffer, 0, this.bits / 8);
  }
}

const NO_CHECK: Check = { update: () => NO_CHECK, digest: () => new Uint8Array(0) };

/** Starts the kind of checksum that a stream's flags name. */
export async function startCheck(kernel: CodecKernel, id: number): Promise<Check> {
  if (id === 0) return NO_CHECK;
  if (id === 1) return new Crc(kernel, 32);
  if (id === 4) return new Crc(kernel, 64);
  if (id === 10) return (await import("node:crypto")).createHash("sha256");
  throw unsupported(`expected CRC-32, CRC-64, SHA-256 or no check, found check type ${id}`);
}
