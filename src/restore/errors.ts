import { WalsieveError } from "../base/errors.ts";

export function backupDamaged(message: string, file?: string): WalsieveError {
  const remedy = "Use another copy of this backup, or an earlier backup with the WAL since";
  return new WalsieveError("BACKUP_DAMAGED", message, remedy, { file });
}

/** @param reason A clause that says how the target lies before the backup's end. */
export function backupTooNew(reason: string, file: string): WalsieveError {
  return new WalsieveError(
    "BACKUP_TOO_NEW",
    `A recovery can stop only after its backup's end, but ${reason}`,
    "Pass --backup with an earlier one. Deleted and overwritten rows need none: see `walsieve undo`",
    { file },
  );
}
