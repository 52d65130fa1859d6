// Installs the ClickHouse engine that tests and benchmarks use: npm's chdb, in a folder of its own,
// so that it stays out of the lock file and the executable.

import { existsSync } from "node:fs";
import { toolsFolder } from "../postgres/install.ts";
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

/** Tests run side by side, so the folder gets its name only once it is whole. */
export async function installOnce(
  name: string,
  fill: (folder: string) => Promise<void>,
): Promise<string> {
  const folder = `${toolsFolder()}/${name}`;
  if (existsSync(folder)) return folder;
  console.error(`Installing ${name} into ${folder}`);
  const draft = await Deno.makeTempDir({ dir: toolsFolder(), prefix: `${name}.` });
  try {
    await fill(draft);
    await Deno.chmod(draft, 0o755);
    await Deno.rename(draft, folder);
  } catch (error) {
    await Deno.remove(draft, { recursive: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}
