// Builds the module for tests, installing a compiler and server headers where they are missing.

import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { buildModule } from "../../src/destinations/shadow/module/build.ts";
import { findHeaders } from "../../src/destinations/shadow/module/headers.ts";
import { MODULE_SOURCE } from "../../src/destinations/shadow/module/source.ts";
import {
  aptInstall,
  condaInstall,
  ensurePostgres,
  toolsFolder,
  withInstallLock,
} from "../../tools/postgres/install.ts";
import { onPath } from "../../tools/process.ts";

/** The path of a module for this major, which any user can read. It is built once for a source. */
export async function builtModule(major: number): Promise<string> {
  const hash = createHash("sha256").update(MODULE_SOURCE).digest("hex").slice(0, 16);
  const out = `${toolsFolder()}/module-${major}-${hash}.so`;
  if (!existsSync(out)) await buildModule({ ...await buildTools(major), out });
  Deno.chmodSync(out, 0o644);
  return out;
}

/** What `buildModule` needs for this major. */
export async function buildTools(major: number): Promise<{ pgBin: string; compiler: string }> {
  return { pgBin: await binWithHeaders(major), compiler: await ensureCompiler() };
}

async function binWithHeaders(major: number): Promise<string> {
  const bin = await ensurePostgres(major);
  if (await withInstallLock(() => findHeaders(major, bin).catch(() => undefined))) return bin;
  if (onPath("micromamba")) return condaInstall(`postgresql-${major}`, [`postgresql=${major}`]);
  if (await aptInstall([`postgresql-server-dev-${major}`])) return bin;
  throw new Error(`Install the server headers of PostgreSQL ${major}, or install micromamba.`);
}

async function ensureCompiler(): Promise<string> {
  const found = await withInstallLock(() => ["cc", "gcc", "clang"].find(onPath));
  if (found) return found;
  if (await aptInstall(["gcc", "libc6-dev"])) return "gcc";
  if (onPath("micromamba")) return `${await condaInstall("gcc", ["gcc"])}/gcc`;
  throw new Error("Install a C compiler, or install micromamba.");
}
