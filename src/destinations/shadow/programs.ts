// Finds PostgreSQL on this host, and the account that is to run it.

import { folderOf } from "../../fs/files.ts";
import { WalsieveError } from "../../base/errors.ts";
import type { Account } from "./ownership.ts";
import { runProgram, searchPath } from "./run_program.ts";

/** An installation of PostgreSQL's server. */
export interface Programs {
  readonly major: number;
  /** The absolute path of its `bin` folder. */
  readonly bin: string;
  /** The absolute path of `postgres`. */
  readonly postgres: string;
}

/** Finds the server of the source's major: in `pgBin` if that is given, else in the usual places. */
export async function findPrograms(major: number, pgBin?: string): Promise<Programs> {
  const others = new Set<string>();
  for await (const folder of pgBin === undefined ? usualFolders(major) : [pgBin]) {
    const postgres = await Deno.realPath(`${folder}/postgres`).catch(() => undefined);
    if (!postgres) continue;
    const { output } = await runProgram(postgres, ["--version"]);
    const version = /\(PostgreSQL\) (\d\S*)/.exec(output)?.[1];
    if (version && parseInt(version) === major) {
      return { major, bin: folderOf(postgres), postgres };
    }
    others.add(`${version ?? `one that does not run (${output})`} in ${folder}`);
  }
  throw new WalsieveError(
    "SHADOW_SETUP",
    `The shadow needs the server of the source's major: expected PostgreSQL ${major} ` +
      `${pgBin === undefined ? "on this host" : `in ${pgBin}`}, ` +
      `found ${[...others].join(", ") || "no program named postgres"}`,
    `Install it (postgresql-${major} on Debian, postgresql${major}-server on Red Hat, ` +
      `postgresql@${major} with Homebrew), or name its bin folder with --pg-bin`,
  );
}

/** The account that runs the shadow if we are root. Anyone else runs it as themselves. */
export async function findAccount(pgUser = "postgres"): Promise<Account | undefined> {
  if (Deno.uid() !== 0) return undefined;
  // Unlike /etc/passwd, `id` also knows the accounts of a directory service.
  const [uid, gid] = await Promise.all(["-u", "-g"].map(async (flag) => {
    const { success, output } = await runProgram("id", [flag, "--", pgUser]);
    return success && /^\d+$/.test(output) ? Number(output) : undefined;
  }));
  if (uid && gid !== undefined) return { name: pgUser, uid, gid };
  throw new WalsieveError(
    "SHADOW_SETUP",
    `PostgreSQL does not run as root: expected an ordinary account named ` +
      `${JSON.stringify(pgUser)}, found ${uid === 0 ? "that it is root" : "none"}`,
    "Name an unprivileged account with --pg-user, or run walsieve as one",
  );
}

/** Checks, by trying, that the account can run the server and enter a folder that exists. */
export async function checkAccount(
  account: Account | undefined,
  programs: Programs,
  folder: string,
): Promise<void> {
  if (!account) return;
  const tryIn = (cwd: string) => runProgram(programs.postgres, ["--version"], account, cwd);
  const { success, output } = await tryIn("/");
  if (!success) {
    throw new WalsieveError(
      "SHADOW_SETUP",
      `The account ${account.name} cannot run ${programs.postgres}: ${output}`,
      "Install PostgreSQL where that account can read it, and name its bin folder with --pg-bin, " +
        "or choose another account with --pg-user",
    );
  }
  let closed: string | undefined;
  let path = await Deno.realPath(folder);
  while (closed !== "/" && !(await tryIn(path)).success) {
    closed = path;
    path = folderOf(path);
  }
  if (closed === undefined) return;
  throw new WalsieveError(
    "SHADOW_SETUP",
    `The account ${account.name}, which runs the shadow, cannot reach ${folder}: ` +
      `it may not enter ${closed}`,
    `Choose a state folder elsewhere, such as under /var/lib, or let that account enter ${closed}`,
  );
}

async function* usualFolders(major: number): AsyncGenerator<string> {
  yield* searchPath();
  for (const folder of searchPath()) {
    const { success, output } = await runProgram(`${folder}/pg_config`, ["--bindir"]);
    if (success) yield output;
  }
  yield `/usr/lib/postgresql/${major}/bin`;
  yield `/usr/pgsql-${major}/bin`;
  yield `/usr/libexec/postgresql${major}`;
  for (const prefix of ["/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"]) {
    yield `${prefix}/opt/postgresql@${major}/bin`;
  }
  yield "/usr/local/pgsql/bin";
}
