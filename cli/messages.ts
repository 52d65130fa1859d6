// Everything that goes to standard error: warnings, errors, summaries and the progress bar.
//
// Messages hold names from the database, so their control characters are escaped here. A name can
// then neither command a terminal nor pass for another entry of the log.

import { formatPosition, type Log, WalsieveError, type Warning } from "../src/base/errors.ts";
import { plural, printable, printableJson } from "../src/base/wording.ts";
import { LogQueue } from "./log_queue.ts";
import { libcFor, OutputClosed, STDERR, writeMessage, writeOutput } from "../src/stdio/stdio.ts";

const MAX_WARNINGS_OF_A_KIND = 20;
const BAR_COLUMNS = 30;
const REDRAW_MILLISECONDS = 100;

/** The codes whose messages list several problems, or quote the output of another program. */
const MULTILINE_CODES = new Set([
  "SHADOW_FAILED",
  "SHADOW_SETUP",
  "SOURCE_AUTHENTICATION",
  "SOURCE_CONNECTION",
  "SOURCE_NOT_READY",
  "SOURCE_RETRY",
  "SOURCE_TLS",
  "TOAST_MODULE",
]);

export type LogFormat = "plain" | "json";

let logFormat: LogFormat | undefined;
let write = writeMessage;
const warned = new Map<string, Set<string>>();
const omitted = new Set<string>();
let isBarShown = false;
let lastDrawn = performance.now();

export const LOG: Log = { info: inform, warn, progress: showProgress };

/** Keeps the line breaks of `text`, so pass any name in it through `printable` first. */
export function say(text: string): void {
  const lines = text === "" ? "" : `${text.split("\n").map(printable).join("\n")}\n`;
  if (isBarShown || lines !== "") write(`${isBarShown ? "\r\x1b[K" : ""}${lines}`);
  isBarShown = false;
}

/** How the option parser prints its help and its complaints. */
export const PARSER_OUTPUT = {
  writeOut: writeOutput,
  writeErr: (text: string): void => say(text.replace(/\n$/, "")),
};

/** Puts a message on one line, unless messages with this code are meant to have several. */
function shown(message: string, code = ""): string {
  return MULTILINE_CODES.has(code) ? indented(message) : printable(message);
}

/** Only the first line of a message starts at the margin. */
function indented(text: string): string {
  return text.replace(/\n(?! {2})/g, "\n  ").replaceAll("\t", "  ");
}

/** From now on each message is a line of a log, with its time, and no warning is held back. */
export function startLog(format: LogFormat): void {
  logFormat = format;
  const libc = libcFor(STDERR);
  if (!libc) return;
  const queue = new LogQueue(libc, (count) => {
    const message = `Left out ${plural(count, "message")} while standard error was not being read`;
    warn({ code: "LOG_OVERFLOW", message });
  });
  write = (text) => queue.write(text);
}

export function inform(event: string, message: string): void {
  if (logFormat) log("info", message, { event });
  else say(shown(message));
}

function log(level: string, message: string, fields: Record<string, string | undefined>): void {
  const time = new Date().toJSON();
  if (logFormat === "json") return say(printableJson({ time, level, ...fields, message }));
  say(`${time} ${fields.code ? `${level} ${fields.code}: ` : ""}${shown(message, fields.code)}`);
}

/** Leaves out a kind of warning that does not apply to this run. */
export function omitWarning(code: Warning["code"]): void {
  omitted.add(code);
}

/** Whether a warning of this kind has been shown, by a command that keeps no log. */
export function hasWarned(code: Warning["code"]): boolean {
  return warned.has(code);
}

export function warn({ code, message }: Warning): void {
  if (omitted.has(code)) return;
  if (logFormat) return log("warning", message, { code });
  const seen = warned.get(code) ?? new Set();
  if (seen.has(message) || seen.size > MAX_WARNINGS_OF_A_KIND) return;
  warned.set(code, seen.add(message));
  const text = seen.size > MAX_WARNINGS_OF_A_KIND ? "More of these are not shown" : message;
  say(`walsieve: warning ${code}: ${shown(text, code)}`);
}

/** Draws a bar, on a terminal only. */
export function showProgress(done: number, total: number): void {
  if (logFormat === "json") return;
  if (performance.now() - lastDrawn < REDRAW_MILLISECONDS || !Deno.stderr.isTerminal()) return;
  const share = Math.min(1, done / total || 0);
  const bar = "█".repeat(Math.round(share * BAR_COLUMNS)).padEnd(BAR_COLUMNS, "░");
  write(`\r${bar} ${Math.floor(share * 100)}%\x1b[K`);
  isBarShown = true;
  lastDrawn = performance.now();
}

/** Prints an error and returns the exit status for it. */
export function reportError(error: unknown): number {
  if (error instanceof OutputClosed) return 0;
  if (error instanceof Deno.errors.PermissionDenied || (error as Error)?.name === "NotCapable") {
    sayError("IO_FAILED", (error as Error).message);
  } else if (error instanceof WalsieveError) {
    sayError(error.code, error.message, formatPosition(error.position) || undefined, error.remedy);
  } else {
    const text = `this is a bug; please report it\n${error instanceof Error ? error.stack : error}`;
    if (logFormat === "json") log("error", text, {});
    else say(`${errorPrefix()} ${indented(text)}`);
  }
  return error instanceof WalsieveError && error.code === "USAGE" ? 2 : 1;
}

function sayError(code: string, message: string, at?: string, remedy?: string): void {
  if (logFormat === "json") return log("error", message, { code, at, remedy });
  say(`${errorPrefix()} error ${code}: ${shown(message, code)}`);
  if (at) say(`  at ${printable(at)}`);
  if (remedy) say(`  remedy: ${printable(remedy)}`);
}

function errorPrefix(): string {
  return logFormat ? new Date().toJSON() : "walsieve:";
}
