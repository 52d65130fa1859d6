// Turns the sources and their packages into a folder of plain JavaScript that needs nothing else.

import { Buffer } from "node:buffer";
import { fileURLToPath } from "node:url";
import { run } from "../process.ts";
import { enclose } from "./enclose.ts";

/** For each target of `deno compile` that we support, the platform as npm packages name it. */
export const TARGETS: Readonly<Record<string, string>> = {
  "x86_64-unknown-linux-gnu": "linux-x64-gnu",
  "aarch64-unknown-linux-gnu": "linux-arm64-gnu",
  "x86_64-apple-darwin": "darwin-x64",
  "aarch64-apple-darwin": "darwin-arm64",
};

const PRINT_WORKER = "print_worker.js";
const READ_AHEAD_WORKER = "read_ahead_worker.js";
/** The scripts of the threads. They lie beside every chunk that may start them. */
export const WORKERS: readonly string[] = [PRINT_WORKER, READ_AHEAD_WORKER];

const ROOT = new URL("../../", import.meta.url);

/**
 * Bundles the command line for a target, working under `staging`, and returns the folder that
 * holds `main.js`. What the sources load lazily stays in chunks that are parsed only when used.
 */
export async function bundle(staging: string, target: string): Promise<string> {
  await Deno.copyFile(new URL("deno.lock", ROOT), `${staging}/deno.lock`);
  const platform = TARGETS[target];
  const packages = await installPackages(staging, platform);
  // The platform's package lies beside the one that would load it.
  const loader = await Deno.realPath(`${packages}/@node-rs/crc32`);
  await embed(`${loader}-${platform}/crc32.${platform}.node`, `${staging}/crc_asset.js`);
  await embed(
    `${packages}/brotli-dec-wasm/pkg/brotli_dec_wasm_bg.wasm`,
    `${staging}/brotli_asset.js`,
  );
  // Two modules of the sources read a file from Deno's cache. Their stand-ins carry it instead.
  const imports = {
    [inProject("src/wal/crc_addon.ts")]: inProject("tools/compile/crc_addon.js"),
    [inProject("src/archive/codecs/brotli_wasm.ts")]: inProject("tools/compile/brotli_wasm.js"),
    "embedded:crc-addon": "./crc_asset.js",
    "embedded:brotli-wasm": "./brotli_asset.js",
  };
  await Deno.writeTextFile(`${staging}/deno.json`, JSON.stringify({ imports }));
  const folder = `${staging}/bundle`;
  const build = (entry: string, ...options: string[]): Promise<unknown> =>
    // Unless minified, the bundle would name the paths of the cache and the registry.
    run(Deno.execPath(), [
      ...["bundle", "--config", `${staging}/deno.json`, "--minify", ...options],
      fileURLToPath(inProject(entry)),
    ]);
  await build("cli/main.ts", "--outdir", folder, "--code-splitting");
  await build(`src/archive/ahead/${READ_AHEAD_WORKER}`, "--outdir", folder, "--code-splitting");
  for (const { name } of [...Deno.readDirSync(folder)]) {
    const path = `${folder}/${name}`;
    if (name !== "main.js") await Deno.writeTextFile(path, enclose(await Deno.readTextFile(path)));
  }
  // As one function, for the reason that enclose.ts gives.
  await build(
    `src/destinations/lines/${PRINT_WORKER}`,
    "--output",
    `${folder}/${PRINT_WORKER}`,
    "--format",
    "iife",
  );
  return folder;
}

function inProject(path: string): string {
  return new URL(path, ROOT).href;
}

/** Installs the packages as they would be on the target, and returns the folder that holds them. */
async function installPackages(staging: string, platform: string): Promise<string> {
  const folder = `${staging}/target`;
  const [os, arch] = platform.split("-");
  await Deno.mkdir(folder);
  await Deno.writeTextFile(`${folder}/deno.json`, JSON.stringify({ lock: "../deno.lock" }));
  await run(Deno.execPath(), [
    ...["install", "--config", "deno.json", "--node-modules-dir=auto", "--os", os, "--arch", arch],
    ...["--entrypoint", inProject("cli/main.ts")],
  ], { cwd: folder });
  return `${folder}/node_modules`;
}

/** Writes a module whose default export is a file, in base64. */
async function embed(file: string, module: string): Promise<void> {
  const base64 = Buffer.from(await Deno.readFile(file)).toString("base64");
  await Deno.writeTextFile(module, `export default "${base64}";`);
}
