// Finds what would take a psql script beyond its throwaway cluster. It reads the script's text, so it
// guards against accidents and is no sandbox: SQL that is put together at run time gets past it.

import { existsSync } from "node:fs";

/** A backslash command of psql's, with its arguments. In a string, one seldom follows a space. */
const command = (names: string, rest: string): RegExp =>
  new RegExp(String.raw`(?:^|[\s;])\\(?:${names})${rest}`, "gm");

const FORBIDDEN: readonly (readonly [reason: string, pattern: RegExp])[] = [
  ["runs a shell command", /\\!/],
  ["runs a shell command", command("[a-z_]+", String.raw`[ \t].*${"`"}`)],
  ["runs a program", command("g|gx|o|out|w|write", String.raw`[ \t]+(?:\(.*\)[ \t]*)?'?\|`)],
  ["runs a program", command("e|edit|ef|ev", String.raw`(?:\s|$)`)],
  ["runs a program", /\b(?:from|to)\s+program\b|\bfile_fdw\b/i],
  ["runs another script", command("i|ir|include|include_relative", String.raw`[ \t]`)],
  ["changes its folder", command("cd", String.raw`(?:\s|$)`)],
  ["changes the server's configuration", /\balter\s+system\b/i],
  ["opens a connection", /\bdblink|\bpostgres_fdw\b|\b(?:create|alter)\s+subscription\b/i],
  // More than a database and a role, or a connection string.
  ["opens a connection", command("c|connect", String.raw`(?:(?:[ \t]+\S+){3}|[ \t].*(?:=|://))`)],
];

const PATH = String.raw`(:'?\w+'?|'[^']*'|[^\s(\\]\S*)`;

/** Each captures the file that is written. */
const WRITES: readonly RegExp[] = [
  /\bcopy\b[^;]*?\bto\s+(:'?\w+'?|E?'[^']*')/gi,
  /\blo_export\s*\([^,]*,\s*(?:'\s+(?=:))?(:'\w+'|[^,)]*)/gi,
  command("copy", String.raw`\b.*\b(?:to|TO)[ \t]+${PATH}`),
  command("g|gx|o|out|w|write|s", String.raw`[ \t]+(?:\(.*\)[ \t]*)?${PATH}`),
  command("lo_export", String.raw`[ \t]+\S+[ \t]+${PATH}`),
];

/** Why a script must not be run, with the line that says so, or undefined if it may be. */
export function hazardIn(script: string): string | undefined {
  const text = script.replace(/^[ \t]*--.*$/gm, "");
  const at = (match: RegExpExecArray, reason: string): string =>
    `line ${text.slice(0, match.index + match[0].length).trimEnd().split("\n").length} ${reason}`;
  for (const [reason, pattern] of FORBIDDEN) {
    const match = new RegExp(pattern).exec(text);
    if (match) return at(match, reason);
  }
  for (const match of WRITES.flatMap((pattern) => [...text.matchAll(pattern)])) {
    if (!staysInside(match[1], text.slice(0, match.index))) {
      return at(match, "writes outside the cluster");
    }
  }
  for (const match of text.matchAll(/\btablespace\b[^;]*?\blocation\s+(?:'(\/[^']*)'|:)/gi)) {
    // The server makes a tablespace only in a folder that exists.
    if (match[1] === undefined || existsSync(match[1])) {
      return at(match, "writes outside the cluster");
    }
  }
  return undefined;
}

/** Relative paths start in the cluster's folder, and so do those built on pg_regress's variables. */
function staysInside(path: string, before: string): boolean {
  const variable = /^:'?(\w+)/.exec(path)?.[1];
  if (variable === undefined) {
    return path === "'/dev/null'" || /^'?\w[\w./-]*'?;?$/.test(path) && !path.includes("..");
  }
  const value = [...before.matchAll(command("set", `[ \\t]+${variable}[ \\t]+(.*)`))].at(-1)?.[1];
  return /^:abs_(?:build|src)dir '[\w./-]*'$/.test(value ?? "") && !value!.includes("..");
}
