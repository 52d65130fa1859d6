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
    const { crc32c } = createRequire(path)(path);
    return Deno.version.deno.startsWith("1.") ? fromBufferStart(crc32c) : crc32c;
  } finally {
    Deno.removeSync(folder, { recursive: true });
  }
}

/** Deno 1 shows an addon the start of a view's buffer, wherever the view begins. */
function fromBufferStart(crc32c) {
  const copy = new Uint8Array(64 * 1024);
  return (bytes, previous = 0) => {
    if (bytes.byteOffset === 0) return crc32c(bytes, previous);
    for (let at = 0; at < bytes.length; at += copy.length) {
      const piece = bytes.subarray(at, at + copy.length);
      copy.set(piece);
      previous = crc32c(copy.subarray(0, piece.length), previous);
    }
    return previous;
  };
}
