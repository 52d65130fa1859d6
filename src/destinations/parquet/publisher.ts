// Turns spooled files into Parquet files in the background. Those of one folder appear in order.

import { ByteWriter } from "../../base/byte_writer.ts";
import { clock } from "../../base/clock.ts";
import type { Log } from "../../base/errors.ts";
import { retry } from "../../base/retry.ts";
import { Halted } from "../../run/stage.ts";
import { isOutage } from "../../store/store.ts";
import { fileBytes } from "./file_bytes.ts";
import type { Lake } from "./lake.ts";
import { allColumnsOf } from "./layout.ts";
import type { Marker } from "./marker.ts";
import { PageMaker, type Pages } from "./pages.ts";
import { fileNameOf, lastPositionOf } from "./paths.ts";
import type { SpooledFile } from "./spool.ts";

export interface PublisherOptions {
  readonly lake: Lake;
  readonly marker: Marker;
  readonly log: Log;
  /** An outage of the store is waited out until this aborts. Without it, an outage is a fault. */
  readonly retriesUntil?: AbortSignal;
  readonly onProgress?: () => void;
  readonly onPublished?: () => void;
}

/** Files that are published together. */
export interface Delivery {
  readonly files: readonly SpooledFile[];
  /** For the marker. */
  readonly changeCount: number;
  /** Whether an earlier run may have published some of their rows. */
  readonly mayRepeat: boolean;
}

/** How much of a file's rows makes a page of each column. */
const PAGES_BYTES = 2 ** 20;
const SMALL_AT_ONCE = 16;
const DELAYS = { firstMilliseconds: 1000, maxMilliseconds: 30_000 };

export class Publisher {
  readonly counts = { files: 0, rows: 0, bytes: 0, retries: 0, failing: false };
  /** The spooled size of the files that it has been given, and of those that it has published. */
  givenBytes = 0;
  doneBytes = 0;
  /** Resolves when all is published. After a fault it rejects, and nothing more is published. */
  idle: Promise<void> = Promise.resolve();
  /** By folder, the last position that earlier runs have published there. */
  readonly #earlier = new Map<string, string | undefined>();
  readonly #stopping = new AbortController();

  readonly #endOfRetries: AbortSignal;

  constructor(private readonly options: PublisherOptions) {
    const { signal } = this.#stopping;
    this.#endOfRetries = AbortSignal.any([signal, options.retriesUntil ?? signal]);
  }

  /** Whether any folder that it has looked up had files of an earlier run. */
  get hasMetEarlier(): boolean {
    return [...this.#earlier.values()].some((position) => position !== undefined);
  }

  /** No row of these files may be one that a later run would spool again, unless `mayRepeat` is set. */
  add(delivery: Delivery): void {
    for (const { bytes } of delivery.files) this.givenBytes += bytes;
    this.idle = this.idle.then(() => this.#deliver(delivery));
  }

  /** Gives up at the next page. Returns whether it has met no fault. */
  stop(): Promise<boolean> {
    this.#stopping.abort();
    return this.idle.then(() => true, (error) => error instanceof Halted);
  }

  /** Does some work with the store, again and again while that is out. */
  async attempt(work: () => Promise<void>): Promise<void> {
    const { log, retriesUntil } = this.options;
    await retry(work, {
      ...DELAYS,
      signal: this.#endOfRetries,
      mayPass: (error) => retriesUntil !== undefined && isOutage(error),
      onRetry: (error) => {
        this.counts.retries++;
        this.counts.failing = true;
        log.warn({ code: "PARQUET_RETRY", message: `${(error as Error).message}. Trying again` });
      },
    });
    this.counts.failing = false;
  }

  async #deliver({ files, changeCount, mayRepeat }: Delivery): Promise<void> {
    if (this.#stopping.signal.aborted) throw new Halted();
    await this.attempt(() => this.options.marker.renew(changeCount));
    const folders = [...Map.groupBy(files, ({ head }) => head.folder).values()];
    const { small = [], large = [] } = Object.groupBy(
      folders,
      (own) => own.every(({ bytes }) => bytes < PAGES_BYTES) ? "small" : "large",
    );
    // A small file is mostly waiting for the disk or the store, and a large one needs memory.
    const queues = [large.values(), ...Array(SMALL_AT_ONCE).fill(small.values())];
    const results = await Promise.allSettled(queues.map((queue) => this.#work(queue, mayRepeat)));
    const faults = results.flatMap((each) => each.status === "rejected" ? [each.reason] : []);
    if (faults.length > 0) throw faults.find((each) => !(each instanceof Halted)) ?? faults[0];
  }

  /** Publishes the files of each folder that it takes from the queue. A fault stops the others too. */
  async #work(queue: Iterable<SpooledFile[]>, mayRepeat: boolean): Promise<void> {
    try {
      for (const files of queue) {
        for (const file of files) {
          await this.attempt(() => this.#publish(file, mayRepeat));
          file.spool.published.add(file.id);
          this.doneBytes += file.bytes;
          this.options.onPublished?.();
        }
      }
    } catch (error) {
      this.#stopping.abort();
      throw error;
    }
  }

  async #publish(file: SpooledFile, mayRepeat: boolean): Promise<void> {
    const { head, spool } = file;
    const lastPosition = spool.lastPositionOf(file);
    const earlier = mayRepeat ? await this.#earlierIn(head.folder) : undefined;
    if (earlier !== undefined && earlier >= lastPosition) return;
    const made = { rows: 0, bytes: 0 };
    const pages = counting(this.#pagesOf(file, earlier), ({ rowCount }) => made.rows += rowCount);
    const content = counting(fileBytes(head, pages), ({ length }) => made.bytes += length);
    const path = `${head.folder}/${fileNameOf(lastPosition)}`;
    await this.options.lake.write(path, mayRepeat ? this.#whileHeld(content) : content);
    this.counts.files++;
    this.counts.rows += made.rows;
    this.counts.bytes += made.bytes;
  }

  /**
   * Fails after the last byte, and so before the file appears, if another run has taken the folder
   * meanwhile. That run may have listed the folder already, and would publish the same rows. If it comes
   * after this check, it removes our unfinished file before it lists.
   */
  async *#whileHeld(content: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    yield* content;
    await this.options.marker.requireHeld();
  }

  async #earlierIn(folder: string): Promise<string | undefined> {
    if (!this.#earlier.has(folder)) {
      const { lake } = this.options;
      await lake.settle(folder);
      const names = await lake.namesIn(folder);
      this.#earlier.set(folder, names.flatMap((name) => lastPositionOf(name) ?? []).at(-1));
    }
    return this.#earlier.get(folder);
  }

  async *#pagesOf(file: SpooledFile, afterPosition: string | undefined): AsyncGenerator<Pages> {
    const maker = new PageMaker(allColumnsOf(file.head).map(({ type }) => type));
    for (const rows of rowsOf(file)) {
      if (this.#stopping.signal.aborted) throw new Halted();
      yield maker.make(rows, afterPosition);
      this.options.onProgress?.();
      if (file.bytes >= PAGES_BYTES) await clock.yield();
    }
  }
}

/** Publishes files that a cursor covers, when no stream is running. An outage is not waited out. */
export function publishOnce(
  options: PublisherOptions,
  files: readonly SpooledFile[],
  changeCount: number,
): Promise<void> {
  const publisher = new Publisher(options);
  publisher.add({ files, changeCount, mayRepeat: true });
  return publisher.idle;
}

/** A file's rows, in pieces that each make a page of every column. A piece lasts until the next. */
function* rowsOf({ spool, frames }: SpooledFile): Generator<Uint8Array> {
  const rows = new ByteWriter();
  for (const offset of frames) {
    spool.read(offset, rows);
    if (rows.length < PAGES_BYTES && offset !== frames.at(-1)) continue;
    yield rows.written();
    rows.clear();
  }
}

async function* counting<Item>(
  items: AsyncIterable<Item>,
  count: (item: Item) => unknown,
): AsyncGenerator<Item> {
  for await (const item of items) {
    count(item);
    yield item;
  }
}
