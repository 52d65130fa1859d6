import { discardUnfinishedFiles } from "../src/fs/pending_file.ts";

/**
 * Takes over SIGINT and SIGTERM, and returns what gives them back. `exitStatus` is what a shell
 * gives for that signal.
 */
export function onInterrupt(handle: (exitStatus: number) => void): () => void {
  const listeners = [["SIGINT", () => handle(130)], ["SIGTERM", () => handle(143)]] as const;
  for (const [signal, listener] of listeners) Deno.addSignalListener(signal, listener);
  return () => {
    for (const [signal, listener] of listeners) Deno.removeSignalListener(signal, listener);
  };
}

/** Removes temporary files when the user interrupts a command that writes some. */
export function cleanUpOnSignal(): () => void {
  return onInterrupt((exitStatus) => {
    discardUnfinishedFiles();
    Deno.exit(exitStatus);
  });
}
