// Runs the command from its source, as a user would from a shell.

import { run, type RunOptions, type RunResult } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";

/** The program and the arguments that come before walsieve's own. */
export const WALSIEVE = [Deno.execPath(), "run", "-A", "--no-check", fromRoot("cli/main.ts")];

/** A fault is a result like any other, so this does not throw on a non-zero exit. */
export function walsieve(args: string[], options: RunOptions = {}): Promise<RunResult> {
  return run(WALSIEVE[0], [...WALSIEVE.slice(1), ...args], { check: false, ...options });
}
