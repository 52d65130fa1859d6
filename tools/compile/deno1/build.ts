// Builds the executable on Deno 1.41, for machines that cannot download Deno 2's runtime base.
//
// This folder holds the code that exists only for that Deno. To drop it, delete the folder, its use
// in tools/compile.ts, tests/archive/deno1_codecs_test.ts and tests/deno1_lock_test.ts.
//
// - shim.js adds the globals that the runtime lacks.
// - Each file under src/ here is bundled in place of the file of the same path in the project's
//   src/. It must export whatever the sources import from that file. Its own import of that file gets the original.
//   Modules that only stand-ins use lie outside src/.

import { readdirSync, statSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { condaInstall } from "../../postgres/install.ts";
import { run } from "../../process.ts";
import { bundle, COMPILE_FLAGS, type Overrides, WORKERS } from "../bundle.ts";
import { brotliWasmUrl } from "./brotli_package.ts";
import { zstdWasm } from "./zstd_package.ts";

/** The newest Deno that can serve as its own runtime base, and so needs no download to compile. */
export const DENO1_VERSION = "1.41.0";

/** Printed after each such build. */
export const DENO1_LIMITS = `Compared with a build on Deno 2, this executable:
  - uses TLS only if it can verify both the server's certificate chain and its host name
  - has no client certificates, revocation lists, channel binding or fixed TLS versions
  - trusts the public certificate authorities as well as those in sslrootcert
  - decompresses zstd more slowly
See "Executables built on Deno 1.41" in docs/reference/connections.md.`;

/** Without these, fsync ends the process, the C library cannot be called, and AWS_CA_BUNDLE fails. */
export const UNSTABLE_FLAGS: readonly string[] = [
  "--unstable-fs",
  "--unstable-ffi",
  "--unstable-http",
];

/** Returns the path of the program. */
export async function ensureDeno1(): Promise<string> {
  return `${await condaInstall(`deno-${DENO1_VERSION}`, [`deno=${DENO1_VERSION}`])}/deno`;
}

/** Writes the executable to `out`. `staging` is an empty folder to work in. */
export async function compileOnDeno1(staging: string, target: string, out: string): Promise<void> {
  if (target !== Deno.build.target) {
    throw new Error(
      `Deno ${DENO1_VERSION} can build only for this machine. For ${target}, build where Deno ` +
        "can download its runtime base, or set DENORT_BIN to that target's denort.",
    );
  }
  const deno = await ensureDeno1();
  const folder = await bundle(staging, target, deno1Overrides());
  await Deno.copyFile(new URL("shim.js", import.meta.url), `${folder}/shim.js`);
  const writeEntry = (entry: string, module: string): Promise<void> =>
    Deno.writeTextFile(`${folder}/${entry}`, `import "./shim.js";\nimport "./${module}";\n`);
  await writeEntry("entry.js", "main.js");
  for (const worker of WORKERS) {
    await Deno.rename(`${folder}/${worker}`, `${folder}/bare_${worker}`);
    await writeEntry(worker, `bare_${worker}`);
  }
  haveUsingTranspiled(folder);
  const args = ["compile", ...COMPILE_FLAGS, ...UNSTABLE_FLAGS, "--output", out, "entry.js"];
  await run(deno, args, { cwd: folder, env: { DENORT_BIN: deno } });
  // This Deno leaves its output writable by everyone.
  await Deno.chmod(out, 0o755);
}

/**
 * This Deno's V8 cannot parse `using`, and the bundler keeps it. Deno transpiles it away in any file
 * but `.js`. The new suffix is `.jsx`, because minified code could have another meaning as TypeScript.
 */
function haveUsingTranspiled(folder: string): void {
  const texts = new Map(
    readdirSync(folder).map((name) => [name, Deno.readTextFileSync(`${folder}/${name}`)]),
  );
  const renamed = [...texts.keys()].filter((name) => /\busing [\w$]+=/.test(texts.get(name)!));
  for (const [name, text] of texts) {
    const relink = (text: string, each: string): string =>
      text.replaceAll(`"./${each}"`, `"./${each}x"`);
    Deno.writeTextFileSync(`${folder}/${name}`, renamed.reduce(relink, text));
  }
  for (const name of renamed) Deno.renameSync(`${folder}/${name}`, `${folder}/${name}x`);
}

export function deno1Overrides(): Overrides {
  const folder = fileURLToPath(new URL("src", import.meta.url));
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((path) => statSync(`${folder}/${path}`).isFile());
  const standIns = paths.map((path) => [`src/${path}`, `tools/compile/deno1/src/${path}`]);
  return {
    standIns: Object.fromEntries(standIns),
    embedded: { "embedded:brotli-wasm": brotliWasmUrl(), "embedded:zstd-wasm": zstdWasm() },
  };
}
