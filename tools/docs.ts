// `deno task docs`: writes the parts of the manual that come from the command line's definitions.
// These are all of docs/reference/commands.md, and the list of keys in docs/reference/config.md.

import type { Command, Option } from "../cli/commander.ts";
import { makeProgram } from "../cli/program.ts";
import { FORMAT_OPTIONS } from "../src/formats/formats.ts";
import { fromRoot } from "./root.ts";

/** The page that explains each command, if it is not named after the command. */
const PAGES: Readonly<Record<string, string>> = {
  snapshot: "catalog.md#taking-a-snapshot",
  status: "status.md",
  reload: "verify.md#reloading",
  drop: "source.md#drop",
  module: "toast.md#the-module",
  completions: "../guides/install.md",
};

const INTRODUCTION = `<!-- deno-fmt-ignore-file -->
<!-- Written by \`deno task docs\` from the definitions in cli/. Do not edit. -->

# Commands

This page lists every command and option. \`walsieve COMMAND --help\` prints the same text, and
\`walsieve --version\` prints the version.

Data goes to standard output, and messages go to standard error. The exit status is 0 for success, 1
for an [error](errors.md) and 2 for a mistake in usage.`;

const KEYS_START = "<!-- Written by `deno task docs`, from here to the next comment. -->";
const KEYS_END = "<!-- deno-fmt-ignore-end -->";

/** The text that each generated page should have, by its path. */
export async function generatedPages(): Promise<Map<string, string>> {
  const program = await makeProgram();
  const configPath = "docs/reference/config.md";
  const config = Deno.readTextFileSync(fromRoot(configPath));
  const [start, end] = [config.indexOf(KEYS_START), config.indexOf(KEYS_END)];
  if (start < 0 || end < start) throw new Error(`${configPath} has lost its markers for the keys`);
  const keys = `${KEYS_START}\n\n${keyList(program)}\n\n`;
  return new Map([
    ["docs/reference/commands.md", commandsPage(program)],
    [configPath, config.slice(0, start) + keys + config.slice(end)],
  ]);
}

function commandsPage(program: Command): string {
  const commands = subcommandsOf(program);
  const summaries = commands.map((command) => [
    `[\`${command.name()}\`](#walsieve-${command.name()})`,
    sentence(command.summary() || command.description()),
  ]);
  const blocks = [
    INTRODUCTION,
    table(["Command", "Purpose"], summaries),
    ...commands.flatMap((command) => section(command, program)),
  ];
  return `${blocks.join("\n\n")}\n`;
}

function section(command: Command, parent: Command): string[] {
  const help = command.createHelp();
  const isTop = parent.parent === null;
  const title = isTop ? `## walsieve` : `### walsieve ${parent.name()}`;
  const page = PAGES[command.name()] ?? `${command.name()}.md`;
  const link = isTop ? ` See [the details](${page}).` : "";
  // `check` would repeat all the options of `stream`.
  const repeated = command.name() === "check" ? optionsOf(commandNamed(parent, "stream")) : [];
  const options = optionsOf(command)
    .filter((option) => !repeated.some(({ flags }) => flags === option.flags));
  const argumentRows = command.registeredArguments
    .map((argument) => [code(argument.name()), sentence(help.argumentDescription(argument))]);
  const optionTables = [...Map.groupBy(options, groupOf)].flatMap(([group, members]) => [
    ...group === "Options" ? [] : [`**${sentence(group)}**`],
    table(
      ["Option", "Effect"],
      members.map((option) => [code(option.flags), sentence(help.optionDescription(option))]),
    ),
  ]);
  const notes = notesOf(command);
  return [
    `${title} ${command.name()}`,
    `${sentence(command.description()).replace(/\.?$/, ".")}${link}`,
    fenced(help.commandUsage(command)),
    ...argumentRows.length > 0 ? [table(["Argument", "Meaning"], argumentRows)] : [],
    ...optionTables,
    ...notes ? [fenced(notes)] : [],
    ...subcommandsOf(command).flatMap((inner) => section(inner, command)),
  ];
}

function keyList(program: Command): string {
  const keysOf = (name: string): Option[] =>
    optionsOf(commandNamed(program, name)).filter((option) => option.name() !== "config");
  const names = (options: Option[]): string[] => options.map((option) => option.name());
  const ofStream = keysOf("stream");
  const onlyOf = (command: string): string[] =>
    names(keysOf(command)).filter((name) => !names(ofStream).includes(name));
  const groups: [string, readonly string[]][] = [
    ...[...Map.groupBy(ofStream, groupOf)].map(([group, members]): [string, string[]] => [
      group === "Options" ? "General" : sentence(group),
      names(members),
    ]),
    ["Only for `changes`", onlyOf("changes")],
    ["Only for `check`", onlyOf("check")],
    ["Below `[option]`", FORMAT_OPTIONS.toSorted()],
  ];
  const rows = groups.map(([group, keys]) => [group, keys.map(code).join(", ")]);
  return table(["Group", "Keys"], rows);
}

function commandNamed(parent: Command, name: string): Command {
  return parent.commands.find((command) => command.name() === name)!;
}

function subcommandsOf(command: Command): Command[] {
  return command.createHelp().visibleCommands(command).filter((each) => each.name() !== "help");
}

function optionsOf(command: Command): Option[] {
  return command.options.filter(({ hidden }) => !hidden);
}

function groupOf(option: Option): string {
  return (option.helpGroupHeading ?? "Options").replace(/:$/, "");
}

/** The examples and remarks that follow the options in `--help`. */
function notesOf(command: Command): string {
  let output = "";
  command.configureOutput({ writeOut: (text) => output += text }).outputHelp();
  return output.slice(command.helpInformation().length).trim();
}

/** Turns a line of help into Markdown, with a capital first letter, and flags and URLs as code. */
function sentence(help: string): string {
  const marked = help.replace(
    /`[^`]*`|(?<![\w-])--[a-z][\w-]*|\S+:\/\/[^\s,;)]+|~\/[^\s,;)]+/g,
    (word) => word.startsWith("`") ? word : code(word),
  );
  return marked.replace(/^\(?[a-z]/, (first) => first.toUpperCase());
}

function code(text: string): string {
  return `\`${text}\``;
}

function fenced(text: string): string {
  return `\`\`\`text\n${text}\n\`\`\``;
}

/** The columns are not aligned, so that changing one option changes one line. */
function table(head: string[], rows: string[][]): string {
  return [head, head.map(() => "---"), ...rows]
    .map((cells) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`)
    .join("\n");
}

if (import.meta.main) {
  for (const [path, text] of await generatedPages()) Deno.writeTextFileSync(fromRoot(path), text);
}
