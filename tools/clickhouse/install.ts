// Installs the ClickHouse engine that tests and benchmarks use: npm's chdb, in a folder of its own,
// so that it stays out of the lock file and the executable.

import { existsSync, rmSync } from "node:fs";
import { toolsFolder, withInstallLock } from "../postgres/install.ts";
import { run } from "../process.ts";

const CHDB_VERSION = "3.4.0";

/** Returns the folder of the package. */
export async function ensureChdb(): Promise<string> {
  const folder = await installOnce(`chdb-${CHDB_VERSION}`, async (cwd) => {
    await Deno.writeTextFile(`${cwd}/package.json`, '{"private": true}\n');
    await run("npm", ["install", "--ignore-scripts", `chdb@${CHDB_VERSION}`], { cwd });
  });
  return `${folder}/node_modules/chdb`;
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
