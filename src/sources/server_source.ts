// The WAL of a running server, with a slot that follows the cursor.

import type { History } from "../archive/timelines.ts";
import { WalsieveError } from "../base/errors.ts";
import type { WalBatch } from "../wal/batch.ts";
import { type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { segmentStart } from "../wal/segment_name.ts";
import { MessageReaders } from "../wal/unread_message.ts";
import { type LiveOptions, LiveWal } from "./live_wal.ts";
import { RestartWatch } from "./restart_watch.ts";
import type { SavedPosition, Server, Source, SourceReport, SourceStart } from "./source.ts";

export class ServerSource implements Source {
  readonly messageReaders = new MessageReaders();
  readonly isFinite = false;
  readonly server: Server;
  readonly #options: LiveOptions;
  readonly #watch: RestartWatch | undefined;
  readonly #closing = new AbortController();
  #live: LiveWal | undefined;

  /** @param restartLsn The earliest WAL that the next run may read. Undefined if there will be none. */
  constructor(options: LiveOptions, restartLsn: Lsn | undefined) {
    this.server = { conninfo: options.conninfo, archive: options.archive };
    this.#options = options;
    this.#watch = restartLsn === undefined ? undefined : new RestartWatch(options, restartLsn);
  }

  get history(): History {
    return this.#live!.history;
  }

  get endLsn(): Lsn {
    return maxLsn(this.#live?.serverLsn ?? 0n, this.#watch?.serverLsn ?? 0n);
  }

  get drainedLsn(): Lsn {
    return this.#live?.drainedLsn ?? 0n;
  }

  async open(start: SourceStart): Promise<void> {
    const wantsMessage = this.messageReaders.wants;
    const live = this.#live = new LiveWal({ ...this.#options, wantsMessage }, start);
    await live.connect();
    // It reports the server's faults as warnings, so only a bug can make it fail.
    this.#watch?.run(live, this.#closing.signal);
  }

  batches(): AsyncIterator<WalBatch, void> {
    return this.#live!.batches();
  }

  async *reread(from: Lsn, to: Lsn): AsyncGenerator<WalBatch, void> {
    const { segmentBytes } = this.#options.cluster;
    let lsn = segmentStart(from, segmentBytes);
    if (!await this.#has(lsn)) {
      // The server removes its oldest segments first, so bisecting finds the first that is left.
      let goneLsn = lsn;
      lsn = segmentStart(to, segmentBytes);
      while (lsn - goneLsn > segmentBytes) {
        const middle = segmentStart((goneLsn + lsn) / 2n, segmentBytes);
        if (await this.#has(middle)) lsn = middle;
        else goneLsn = middle;
      }
    }
    const { live, close } = this.#beside(lsn);
    try {
      yield* live.batches();
    } finally {
      await close();
    }
  }

  /** Whether the server or its archive has the segment that starts here. */
  async #has(lsn: Lsn): Promise<boolean> {
    if (lsn === 0n) return false;
    const { live, close } = this.#beside(lsn);
    try {
      await live.connect();
      return true;
    } catch (error) {
      if (error instanceof WalsieveError && error.code === "WAL_GAP") return false;
      throw error;
    } finally {
      await close();
    }
  }

  /** Makes a second reader, which has a connection of its own and no slot. */
  #beside(lsn: Lsn): { live: LiveWal; close: () => Promise<void> } {
    const live = new LiveWal({ ...this.#options, slot: undefined, onEvent: undefined }, { lsn });
    const { signal } = this.#closing;
    const close = (): Promise<void> => {
      signal.removeEventListener("abort", close);
      return live.close();
    };
    if (signal.aborted) void close();
    else signal.addEventListener("abort", close);
    return { live, close };
  }

  confirm(saved: SavedPosition): void {
    const { restartLsn, readLsn } = saved;
    this.#live!.confirm(this.#watch?.slotLsnFor(saved) ?? minLsn(restartLsn, readLsn));
  }

  describe(): SourceReport {
    const live = this.#live;
    const connected = live?.isInArchive ? "filling" : "reading";
    return {
      state: live?.isConnected ? connected : "connecting",
      connectionCount: live?.connectionCount ?? 0,
      unansweredMilliseconds: live?.unansweredMilliseconds,
      isRestartLost: this.#watch?.isLost ?? false,
    };
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#live?.close();
  }
}
