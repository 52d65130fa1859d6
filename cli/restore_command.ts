// `--restore-command`, which every command that reads an archive takes. It is turned into one more
// input, or into `--archive`, before the command runs. See docs/reference/archives.md.

import type { RestoreCommand } from "../src/archive/restore_command/restore_command.ts";
import { usageError, WalsieveError } from "../src/base/errors.ts";
import { type Command, InvalidArgumentError } from "./commander.ts";
import { hasWarned, inform } from "./messages.ts";

let mounted: RestoreCommand | undefined;
/** Set if the WAL ends where the command's does, and the run ends there too. */
let ending: { isQuiet: boolean } | undefined;

export function withRestoreCommand(command: Command): Command {
  if (hasOption(command, "restore-command")) return command;
  return command.option(
    "--restore-command <command>",
    "a shell command that copies the archived file %f to %p, as PostgreSQL's restore_command does",
  );
}

export function withFirstSegment(command: Command): Command {
  return command.option(
    "--first-segment <name>",
    "where --restore-command starts (default: as far before the catalog as it has WAL)",
    (text) => {
      if (/^[0-9A-F]{24}$/i.test(text)) return text.toUpperCase();
      throw new InvalidArgumentError("Expected 24 digits, such as 00000001000000000000002A.");
    },
  );
}

/** Gives a parsed command the folder that stands for its restore command. */
export async function mountRestoreCommand(command: Command): Promise<void> {
  const flags = command.opts();
  const { restoreCommand, firstSegment, timeline, source } = flags;
  if (restoreCommand === undefined) {
    if (firstSegment === undefined) return;
    throw usageError("--first-segment is for --restore-command", "Pass that, or leave it out");
  }
  // `filter` reads inputs without --source, and has an archive with it.
  const isArchive = hasOption(command, "archive") &&
    (source !== undefined || !hasOption(command, "in"));
  if (isArchive && flags.archive !== undefined) {
    throw usageError("--restore-command takes the place of --archive", "Leave out one of them");
  }
  const { RestoreCommand } = await import("../src/archive/restore_command/restore_command.ts");
  const waits = isArchive && flags.endpos !== "now" && command.name() !== "check";
  const onNewFailure = isArchive && command.name() !== "check"
    ? (message: string): void => inform("restore_command", message)
    : undefined;
  mounted = new RestoreCommand(restoreCommand, { waits, firstSegment, timeline, onNewFailure });
  if (isArchive) command.setOptionValue("archive", mounted.location);
  else command.setOptionValue("in", [...flags.in ?? [], mounted.location]);
  if (!isArchive && source === undefined) ending = { isQuiet: flags.quiet === true };
}

/**
 * A command that fails cannot be told from an archive that ends. So a run that has read that far says
 * what the command said, and fails if it had a target beyond.
 */
export function reportEndOfRestoreCommand(): void {
  const end = ending && mounted?.describeEnd();
  if (end === undefined) return;
  if (hasWarned("WAL_ENDS_EARLY")) {
    throw new WalsieveError(
      "RESTORE_COMMAND_FAILED",
      `The WAL ends before the range does. ${end}`,
      "Mend the command, or wait until that segment is archived, or choose an earlier end",
    );
  }
  if (mounted!.hasReachedEnd && !ending!.isQuiet) inform("restore_command", `The WAL ends. ${end}`);
}

/** Adds what the command said to an error that may come of its failing. */
export function withRestoreFailure(error: unknown): unknown {
  if (!(error instanceof WalsieveError) || /^(USAGE|RESTORE_COMMAND_FAILED)$/.test(error.code)) {
    return error;
  }
  const end = mounted?.describeEnd();
  if (end === undefined) return error;
  const { code, message, remedy, position } = error;
  return new WalsieveError(code, `${message}. ${end}`, remedy, position, { cause: error });
}

function hasOption(command: Command, name: string): boolean {
  return command.options.some((option) => option.name() === name);
}
