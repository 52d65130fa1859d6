// The few calls of Linux's C library that the runtime has no match for.

import { openLibrary } from "../archive/host_library.ts";

const CALLS = {
  open: { parameters: ["buffer", "i32"], result: "i32" },
  write: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  send: { parameters: ["i32", "buffer", "u32", "i32"], result: "i32" },
  recv: { parameters: ["i32", "buffer", "u32", "i32"], result: "i32" },
  poll: { parameters: ["buffer", "u32", "i32"], result: "i32" },
} as const;

export type Libc = Deno.DynamicLibrary<typeof CALLS>["symbols"];

export const MSG_DONTWAIT = 0x40;

export function openLibc(): Libc | undefined {
  return openLibrary("libc.so.6", CALLS);
}
