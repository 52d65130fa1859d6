// `deno task kernel`: compiles each folder of AssemblyScript into the binary.ts in it. The results
// are committed, so that mod.ts works straight from a URL; a test checks that they are up to date.

import { Buffer } from "node:buffer";
import { main } from "npm:assemblyscript@0.28.20/asc";
import { fromRoot } from "./root.ts";

export interface KernelSource {
  readonly folder: string;
  /** The file that has its exports, without `.as`. */
  readonly entry: string;
  /** Its memory, in pages of 64 kB. */
  readonly pages: number;
}

export const KERNELS: readonly KernelSource[] = [
  { folder: fromRoot("src/wal/kernel"), entry: "kernel", pages: 126 },
  { folder: fromRoot("src/formats/kernel"), entry: "rows", pages: 162 },
];

/** Returns the text of binary.ts. */
export async function compileKernel(
  { folder, entry, pages }: KernelSource,
): Promise<string> {
  let binary: Uint8Array | undefined;
  const { error, stderr } = await main([
    ...[`${entry}.ts`, "--outFile", "binary", "--optimizeLevel", "3", "--runtime", "stub"],
    ...["--noAssert", "--enable", "simd"],
    ...["--initialMemory", `${pages}`, "--maximumMemory", `${pages}`],
  ], {
    // The compiler asks for `.ts`, a name under which Deno would check the files as TypeScript.
    readFile: (name) =>
      name.endsWith(".ts") ? Deno.readTextFile(`${folder}/${name.slice(0, -3)}.as`) : null,
    writeFile: (_name, contents) => void (binary = contents as Uint8Array),
    listFiles: () => [],
  });
  if (error || !binary) throw new Error(stderr.toString());
  const lines = Buffer.from(binary).toString("base64").match(/.{1,96}/g)!;
  return `// Generated from ${entry}.as by \`deno task kernel\`. Do not edit.\n\n` +
    `export const KERNEL_BASE64 = \`\n${lines.join("\n")}\n\`;\n`;
}

if (import.meta.main) {
  for (const kernel of KERNELS) {
    Deno.writeTextFileSync(`${kernel.folder}/binary.ts`, await compileKernel(kernel));
  }
}
