import { Buffer } from "node:buffer";
import "npm:zstddec@0.3.4/stream";

/** The package's WebAssembly, which its module holds as a string in base64. Only the build asks. */
export function zstdWasm(): Uint8Array {
  const module = Deno.readTextFileSync(new URL(import.meta.resolve("npm:zstddec@0.3.4/stream")));
  return Buffer.from(/"(AGFzbQ[^"]+)"/.exec(module)![1], "base64");
}
