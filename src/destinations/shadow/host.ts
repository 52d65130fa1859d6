// What this host must have to run a shadow.

import type { KeepOptions } from "../../catalog/data_catalogs.ts";
import type { Account } from "./ownership.ts";
import { checkAccount, findAccount, findPrograms, type Programs } from "./programs.ts";
import type { StateFolder } from "../../run/state_folder.ts";

export interface HostOptions extends KeepOptions {
  readonly pgBin?: string;
  readonly pgUser?: string;
}

export interface Host {
  readonly programs: Programs;
  readonly account: Account | undefined;
}

/** Finds the programs and the account, and lets that account into the state folder. */
export async function prepareHost(
  { pgBin, pgUser }: HostOptions,
  state: StateFolder,
  major: number,
): Promise<Host> {
  const programs = await findPrograms(major, pgBin);
  const account = await findAccount(pgUser);
  state.share(account?.gid);
  await checkAccount(account, programs, state.path);
  return { programs, account };
}

/**
 * The same for the preflight, which names a missing account even if the programs are missing too.
 * With no state, it changes nothing.
 */
export function hostChecks(
  options: HostOptions,
  state: StateFolder | undefined,
): ((major: number) => unknown)[] {
  return [
    (major) => state ? prepareHost(options, state, major) : findPrograms(major, options.pgBin),
    () => findAccount(options.pgUser),
  ];
}
