import { openLibrary } from "../host_library.ts";

const CALLS = { madvise: { parameters: ["buffer", "usize", "i32"], result: "i32" } } as const;
const MADV_HUGEPAGE = 14;
const HUGE_PAGE_BYTES = 2 * 1024 * 1024;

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
