// `deno task kernel`: compiles src/wal/kernel/kernel.as into binary.ts beside it. The result is
// committed, so that mod.ts works straight from a URL; a test checks that it is up to date.

import { Buffer } from "node:buffer";
import { compileString } from "npm:assemblyscript@0.28.20/asc";
import { fromRoot } from "./root.ts";

export const BINARY_PATH: string = fromRoot("src/wal/kernel/binary.ts");

/** Returns the text of binary.ts. */
export async function compileKernel(): Promise<string> {
  const { error, stderr, binary } = await compileString(
    Deno.readTextFileSync(fromRoot("src/wal/kernel/kernel.as")),
    {
      optimizeLevel: 3,
      runtime: "stub",
      noAssert: true,
      enable: ["simd"],
      initialMemory: 80,
      maximumMemory: 80,
    },
  );
  if (error || !binary) throw new Error(stderr.toString());
  const lines = Buffer.from(binary).toString("base64").match(/.{1,96}/g)!;
  return "// Generated from kernel.as by `deno task kernel`. Do not edit.\n\n" +
    `export const KERNEL_BASE64 = \`\n${lines.join("\n")}\n\`;\n`;
}

if (import.meta.main) Deno.writeTextFileSync(BINARY_PATH, await compileKernel());
