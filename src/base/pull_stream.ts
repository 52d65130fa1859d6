// The kind of TransformStream that every stage of the pipeline is.

/** What a {@link PullStream} runs. Its results are taken one at a time, as the reader asks. */
export interface Core<Input, Output> {
  start?(): Promise<void>;
  transform(chunk: Input): Iterable<Output> | Promise<Iterable<Output>>;
  /** The input has ended. */
  flush?(): Iterable<Output>;
  /** Once this is true, the stream ends and cancels the rest of its input. */
  isDone?(): boolean;
  /** Frees what the core holds, however the stream has ended. It may be called twice. */
  close?(): void;
}

/** Travels through every stream unchanged, in order with the data. A checkpoint is one. */
export class Marker {}

/**
 * A TransformStream that works only on demand. After each result it waits until the reader asks for
 * another, and only then goes on, or accepts more input. Three things follow from that:
 *
 * - A result may lie in a buffer that the core reuses, since the reader has finished with it by then.
 * - One chunk may give any number of results, and none of them is queued.
 * - A fault reaches the reader after all the results that came before it.
 */
export class PullStream<Input, Output> extends TransformStream<Input, Output> {
  /** Gives the results. */
  override readonly readable: ReadableStream<Output>;

  constructor(core: Core<Input, Output>) {
    let demand = Promise.withResolvers<void>();
    const step = async (
      controller: TransformStreamDefaultController<Output>,
      results: () => Iterable<Output> | Promise<Iterable<Output>>,
    ): Promise<void> => {
      for (const result of await results()) {
        demand = Promise.withResolvers();
        controller.enqueue(result);
        await demand.promise;
      }
    };
    const flush = (): Iterable<Output> => core.flush?.() ?? [];
    super({
      start: () => core.start?.(),
      async transform(chunk, controller) {
        const isMarker = chunk instanceof Marker;
        await step(controller, () => isMarker ? [chunk as Output] : core.transform(chunk));
        if (!core.isDone?.()) return;
        await step(controller, flush);
        controller.terminate();
      },
      flush: (controller) => step(controller, flush),
    });
    // A transformer is not told when its reader asks for more, so a second readable side listens.
    const reader = super.readable.getReader();
    const close = (): void => core.close?.();
    reader.closed.then(close, close);
    this.readable = new ReadableStream({
      async pull(controller) {
        demand.resolve();
        const { done, value } = await reader.read();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel(reason) {
        demand.promise.catch(() => {});
        demand.reject(reason);
        return reader.cancel(reason).catch(() => {});
      },
    }, { highWaterMark: 0 });
  }
}

/** An option of the streams that give batches. */
export interface LendingOptions {
  /**
   * Give batches in buffers that the stream reuses, which spares a copy. Each batch is then valid only
   * until the next is asked for.
   */
  lendsBuffers?: boolean;
}
