// A run that is killed or fails in the middle of a line leaves that line unfinished on standard output.
// If the next run has the same output, its first line would run on from there, and a reader that skips
// the broken line would lose that one too. With a transaction on each line, that is a whole transaction.

import { readPart } from "../../fs/files.ts";
import type { Progress } from "../../run/cursor.ts";
import { kindOf, STDOUT } from "../../stdio/stdio.ts";
import { SAVED_LINES, SAVED_PIPE } from "./saved.ts";

export const NEWLINE = 10;
const STDOUT_PATH = `/dev/fd/${STDOUT}`;

/**
 * Linux's name for standard output, such as `pipe:[1234]`, if that is a socket or a nameless pipe. The
 * reader of a named pipe is told when its writer goes, so it needs no help.
 */
export function pipeName(): string | undefined {
  return ifAllowed(() => /^(pipe|socket):.*/.exec(Deno.readLinkSync(STDOUT_PATH))?.[0]);
}

/** Whether an earlier process may have left standard output in the middle of a line. */
export function mayEndInCutLine(progress: Progress): boolean {
  if (kindOf(STDOUT) === "file") {
    return ifAllowed(() => {
      const { size } = Deno.statSync(STDOUT_PATH);
      return size > 0 && readPart(STDOUT_PATH, size - 1, 1)[0] !== NEWLINE;
    }) ?? false;
  }
  const name = SAVED_PIPE.in(progress)?.name;
  return name !== undefined && name === pipeName() && !SAVED_LINES.in(progress)?.isFinal;
}

/** The system may have no `/dev/fd`, or not let this user look there. */
function ifAllowed<Result>(look: () => Result): Result | undefined {
  try {
    return look();
  } catch {
    return undefined;
  }
}
