// Each shell's script asks walsieve itself for the candidates, so that it stays right after an upgrade.

import { Argument, Command } from "./commander.ts";
import { writeOutput } from "../src/stdio/stdio.ts";

const SCRIPTS: Readonly<Record<string, string>> = {
  bash: `_walsieve() {
  COMPREPLY=($(walsieve complete -- "\${COMP_WORDS[@]:1:COMP_CWORD}"))
}
complete -o default -F _walsieve walsieve
`,
  zsh: `_walsieve() {
  compadd -- \${(f)"$(walsieve complete -- "\${(@)words[2,CURRENT]}")"} || _files
}
compdef _walsieve walsieve
`,
  fish: `function __walsieve
  set -l word (commandline -ct)
  walsieve complete -- (commandline -opc)[2..-1] "$word"
end
complete -c walsieve -a '(__walsieve)'
`,
};

const HELP = `
Add one of these to the shell's start-up file:
  source <(walsieve completions bash)
  source <(walsieve completions zsh)     after compinit
  walsieve completions fish | source`;

export function completionsCommand(): Command {
  return new Command("completions")
    .description("print a shell's completion script")
    .addArgument(new Argument("<shell>").choices(Object.keys(SCRIPTS)))
    .addHelpText("after", HELP)
    .action((shell: string) => writeOutput(SCRIPTS[shell]));
}

/** What the scripts call, with the words of the line up to the cursor. */
export function completeCommand(program: Command): Command {
  return new Command("complete")
    .argument("[words...]")
    .action((words: string[]) => {
      const last = words.pop() ?? "";
      const matches = candidates(program, words, last).filter((word) => word.startsWith(last));
      writeOutput(matches.map((word) => `${word}\n`).join(""));
    });
}

/** With none, the shell completes a file's name. */
function candidates(program: Command, before: readonly string[], last: string): readonly string[] {
  const help = program.createHelp();
  const command = before.reduce(
    (outer, word) => outer.commands.find((inner) => inner.name() === word) ?? outer,
    program,
  );
  const options = help.visibleOptions(command);
  const taker = options.find(({ long, short, required }) =>
    required && [long, short].includes(before.at(-1) ?? "")
  );
  if (taker) return taker.argChoices ?? [];
  if (last.startsWith("-")) return options.flatMap(({ long }) => long ?? []);
  return command.registeredArguments[0]?.argChoices ??
    help.visibleCommands(command).map((inner) => inner.name());
}
