// Everything that goes to standard error: warnings, errors, summaries and the progress bar.

import { formatPosition, WalsieveError, type Warning } from "../src/errors.ts";
import { OutputClosed, writeMessage } from "./stdio.ts";

const MAX_WARNINGS_OF_A_KIND = 20;
const BAR_COLUMNS = 30;
const REDRAW_MILLISECONDS = 100;

const warned = new Map<string, Set<string>>();
let isBarShown = false;
let lastDrawn = performance.now();

export function say(text: string): void {
  writeMessage(`${isBarShown ? "\r\x1b[K" : ""}${text === "" ? "" : `${text}\n`}`);
  isBarShown = false;
}

export function warn({ code, message }: Warning): void {
  const seen = warned.get(code) ?? new Set();
  if (seen.has(message) || seen.size > MAX_WARNINGS_OF_A_KIND) return;
  warned.set(code, seen.add(message));
  say(
    `walsieve: warning ${code}: ${
      seen.size > MAX_WARNINGS_OF_A_KIND ? "More of these are not shown" : message
    }`,
  );
}

/** Draws a bar, on a terminal only. */
export function showProgress(done: number, total: number): void {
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
    say(`walsieve: error IO_FAILED: ${(error as Error).message}`);
    return 1;
  }
  if (!(error instanceof WalsieveError)) {
    say(
      `walsieve: this is a bug; please report it\n${error instanceof Error ? error.stack : error}`,
    );
    return 1;
  }
  const position = formatPosition(error.position);
  say(`walsieve: error ${error.code}: ${error.message}`);
  if (position) say(`  at ${position}`);
  say(`  remedy: ${error.remedy}`);
  return error.code === "USAGE" ? 2 : 1;
}

export function usageError(message: string, remedy: string): WalsieveError {
  return new WalsieveError("USAGE", message, remedy);
}
