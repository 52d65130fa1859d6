// The text of a restore command, and its placeholders. No error here quotes it: it may hold a secret.

import { usageError } from "../../base/errors.ts";

/**
 * `%r` tells a command which older files it may delete. This is what PostgreSQL gives when it must
 * delete none.
 */
const NO_RESTART_POINT = "0".repeat(24);
const PLACEHOLDER = /%(.?)/gs;
const EXAMPLE = "as in --restore-command 'cp /archive/%f %p'";

/** Throws unless PostgreSQL could restore with this command. */
export function checkCommand(command: string): void {
  const letters = [...command.matchAll(PLACEHOLDER)].map(([, letter]) => letter);
  if (letters.some((letter) => !["f", "p", "r", "%"].includes(letter))) {
    throw usageError(
      "The restore command has a % that is not %f, %p, %r or %%",
      "Write %% for a percent sign",
    );
  }
  if (!letters.includes("f") || !letters.includes("p")) {
    throw usageError(
      "The restore command needs both %f and %p",
      `Have it copy the file named %f to the path %p, ${EXAMPLE}`,
    );
  }
  if (command.includes("\0")) {
    throw usageError("The restore command has a zero byte", `Give a line of shell, ${EXAMPLE}`);
  }
}

/** Whether a shell reads this as itself, bare or in any quotes, and however many times it parses it. */
export function isPlainWord(text: string): boolean {
  return /^[\w./][\w./-]*$/.test(text);
}

/** Fills in the placeholders. `name` and `path` must be plain words. */
export function expandCommand(command: string, name: string, path: string): string {
  const values: Record<string, string> = { f: name, p: path, r: NO_RESTART_POINT, "%": "%" };
  return command.replace(PLACEHOLDER, (_, letter: string) => values[letter]);
}
