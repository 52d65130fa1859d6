// Stands in for src/wal/crc_addon.ts in the executable.

let loaded;

/** Gives undefined where the temporary folder is read-only, full or mounted `noexec`. */
export function loadCrcAddon() {
  return loaded ??= load().catch(() => undefined);
}

async function load() {
  const [{ default: base64 }, { Buffer }, { createRequire }] = await Promise.all([
    import("embedded:crc-addon"),
    import("node:buffer"),
    import("node:module"),
  ]);
  // The system loads libraries only from files. No other user can reach into this folder.
  const folder = Deno.makeTempDirSync({ prefix: "walsieve-" });
  try {
    const path = `${folder}/crc32.node`;
    Deno.writeFileSync(path, Buffer.from(base64, "base64"));
    return createRequire(path)(path).crc32c;
  } finally {
    Deno.removeSync(folder, { recursive: true });
  }
}
