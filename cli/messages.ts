// Everything that goes to standard error: warnings, errors, summaries and the progress bar.

import { formatPosition, WalsieveError, type Warning } from "../src/errors.ts";
import { OutputClosed, writeMessage } from "./stdio.ts";

const MAX_WARNINGS_OF_A_KIND = 20;
const BAR_COLUMNS = 30;
const REDRAW_MILLISECONDS = 100;

export type LogFormat = "plain" | "json";

let logFormat: LogFormat | undefined;
const warned = new Map<string, Set<string>>();
let isBarShown = false;
let lastDrawn = performance.now();

export function say(text: string): void {
  writeMessage(`${isBarShown ? "\r\x1b[K" : ""}${text === "" ? "" : `${text}\n`}`);
  isBarShown = false;
}

/** From now on each message is a line of a log, with its time, and no warning is held back. */
export function startLog(format: LogFormat): void {
  logFormat = format;
}

export function inform(event: string, message: string): void {
  if (logFormat) log("info", message, { event });
  else say(message);
}

function log(level: string, message: string, fields: Record<string, string | undefined>): void {
  const time = new Date().toJSON();
  if (logFormat === "json") return say(JSON.stringify({ time, level, ...fields, message }));
  say(`${time} ${fields.code ? `${level} ${fields.code}: ` : ""}${message}`);
}

export function warn({ code, message }: Warning): void {
  if (logFormat) return log("warning", message, { code });
  const seen = warned.get(code) ?? new Set();
  if (seen.has(message) || seen.size > MAX_WARNINGS_OF_A_KIND) return;
  warned.set(code, seen.add(message));
  const text = seen.size > MAX_WARNINGS_OF_A_KIND ? "More of these are not shown" : message;
  say(`walsieve: warning ${code}: ${text}`);
}

/** Draws a bar, on a terminal only. */
export function showProgress(done: number, total: number): void {
  if (logFormat === "json") return;
  if (performance.now() - lastDrawn < REDRAW_MILLISECONDS || !Deno.stderr.isTerminal()) return;
  const share = Math.min(1, done / total || 0);
  const bar = "█".repeat(Math.round(share * BAR_COLUMNS)).padEnd(BAR_COLUMNS, "░");
  writeMessage(`\r${bar} ${Math.floor(share * 100)}%\x1b[K`);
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
    if (logFormat) log("error", text, {});
    else say(`walsieve: ${text}`);
  }
  return error instanceof WalsieveError && error.code === "USAGE" ? 2 : 1;
}

function sayError(code: string, message: string, at?: string, remedy?: string): void {
  if (logFormat === "json") return log("error", message, { code, at, remedy });
  say(`${logFormat ? new Date().toJSON() : "walsieve:"} error ${code}: ${message}`);
  if (at) say(`  at ${at}`);
  if (remedy) say(`  remedy: ${remedy}`);
}

export function usageError(message: string, remedy: string): WalsieveError {
  return new WalsieveError("USAGE", message, remedy);
}
