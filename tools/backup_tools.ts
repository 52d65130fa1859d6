// Debian's backup tools, for the tests that read what they write.

import { aptInstall, installOnce } from "./postgres/install.ts";
import { onPath, run } from "./process.ts";

/** Debian 13's pgBackRest writes block incremental sets, and knows PostgreSQL 16 and 17. */
const NEWER_SUITE = "trixie";

/** Returns the command of this system's package, after installing it if need be. */
export async function ensureBackupTool(name: "pgbackrest" | "barman"): Promise<string> {
  if (onPath(name) || await aptInstall([name])) return name;
  throw new Error(`Install Debian's ${name}, or run this as root.`);
}

/** Returns the command of Debian 13's pgBackRest. It is unpacked with its libraries, not installed. */
export async function ensureNewerPgBackRest(): Promise<string> {
  const name = `pgbackrest-${NEWER_SUITE}`;
  return `${await installOnce(name, unpackPgBackRest)}/pgbackrest`;
}

/** Returns the command of Debian 13's Barman, which runs on the Python modules of this system's. */
export async function ensureNewerBarman(): Promise<string> {
  await ensureBackupTool("barman");
  const folder = await installOnce(`barman-${NEWER_SUITE}`, async (cwd) => {
    await unpack(cwd, () => Promise.resolve(["barman", "python3-barman"]));
    const script = `#!/bin/sh
root=$(dirname "$0")/root
PYTHONPATH=$root/usr/lib/python3/dist-packages exec /usr/bin/python3 "$root/usr/bin/barman" "$@"
`;
    Deno.writeTextFileSync(`${cwd}/barman`, script, { mode: 0o755 });
  });
  return `${folder}/barman`;
}

/** Unpacks packages of the newer suite into `root`. `choose` is given apt's options for that suite. */
async function unpack(
  cwd: string,
  choose: (options: string[]) => Promise<string[]>,
): Promise<void> {
  // With lists and a status of its own, apt leaves the system as it is.
  for (const folder of ["lists/partial", "cache/archives/partial", "none"]) {
    Deno.mkdirSync(`${cwd}/apt/${folder}`, { recursive: true });
  }
  const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
  const source = `deb [signed-by=${keyring}] http://deb.debian.org/debian ${NEWER_SUITE} main\n`;
  Deno.writeTextFileSync(`${cwd}/apt/sources.list`, source);
  Deno.writeTextFileSync(`${cwd}/apt/status`, "");
  const options = Object.entries({
    "Etc::SourceList": "sources.list",
    "Etc::SourceParts": "none",
    "State::Lists": "lists",
    "State::status": "status",
    "Cache": "cache",
  }).map(([name, path]) => `-oDir::${name}=${cwd}/apt/${path}`);
  await run("apt-get", [...options, "update", "-qq"]);
  await run("apt-get", [...options, "download", "-qq", ...await choose(options)], {
    cwd: `${cwd}/apt`,
  });
  for (const { name } of [...Deno.readDirSync(`${cwd}/apt`)]) {
    if (name.endsWith(".deb")) await run("dpkg", ["-x", `apt/${name}`, "root"], { cwd });
  }
  Deno.removeSync(`${cwd}/apt`, { recursive: true });
}

async function unpackPgBackRest(cwd: string): Promise<void> {
  await unpack(cwd, async (options) => {
    const plan = ["install", "--simulate", "--no-install-recommends", "pgbackrest"];
    const { stdout } = await run("apt-get", [...options, ...plan]);
    const libraries = Array.from(stdout.matchAll(/^Inst (z?lib\S+)/gm), ([, name]) => name)
      .filter((name) => !name.includes("perl"));
    return ["pgbackrest", ...libraries];
  });
  // pgBackRest starts its workers by the name that it was given.
  const script = `#!/bin/sh
root=$(dirname "$0")/root
lib=$root/usr/lib/${Deno.build.arch}-linux-gnu
exec "$lib"/ld-linux-*.so.? --library-path "$lib" --argv0 "$0" "$root/usr/bin/pgbackrest" "$@"
`;
  Deno.writeTextFileSync(`${cwd}/pgbackrest`, script, { mode: 0o755 });
}
