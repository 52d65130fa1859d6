import { formatPosition } from "../src/base/errors.ts";
import { printableJson } from "../src/base/wording.ts";
import { writeOutput } from "../src/stdio/stdio.ts";
import { Command } from "./commander.ts";
import { configLineOf } from "./config_option.ts";
import { setUpStream, type StreamFlags, withStreamOptions } from "./stream.ts";

const HELP = `
Examples:
  walsieve check --config shop.toml
  walsieve check --source dbname=shop --exclude-column customer.ssn --json

It changes nothing, and a stream may be running. The exit status is 1 if a problem would stop the
stream or set a table aside.`;

export function checkCommand(): Command {
  // The destinations declare their flags for `stream`.
  const command = withStreamOptions(new Command("stream")).name("check");
  command.options.find((option) => option.name() === "state")!.makeOptionMandatory(false);
  return command
    .summary("list what would stop a stream, and how it would map each table")
    .description(
      "Takes the options of `stream`, and lists every problem that it would meet and how it would " +
        "map each table and column. With --state, the options that the state remembers apply.",
    )
    .optionsGroup("Options:")
    .option("--json", "print JSON")
    .addHelpText("after", HELP)
    .action(run);
}

async function run(given: StreamFlags & { json?: boolean }): Promise<void> {
  const { check } = await import("../src/commands/check.ts");
  const { Findings } = await import("../src/run/inspection.ts");
  const { reportText } = await import("./check_report.ts");
  const findings = new Findings();
  const { flags, job, wiring, hooks } = await setUpStream(given, findings.log);
  const { source: conninfo, state: stateDir, slot, archive } = flags;
  const found = await check(job, wiring, {
    ...hooks,
    conninfo,
    stateDir,
    slot,
    archive,
    findings,
  });
  const problems = found.problems.map((problem) => {
    const position = configLineOf(problem);
    return { ...problem, at: position && formatPosition(position) };
  });
  const report = { ...found, problems };
  writeOutput(given.json ? `${printableJson(report, 2)}\n` : reportText(report));
  Deno.exit(report.ok ? 0 : 1);
}
