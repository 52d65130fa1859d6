import { discardUnfinishedFiles } from "../src/archive/pending_file.ts";

/** Takes over SIGINT and SIGTERM. `exitStatus` is what a shell gives for that signal. */
export function onInterrupt(handle: (exitStatus: number) => void): void {
  for (const [signal, number] of [["SIGINT", 2], ["SIGTERM", 15]] as const) {
    Deno.addSignalListener(signal, () => handle(128 + number));
  }
}

/** Removes temporary files when the user interrupts a command that writes some. */
export function cleanUpOnSignal(): void {
  onInterrupt((exitStatus) => {
    discardUnfinishedFiles();
    Deno.exit(exitStatus);
  });
}
