// The definition of the `walsieve` command. Each subcommand has a file of its own, which is loaded
// only if it may be needed.

import manifest from "../deno.json" with { type: "json" };
import { spillCatalogs } from "../src/catalog/page_store.ts";
import { Command } from "./commander.ts";
import { applyConfig, withConfigOption } from "./config_option.ts";
import { withEquivalent } from "./foreign_options.ts";
import { checkLocations } from "./locations.ts";
import { PARSER_OUTPUT } from "./messages.ts";
import { mountRestoreCommand } from "./restore_command.ts";

const COMMANDS: Readonly<Record<string, () => Promise<Command>>> = {
  filter: async () => (await import("./filter.ts")).filterCommand(),
  classify: async () => (await import("./classify.ts")).classifyCommand(),
  changes: async () => (await import("./changes.ts")).changesCommand(),
  transactions: async () => (await import("./transactions.ts")).transactionsCommand(),
  undo: async () => (await import("./undo.ts")).undoCommand(),
  restore: async () => (await import("./restore.ts")).restoreCommand(),
  snapshot: async () => (await import("./snapshot.ts")).snapshotCommand(),
  stream: async () => (await import("./stream.ts")).streamCommand(),
  check: async () => (await import("./check.ts")).checkCommand(),
  shadow: async () => (await import("./shadow.ts")).shadowCommand(),
  status: async () => (await import("./status.ts")).statusCommand(),
  verify: async () => (await import("./verify.ts")).verifyCommand(),
  reload: async () => (await import("./reload.ts")).reloadCommand(),
  drop: async () => (await import("./drop.ts")).dropCommand(),
  module: async () => (await import("./module.ts")).moduleCommand(),
  completions: async () => (await import("./completions.ts")).completionsCommand(),
};

const EXAMPLES = `
After a mistake (run the first at once, since it saves the WAL):
  walsieve transactions --source dbname=shop --table customer   find its xid
  walsieve undo --source dbname=shop --xid 759 > undo.sql       write the SQL
  walsieve restore --help                                       after DROP or TRUNCATE

Examples:
  walsieve filter /archive --out-dir /filtered   keep only what a catalog standby needs
  walsieve classify /archive --by record         see what the WAL is made of
  walsieve snapshot --source dbname=shop --out shop.snapshot
  walsieve changes /archive --catalog shop.snapshot   print the committed row changes
  walsieve stream --source dbname=shop --state state  print them live
  walsieve shadow --source dbname=shop --state state  keep a catalog-only standby

Data goes to standard output and messages to standard error. The exit status is 0
for success, 1 for an error and 2 for a mistake in usage.`;

/** If `name` is a subcommand, the program has only that one. Otherwise it has them all. */
export async function makeProgram(name = ""): Promise<Command> {
  const program = new Command("walsieve")
    .description("Reads PostgreSQL's physical WAL (15 to 19).")
    .version(manifest.version)
    .showHelpAfterError("(add --help for usage)")
    .addHelpText("after", EXAMPLES)
    .configureOutput(PARSER_OUTPUT)
    .hook("preAction", async (_, command) => {
      await applyConfig(command);
      checkLocations(command);
      await mountRestoreCommand(command);
      const { spillDir, state } = command.opts();
      // `check` writes nothing to the state folder.
      spillCatalogs(spillDir ?? (command.name() === "check" ? undefined : state));
    })
    .exitOverride();

  // Help, completion and the suggestions for a mistyped name need every command.
  const isNamed = Object.hasOwn(COMMANDS, name);
  for (const load of isNamed ? [COMMANDS[name]] : Object.values(COMMANDS)) {
    const command = withConfigOption(await load()).copyInheritedSettings(program);
    command.configureOutput({ outputError: (text, write) => write(withEquivalent(text, command)) });
    program.addCommand(command);
  }
  if (!isNamed) {
    const { completeCommand } = await import("./completions.ts");
    program.addCommand(completeCommand(program), { hidden: true });
  }

  return program;
}
