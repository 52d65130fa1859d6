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
  /** Takes the input. */
  override readonly writable: WritableStream<Input>;
  /** Gives the results. */
  override readonly readable: ReadableStream<Output>;

  // A transformer is not told when its reader asks for more, so both sides are made here.
  constructor(core: Core<Input, Output>) {
    super();
    let demand = Promise.withResolvers<void>();
    let input: WritableStreamDefaultController;
    let output: ReadableStreamDefaultController<Output>;
    const fail = (error: unknown): void => {
      core.close?.();
      output.error(error);
      input.error(error);
    };
    const give = async (results: Iterable<Output>): Promise<void> => {
      for (const result of results) {
        demand = Promise.withResolvers();
        output.enqueue(result);
        await demand.promise;
      }
    };
    const finish = async (): Promise<void> => {
      await give(core.flush?.() ?? []);
      core.close?.();
      output.close();
    };
    const write = async (chunk: Input): Promise<void> => {
      await demand.promise;
      await give(chunk instanceof Marker ? [chunk as Output] : await core.transform(chunk));
      if (!core.isDone?.()) return;
      await finish();
      input.error(new TypeError("The stream has ended, and takes no more input"));
    };
    const failing = (error: unknown): never => {
      fail(error);
      throw error;
    };
    this.readable = new ReadableStream({
      start: (controller) => void (output = controller),
      pull: () => demand.resolve(),
      cancel(reason) {
        demand.promise.catch(() => {});
        demand.reject(reason);
        fail(reason);
      },
    }, { highWaterMark: 0 });
    this.writable = new WritableStream({
      start(controller) {
        input = controller;
        return core.start?.().catch(failing);
      },
      write: (chunk) => write(chunk).catch(failing),
      close: () => finish().catch(failing),
      abort: fail,
    });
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
