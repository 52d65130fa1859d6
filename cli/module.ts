import { Command } from "./commander.ts";
import { parseCount, parsePath } from "./input_options.ts";
import { PARSER_OUTPUT, say } from "./messages.ts";
import { cleanUpOnSignal } from "./signals.ts";
import { writeOutput } from "../src/stdio/stdio.ts";

interface Flags {
  pgBin?: string;
  major?: number;
  out?: string;
}

const BUILD_HELP = `
It needs a C compiler (cc, gcc or clang, or the one that CC names) and PostgreSQL's
server headers. With neither --pg-bin nor --major, it builds for the newest
PostgreSQL on this host.

Examples:
  walsieve module build --major 17
  walsieve module build --pg-bin /opt/postgresql/bin --out walsieve.so`;

export function moduleCommand(): Command {
  // Subcommands take their settings from here as they are made, before the program has given any.
  const module = new Command("module")
    .summary("build the optional C module for the shadow")
    .description("Builds the C module that the shadow can load. The source server never needs it.")
    .showHelpAfterError("(add --help for usage)")
    .configureOutput(PARSER_OUTPUT)
    .exitOverride();
  module.command("build")
    .description("compile the module for one major version of PostgreSQL")
    .option("--pg-bin <dir>", "the bin folder of the PostgreSQL that runs the shadow", parsePath)
    .option("--major <n>", "the major version to build for, such as 17", parseCount)
    .option(
      "--out <file>",
      "where to write the module (default: under ~/.local/share/walsieve)",
      parsePath,
    )
    .addHelpText("after", BUILD_HELP)
    .action(build);
  module.command("source")
    .description("print the module's C source")
    .action(printSource);
  return module;
}

async function build(flags: Flags): Promise<void> {
  const { buildModule } = await import("../src/destinations/shadow/module/build.ts");
  cleanUpOnSignal();
  const { path, major } = await buildModule(flags);
  say(`Built the module for PostgreSQL ${major} at ${path}`);
}

async function printSource(): Promise<void> {
  writeOutput((await import("../src/destinations/shadow/module/source.ts")).MODULE_SOURCE);
}
