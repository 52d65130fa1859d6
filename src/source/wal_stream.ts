import { viewOf } from "../wal/bytes.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { timeOfUnix } from "../wal/time.ts";
import { lsnColumn, numberColumn } from "./reply.ts";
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

/** Where the server left the timeline that was being streamed. */
export interface EndOfTimeline {
  readonly nextTimeline: number;
  /** The stream may have run past this, into a record that was never finished. */
  readonly switchLsn: Lsn;
}

/** How far the consumer has got. Each is the LSN after the last byte dealt with. */
export interface Progress {
  written?: Lsn;
  /** The slot, if there is one, lets go of the WAL before this. */
  flushed?: Lsn;
  applied?: Lsn;
}

/** XLogData: the letter `w`, the start, the server's end and the time. */
const DATA_HEADER_BYTES = 25;
/** Primary keepalive: the letter `k`, the server's end, the time and whether to reply. */
const KEEPALIVE_BYTES = 18;
/** Standby status update: CopyData's letter and length, then the letter `r`. */
const STATUS_HEADER = [0x64, 0, 0, 0, 38, 0x72];

/**
 * The WAL that START_REPLICATION sends. The socket is read only during a pull, so a consumer that
 * stalls holds the server back. It ends after {@link stop} or at the end of the timeline, and
 * throws in every other case. Leaving a `for await` loop early stops it.
 */
export class WalStream implements AsyncIterableIterator<WalChunk> {
  readonly #session: Session;
  readonly #release: () => void;
  readonly #progress: Required<Progress> = { written: 0n, flushed: 0n, applied: 0n };
  /** The whole of the buffer that the last message lay in. */
  #room: Uint8Array = new Uint8Array();
  #view = viewOf(this.#room);
  #position: Lsn;
  #serverEnd: Lsn;
  #state: "streaming" | "stopping" | "ended" = "streaming";
  #failure?: unknown;
  #endOfTimeline?: EndOfTimeline;
  #turn: Promise<unknown> = Promise.resolve();
  #isStatusQueued = false;
  #wantReply = false;
  /** How many keepalives have asked for a reply since the last tick or WAL. */
  #demands = 0;

  constructor(session: Session, release: () => void, start: Lsn) {
    this.#session = session;
    this.#release = release;
    this.#position = this.#serverEnd = start;
  }

  /** Set once the stream has ended because the server has moved to a later timeline. */
  get endOfTimeline(): EndOfTimeline | undefined {
    return this.#endOfTimeline;
  }

  /** Reads the server's answer to the command. `startReplication` calls this. */
  async open(silenceMilliseconds: number, tickMilliseconds: number): Promise<void> {
    this.#session.wire.watch(silenceMilliseconds, tickMilliseconds, (isOverdue) => {
      this.#demands = 0;
      this.#wantReply ||= isOverdue;
      this.#queueStatus();
    });
    await this.#inTurn(async () => {
      // A request that starts at the very end of a timeline gets its result with no COPY.
      const { rows, end } = await this.#session.readRows(decodeRow, "WZ");
      if (end === "Z") this.#finish(rows);
    });
  }

  /** Tells the server at once. Positions never move back, and one that is left out stays put. */
  report(progress: Progress): void {
    for (const name of ["written", "flushed", "applied"] as const) {
      const lsn = progress[name] ?? 0n;
      if (lsn <= this.#progress[name]) continue;
      this.#progress[name] = lsn;
      this.#queueStatus();
    }
  }

  /** Waits for WAL, and returns all that has arrived. */
  async next(): Promise<IteratorResult<WalChunk, undefined>> {
    const value = await this.#inTurn(() => this.#pull());
    if (value) return { done: false, value };
    if (this.#failure) throw this.#failure;
    return { done: true, value };
  }

  /**
   * Blocks the thread for at most that long, between pulls. Undefined means only that the next step is
   * {@link next}'s, as it always is without `readsDirectly`.
   */
  nextWithin(milliseconds: number): WalChunk | undefined {
    if (this.#state !== "streaming") return undefined;
    const { wire } = this.#session;
    wire.fillWithin(milliseconds);
    const body = wire.takeCopyData("w");
    return body && this.#gather(body);
  }

  /**
   * Sends the last report, discards WAL that is on its way, and leaves the connection ready for
   * another command. A pull that is waiting ends. It does nothing if the stream has ended.
   */
  async stop(): Promise<void> {
    this.#sendDone();
    await this.#inTurn(() => this.#pull());
  }

  /** The same as {@link stop}. */
  async return(): Promise<IteratorResult<WalChunk, undefined>> {
    await this.stop();
    return { done: true, value: undefined };
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  /** Lets one reader at a time at the session, and ends the stream if it throws. */
  #inTurn<T>(read: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(read).catch((error) => {
      this.#failure = error;
      this.#end();
      throw error;
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  async #pull(): Promise<WalChunk | undefined> {
    const session = this.#session;
    while (this.#state !== "ended") {
      const { type, body } = await session.receive();
      if (type === "d" && body[0] === 0x77) {
        const chunk = this.#gather(body);
        if (this.#state === "streaming" && chunk.bytes.length > 0) return chunk;
      } else if (type === "d" && body[0] === 0x6b && body.length >= KEEPALIVE_BYTES) {
        this.#noteServerEnd(viewOf(body).getBigUint64(1));
        if (body[17]) this.#answerKeepalive();
      } else if (type === "c") {
        const wasStopped = this.#state === "stopping";
        this.#sendDone();
        // Keepalives may still follow the server's CopyDone.
        const rows: Row[] = [];
        for (let end = "d"; end === "d";) {
          const result = await session.readRows(decodeRow, "dZ");
          rows.push(...result.rows);
          end = result.end;
        }
        if (wasStopped) this.#end();
        else this.#finish(rows);
      } else if (type === "C") {
        throw session.wire.fail(connectionLost("the server has shut down"));
      } else {
        throw session.unexpected("WAL or a keepalive", type);
      }
    }
    return undefined;
  }

  /** Joins the XLogData messages that have already arrived, in place, to spare the consumer pulls. */
  #gather(first: Uint8Array): WalChunk {
    const { wire } = this.#session;
    const lsn = this.#position;
    if (this.#room.buffer !== first.buffer) {
      this.#room = new Uint8Array(first.buffer);
      this.#view = viewOf(this.#room);
    }
    const [room, view, from] = [this.#room, this.#view, first.byteOffset + DATA_HEADER_BYTES];
    let end = from;
    for (let body: Uint8Array | undefined = first; body; body = wire.takeCopyData("w")) {
      if (body.length < DATA_HEADER_BYTES) throw wire.violation("XLogData", "a short message");
      const start = view.getBigUint64(body.byteOffset + 1);
      if (start !== this.#position) {
        throw wire.violation(`WAL at ${formatLsn(this.#position)}`, `WAL at ${formatLsn(start)}`);
      }
      this.#noteServerEnd(view.getBigUint64(body.byteOffset + 9));
      const length = body.length - DATA_HEADER_BYTES;
      if (body !== first) room.set(body.subarray(DATA_HEADER_BYTES), end);
      end += length;
      this.#position += BigInt(length);
    }
    this.#demands = 0;
    return { lsn, bytes: room.subarray(from, end), serverEnd: this.#serverEnd };
  }

  #noteServerEnd(lsn: Lsn): void {
    if (lsn > this.#serverEnd) this.#serverEnd = lsn;
  }

  /**
   * A server that is shutting down asks again and again until all that it sent is flushed, which a
   * consumer with an open transaction may never report. It also settles for "received, with no word
   * on flushing", which is true, and which moves neither the slot nor a synchronous commit.
   */
  #answerKeepalive(): void {
    if (++this.#demands < 3) this.#queueStatus();
    else this.#sendStatus({ written: this.#position, flushed: 0n, applied: 0n });
  }

  /** At most one update waits behind a slow socket, and it carries the latest positions. */
  #queueStatus(): void {
    if (this.#isStatusQueued) return;
    this.#isStatusQueued = true;
    this.#session.wire.flushed.then(() => {
      this.#isStatusQueued = false;
      this.#sendStatus(this.#progress);
    });
  }

  #sendStatus({ written, flushed, applied }: Required<Progress>): void {
    if (this.#state !== "streaming") return;
    const bytes = new Uint8Array(STATUS_HEADER.length + 33);
    bytes.set(STATUS_HEADER);
    const view = viewOf(bytes.subarray(STATUS_HEADER.length));
    view.setBigUint64(0, maxLsn(written, flushed));
    view.setBigUint64(8, flushed);
    view.setBigUint64(16, applied);
    view.setBigInt64(24, timeOfUnix(Date.now()));
    view.setUint8(32, Number(this.#wantReply));
    this.#wantReply = false;
    this.#session.wire.send(bytes);
  }

  #sendDone(): void {
    if (this.#state !== "streaming") return;
    this.#sendStatus(this.#progress);
    this.#state = "stopping";
    this.#session.frontend.endCopyFrom();
  }

  #finish(rows: Row[]): void {
    const [timeline, lsn] = rows[0] ?? [];
    this.#endOfTimeline = { nextTimeline: numberColumn(timeline), switchLsn: lsnColumn(lsn) };
    this.#end();
  }

  #end(): void {
    if (this.#state !== "ended") this.#release();
    this.#state = "ended";
  }
}
