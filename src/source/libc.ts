// The few calls of Linux's C library that the runtime has no match for. Each is only a short cut.

const CALLS = {
  open: { parameters: ["buffer", "i32"], result: "i32" },
  write: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  send: { parameters: ["i32", "buffer", "u32", "i32"], result: "i32" },
  recv: { parameters: ["i32", "buffer", "u32", "i32"], result: "i32" },
  poll: { parameters: ["buffer", "u32", "i32"], result: "i32" },
} as const;

export type Libc = Deno.DynamicLibrary<typeof CALLS>["symbols"];

export const MSG_DONTWAIT = 0x40;

let opened: Libc | undefined;

/** Undefined on other systems, and where permissions do not allow it. It never prompts. */
export function openLibc(): Libc | undefined {
  if (Deno.build.os !== "linux") return undefined;
  if (Deno.permissions.querySync({ name: "ffi" }).state !== "granted") return undefined;
  try {
    return opened ??= Deno.dlopen("libc.so.6", CALLS).symbols;
  } catch {
    return undefined;
  }
}
