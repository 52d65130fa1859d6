import { WalsieveError } from "../base/errors.ts";

/** A backup's file is not what the backup's own records say. */
export function damaged(expected: string, file: string, offset?: number): WalsieveError {
  return new WalsieveError(
    "BACKUP_DAMAGED",
    `Expected ${expected}`,
    "Use another backup, or another copy of this one",
    { file, offset },
  );
}
