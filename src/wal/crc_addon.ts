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
  if (!isGranted("ffi")) return undefined;
  try {
    return openFromCache();
  } catch {
    // Other layouts, such as node_modules, are left to the package's own loader.
    if (!isGranted("env") || !isGranted("read")) return undefined;
    return (await import("npm:@node-rs/crc32@1.10.8")).crc32c;
  }
}

function isGranted(name: "ffi" | "env" | "read"): boolean {
  return Deno.permissions.querySync({ name }).state === "granted";
}

/** Opens the platform's addon in Deno's cache, in half the time that the package's loader takes. */
function openFromCache(): NativeCrc {
  const { os, arch } = Deno.build;
  const platform = `${os}-${arch === "aarch64" ? "arm64" : "x64"}${os === "linux" ? "-gnu" : ""}`;
  const { pathname } = new URL(
    `../../crc32-${platform}/1.10.8/crc32.${platform}.node`,
    import.meta.resolve("npm:@node-rs/crc32@1.10.8"),
  );
  const addon = { exports: {} as { crc32c: NativeCrc } };
  // deno-lint-ignore no-process-global -- Importing node:process would load it for every user.
  process.dlopen(addon, decodeURIComponent(pathname));
  return addon.exports.crc32c;
}
