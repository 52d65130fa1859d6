// Turns the sources and their packages into a folder of plain JavaScript that needs nothing else.

import { Buffer } from "node:buffer";
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { run } from "../process.ts";
import { V8_FLAGS } from "../v8_flags.ts";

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

/** What `deno compile` needs to be told about a bundle. */
export const COMPILE_FLAGS: readonly string[] = [
  "--allow-all",
  "--no-check",
  "--no-config",
  "--no-lock",
  V8_FLAGS,
  ...WORKERS.flatMap((name) => ["--include", name]),
];

/** What a bundle has in place of the sources, or beside them. */
export interface Overrides {
  /** Maps a module of the sources to the one that replaces it, by paths in the project. */
  readonly standIns?: Readonly<Record<string, string>>;
  /** Maps an import specifier to a file or to bytes. The import's default is those in base64. */
  readonly embedded?: Readonly<Record<string, string | URL | Uint8Array>>;
}

/** These modules load a file from Deno's cache. Their stand-ins carry the file instead. */
const EMBEDDING_STAND_INS = {
  "src/wal/crc_addon.ts": "tools/compile/crc_addon.js",
  "src/archive/codecs/liblzma_package.js": "tools/compile/liblzma_package.js",
};

const ROOT = new URL("../../", import.meta.url);

/**
 * Bundles the command line for a target, working under `staging`, and returns the folder that
 * holds `main.js`. What the sources load lazily stays in chunks that are parsed only when used.
 */
export async function bundle(
  staging: string,
  target: string,
  overrides: Overrides = {},
): Promise<string> {
  await Deno.copyFile(new URL("deno.lock", ROOT), `${staging}/deno.lock`);
  const platform = TARGETS[target];
  const packages = await installPackages(staging, platform);
  // The platform's package lies beside the one that would load it.
  const loader = await Deno.realPath(`${packages}/@node-rs/crc32`);
  await writeImportMap(`${staging}/deno.json`, {
    standIns: { ...EMBEDDING_STAND_INS, ...overrides.standIns },
    embedded: {
      "embedded:crc-addon": `${loader}-${platform}/crc32.${platform}.node`,
      "embedded:liblzma-wasm": `${packages}/node-liblzma/lib/wasm/liblzma.wasm`,
      ...overrides.embedded,
    },
  });
  const folder = `${staging}/bundle`;
  const build = (entry: string, ...options: string[]): Promise<unknown> =>
    // Unless minified, the bundle would name the paths of the cache and the registry.
    run(Deno.execPath(), [
      ...["bundle", "--config", `${staging}/deno.json`, "--minify", ...options],
      fileURLToPath(inProject(entry)),
    ]);
  await build("cli/main.ts", "--outdir", folder, "--code-splitting");
  await build(`src/archive/ahead/${READ_AHEAD_WORKER}`, "--outdir", folder, "--code-splitting");
  // As one function: only there does V8 treat the bundler's `var`s as constants.
  await build(
    `src/destinations/lines/${PRINT_WORKER}`,
    "--output",
    `${folder}/${PRINT_WORKER}`,
    "--format",
    "iife",
  );
  return folder;
}

/**
 * Writes an import map, and beside it a module for each embedded file. The map sends every import
 * of a replaced module to its stand-in, except the stand-in's own.
 */
export async function writeImportMap(
  mapPath: string,
  { standIns = {}, embedded = {} }: Overrides,
): Promise<void> {
  const imports: Record<string, string> = {};
  const scopes: Record<string, Record<string, string>> = {};
  for (const [specifier, file] of Object.entries(embedded)) {
    const module = `./${specifier.replace(":", "-")}.js`;
    const bytes = file instanceof Uint8Array ? file : await Deno.readFile(file);
    const base64 = Buffer.from(bytes).toString("base64");
    await Deno.writeTextFile(`${dirname(mapPath)}/${module}`, `export default "${base64}";`);
    imports[specifier] = module;
  }
  for (const [path, standIn] of Object.entries(standIns)) {
    const original = inProject(path);
    if (!existsSync(new URL(original))) {
      throw new Error(`${standIn} replaces ${path}, which is gone`);
    }
    imports[original] = inProject(standIn);
    scopes[inProject(standIn)] = { [original]: original };
  }
  await Deno.writeTextFile(mapPath, JSON.stringify({ imports, scopes }));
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
    ...["--entrypoint", inProject("cli/main.ts"), inProject("tools/compile/liblzma_package.js")],
  ], { cwd: folder });
  return `${folder}/node_modules`;
}
