// Turns the sources and their packages into a folder of plain JavaScript that needs nothing else.

import { Buffer } from "node:buffer";
import { fileURLToPath } from "node:url";
import { brotliWasm } from "../../src/archive/codecs/brotli_wasm.ts";
import { run } from "../process.ts";

/** For each target of `deno compile` that we support, the platform as npm packages name it. */
export const TARGETS: Readonly<Record<string, string>> = {
  "x86_64-unknown-linux-gnu": "linux-x64-gnu",
  "aarch64-unknown-linux-gnu": "linux-arm64-gnu",
  "x86_64-apple-darwin": "darwin-x64",
  "aarch64-apple-darwin": "darwin-arm64",
};

const ROOT = new URL("../../", import.meta.url);

/**
 * Bundles the command line for a target, working under `staging`, and returns the folder that
 * holds `main.js`. What the sources load lazily stays in chunks that are parsed only when used.
 */
export async function bundle(staging: string, target: string): Promise<string> {
  await Deno.copyFile(new URL("deno.lock", ROOT), `${staging}/deno.lock`);
  const addon = await fetchCrcAddon(staging, TARGETS[target]);
  await writeAsset(`${staging}/crc_asset.js`, addon);
  await writeAsset(`${staging}/brotli_asset.js`, brotliWasm());
  // Two modules of the sources read a file from Deno's cache. Their stand-ins carry it instead.
  const imports = {
    [inProject("src/wal/crc_addon.ts")]: inProject("tools/compile/crc_addon.js"),
    [inProject("src/archive/codecs/brotli_wasm.ts")]: inProject("tools/compile/brotli_wasm.js"),
    "embedded:crc-addon": "./crc_asset.js",
    "embedded:brotli-wasm": "./brotli_asset.js",
  };
  await Deno.writeTextFile(`${staging}/deno.json`, JSON.stringify({ imports }));
  const folder = `${staging}/bundle`;
  await run(Deno.execPath(), [
    ...["bundle", "--config", `${staging}/deno.json`, "--outdir", folder, "--code-splitting"],
    // Without this the bundle would name the paths of the cache and the registry.
    "--minify",
    fileURLToPath(inProject("cli/main.ts")),
  ]);
  return folder;
}

function inProject(path: string): string {
  return new URL(path, ROOT).href;
}

/** Installs the packages of the lock file as they would be on the target, and takes the addon. */
async function fetchCrcAddon(staging: string, platform: string): Promise<Uint8Array> {
  const folder = `${staging}/target`;
  const [os, arch] = platform.split("-");
  await Deno.mkdir(folder);
  await Deno.writeTextFile(`${folder}/deno.json`, JSON.stringify({ lock: "../deno.lock" }));
  await run(Deno.execPath(), [
    ...["install", "--config", "deno.json", "--node-modules-dir=auto", "--os", os, "--arch", arch],
    ...["--entrypoint", inProject("src/wal/crc_addon.ts")],
  ], { cwd: folder });
  const loader = await Deno.realPath(`${folder}/node_modules/@node-rs/crc32`);
  return Deno.readFile(`${loader}-${platform}/crc32.${platform}.node`);
}

function writeAsset(path: string, bytes: Uint8Array): Promise<void> {
  return Deno.writeTextFile(path, `export default "${Buffer.from(bytes).toString("base64")}";`);
}
