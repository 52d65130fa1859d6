// A path in a configuration file is relative to that file, so that the file works from any folder.

import { homedir } from "node:os";
import { dirname, isAbsolute, resolve } from "node:path";
import { parseConninfo } from "../../src/pg/conninfo.ts";
import { schemeOf } from "../../src/store/location.ts";

const FILE_KEYWORDS = ["passfile", "sslcert", "sslcrl", "sslcrldir", "sslkey", "sslrootcert"];

/** `-` stands for a standard stream. No shell has expanded a `~`. */
export function pathFrom(file: string, path: string): string {
  if (path === "" || path === "-" || schemeOf(path)) return path;
  return resolve(dirname(file), path.replace(/^~(?=\/|$)/, () => homedir()));
}

/** The same for the files that a connection string names. Throws if it is malformed. */
export function conninfoFrom(file: string, conninfo: string): string {
  const pairs = Object.entries(parseConninfo(conninfo));
  const isRelative = ([keyword, value]: [string, string]): boolean =>
    FILE_KEYWORDS.includes(keyword) && !isAbsolute(value) && value !== "system";
  if (!pairs.some(isRelative)) return conninfo;
  return pairs.map((pair) => {
    const value = isRelative(pair) ? pathFrom(file, pair[1]) : pair[1];
    return `${pair[0]}='${value.replace(/['\\]/g, "\\$&")}'`;
  }).join(" ");
}
