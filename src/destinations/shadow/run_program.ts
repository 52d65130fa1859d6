// Runs other programs, as the shadow's account if there is one.

import type { Account } from "./ownership.ts";

/** What a relocated build needs to find its libraries and locales, and restore_command its tools. */
const INHERITED = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LOCPATH", "LOCALE_ARCHIVE", "ICU_DATA"];

/**
 * How to run a program as the account. Our environment stays behind: it may hold the source's
 * password, and PG* variables would steer the shadow and its walreceiver.
 */
export function commandOptions(account: Account | undefined): Deno.CommandOptions {
  const env: Record<string, string> = {
    LC_ALL: "C",
    PATH: ["/usr/bin", "/bin", ...searchPath()].join(":"),
  };
  for (const name of INHERITED) {
    const value = Deno.env.get(name);
    if (value) env[name] = value;
  }
  return { clearEnv: true, env, cwd: "/", stdin: "null", uid: account?.uid, gid: account?.gid };
}

/** Runs a program to its end. The output is what it printed, or else why it could not start. */
export async function runProgram(
  program: string,
  args: string[],
  account?: Account,
  cwd = "/",
): Promise<{ success: boolean; output: string }> {
  try {
    const { success, stdout, stderr } = await new Deno.Command(program, {
      ...commandOptions(account),
      args,
      cwd,
    }).output();
    return { success, output: new TextDecoder().decode(success ? stdout : stderr).trim() };
  } catch (error) {
    return { success: false, output: (error as Error).message };
  }
}

/** Relative entries are left out, or the current folder would decide what root runs. */
export function searchPath(): string[] {
  return (Deno.env.get("PATH") ?? "").split(":").filter((folder) => folder.startsWith("/"));
}
