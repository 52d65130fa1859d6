// How much room a volume has.

import { lastErrno, openLibc, systemError } from "../base/libc.ts";
import { ioError } from "./io_error.ts";

export interface Space {
  readonly totalBytes: number;
  /** What a user other than root can still write. */
  readonly freeBytes: number;
}

/** The words of `struct statvfs` on 64-bit Linux. */
const STATVFS = { words: 16, frsize: 1, blocks: 2, bavail: 4 } as const;

/** Undefined if the runtime has no way to ask. */
export function spaceAt(path: string): Space | undefined {
  try {
    // Deno 1.41 has no `statfs` of its own.
    const libc = openLibc();
    if (!libc) {
      const found = process.getBuiltinModule?.("node:fs").statfsSync(path);
      return found &&
        { totalBytes: found.blocks * found.bsize, freeBytes: found.bavail * found.bsize };
    }
    const words = new BigUint64Array(STATVFS.words);
    if (libc.statvfs(new TextEncoder().encode(`${path}\0`), new Uint8Array(words.buffer)) < 0) {
      throw systemError(libc, lastErrno());
    }
    const bytesOf = (field: number): number => Number(words[field] * words[STATVFS.frsize]);
    return { totalBytes: bytesOf(STATVFS.blocks), freeBytes: bytesOf(STATVFS.bavail) };
  } catch (error) {
    throw ioError(error, "read", path);
  }
}
