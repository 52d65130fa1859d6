import type { Warning, WarningHandler } from "../base/errors.ts";
import { PullStream } from "../base/pull_stream.ts";
import { mirrorOf } from "../catalog/catalog.ts";
import { Classifier } from "../classify/classifier.ts";
import { ClassifyStream } from "../classify/classify_stream.ts";
import { endLsnOf, recordsUpTo, type WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import { RecordReader } from "../wal/record.ts";
import { WalkStream } from "../wal/walk_stream.ts";
import type { WalkOptions } from "../wal/walker.ts";
import type { ChangeBatch } from "./change_batch.ts";
import { Choice, type PatternOptions } from "./choice.ts";
import { commitsLeftOut, requireEndAfterCatalog, warnOfEarlyEnd } from "./coverage.ts";
import { databaseToDecode, DecodeStream, type DecodeStreamOptions } from "./decode_stream.ts";
import type { DecodedEvent } from "./events.ts";
import { type FormatReader, formatReaders, type Selection, selectionOf } from "./table_choice.ts";

/** Options for a {@link ChangeStream}. */
export interface ChangeOptions
  extends Omit<DecodeStreamOptions, "lendsBuffers">, WalkOptions, PatternOptions {
  /** Refuse a pattern that must match a table or a column, and does not. On by default. */
  strictNames?: boolean;
}

/**
 * Reads the bytes of consecutive WAL segments, and gives one database's committed changes in commit
 * order. It takes no more input than its reader keeps up with. Transactions beyond the memory budget
 * spill to a temporary file, which needs permission to read and write there.
 *
 * It is a `WalkStream`, a `ClassifyStream` and a `DecodeStream` piped together. If it is piped straight
 * to a format's stream, it decodes just what that format's options choose, as `walsieve changes` does.
 *
 * @example Print what was deleted
 * ```ts
 * import { ChangeStream, openCatalog } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * for await (const batch of wal.pipeThrough(new ChangeStream({ catalog }))) {
 *   for (const change of batch) {
 *     if (change.action === "delete") console.log(change.table, change.old);
 *   }
 * }
 * ```
 */
export class ChangeStream implements ReadableWritablePair<ChangeBatch, Uint8Array> {
  /** Takes WAL, starting at a segment's start and no later than the catalog's LSN. */
  readonly writable: WritableStream<Uint8Array>;
  /** Gives each transaction as one or more batches. */
  readonly readable: ReadableStream<ChangeBatch>;

  /** Makes a stream for the catalog's database. */
  constructor(options: ChangeOptions) {
    const database = databaseToDecode(options);
    requireEndAfterCatalog(options.endLsn, options.catalog.lsn);
    // A record that starts before the WAL is before the catalog too, and the decoder reports those.
    const onWarning = (warning: Warning): void => {
      if (warning.code !== "WAL_LEADING_FRAGMENT") options.onWarning?.(warning);
    };
    const mayBeOurs = (oid: number): boolean => typeof database === "string" || oid === database;
    const walk = new WalkStream({ ...options, onWarning, lendsBuffers: true }, mayBeOurs);
    this.writable = walk.writable;
    this.readable = new BatchReadable(walk.readable, options);
  }
}

/** The output of a {@link ChangeStream}. It starts to decode at its first read, once its reader is known. */
class BatchReadable extends ReadableStream<ChangeBatch> {
  readonly #source: BatchSource;

  constructor(wal: ReadableStream<WalBatch>, options: ChangeOptions) {
    const source = new BatchSource(wal, options);
    super(source, { highWaterMark: 0 });
    this.#source = source;
  }

  override pipeThrough<Output>(
    transform: ReadableWritablePair<Output, ChangeBatch>,
    options?: StreamPipeOptions,
  ): ReadableStream<Output> {
    this.#source.format = formatReaders.get(transform.writable);
    return super.pipeThrough(transform, options);
  }

  override pipeTo(target: WritableStream<ChangeBatch>, options?: StreamPipeOptions): Promise<void> {
    this.#source.format = formatReaders.get(target);
    return super.pipeTo(target, options);
  }
}

/** Takes the batches out of a {@link DecodeStream}'s chunks, and copies them one at a time. */
class BatchSource implements UnderlyingDefaultSource<ChangeBatch> {
  /** The format that the batches are piped to, if they are. */
  format: FormatReader | undefined;
  readonly #wal: ReadableStream<WalBatch>;
  readonly #options: ChangeOptions;
  readonly #choice: Choice;
  #chunks: ReadableStreamDefaultReader<Iterable<DecodedEvent>> | undefined;
  #batches: AsyncGenerator<ChangeBatch> | undefined;

  constructor(wal: ReadableStream<WalBatch>, options: ChangeOptions) {
    this.#wal = wal;
    this.#options = options;
    this.#choice = new Choice(options);
  }

  async pull(controller: ReadableStreamDefaultController<ChangeBatch>): Promise<void> {
    try {
      this.#batches ??= this.#decode();
      const { done, value } = await this.#batches.next();
      if (done) controller.close();
      else controller.enqueue(value);
    } catch (error) {
      await this.cancel(error);
      throw error;
    }
  }

  cancel(reason: unknown): Promise<void> {
    // Cancelling fails only if the stream has failed already.
    return (this.#chunks ?? this.#wal).cancel(reason).catch(() => {});
  }

  /** What the format and the patterns choose together, if there is either. */
  #selection(): Selection | undefined {
    const choice = this.#choice;
    const own = this.format?.selection;
    if (choice.flags.length === 0) return own;
    const hasStrictNames = this.#options.strictNames ?? own?.hasStrictNames ?? true;
    return selectionOf({ wantsRewrites: true, followsDdl: true, ...own, hasStrictNames, choice });
  }

  async *#decode(): AsyncGenerator<ChangeBatch> {
    const onWarning = this.#options.onWarning ?? this.format?.onWarning;
    const options = { ...this.#options, onWarning, lendsBuffers: true };
    const catalogLsn = options.catalog.lsn;
    const selection = this.#selection();
    this.#choice.bind(mirrorOf(options.catalog), databaseToDecode(options));
    const decode = new DecodeStream(options, { selection });
    const classifier = new Classifier({
      mirrors: [mirrorOf(options.catalog)],
      database: databaseToDecode(options),
      toleratesLoss: true,
      wantsDefinitions: decode.needsDefinitions,
    });
    const { endLsn } = options;
    const wal = endLsn === undefined
      ? this.#wal
      : this.#wal.pipeThrough(endingAt(endLsn, onWarning));
    const chunks = wal
      .pipeThrough(new ClassifyStream(options, classifier))
      .pipeThrough(decode)
      .getReader();
    this.#chunks = chunks;
    let hasChanges = false;
    for (let chunk = await chunks.read(); !chunk.done; chunk = await chunks.read()) {
      for (const event of chunk.value) {
        if (event.kind === "schema") continue;
        hasChanges ||= event.block.length > 0;
        yield event.copy();
      }
    }
    if (decode.decoder.hasEarlyCommits && !hasChanges) onWarning?.(commitsLeftOut(catalogLsn));
  }
}

/** Ends the WAL after the last record that starts at or before `endLsn`, so that no later fault matters. */
function endingAt(endLsn: Lsn, onWarning?: WarningHandler): PullStream<WalBatch, WalBatch> {
  const record = new RecordReader();
  let walEnd = 0n;
  let isDone = false;
  return new PullStream({
    transform(batch) {
      const count = batch.offsets.length;
      if (count > 0) walEnd = record.load(batch).read(count - 1).endLsn;
      isDone = endLsnOf(batch) > endLsn;
      return [recordsUpTo(batch, endLsn + 1n)];
    },
    flush() {
      warnOfEarlyEnd(walEnd, endLsn, onWarning);
      return [];
    },
    isDone: () => isDone,
  });
}
