// Serves a store's released WAL over PostgreSQL's replication protocol. The shadow thus gets each
// record at once, where restore_command would make it wait for the end of the segment.

import type { Lsn } from "../../wal/lsn.ts";
import { segmentStart } from "../../wal/segment_name.ts";
import { ClientWire } from "./client_wire.ts";
import type { Account } from "./ownership.ts";
import { errorResponse, Refusal } from "./sender_messages.ts";
import { SenderSession } from "./sender_session.ts";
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
  /** Gets the apply LSN of each status update from the shadow. */
  readonly onApplied?: (lsn: Lsn) => void;
  /** Called if the store cannot be read or the socket fails. No client can cause that. */
  readonly onFailure: (error: unknown) => void;
  /** How often keepalives go out. The default is 5 s. */
  readonly tickMilliseconds?: number;
}

export class Walsender {
  readonly #options: WalsenderOptions;
  readonly #sessions = new Map<SenderSession, Promise<void>>();
  readonly #stopListening: () => Promise<void>;
  readonly #unwatch: () => void;
  readonly #timer: ReturnType<typeof setInterval>;
  #shadow: { session: SenderSession; applyLsn: Lsn } | undefined;

  constructor(options: WalsenderOptions) {
    const { path, account, store, onFailure, tickMilliseconds = 5000 } = options;
    this.#options = options;
    this.#stopListening = listenOn(path, account, (client) => this.#accept(client), onFailure);
    this.#unwatch = store.watch(() => {
      for (const session of this.#sessions.keys()) session.wake();
    });
    this.#timer = setInterval(() => this.#tick(), tickMilliseconds);
  }

  /** What the shadow last reported, or undefined while it is not streaming. A crash sets it back. */
  get applyLsn(): Lsn | undefined {
    return this.#shadow?.applyLsn;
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
  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#unwatch();
    await this.#stopListening();
    for (const session of this.#sessions.keys()) session.close();
    await Promise.all(this.#sessions.values());
  }

  async #accept(client: Deno.Conn): Promise<void> {
    const wire = new ClientWire(client);
    if (this.#sessions.size < MAX_CLIENTS) return this.#serve(wire);
    // A new socket's buffer is empty, so this write cannot stall.
    const refusal = new Refusal("53300", `walsieve serves at most ${MAX_CLIENTS} clients`, true);
    await wire.send(errorResponse(refusal)).catch(() => {});
    wire.close();
  }

  #serve(wire: ClientWire): void {
    const { store, onApplied, onFailure } = this.#options;
    const session: SenderSession = new SenderSession(wire, store, (applyLsn) => {
      if (session.applicationName !== SHADOW_APPLICATION) return;
      this.#shadow = { session, applyLsn };
      onApplied?.(applyLsn);
    });
    const served = session.run().finally(() => {
      this.#sessions.delete(session);
      if (this.#shadow?.session === session) this.#shadow = undefined;
    });
    this.#sessions.set(session, served.catch(onFailure));
  }

  /** Ticks are counted, not seconds, so that a stall of our own drops nobody. */
  #tick(): void {
    for (const session of this.#sessions.keys()) {
      if (++session.silentTicks > SILENT_TICKS) session.close();
      else session.ping(session.silentTicks >= SILENT_TICKS / 2);
    }
  }
}
