// Runs the `walsieve` command, and turns its outcome into an exit status.

import { CommanderError } from "./commander.ts";
import { withConfigLine } from "./config_option.ts";
import { reportError } from "./messages.ts";
import { makeProgram } from "./program.ts";
import { reportEndOfRestoreCommand, withRestoreFailure } from "./restore_command.ts";

const program = await makeProgram(Deno.args[0]);

try {
  await program.parseAsync(Deno.args, { from: "user" });
  reportEndOfRestoreCommand();
  // All output has been written, and a runtime that is left to end takes 10 ms to tidy up.
  Deno.exit(0);
} catch (error) {
  Deno.exit(
    error instanceof CommanderError
      ? error.exitCode && 2
      : reportError(withRestoreFailure(withConfigLine(error))),
  );
}
