// Serves a store's released WAL over PostgreSQL's replication protocol. The shadow thus gets each
// record at once, where restore_command would make it wait for the end of the segment.

import { disk } from "../../fs/disk.ts";
import { ioError } from "../../fs/io_error.ts";
import { pendingFailure } from "../../base/waiting.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { segmentStart } from "../../wal/segment_name.ts";
import { ClientWire } from "./client_wire.ts";
import type { Account } from "./ownership.ts";
import { errorResponse, Refusal } from "./sender_messages.ts";
import { SenderSession, type StandbyProgress } from "./sender_session.ts";
import { listenOn } from "./sockets.ts";
import type { WalStore } from "./wal_store.ts";

/** The `application_name` by which the shadow is told from other clients. */
export const SHADOW_APPLICATION = "walsieve_shadow";

export const MAX_CLIENTS = 16;

/** A client that stays silent is asked for a reply from half of this on, and then dropped. */
const SILENT_TICKS = 12;

export interface WalsenderOptions {
  readonly store: WalStore;
  /** The socket, in a folder that only we can write to. Any that is there is replaced. */
  readonly path: string;
  /** Who may connect, besides ourselves. */
  readonly account?: Account;
  /** Hears each report of the shadow, and undefined when it disconnects. */
  readonly onProgress?: (progress: StandbyProgress | undefined) => void;
  /** How often keepalives go out. The default is 5 s. */
  readonly tickMilliseconds?: number;
}

export class Walsender {
  readonly #failure = pendingFailure();
  /** Rejects if the store cannot be read or the socket fails. No client can cause that. */
  readonly failed = this.#failure.promise;

  readonly #options: WalsenderOptions;
  readonly #listener: Deno.Listener;
  readonly #sessions = new Map<SenderSession, Promise<void>>();
  readonly #unwatch: () => void;
  readonly #timer: ReturnType<typeof setInterval>;
  readonly #accepting: Promise<void>;
  #shadow: { session: SenderSession; progress: StandbyProgress } | undefined;
  #closed: Promise<void> | undefined;

  private constructor(options: WalsenderOptions, listener: Deno.Listener) {
    this.#options = options;
    this.#listener = listener;
    this.#unwatch = options.store.watch(() => {
      for (const session of this.#sessions.keys()) session.wake();
    });
    this.#timer = setInterval(() => this.#tick(), options.tickMilliseconds ?? 5000);
    this.#accepting = this.#accept().catch((error) => {
      if (!this.#closed) this.#failure.reject(ioError(error, "listen on", options.path));
    });
  }

  static listen(options: WalsenderOptions): Walsender {
    return new Walsender(options, listenOn(options.path, options.account));
  }

  /**
   * The shadow's last report, or undefined while it is not streaming. After a crash it comes back
   * behind what it had reported.
   */
  get shadow(): StandbyProgress | undefined {
    return this.#shadow?.progress;
  }

  get clientCount(): number {
    return this.#sessions.size;
  }

  /** The start of the oldest segment that a connected client is being sent, if any is. */
  get neededLsn(): Lsn | undefined {
    let oldest: Lsn | undefined;
    for (const { positionLsn } of this.#sessions.keys()) {
      if (positionLsn !== undefined && positionLsn <= (oldest ?? positionLsn)) oldest = positionLsn;
    }
    return oldest && segmentStart(oldest, this.#options.store.cluster.segmentBytes);
  }

  /** Drops every client and removes the socket. */
  close(): Promise<void> {
    return this.#closed ??= (async () => {
      clearInterval(this.#timer);
      this.#unwatch();
      this.#listener.close();
      await this.#accepting;
      for (const session of this.#sessions.keys()) session.close();
      await Promise.all(this.#sessions.values());
      disk.remove(this.#options.path);
    })();
  }

  async #accept(): Promise<void> {
    while (true) {
      const wire = new ClientWire(await this.#listener.accept());
      if (this.#sessions.size < MAX_CLIENTS) {
        this.#serve(wire);
        continue;
      }
      // A new socket's buffer is empty, so this write cannot stall.
      const refusal = new Refusal("53300", `walsieve serves at most ${MAX_CLIENTS} clients`, true);
      await wire.send(errorResponse(refusal)).catch(() => {});
      wire.close();
    }
  }

  #serve(wire: ClientWire): void {
    const { store, onProgress } = this.#options;
    const session: SenderSession = new SenderSession(wire, store, (progress) => {
      if (session.applicationName !== SHADOW_APPLICATION) return;
      this.#shadow = { session, progress };
      onProgress?.(progress);
    });
    const served = session.run().finally(() => {
      this.#sessions.delete(session);
      if (this.#shadow?.session !== session) return;
      this.#shadow = undefined;
      onProgress?.(undefined);
    });
    this.#sessions.set(session, served.catch(this.#failure.reject));
  }

  /** Ticks are counted, not seconds, so that a stall of our own drops nobody. */
  #tick(): void {
    for (const session of this.#sessions.keys()) {
      if (++session.silentTicks > SILENT_TICKS) session.close();
      else session.ping(session.silentTicks >= SILENT_TICKS / 2);
    }
  }
}
