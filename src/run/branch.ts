// After the classifier the pipeline forks: each stage pipes the same batches through its own stream.

import type { ClassifiedBatch } from "../classify/classified_batch.ts";

/** A `PullStream` that is piped to a stage's output. */
export class Branch<Result> {
  readonly #writer: WritableStreamDefaultWriter<ClassifiedBatch>;
  readonly #piping: Promise<void>;
  #batch!: ClassifiedBatch;

  /** @param take Gets each of the stream's results, with the batch that it came of. */
  constructor(
    stream: TransformStream<ClassifiedBatch, Result>,
    take: (result: Result, batch: ClassifiedBatch) => void | Promise<void>,
  ) {
    this.#writer = stream.writable.getWriter();
    const takeAll = async (): Promise<void> => {
      const reader = stream.readable.getReader();
      try {
        for (let step; !(step = await reader.read()).done;) await take(step.value, this.#batch);
      } catch (error) {
        await reader.cancel(error);
        throw error;
      }
    };
    this.#piping = takeAll();
    // `write` and `end` report a fault.
    this.#piping.catch(() => {});
  }

  /** Resolves when all results of the batch have been taken. */
  write(batch: ClassifiedBatch): Promise<void> {
    this.#batch = batch;
    return this.#writer.write(batch);
  }

  /** Tells the stream that the WAL has ended, and takes its last results. */
  async end(): Promise<void> {
    await Promise.all([this.#writer.close(), this.#piping]);
  }
}
