// The commands that `transactions` and `undo` suggest, which read the same WAL as the run itself.

import { restoreCommandAt } from "../src/archive/restore_command/restore_command.ts";
import { forShell } from "../src/base/wording.ts";
import { parseConninfo } from "../src/pg/conninfo.ts";
import { withoutSecrets } from "../src/pg/settings.ts";
import type { RestoreInputs } from "../src/recover/restore_advice.ts";
import { inFolder } from "../src/store/location.ts";
import { stat } from "../src/store/store.ts";
import type { RecoveryFlags } from "./recovery_options.ts";

export function undoCommand(xid: number, paths: readonly string[], flags: RecoveryFlags): string {
  const { catalog, dbname } = flags;
  const words = [
    ...archiveWords(paths, flags),
    ...flags.siblings ? [] : ["--no-siblings"],
    ...sharedWords(flags),
    ...optionWords({ "--catalog": catalog, "--dbname": dbname, "--xid": xid }),
  ];
  return `walsieve undo ${words.map(forShell).join(" ")} > undo.sql`;
}

/** What this run knows of the arguments that `restore` needs. */
export async function restoreInputs(
  paths: readonly string[],
  flags: RecoveryFlags,
): Promise<RestoreInputs> {
  const { catalog } = flags;
  // `restore` cannot read standard input.
  const archive = archiveWords(paths, flags).filter((word) => word !== "-");
  const backup = catalog !== undefined && await isBackup(catalog) ? catalog : undefined;
  return { archive, backup, options: sharedWords(flags) };
}

/** A catalog may also be a snapshot, which is a file, or the folder in which a server has run. */
async function isBackup(catalog: string): Promise<boolean> {
  return !!(await stat(catalog))?.isFolder && !await stat(inFolder(catalog, "postmaster.opts"));
}

function archiveWords(paths: readonly string[], flags: RecoveryFlags): string[] {
  return [...flags.in ?? [], ...paths].flatMap((path) => {
    // The command itself is not repeated, since it may hold a password.
    if (restoreCommandAt(path)) return ["--restore-command", "COMMAND"];
    return /^-./.test(path) ? ["--in", path] : [path];
  });
}

/** The options that mean the same to `undo` and to `restore`. */
function sharedWords({ partial, source, copyDir, timeline, moneyDigits }: RecoveryFlags): string[] {
  return [
    ...partial ? ["--partial"] : [],
    ...optionWords({
      "--source": source === undefined ? undefined : withoutPassword(source),
      "--copy-dir": copyDir,
      "--timeline": timeline,
      "--money-digits": moneyDigits,
    }),
  ];
}

function optionWords(options: Record<string, string | number | undefined>): string[] {
  return Object.entries(options).flatMap(([flag, value]) =>
    value === undefined ? [] : [flag, String(value)]
  );
}

/** The connection string as it was typed, unless it holds a secret. */
function withoutPassword(conninfo: string): string {
  const safe = withoutSecrets(conninfo, {});
  const countOf = (text: string): number => Object.keys(parseConninfo(text)).length;
  return countOf(safe) === countOf(conninfo) ? conninfo : safe;
}
