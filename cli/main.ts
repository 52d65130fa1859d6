// The `walsieve` command. Each subcommand declares its options in a file of its own, and loads the
// code that does its work only when it runs.

import manifest from "../deno.json" with { type: "json" };
import { changesCommand } from "./changes.ts";
import { classifyCommand } from "./classify.ts";
import { Command, CommanderError } from "./commander.ts";
import { completeCommand, completionsCommand } from "./completions.ts";
import { dropCommand } from "./drop.ts";
import { filterCommand } from "./filter.ts";
import { reportError } from "./messages.ts";
import { moduleCommand } from "./module.ts";
import { shadowCommand } from "./shadow.ts";
import { snapshotCommand } from "./snapshot.ts";
import { statusCommand } from "./status.ts";
import { streamCommand } from "./stream.ts";

const COMMANDS = [
  filterCommand,
  classifyCommand,
  changesCommand,
  snapshotCommand,
  streamCommand,
  shadowCommand,
  statusCommand,
  dropCommand,
  moduleCommand,
  completionsCommand,
];

const EXAMPLES = `
Examples:
  walsieve filter /archive --out-dir /filtered   keep only what a catalog standby needs
  walsieve classify /archive --by record         see what the WAL is made of
  walsieve snapshot --source dbname=shop --out shop.snapshot
  walsieve changes /archive --catalog shop.snapshot   print the committed row changes
  walsieve stream --source dbname=shop --state state  print them live
  walsieve shadow --source dbname=shop --state state  keep a catalog-only standby

Data goes to standard output and messages to standard error. The exit status is 0
for success, 1 for a fault and 2 for a mistake in usage.`;

const program = new Command("walsieve")
  .description("Reads PostgreSQL's physical WAL (15 to 18).")
  .version(manifest.version)
  .showHelpAfterError("(add --help for usage)")
  .addHelpText("after", EXAMPLES)
  .exitOverride();
for (const command of COMMANDS) {
  program.addCommand(command().copyInheritedSettings(program));
}
program.addCommand(completeCommand(program), { hidden: true });

try {
  await program.parseAsync(Deno.args, { from: "user" });
} catch (error) {
  Deno.exit(error instanceof CommanderError ? error.exitCode && 2 : reportError(error));
}
