// Finds the programs that tests and benchmarks need, and installs those that are missing.

import { existsSync, rmSync } from "node:fs";
import { onPath, run } from "../process.ts";
import { SERVER_ONLY_MAJOR, unpackServer } from "./server_only.ts";

/** The majors of which conda-forge or Debian has a whole build. Every test can run on these. */
export const MAJORS: readonly number[] = [15, 16, 17, 18];

/** With the one of which there is only a server. See server_only.ts. */
export const ALL_MAJORS: readonly number[] = [...MAJORS, SERVER_ONLY_MAJOR];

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

/**
 * Test files run side by side, so whoever installs a program or looks for one holds a lock meanwhile.
 * `work` must not take it again.
 */
export async function withInstallLock<Result>(work: () => Result): Promise<Awaited<Result>> {
  using lock = openInstallLock();
  await lock.lock(true);
  return await work();
}

export function isInstalling(): boolean {
  using lock = openInstallLock();
  return !lock.tryLockSync(true);
}

function openInstallLock(): Deno.FsFile {
  return Deno.openSync(`${toolsFolder()}/install.lock`, { create: true, write: true });
}

/** Fills a folder under the tools folder, unless it exists. It gets its name only once it is whole. */
export function installOnce(
  name: string,
  fill: (folder: string) => Promise<void>,
): Promise<string> {
  const folder = `${toolsFolder()}/${name}`;
  return withInstallLock(async () => {
    if (existsSync(folder)) return folder;
    console.error(`Installing ${name} into ${folder}`);
    const draft = `${folder}.unfinished`;
    rmSync(draft, { recursive: true, force: true });
    Deno.mkdirSync(draft);
    await fill(draft);
    Deno.renameSync(draft, folder);
    return folder;
  });
}

/** Installs conda-forge packages under the tools folder, once, and returns their `bin` folder. */
export function condaInstall(name: string, packages: string[]): Promise<string> {
  const prefix = `${toolsFolder()}/${name}`;
  return withInstallLock(async () => {
    if (isCondaInstalled(prefix)) return `${prefix}/bin`;
    console.error(`Installing ${packages.join(" ")} from conda-forge into ${prefix}`);
    // Conda writes the prefix into its files, so the folder cannot be filled under another name.
    Deno.writeTextFileSync(`${prefix}.unfinished`, "");
    rmSync(prefix, { recursive: true, force: true });
    await run("micromamba", ["create", "-qy", "-p", prefix, "-c", "conda-forge", ...packages]);
    Deno.removeSync(`${prefix}.unfinished`);
    return `${prefix}/bin`;
  });
}

function isCondaInstalled(prefix: string): boolean {
  return existsSync(`${prefix}/bin`) && !existsSync(`${prefix}.unfinished`);
}

/** Installs Debian packages. Returns false where that is not possible. */
export async function aptInstall(packages: string[]): Promise<boolean> {
  if (!mayUseApt()) return false;
  return await withInstallLock(async () => {
    console.error(`Installing ${packages.join(" ")} with apt`);
    const env = { DEBIAN_FRONTEND: "noninteractive" };
    await run("apt-get", ["update", "-qq"], { check: false });
    const args = ["install", "-qqy", "--no-install-recommends", ...packages];
    const { code } = await run("apt-get", args, { env, check: false });
    return code === 0;
  });
}

/** Debian's package of each extension that tests use, after `postgresql-15-`. */
const EXTENSION_PACKAGES = { postgis: "postgis-3", pg_repack: "repack", pg_partman: "partman" };

/** Returns the `bin` folder of Debian's PostgreSQL 15, after installing these extensions if need be. */
export async function debianWith(
  ...extensions: (keyof typeof EXTENSION_PACKAGES)[]
): Promise<string> {
  const missing = (): Promise<string[]> =>
    withInstallLock(() =>
      extensions.filter((name) => !existsSync(`/usr/share/postgresql/15/extension/${name}.control`))
        .map((name) => `postgresql-15-${EXTENSION_PACKAGES[name]}`)
    );
  const packages = await missing();
  if (packages.length > 0) await aptInstall(["postgresql-15", ...packages]);
  if ((await missing()).length === 0) return "/usr/lib/postgresql/15/bin";
  throw new Error(`Install Debian's ${packages.join(" and ")}, or run this as root.`);
}

function mayUseApt(): boolean {
  return onPath("apt-get") && Deno.uid() === 0;
}

/** The `bin` folder of an installed major. Debian's builds come first: they have lz4 and zstd. */
function findPostgres(major: number): string | undefined {
  const prefix = `${toolsFolder()}/postgresql-${major}`;
  return [
    Deno.env.get(`WALSIEVE_PG_BIN_${major}`),
    `/usr/lib/postgresql/${major}/bin`,
    isCondaInstalled(prefix) ? `${prefix}/bin` : undefined,
  ].find((folder) => folder !== undefined && existsSync(`${folder}/initdb`));
}

/**
 * The majors in WALSIEVE_MAJORS, or else those that are installed or can be. If none is, it gives all,
 * so that tests of fixtures run and the others say how to install one.
 */
export function usableMajors(): readonly number[] {
  const named = Deno.env.get("WALSIEVE_MAJORS");
  if (named) return named.split(",").map(Number);
  const usable = MAJORS.filter(isObtainable);
  return usable.length > 0 ? usable : MAJORS;
}

function isObtainable(major: number): boolean {
  if (onPath("micromamba") || findPostgres(major)) return true;
  const show = new Deno.Command("apt-cache", { args: ["show", `postgresql-${major}`] });
  return mayUseApt() && show.outputSync().stdout.length > 0;
}

/** Returns the `bin` folder of a major, installing it with micromamba, apt or npm if need be. */
export async function ensurePostgres(major: number): Promise<string> {
  const find = (): Promise<string | undefined> => withInstallLock(() => findPostgres(major));
  if (!await find() && major === SERVER_ONLY_MAJOR) {
    const clients = await ensurePostgres(MAJORS.findLast(isObtainable) ?? MAJORS.at(-1)!);
    const fill = (folder: string): Promise<void> => unpackServer(folder, clients);
    return `${await installOnce(`postgresql-${major}-server`, fill)}/bin`;
  }
  if (!await find() && onPath("micromamba")) {
    await condaInstall(`postgresql-${major}`, [`postgresql=${major}`]).catch(console.error);
  }
  if (!await find()) await aptInstall([`postgresql-${major}`]);
  const folder = await find();
  if (folder) return folder;
  throw new Error(
    `PostgreSQL ${major} is missing. Install micromamba and run this again, or install ` +
      `PostgreSQL ${major} with its contrib modules and set WALSIEVE_PG_BIN_${major} to its bin folder.`,
  );
}
