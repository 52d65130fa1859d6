// Debian's packages, unpacked and not installed, which needs no root and starts no service.

import { installOnce } from "./postgres/install.ts";
import { run } from "./process.ts";

/** Returns the folder that holds the files of a package, and of those that it needs and we lack. */
export async function unpackDebian(name: string): Promise<string> {
  return `${await installOnce(`debian-${name}`, (folder) => unpack(name, folder))}/root`;
}

async function unpack(name: string, cwd: string): Promise<void> {
  if (Deno.uid() === 0) await run("apt-get", ["update", "-qq"], { check: false });
  const plan = ["install", "--simulate", "--reinstall", "--no-install-recommends", name];
  const names = Array.from(
    (await run("apt-get", plan)).stdout.matchAll(/^Inst (\S+)/gm),
    ([, name]) => name,
  );
  await run("apt-get", ["download", "-qq", ...names], { cwd });
  for (const { name } of [...Deno.readDirSync(cwd)]) {
    await run("dpkg", ["-x", name, "root"], { cwd });
  }
}
