import type { WarningHandler } from "../base/errors.ts";
import { readLines, reasonOf, statIfPresent } from "./files.ts";

/** One line of a password file. A field that is undefined matches anything. */
export interface PasswordLine {
  /** The host, port, database and user. */
  readonly fields: readonly (string | undefined)[];
  readonly password: string;
}

const FIELD = String.raw`((?:[^:\\]|\\.)*)`;
const LINE = new RegExp(String.raw`^(?!#)${`${FIELD}:`.repeat(4)}((?:[^:\\]|\\.?)*)`, "s");

/** Reads a `.pgpass` file. Like libpq, it ignores one that other users could read. */
export async function readPasswordFile(
  path: string,
  onWarning?: WarningHandler,
): Promise<PasswordLine[]> {
  const ignore = (reason: string): never[] => {
    const message = `The password file ${path} is ignored: ${reason}`;
    onWarning?.({ code: "SOURCE_PASSFILE_IGNORED", message });
    return [];
  };
  const info = await statIfPresent(path);
  if (!info) return [];
  if (!info.isFile) return ignore("it is not a plain file");
  if (Deno.build.os !== "windows" && (info.mode ?? 0) & 0o077) {
    return ignore("its group or others have access to it. Run chmod 600 on it");
  }
  const unescape = (field: string): string => field.replace(/\\(.)/gs, "$1");
  const lines = await readLines(path).catch((error) => ignore(reasonOf(error)));
  return lines.flatMap((line) => {
    const match = LINE.exec(line);
    if (!match) return [];
    const fields = match.slice(1, 5).map((field) => field === "*" ? undefined : unescape(field));
    return [{ fields, password: unescape(match[5]) }];
  });
}

/** The password on the first line that matches a host, port, database and user. */
export function findPassword(lines: PasswordLine[], wanted: string[]): string | undefined {
  return lines.find(({ fields }) =>
    fields.every((field, index) => field === undefined || field === wanted[index])
  )?.password;
}
