// Finds the programs that tests and benchmarks need, and installs those that are missing.

import { existsSync } from "node:fs";
import { onPath, run } from "../process.ts";

export const MAJORS: readonly number[] = [15, 16, 17, 18];

/**
 * Where downloaded programs and generated workloads are kept. It lies outside the home folder
 * because PostgreSQL will not run as root, and no other user can read root's home.
 */
export function toolsFolder(): string {
  const folder = Deno.env.get("WALSIEVE_TOOLS") ?? "/var/tmp/walsieve-tools";
  Deno.mkdirSync(folder, { recursive: true, mode: 0o755 });
  if (Deno.lstatSync(folder).uid !== Deno.uid()) {
    throw new Error(`${folder} belongs to another user. Set WALSIEVE_TOOLS to a folder of yours.`);
  }
  return folder;
}

/** Installs conda-forge packages under the tools folder, once, and returns their `bin` folder. */
export async function condaInstall(name: string, packages: string[]): Promise<string> {
  const prefix = `${toolsFolder()}/${name}`;
  if (!existsSync(`${prefix}/bin`)) {
    console.error(`Installing ${packages.join(" ")} from conda-forge into ${prefix}`);
    try {
      await run("micromamba", ["create", "-qy", "-p", prefix, "-c", "conda-forge", ...packages]);
    } catch (error) {
      if (existsSync(prefix)) Deno.removeSync(prefix, { recursive: true });
      throw error;
    }
  }
  return `${prefix}/bin`;
}

/** Installs Debian packages. Returns false where that is not possible. */
export async function aptInstall(packages: string[]): Promise<boolean> {
  if (!onPath("apt-get") || Deno.uid() !== 0) return false;
  console.error(`Installing ${packages.join(" ")} with apt`);
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await run("apt-get", ["update", "-qq"], { check: false });
  return (await run("apt-get", ["install", "-qqy", ...packages], { env, check: false })).code === 0;
}

/** The `bin` folder of an installed major. Debian's builds come first: they have lz4 and zstd. */
export function findPostgres(major: number): string | undefined {
  return [
    Deno.env.get(`WALSIEVE_PG_BIN_${major}`),
    `/usr/lib/postgresql/${major}/bin`,
    `${toolsFolder()}/postgresql-${major}/bin`,
  ].find((folder) => folder !== undefined && existsSync(`${folder}/initdb`));
}

/** Returns the `bin` folder of a major, installing it with micromamba or apt if need be. */
export async function ensurePostgres(major: number): Promise<string> {
  if (!findPostgres(major) && onPath("micromamba")) {
    await condaInstall(`postgresql-${major}`, [`postgresql=${major}`]).catch(console.error);
  }
  if (!findPostgres(major)) await aptInstall([`postgresql-${major}`]);
  const folder = findPostgres(major);
  if (folder) return folder;
  throw new Error(
    `PostgreSQL ${major} is missing. Install micromamba and run this again, or install ` +
      `PostgreSQL ${major} with its contrib modules and set WALSIEVE_PG_BIN_${major} to its bin folder.`,
  );
}
