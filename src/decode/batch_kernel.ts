// Gives a decoder the WAL kernel that holds its batch, with the batch's classes, routes and notes.

import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { type Kernel, KernelFinder } from "../wal/kernel/kernel.ts";

/**
 * Counts the loads of all decoders. Those of several databases take turns within a batch, and share its
 * kernel, but each has routes of its own.
 */
let loadCount = 0;

export class BatchKernel {
  readonly #finder = new KernelFinder();
  #batch: ClassifiedBatch | undefined;
  #kernel: Kernel | undefined;
  #lastLoad = -1;

  /** Undefined if the batch is too large for a kernel. Ask again whenever another decoder may have run. */
  of(batch: ClassifiedBatch): Kernel | undefined {
    if (batch !== this.#batch) {
      this.#batch = batch;
      this.#kernel = this.#finder.find(batch);
    } else if (this.#lastLoad === loadCount) return this.#kernel;
    const kernel = this.#kernel;
    this.#lastLoad = ++loadCount;
    kernel?.routes.set(batch.routes);
    kernel?.classes.set(batch.classes);
    kernel?.notes.set(batch.notes);
    kernel?.loops.beginRows(batch.startLsn);
    return kernel;
  }
}
