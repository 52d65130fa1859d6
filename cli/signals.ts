import { discardUnfinishedFiles } from "../src/archive/pending_file.ts";

/** Removes temporary files when the user interrupts a command that writes some. */
export function cleanUpOnSignal(): void {
  for (const [signal, number] of [["SIGINT", 2], ["SIGTERM", 15]] as const) {
    Deno.addSignalListener(signal, () => {
      discardUnfinishedFiles();
      Deno.exit(128 + number);
    });
  }
}
