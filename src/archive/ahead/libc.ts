// What whole_files.ts needs of Linux's C library.

import { holding, openLibrary } from "../host_library.ts";

const CALLS = {
  madvise: { parameters: ["buffer", "usize", "i32"], result: "i32" },
  open: { parameters: ["buffer", "i32"], result: "i32" },
  read: { parameters: ["i32", "buffer", "usize"], result: "isize", nonblocking: true },
  close: { parameters: ["i32"], result: "i32" },
} as const;

const MADV_HUGEPAGE = 14;
const HUGE_PAGE_BYTES = 2 * 1024 * 1024;
const O_CLOEXEC = 0o2000000;

/**
 * A buffer that Linux may back with huge pages. In a virtual machine, the faults of 16 MB of small
 * ones take longer than decompressing into them. A page that is never touched takes no memory.
 */
export function hugeBuffer(size: number): Uint8Array {
  const libc = openLibrary("libc.so.6", CALLS);
  if (!libc) return new Uint8Array(size);
  const buffer = new ArrayBuffer(size + HUGE_PAGE_BYTES);
  const address = Number(Deno.UnsafePointer.value(Deno.UnsafePointer.of(buffer)));
  const bytes = new Uint8Array(buffer, HUGE_PAGE_BYTES - address % HUGE_PAGE_BYTES, size);
  libc.madvise(bytes, BigInt(size), MADV_HUGEPAGE);
  return bytes;
}

/**
 * Reads a file on another thread, without the copy that the runtime would make. Undefined if it
 * cannot be read or does not fit: reading it in the usual way then tells why.
 */
export async function readWhole(path: string, into: Uint8Array): Promise<Uint8Array | undefined> {
  const libc = openLibrary("libc.so.6", CALLS);
  // Opening a pipe could wait for ever.
  if (!libc || !isFile(path)) return undefined;
  const file = libc.open(new TextEncoder().encode(`${path}\0`), O_CLOEXEC);
  if (file < 0) return undefined;
  const size = Number(await holding([into], libc.read(file, into, BigInt(into.length))));
  libc.close(file);
  return size >= 0 && size < into.length ? into.subarray(0, size) : undefined;
}

function isFile(path: string): boolean {
  try {
    return Deno.statSync(path).isFile;
  } catch {
    return false;
  }
}
