import { pause } from "../base/waiting.ts";
import type { OnProgress } from "./kind.ts";

const YIELD_MILLISECONDS = 50;

/** Local files are read synchronously, so a long copy gives the event loop time for signals. */
export class Pacer {
  #yieldedAt = performance.now();

  constructor(private readonly onProgress?: OnProgress) {}

  get isDue(): boolean {
    return performance.now() - this.#yieldedAt >= YIELD_MILLISECONDS;
  }

  async report(doneBytes: number, totalBytes: number): Promise<void> {
    this.onProgress?.(doneBytes, totalBytes);
    await pause(0);
    this.#yieldedAt = performance.now();
  }
}
