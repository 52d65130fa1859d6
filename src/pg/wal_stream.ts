// The WAL of one timeline, read so that the server never has to wait for us.
//
// Synchronous commits. A sender that has a flush position is a synchronous standby as soon as
// synchronous_standby_names matches it, as `*` does. So none is reported while streaming. But only a
// flush position moves the slot. One is therefore sent, and withdrawn, in the same write as
// START_REPLICATION. WalSndLoop reads both messages before it leaves the state `catchup`, in which
// syncrep.c ignores a sender. To move the slot later, the COPY is restarted on the same connection.
//
// Shutdown. A server that is stopping waits until all its WAL has been sent and acknowledged, but its
// sender exits when the COPY ends. So a slow consumer delays it only until the next restart. While the
// consumer is stalled, the stream is "parked": it discards the WAL that arrives, and asks for it again
// afterwards. The slot stays active meanwhile, so nothing drops it for being idle.
//
// Slow links. Megabytes can be in flight when a restart is due, and discarding them each time could
// leave no progress at all. So the stream "drains": it sends CopyDone, delivers the WAL that still
// arrives, and starts the next COPY after the server's CopyDone. The slot is idle meanwhile.

import { viewOf } from "../base/bytes.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { emptyFeedback, statusUpdate } from "./feedback.ts";
import { lsnColumn, numberColumn } from "./reply.ts";
import { ServerError } from "./server_error.ts";
import { decodeRow, type Row, type Session } from "./session.ts";
import { connectionLost } from "./wire.ts";

/** A run of WAL. It starts where the one before it ended, and may end inside a record. */
export interface WalChunk {
  readonly lsn: Lsn;
  /** Valid only until the next pull or `stop`: copy what must outlive that. */
  readonly bytes: Uint8Array;
  /** How far the server's WAL went when it sent these bytes. */
  readonly serverEnd: Lsn;
}

/** What a stream needs in order to start one COPY after another. */
export interface CopyCommands {
  /** Gives the START_REPLICATION command for a position. */
  startAt(lsn: Lsn): string;
  /** Throws if the slot has been dropped or invalidated. It is called between two COPYs. */
  requireSlot(): Promise<void>;
}

/**
 * - `starting`: START_REPLICATION has been sent, and the WAL of any earlier COPY is discarded.
 * - `draining`: CopyDone has been sent, WAL is still delivered, and another COPY will follow.
 * - `stopping`: CopyDone has been sent, WAL is discarded, and no COPY will follow.
 */
type State = "starting" | "streaming" | "draining" | "stopping" | "ended";

/** XLogData: the letter `w`, the start, the server's end and the time. */
const DATA_HEADER_BYTES = 25;
/** Primary keepalive: the letter `k`, the server's end, the time and whether to reply. */
const KEEPALIVE_BYTES = 18;

/** A status update is sent at each tick. */
const TICK_MILLISECONDS = 1000;
/** The stream is parked after this long without a pull. */
const PARK_MILLISECONDS = 3000;
/** A COPY is restarted at this age, unless it has brought no WAL and the slot need not move. */
const RESTART_MILLISECONDS = 5000;
/** A server that has sent nothing for this long is asked for a reply. */
const PING_MILLISECONDS = 5000;

/**
 * The WAL that START_REPLICATION sends. The backlog of a slow consumer stays on the server. It ends
 * after {@link stop} or at the end of the timeline, and throws in every other case. Leaving a
 * `for await` loop early stops it. A stream that is parked at the end of its timeline may end short of
 * the switch.
 */
export class WalStream implements AsyncIterableIterator<WalChunk> {
  readonly #session: Session;
  readonly #release: () => void;
  readonly #commands: CopyCommands;
  /** The end of what the consumer has been given. */
  #position: Lsn;
  /** Where the present COPY started, and the end of what it has brought. */
  #copyStart: Lsn;
  #received: Lsn;
  #serverEnd: Lsn;
  /** Where the slot is to be, and what the server was last told of that. */
  #slotLsn: Lsn = 0n;
  #sentSlotLsn: Lsn = 0n;
  #state: State = "starting";
  #isStopWanted = false;
  #isParked = false;
  #isPulling = false;
  /** The pull that discards WAL while the stream is parked. `next` takes it over. */
  #parkedPull?: Promise<WalChunk | undefined>;
  #pulledAt = performance.now();
  #copyStartedAt = 0;
  #failure?: unknown;
  /** Settles when the reads started so far have ended. */
  #queue: Promise<unknown> = Promise.resolve();
  #isStatusQueued = false;
  #wantsReply = false;

  constructor(session: Session, release: () => void, commands: CopyCommands, start: Lsn) {
    this.#session = session;
    this.#release = release;
    this.#commands = commands;
    this.#position = start;
    this.#copyStart = start;
    this.#received = start;
    this.#serverEnd = start;
  }

  /** How far the server has said that its WAL goes. It is kept up to date during a stall too. */
  get serverEnd(): Lsn {
    return this.#serverEnd;
  }

  /** For how long the server has left a request for a reply unanswered. */
  get unansweredMilliseconds(): number {
    return Math.max(0, this.#session.wire.silentMilliseconds - PING_MILLISECONDS);
  }

  /** Sends the command, and reads the server's answer. `startReplication` calls this. */
  async open(silenceMilliseconds: number): Promise<void> {
    const tick = Math.min(TICK_MILLISECONDS, silenceMilliseconds / 4);
    const pingMilliseconds = Math.min(PING_MILLISECONDS, silenceMilliseconds / 2);
    this.#session.wire.watch(silenceMilliseconds, tick, () => this.#tick(pingMilliseconds));
    this.#sendStart(this.#position);
    await this.#enqueue(() => this.#readStart());
  }

  /** Lets the slot give up the WAL before `lsn`, within a few seconds or at {@link stop}. */
  moveSlot(lsn: Lsn): void {
    this.#slotLsn = maxLsn(this.#slotLsn, lsn);
  }

  /** Waits for WAL, and returns all that has arrived. */
  async next(): Promise<IteratorResult<WalChunk, undefined>> {
    const parkedPull = this.#parkedPull;
    this.#parkedPull = undefined;
    this.#isParked = false;
    this.#isPulling = true;
    this.#endCopyIfDue();
    try {
      const value = await (parkedPull ?? this.#enqueue(() => this.#pull()));
      if (value) return { done: false, value };
      if (this.#failure) throw this.#failure;
      return { done: true, value };
    } finally {
      this.#isPulling = false;
      this.#pulledAt = performance.now();
    }
  }

  /**
   * Moves the slot, discards WAL that is on its way, and leaves the connection ready for another
   * command. A pull that is waiting ends. It does nothing if the stream has ended.
   */
  async stop(): Promise<void> {
    this.#isStopWanted = true;
    this.#endCopyIfDue();
    await this.#enqueue(() => this.#pull());
  }

  /** The same as {@link stop}. */
  async return(): Promise<IteratorResult<WalChunk, undefined>> {
    await this.stop();
    return { done: true, value: undefined };
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  get #isDelivering(): boolean {
    return this.#state === "streaming" || this.#state === "draining";
  }

  #tick(pingMilliseconds: number): void {
    this.#wantsReply ||= this.#session.wire.silentMilliseconds >= pingMilliseconds;
    this.#queueStatus();
    if (!this.#isDelivering) return;
    if (this.#isPulling || this.#isParked) this.#endCopyIfDue();
    else if (performance.now() - this.#pulledAt >= PARK_MILLISECONDS) this.#park();
  }

  #park(): void {
    this.#isParked = true;
    // The consumer may still be at work on its last chunk.
    this.#session.wire.replaceBuffer();
    const isCaughtUp = this.#state === "streaming" && this.#received >= this.#serverEnd;
    if (!isCaughtUp) this.#restart(this.#serverEnd);
    this.#parkedPull = this.#enqueue(() => this.#pull());
    this.#parkedPull.catch(() => {});
  }

  /** Restarts or ends the COPY if that is due. A pull must be under way or follow, to read the answer. */
  #endCopyIfDue(): void {
    if (!this.#isDelivering) return;
    const mustMoveSlot = this.#slotLsn > this.#sentSlotLsn;
    if (this.#isStopWanted) {
      return mustMoveSlot ? this.#restart(this.#position) : this.#endCopy("stopping");
    }
    const hasSkipped = !this.#isParked && this.#received !== this.#position;
    if (hasSkipped) return this.#restart(this.#position);
    const isOld = performance.now() - this.#copyStartedAt >= RESTART_MILLISECONDS;
    if (!isOld || !(mustMoveSlot || this.#received > this.#copyStart)) return;
    if (this.#isParked) this.#restart(this.#serverEnd);
    else this.#endCopy("draining");
  }

  /** Ends the COPY and starts the next without waiting, which discards the WAL in flight. */
  #restart(lsn: Lsn): void {
    this.#endCopy("starting");
    this.#sendStart(lsn);
  }

  /** Starts a COPY and moves the slot. Nothing is awaited, so the messages leave in one write. */
  #sendStart(lsn: Lsn): void {
    const { frontend, wire } = this.#session;
    this.#state = "starting";
    this.#copyStart = this.#received = lsn;
    this.#sentSlotLsn = this.#slotLsn;
    frontend.query(this.#commands.startAt(lsn));
    wire.send(statusUpdate({ written: 0n, flushed: this.#slotLsn }));
    this.#sendStatus();
    // A slot that was a standby's would keep that standby's xmin, and so hold up vacuum for ever.
    wire.send(emptyFeedback());
  }

  async #readStart(): Promise<void> {
    // A request that starts at the very end of a timeline gets its result with no COPY.
    const { rows, end } = await this.#session.readRows(decodeRow, "WZ");
    if (end === "Z") return this.#finish(rows);
    this.#state = "streaming";
    this.#copyStartedAt = performance.now();
    this.#endCopyIfDue();
  }

  /** Runs `read` after the reads before it have ended. If it throws, the stream ends. */
  #enqueue<T>(read: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(read).catch((error) => {
      this.#failure = error;
      this.#end();
      throw error;
    });
    this.#queue = result.catch(() => {});
    return result;
  }

  async #pull(): Promise<WalChunk | undefined> {
    const session = this.#session;
    try {
      while (this.#state !== "ended") {
        const { type, body } = await session.receive();
        if (type === "d" && body[0] === 0x77) {
          const chunk = this.#isDelivering ? this.#gather(body) : undefined;
          if (chunk?.bytes.length && !this.#isParked) return chunk;
        } else if (type === "d" && body[0] === 0x6b && body.length >= KEEPALIVE_BYTES) {
          this.#noteServerEnd(viewOf(body).getBigUint64(1));
          if (body[17]) this.#queueStatus();
        } else if (type === "c") {
          await this.#readEnd();
        } else if (type === "C") {
          throw session.wire.fail(connectionLost("the server has shut down"));
        } else {
          throw session.unexpected("WAL or a keepalive", type);
        }
      }
      return undefined;
    } catch (error) {
      // Callers take a server's error, such as "WAL removed", to be about the consumer's position.
      // During a restart or after skipped WAL it may be about another, so have them reconnect instead.
      const isAtConsumer = this.#state !== "starting" && this.#received === this.#position;
      if (isAtConsumer || !(error instanceof ServerError)) throw error;
      throw session.wire.fail(connectionLost(error.message));
    }
  }

  /** Reads what follows the server's CopyDone. */
  async #readEnd(): Promise<void> {
    const isEndOfTimeline = this.#state === "streaming";
    if (isEndOfTimeline) this.#endCopy("stopping");
    // Keepalives may still come first.
    const rows: Row[] = [];
    for (let end = "d"; end === "d";) {
      const result = await this.#session.readRows(decodeRow, "dZ");
      rows.push(...result.rows);
      end = result.end;
    }
    if (isEndOfTimeline) return this.#finish(rows);
    if (this.#state === "draining") await this.#commands.requireSlot();
    // A stop may have changed the state meanwhile.
    if (this.#state === "draining") this.#sendStart(this.#position);
    if (this.#state === "starting") await this.#readStart();
    else this.#end();
  }

  /** Joins the XLogData messages that have already arrived, in place, to spare the consumer pulls. */
  #gather(first: Uint8Array): WalChunk {
    const { wire } = this.#session;
    const lsn = this.#received;
    const buffer = new Uint8Array(first.buffer);
    const view = viewOf(buffer);
    const from = first.byteOffset + DATA_HEADER_BYTES;
    let end = from;
    for (let body: Uint8Array | undefined = first; body; body = wire.takeCopyData("w")) {
      if (body.length < DATA_HEADER_BYTES) throw wire.violation("XLogData", "a short message");
      const start = view.getBigUint64(body.byteOffset + 1);
      if (start !== this.#received) {
        throw wire.violation(`WAL at ${formatLsn(this.#received)}`, `WAL at ${formatLsn(start)}`);
      }
      this.#noteServerEnd(view.getBigUint64(body.byteOffset + 9));
      const length = body.length - DATA_HEADER_BYTES;
      if (body !== first) buffer.set(body.subarray(DATA_HEADER_BYTES), end);
      end += length;
      this.#received += BigInt(length);
    }
    if (!this.#isParked) this.#position = this.#received;
    return { lsn, bytes: buffer.subarray(from, end), serverEnd: this.#serverEnd };
  }

  #noteServerEnd(lsn: Lsn): void {
    if (lsn > this.#serverEnd) this.#serverEnd = lsn;
  }

  /** At most one update waits behind a slow socket, and it carries the latest positions. */
  #queueStatus(): void {
    if (this.#isStatusQueued) return;
    this.#isStatusQueued = true;
    this.#session.wire.flushed.then(() => {
      this.#isStatusQueued = false;
      if (this.#state === "streaming" || this.#state === "starting") this.#sendStatus();
    });
  }

  /** Reports no flush position, so a server that is stopping waits only for the written one. */
  #sendStatus(): void {
    const update = {
      written: this.#received,
      applied: this.#slotLsn,
      wantsReply: this.#wantsReply,
    };
    this.#wantsReply = false;
    this.#session.wire.send(statusUpdate(update));
  }

  /** Sends CopyDone, unless it has been sent already. */
  #endCopy(next: State): void {
    if (this.#state === "streaming") this.#session.frontend.endCopyFrom();
    this.#state = next;
  }

  /** Ends the stream at the end of its timeline, if the server's result says that there is a next. */
  #finish(rows: Row[]): void {
    const [nextTimeline, switchLsn] = rows[0] ?? [];
    numberColumn(nextTimeline);
    lsnColumn(switchLsn);
    this.#end();
  }

  #end(): void {
    if (this.#state !== "ended") this.#release();
    this.#state = "ended";
  }
}
