import { fromRoot } from "../root.ts";

/** The program and the arguments that come before walsieve's own. */
export const WALSIEVE: readonly string[] = [
  Deno.execPath(),
  ...["run", "-A", "--no-check", fromRoot("cli/main.ts")],
];
