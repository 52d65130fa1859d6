import { pause } from "../src/base/waiting.ts";

const DEADLINE_MILLISECONDS = 120_000;

/** Polls until `holds` gives something true, and fails with `what` after two minutes. */
export async function until(what: string | (() => string), holds: () => unknown): Promise<void> {
  const deadline = Date.now() + DEADLINE_MILLISECONDS;
  for (let start = Date.now(); !await holds(); start = Date.now()) {
    if (Date.now() > deadline) {
      throw new Error(`Timed out: ${typeof what === "string" ? what : what()}`);
    }
    // A check that starts a program would otherwise take the processor from what it waits for.
    const cost = Date.now() - start;
    await pause(20 + Math.min(cost, 300));
  }
}
