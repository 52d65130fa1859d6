// Installs the ClickHouse engine that tests and benchmarks use: npm's chdb, in a folder of its own,
// so that it stays out of the lock file and the executable.

import { installOnce } from "../postgres/install.ts";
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
