// The options of every command that reads WAL.

import { usageError } from "../src/base/errors.ts";
import type { Mirror } from "../src/catalog/mirror.ts";
import type { InputOptions } from "../src/commands/input.ts";
import type { MirrorOptions } from "../src/backup/open_catalog.ts";
import { type Lsn, parseLsn } from "../src/wal/lsn.ts";
import { type Command, InvalidArgumentError } from "./commander.ts";
import { LOG, showProgress, warn } from "./messages.ts";
import { withFirstSegment, withRestoreCommand } from "./restore_command.ts";

export interface InputFlags {
  in?: string[];
  catalog?: string;
  timeline?: number;
  partial?: boolean;
  siblings: boolean;
}

/** Where the WAL is, and its catalog. */
export function withInputOptions(command: Command): Command {
  return withFirstSegment(withWalOptions(command, "; with - or no input, stdin"))
    .option(
      "--catalog <path>",
      "the source's catalogs: a catalog snapshot, base backup, repository or stopped data directory",
      parsePath,
    )
    .option(
      "--no-siblings",
      "read only the named segments, and none of the others in their folder",
    );
}

/** @param ifNone Ends the help for the inputs. */
export function withWalOptions(command: Command, ifNone: string): Command {
  return withRestoreCommand(command)
    .argument("[input...]", `segments, folders of them or a backup repository${ifNone}`)
    .option(
      "--in <path>",
      "an input, given as an option instead of an argument; repeat for more",
      (path, paths: string[] = []) => [...paths, path],
    )
    .option("--timeline <n>", "the timeline to follow, where the input has several", parseCount)
    .option("--partial", "accept input that stops in the middle of a segment");
}

/** An unset shell variable gives an empty path, which must not be taken for the root folder. */
export function parsePath(text: string): string {
  if (text === "") throw new InvalidArgumentError("Expected a path.");
  return text;
}

/** As for pg_recvlogical, 0/0 means no limit. */
export function parsePosition(text: string): Lsn {
  const lsn = parseLsn(text);
  if (lsn === undefined) throw new InvalidArgumentError("Expected an LSN, such as 0/16B3748.");
  return lsn;
}

export function parseCount(text: string): number {
  if (!/^[1-9]\d{0,9}$/.test(text)) {
    throw new InvalidArgumentError("Expected a whole number from 1 up.");
  }
  return Number(text);
}

/** PostgreSQL takes no locale to have more than ten. */
export function parseMoneyDigits(text: string): number {
  if (!/^(\d|10)$/.test(text)) throw new InvalidArgumentError("Expected a number from 0 to 10.");
  return Number(text);
}

/** @param hasServer Whether no input means none, and not standard input. */
export function inputOptions(
  paths: readonly string[],
  flags: InputFlags,
  hasServer = false,
): InputOptions {
  const inputs = [...flags.in ?? [], ...paths];
  if (!hasServer && inputs.every((path) => path === "-") && Deno.stdin.isTerminal()) {
    throw usageError(
      "There is no input: standard input is a terminal",
      "Name segments or a folder, or pipe WAL in",
    );
  }
  if (inputs.includes("")) throw usageError("An input's path is empty", "Name a file or a folder");
  const { timeline, partial, siblings } = flags;
  return { inputs, timeline, partial, siblings, onWarning: warn, onProgress: showProgress };
}

export async function loadCatalog(
  path: string,
  { inputs, timeline, siblings }: InputOptions,
  options: Pick<MirrorOptions, "database" | "shapes" | "holdsAll" | "moneyDigits" | "need">,
): Promise<Mirror> {
  const { openMirror } = await import("../src/backup/open_catalog.ts");
  const need = { ...options.need, timeline, siblings, log: LOG };
  return await openMirror(path, { ...options, need, walPaths: inputs, onProgress: showProgress });
}
