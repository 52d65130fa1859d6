// Holds the shadow's WAL at each stop that folder_copies.ts finds, until the shadow has made a
// restartpoint. It runs in the background, since the pipeline may be waiting for WAL behind a stop.

import type { WarningHandler } from "../../base/errors.ts";
import type { ClassifiedBatch } from "../../classify/classified_batch.ts";
import { pause } from "../../base/waiting.ts";
import type { FolderCopies, Stop } from "./folder_copies.ts";
import type { Shadow } from "./shadow.ts";
import type { Supervisor } from "./supervisor.ts";
import type { Connection } from "../../pg/connection.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";

export interface CopyGateOptions {
  readonly shadow: Shadow;
  readonly copies: FolderCopies;
  readonly connect: (server: Supervisor) => Promise<Connection>;
  readonly onWarning: WarningHandler;
  readonly onFailure: (error: unknown) => void;
  /**
   * How long to wait for a restartpoint. A standby can make none from a checkpoint that it replayed
   * while it was not yet consistent and missed a page. The default is two minutes.
   */
  readonly timeoutMilliseconds?: number;
}

const POLL_MILLISECONDS = 20;
const ASK_MILLISECONDS = 1000;
const MAX_STOPS = 64;

export class CopyGate {
  readonly #options: CopyGateOptions;
  readonly #closing = new AbortController();
  #isWatching = false;
  #isAsking = false;
  /** The stop whose checkpoint the shadow has replayed. */
  #waiting: { copyLsn: Lsn; since: number; askedAt: number } | undefined;

  /** The gate must exist before the server starts. */
  constructor(options: CopyGateOptions) {
    this.#options = options;
    this.#update();
  }

  get copies(): FolderCopies {
    return this.#options.copies;
  }

  /** Whether the reader should let the shadow pass some stops before it finds more. */
  get isFull(): boolean {
    const { shadow, copies } = this.#options;
    const stop = copies.isEmpty ? undefined : copies.stops.at(MAX_STOPS);
    return stop !== undefined && stop.lsn <= shadow.store.releasedLsn;
  }

  /** Must see each batch before any new WAL in it is released. */
  take(batch: ClassifiedBatch): void {
    this.copies.take(batch);
    if (!this.copies.isEmpty) this.#update();
  }

  /** A session that is still open ends with the server. */
  close(): void {
    this.#closing.abort();
  }

  #update(): void {
    const { shadow, copies, onFailure } = this.#options;
    shadow.store.stopAt(copies.stops.at(0)?.lsn);
    if (!copies.isEmpty && !this.#isWatching) this.#watch().catch(onFailure);
  }

  async #watch(): Promise<void> {
    const { shadow, copies } = this.#options;
    this.#isWatching = true;
    while (!copies.isEmpty) {
      await pause(POLL_MILLISECONDS, this.#closing.signal);
      if (this.#closing.signal.aborted) return;
      if (!shadow.server) continue;
      copies.forget(shadow.server.redoLsn());
      const stop = copies.stops.at(0);
      if (stop && shadow.replayedLsn >= stop.checkpointLsn) {
        this.#awaitRestartpoint(stop, shadow.server);
      } else this.#waiting = undefined;
      this.#update();
    }
    this.#isWatching = false;
  }

  #awaitRestartpoint({ copyLsn }: Stop, server: Supervisor): void {
    const { copies, onWarning, timeoutMilliseconds = 120_000 } = this.#options;
    const now = performance.now();
    if (this.#waiting?.copyLsn !== copyLsn) {
      this.#waiting = { copyLsn, since: now, askedAt: -Infinity };
    }
    if (now - this.#waiting.since > timeoutMilliseconds) {
      copies.forget(copyLsn + 1n);
      onWarning({
        code: "SHADOW_NO_RESTARTPOINT",
        message: `The shadow has made no restartpoint since a database was copied or moved at ` +
          `${formatLsn(copyLsn)}, and goes on without one. If it crashes before the next, build ` +
          "it again",
      });
    } else if (!this.#isAsking && now - this.#waiting.askedAt > ASK_MILLISECONDS) {
      this.#waiting.askedAt = now;
      this.#isAsking = true;
      // If we may not, or cannot log in, the server's own timer brings one within half a minute.
      this.#ask(server).catch(() => {}).finally(() => this.#isAsking = false);
    }
  }

  async #ask(server: Supervisor): Promise<void> {
    const connection = await this.#options.connect(server);
    await connection.query("CHECKPOINT").finally(() => connection.close());
  }
}
