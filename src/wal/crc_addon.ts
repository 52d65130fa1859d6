// The executable has its own version of this file: tools/compile/crc_addon.js.

/** Computes CRC-32C in hardware. `previous` is the finished checksum of the bytes before. */
export type NativeCrc = (bytes: Uint8Array, previous?: number) => number;

let loaded: Promise<NativeCrc | undefined> | undefined;

/**
 * Loads `crc32c` of `@node-rs/crc32`, once. Gives undefined where the platform or the permissions
 * do not allow it, and never prompts.
 */
export function loadCrcAddon(): Promise<NativeCrc | undefined> {
  return loaded ??= load().catch(() => undefined);
}

async function load(): Promise<NativeCrc | undefined> {
  const isAllowed = (["ffi", "env", "read", "sys"] as const)
    .every((name) => Deno.permissions.querySync({ name }).state === "granted");
  return isAllowed ? (await import("npm:@node-rs/crc32@1.10.8")).crc32c : undefined;
}
