// The calls of Linux's C library that Deno lacks: writes that report their exact count, asking how much a
// reader has taken, how much room a volume has, and whether a file may be written.
// No other file calls C.

const WRITE = { parameters: ["i32", "buffer", "u32"], result: "i32" } as const;
const POLL = { parameters: ["buffer", "u32", "i32"], result: "i32" } as const;

const CALLS = {
  open: { parameters: ["buffer", "i32"], result: "i32" },
  write: WRITE,
  send: { parameters: ["i32", "buffer", "u32", "i32"], result: "i32" },
  poll: POLL,
  ioctl: { parameters: ["i32", "u32", "buffer"], result: "i32" },
  access: { parameters: ["buffer", "i32"], result: "i32" },
  statvfs: { parameters: ["buffer", "buffer"], result: "i32" },
  strerror: { parameters: ["i32"], result: "pointer" },
  errnoLocation: { name: "__errno_location", parameters: [], result: "pointer" },
  // These run on another thread and return a promise. Their `errno` cannot be read.
  writeAsync: { ...WRITE, name: "write", nonblocking: true },
  pollAsync: { ...POLL, name: "poll", nonblocking: true },
} as const;

export type Libc = Deno.DynamicLibrary<typeof CALLS>["symbols"];

export const MSG_DONTWAIT = 0x40;
export const Poll = { out: 4, error: 8, hangUp: 16 } as const;
export const Errno = { EINTR: 4, EAGAIN: 11, EPIPE: 32, ECONNRESET: 104 } as const;

let opened: Libc | undefined;
let errno: Int32Array | undefined;

/** Gives undefined off Linux, without glibc and without `--allow-ffi`. It never prompts. */
export function openLibc(): Libc | undefined {
  if (opened || Deno.build.os !== "linux") return opened;
  if (Deno.permissions.querySync({ name: "ffi" }).state !== "granted") return undefined;
  try {
    opened = Deno.dlopen("libc.so.6", CALLS).symbols;
  } catch {
    return undefined;
  }
  errno = new Int32Array(Deno.UnsafePointerView.getArrayBuffer(opened.errnoLocation()!, 4));
  return opened;
}

/** This thread's `errno`. Read it directly after the call that failed. */
export function lastErrno(): number {
  return errno![0];
}

/** A `struct pollfd`. It is given as bytes, which the runtime passes to C fastest. */
export function pollRequest(descriptor: number, events: number): Uint8Array {
  return new Uint8Array(Int32Array.of(descriptor, events).buffer);
}

/** The events that `poll` has reported in a request. */
export function polledEvents(request: Uint8Array): number {
  return new Uint16Array(request.buffer)[3];
}

/** An error with the class and the wording that the runtime would give it. */
export function systemError(libc: Libc, number: number): Error {
  const text = Deno.UnsafePointerView.getCString(libc.strerror(number)!);
  const Kind = number === Errno.EPIPE || number === Errno.ECONNRESET
    ? Deno.errors.BrokenPipe
    : Error;
  return new Kind(`${text} (os error ${number})`);
}
