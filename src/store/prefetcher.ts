// Downloads the next objects of a series while one is being read, to hide the store's latency.

import { clock } from "../base/clock.ts";
import { read } from "./store.ts";

/** The most objects that are downloaded at once. Small ones need many, as each waits for a reply. */
export const MAX_DOWNLOADS = 16;
const MIN_DOWNLOADS = 3;
const DEFAULT_BUDGET_BYTES = 32 * 2 ** 20;
/** The object that is being read may hold this much, even if the others have used up the budget. */
const RESERVE_BYTES = 2 ** 20;

export interface Wanted {
  readonly path: string;
  /** A download that was started under another ETag is not used. */
  readonly etag?: string;
}

interface Download extends Wanted {
  readonly chunks: Uint8Array[];
  readonly stopping: AbortController;
  heldBytes: number;
  hasEnded: boolean;
  /** Its first bytes may be gone, so no other reader can use it. */
  hasReader?: boolean;
  failure?: { readonly error: unknown };
}

export class Prefetcher implements Disposable {
  readonly #budgetBytes: number;
  /** The first is the one that is being read. */
  #downloads: Download[] = [];
  #downloadCount = MIN_DOWNLOADS;
  #changed = Promise.withResolvers<void>();

  constructor(budgetBytes = DEFAULT_BUDGET_BYTES) {
    this.#budgetBytes = budgetBytes;
  }

  /** How many bytes have been downloaded and not yet read. */
  get heldBytes(): number {
    return this.#downloads.reduce((sum, { heldBytes }) => sum + heldBytes, 0);
  }

  /**
   * Yields the first object of the list, and starts on those after it. An object's fault is thrown
   * in its turn, after the bytes before it. Only one object can be read at a time.
   */
  async *read(series: readonly Wanted[]): AsyncGenerator<Uint8Array, void> {
    const earlier = new Set(this.#downloads);
    const find = ({ path, etag }: Wanted): Download | undefined =>
      [...earlier].find((each) => each.path === path && each.etag === etag && !each.hasReader);
    this.#downloads = series.slice(0, MAX_DOWNLOADS).flatMap((wanted, index) => {
      const found = find(wanted);
      if (found) earlier.delete(found);
      return found ?? (index < this.#downloadCount ? this.#start(wanted) : []);
    });
    for (const download of earlier) this.#stop(download);
    this.#notify();
    const [download] = this.#downloads;
    download.hasReader = true;
    let bytes = 0;
    try {
      while (download.chunks.length > 0 || !download.hasEnded) {
        const chunk = download.chunks.shift();
        if (!chunk) {
          await this.#changed.promise;
          continue;
        }
        download.heldBytes -= chunk.length;
        bytes += chunk.length;
        this.#notify();
        // Sockets are read only between the turns of the event loop.
        await clock.yield();
        yield chunk;
      }
      if (download.failure) throw download.failure.error;
      this.#downloadCount = Math.max(MIN_DOWNLOADS, this.#budgetBytes / bytes);
    } finally {
      this.#stop(download);
    }
  }

  /** Ends every download. The next read starts afresh. */
  [Symbol.dispose](): void {
    for (const download of this.#downloads) this.#stop(download);
  }

  #start({ path, etag }: Wanted): Download {
    const stopping = new AbortController();
    const download: Download = { path, etag, chunks: [], stopping, heldBytes: 0, hasEnded: false };
    this.#fill(download).catch((error) => download.failure = { error }).finally(() => {
      download.hasEnded = true;
      this.#notify();
    });
    return download;
  }

  async #fill(download: Download): Promise<void> {
    const { signal } = download.stopping;
    for await (const chunk of read(download.path, undefined, signal)) {
      download.chunks.push(chunk);
      download.heldBytes += chunk.length;
      this.#notify();
      while (!this.#hasRoom(download) && !signal.aborted) await this.#changed.promise;
      // A reader must not take a stop for the end of the object.
      signal.throwIfAborted();
    }
  }

  #hasRoom(download: Download): boolean {
    return this.heldBytes < this.#budgetBytes ||
      (download === this.#downloads[0] && download.heldBytes < RESERVE_BYTES);
  }

  #stop(download: Download): void {
    this.#downloads = this.#downloads.filter((other) => other !== download);
    download.stopping.abort();
    this.#notify();
  }

  #notify(): void {
    this.#changed.resolve();
    this.#changed = Promise.withResolvers();
  }
}
