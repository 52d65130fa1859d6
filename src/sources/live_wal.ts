// A server's WAL as one unbroken run of batches, through reconnections, promotions and gaps that an
// archive can fill.
//
// Each connection starts a new walker at the start of the segment that we are in. What the last
// connection left of an unfinished record is thus forgotten, as it must be after a crash or a
// promotion, and the records that come again are checked against those that came before.

import { readArchived, segmentOn } from "../archive/gap_filler.ts";
import { type History, type TimelineEntry, timelinesBefore } from "../archive/timelines.ts";
import { type ErrorCode, WalsieveError, type WarningHandler } from "../base/errors.ts";
import { backoff } from "../base/retry.ts";
import { pause, within } from "../base/waiting.ts";
import type { WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { segmentStart } from "../wal/segment_name.ts";
import { type PartialChunk, WalkStream } from "../wal/walk_stream.ts";
import type { WantsMessage } from "../wal/unread_message.ts";
import { connect, type Connection } from "../pg/connection.ts";
import { Continuity, START_ANEW } from "./continuity.ts";
import {
  dropReplicationSlot,
  identifySystem,
  startReplication,
  type WalStream,
} from "../pg/replication.ts";
import { findSegment } from "./retained_wal.ts";
import { isWalRemoved, SqlState, sqlStateOf } from "../pg/server_error.ts";
import { fetchHistory, requireReached, requireSameSystem } from "./server_history.ts";
import { isOutage } from "../store/store.ts";
import type { SourceStart } from "./source.ts";
import { restoreSlot, type Slot } from "../pg/slot.ts";

export interface LiveOptions {
  readonly conninfo: string;
  readonly cluster: ClusterInfo;
  readonly slot?: Slot;
  /** A folder of segments, for WAL that the server no longer has. */
  readonly archive?: string;
  /** When to connect again after a fault that may pass. The default is never. */
  readonly retries?: "always" | "once connected";
  /** Which huge messages are needed whole. By default none is. */
  readonly wantsMessage?: WantsMessage;
  readonly onWarning?: WarningHandler;
  readonly onEvent?: (event: string, message: string) => void;
}

const DELAYS = { firstMilliseconds: 100, maxMilliseconds: 5000 };
const STOP_MILLISECONDS = 5000;
/** A slot that our last session still holds, that is invalid, or that has just been dropped. */
const SLOT_STATES = /^(55006|55000|42704)/;
/** Too many connections, or a server that is stopping. */
const BUSY_STATES = /^(53[23]00|57)/;
/** Faults that the next run would meet again. */
const DEAD_ENDS: readonly ErrorCode[] = ["WAL_GAP", "SOURCE_DIVERGED"];

/** Ends one connection's chunks. If they just ended, the walker would take that for the end of the WAL. */
class EndOfTimeline extends Error {}

type Chunks = AsyncGenerator<PartialChunk | Uint8Array, void>;

export class LiveWal {
  /** The server's, as of the last connection. */
  history: History = { timelines: [], files: new Map() };
  /** Whether WAL that the server lacks is being read from the archive, which may yet prove to have a gap. */
  isInArchive = false;
  /** Every whole record before this has been taken. */
  drainedLsn: Lsn = 0n;
  connectionCount = 0;
  readonly #options: LiveOptions;
  readonly #before: SourceStart["before"];
  readonly #continuity: Continuity;
  readonly #closing = new AbortController();
  #connection: Connection | undefined;
  #stream: WalStream | undefined;
  #serverLsn: Lsn = 0n;
  #confirmedLsn: Lsn = 0n;
  /**
   * Where the slot stood when reading from the archive began, or zero. Earlier confirmations are not
   * sent, since they would move the slot back to WAL that the server no longer has.
   */
  #minSlotLsn: Lsn = 0n;
  /** Whether the slot was missing or invalid, and has been made again. */
  #hasMadeSlot = false;
  /** How many attempts have failed since WAL last came. */
  #failures = 0;
  /** The end of the bytes that the walker has taken. */
  #inputLsn: Lsn = 0n;

  constructor(options: LiveOptions, { lsn, before }: SourceStart) {
    this.#options = options;
    this.#before = before;
    this.#continuity = new Continuity(lsn, before?.mark);
  }

  get isConnected(): boolean {
    return this.#connection?.isOpen ?? false;
  }

  /** The furthest that the server has said its WAL goes. */
  get serverLsn(): Lsn {
    return maxLsn(this.#serverLsn, this.#stream?.serverEnd ?? 0n);
  }

  /** For how long the server has left a request for a reply unanswered. */
  get unansweredMilliseconds(): number {
    return this.#stream?.unansweredMilliseconds ?? 0;
  }

  /** Connects unless it is connected. It returns with no connection only if it was closed. */
  async connect(): Promise<void> {
    while (!this.#connection && !this.#closing.signal.aborted) {
      await this.#open().catch((error) => this.#recover(error));
    }
  }

  /** It ends only when closed. Each batch is valid until the next is pulled. */
  async *batches(): AsyncGenerator<WalBatch, void> {
    const { cluster, wantsMessage = () => false } = this.#options;
    for (await this.connect(); !this.#closing.signal.aborted; await this.connect()) {
      this.#continuity.restart();
      const walk = new WalkStream({ lendsBuffers: true }, wantsMessage);
      try {
        for await (const batch of ReadableStream.from(this.#readTimeline()).pipeThrough(walk)) {
          requireSameCluster(cluster, batch.cluster, "the source", { lsn: batch.startLsn });
          const fresh = this.#continuity.take(batch);
          if (fresh) yield fresh;
        }
      } catch (error) {
        if (error instanceof EndOfTimeline) await this.#disconnect();
        else await this.#recover(error);
      }
    }
  }

  /** Lets the slot give up the WAL before `lsn`. */
  confirm(lsn: Lsn): void {
    this.#confirmedLsn = lsn;
    this.#stream?.moveSlot(this.#slotLsn);
  }

  /** Makes sure that the server has heard the last confirmation. It never fails. */
  async close(): Promise<void> {
    this.#closing.abort();
    await within(STOP_MILLISECONDS, this.#stream?.stop().catch(() => {}) ?? Promise.resolve());
    await this.#disconnect();
  }

  /** Where the slot should be. Zero leaves it where it is. */
  get #slotLsn(): Lsn {
    return this.#options.slot && this.#confirmedLsn > this.#minSlotLsn ? this.#confirmedLsn : 0n;
  }

  async #open(): Promise<void> {
    const { conninfo, cluster, archive: folder, onWarning, onEvent } = this.#options;
    const options = { replication: "physical", onWarning } as const;
    let connection = await connect(conninfo, options);
    try {
      const server = await identifySystem(connection);
      requireSameSystem(connection, server, cluster);
      const history = await fetchHistory(connection, server.timeline);
      const { lsn } = this.#continuity;
      const reached = this.connectionCount > 0 && lsn > (this.#before?.lsn ?? 0n)
        ? { lsn, timelines: timelinesBefore(this.history.timelines, lsn) }
        : this.#before;
      if (reached) {
        requireReached(connection, server, history.timelines, reached.timelines, reached.lsn);
      }
      // A run that cannot go on must fail before it makes a slot.
      const { timelines } = history;
      const archive = folder === undefined ? undefined : { folder, cluster };
      const places = { connection, serverLsn: server.lsn, timelines, archive };
      const place = await findSegment(places, lsn);
      if (place === "nowhere") throw this.#gone(timelines, segmentStart(lsn, cluster.segmentBytes));
      this.isInArchive = place === "archive";
      if (!connection.isOpen) {
        // On a slow link, findSegment hangs up.
        connection = await connect(conninfo, { ...options, only: connection.host });
        requireSameSystem(connection, await identifySystem(connection), cluster);
      }
      await this.#restoreSlot(connection);
      if (this.#closing.signal.aborted) return await connection.close();
      this.history = history;
      this.#serverLsn = server.lsn;
      this.#connection = connection;
      this.connectionCount++;
      onEvent?.(
        "connected",
        `Connected to ${connection.description}, which is at ${formatLsn(server.lsn)} on ` +
          `timeline ${server.timeline}; reading from ${formatLsn(lsn)}`,
      );
    } catch (error) {
      await connection.close();
      throw error;
    }
    // The slot is taken at once, since a load may come before the first batch is pulled.
    this.#inputLsn = segmentStart(this.#continuity.lsn, cluster.segmentBytes);
    await this.#startStream();
  }

  async #restoreSlot(connection: Connection): Promise<void> {
    const { slot, onWarning } = this.#options;
    if (!slot) return;
    const { isNew, restartLsn } = await restoreSlot(connection, slot, onWarning);
    this.#hasMadeSlot ||= isNew;
    this.#minSlotLsn = this.isInArchive ? restartLsn : 0n;
  }

  async #startStream(): Promise<WalStream> {
    const connection = this.#connection!;
    const slot = this.#options.slot?.name;
    const next = maxLsn(this.#inputLsn, this.#continuity.lsn) + 1n;
    const { timeline } = timelinesBefore(this.history.timelines, next).at(-1)!;
    try {
      const start = { lsn: this.#inputLsn, timeline, slot, slotLsn: this.#slotLsn };
      const stream = this.#stream = await startReplication(connection, start);
      // A confirmation may have come meanwhile.
      stream.moveSlot(this.#slotLsn);
      return stream;
    } catch (error) {
      // A slot that was invalidated for being idle still shows a position. The next try makes a new one.
      if (sqlStateOf(error) === SqlState.objectNotInPrerequisiteState && slot !== undefined) {
        await dropReplicationSlot(connection, slot);
      }
      throw error;
    }
  }

  /** It resumes only when every batch of its last chunk has been taken. */
  async *#readTimeline(): Chunks {
    for (let stream = this.#stream!;; stream = await this.#startStream()) {
      try {
        // Leaving a `for await` would end the stream, which must outlast the last confirmation.
        for (let step = await stream.next(); !step.done; step = await stream.next()) {
          const { bytes, serverEnd } = step.value;
          this.#failures = 0;
          this.isInArchive = false;
          this.#inputLsn += BigInt(bytes.length);
          const hasMore = this.#inputLsn < serverEnd;
          yield { bytes, hasMore };
          if (!hasMore) this.drainedLsn = this.#inputLsn;
        }
        throw new EndOfTimeline();
      } catch (error) {
        if (!isWalRemoved(error)) throw error;
      }
      this.#forgetStream();
      this.isInArchive = true;
      const gapLsn = this.#inputLsn;
      yield* this.#readArchive();
      if (this.#inputLsn === gapLsn) throw this.#gone(this.history.timelines, gapLsn);
      // The error has dropped a temporary slot.
      await this.#restoreSlot(this.#connection!);
      // If the archive has all that the server has written, no chunk will come to say so.
      this.isInArchive = this.#inputLsn < this.serverLsn;
    }
  }

  async *#readArchive(): Chunks {
    const { archive, cluster, onEvent } = this.#options;
    if (archive === undefined) return;
    const from = this.#inputLsn;
    // A standby can be behind the archive, and has to go on from where that ends.
    const { lsn: limit } = await identifySystem(this.#connection!);
    for await (const bytes of readArchived(archive, cluster, this.history.timelines, from, limit)) {
      if (this.#inputLsn === from) {
        onEvent?.("archive", `The source no longer has ${formatLsn(from)}; reading ${archive}`);
      }
      this.#inputLsn += BigInt(bytes.length);
      yield bytes;
    }
  }

  #gone(timelines: readonly TimelineEntry[], lsn: Lsn): WalsieveError {
    const { archive, cluster } = this.#options;
    const segment = segmentOn(timelines, lsn, cluster.segmentBytes);
    const [where, how] = archive === undefined
      ? ["", "Pass --archive with a folder that has"]
      : [`, nor does ${archive} have it`, `Restore into ${archive}`];
    return new WalsieveError(
      "WAL_GAP",
      `The WAL is gone: the source no longer has segment ${segment}${where}`,
      `${how} that segment and those after it. If there is none, changes are lost. ${START_ANEW}`,
      { lsn },
    );
  }

  /** Throws a fault that will not pass, and waits after one that may. */
  async #recover(error: unknown): Promise<void> {
    const isDeadEnd = error instanceof WalsieveError && DEAD_ENDS.includes(error.code);
    if (isDeadEnd) await within(STOP_MILLISECONDS, this.#dropNewSlot().catch(() => {}));
    await this.#disconnect();
    const { signal } = this.#closing;
    if (signal.aborted) return;
    const { retries, onWarning } = this.#options;
    if (!(error instanceof WalsieveError)) throw error;
    // The walker counts offsets from the start of its input, which is no file.
    if (error.position.file === undefined) error.position.offset = undefined;
    const state = sqlStateOf(error);
    const isAway = error.code === "SOURCE_CONNECTION" || BUSY_STATES.test(state) || isOutage(error);
    const mayPass = SLOT_STATES.test(state) ||
      (isAway && (retries === "always" || this.connectionCount > 0));
    if (!retries || !mayPass) throw error;
    const delay = backoff(++this.#failures, DELAYS);
    onWarning?.({ code: "SOURCE_RETRY", message: `${error.message}. Trying again in ${delay} ms` });
    await pause(delay, signal);
  }

  /** A slot that was made for a run which cannot go on would only keep WAL. */
  async #dropNewSlot(): Promise<void> {
    const connection = this.#connection;
    if (!this.#hasMadeSlot || !connection) return;
    await this.#stream?.stop();
    await dropReplicationSlot(connection, this.#options.slot!.name);
  }

  #forgetStream(): void {
    this.#serverLsn = this.serverLsn;
    this.#stream = undefined;
  }

  async #disconnect(): Promise<void> {
    const connection = this.#connection;
    this.#connection = undefined;
    this.#forgetStream();
    await connection?.close();
  }
}
