// Frames the server's messages. pg's parser pushes messages as they arrive and turns binary
// columns into text. This one reads only when asked, and hands out views of its buffer.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { concat, viewOf } from "../base/bytes.ts";
import type { Allocate } from "../base/large.ts";
import { reasonOf } from "./files.ts";
import { protocolError } from "./reply.ts";
import { describeFields, parseFields, ServerError } from "./server_error.ts";
import { closeQuietly, type Transport, writeAll } from "./transport.ts";

/** A message from the server. */
export interface Message {
  /** The protocol's letter for it, such as `D` for DataRow. */
  readonly type: string;
  /** Valid until the next call of {@link Wire.receive}. */
  readonly body: Uint8Array;
}

const BUFFER_BYTES = 1024 * 1024;
const HEADER_BYTES = 5;

/** Whether bytes lie in the buffer that is reused, as opposed to one made for a large message. */
export function isBorrowed(bytes: Uint8Array): boolean {
  return bytes.buffer.byteLength <= BUFFER_BYTES;
}

/** One session's messages, in both directions. After its first failure, every read fails alike. */
export class Wire {
  /** The latest value of each setting that the server reports, such as `server_version`. */
  readonly parameters: Map<string, string> = new Map();
  /** Small until the login is over, so that a peer that is not PostgreSQL is soon found out. */
  maxMessageBytes = 64 * 1024;

  readonly #transport: Transport;
  readonly #onWarning?: WarningHandler;
  #buffer = new Uint8Array(BUFFER_BYTES);
  #view = viewOf(this.#buffer);
  #start = 0;
  #end = 0;
  #outbox: Uint8Array[] = [];
  #flushed: Promise<void> = Promise.resolve();
  #failure?: Error;
  #isReading = false;
  #silentTicks = 0;
  #tickMilliseconds = 0;
  #timer?: ReturnType<typeof setInterval>;

  constructor(transport: Transport, onWarning?: WarningHandler) {
    this.#transport = transport;
    this.#onWarning = onWarning;
  }

  /** Why the session ended, if it has. */
  get failure(): Error | undefined {
    return this.#failure;
  }

  /** For how long the present read has waited, as counted by {@link watch}. */
  get silentMilliseconds(): number {
    // The first tick may have come just after the read began.
    return this.#isReading ? Math.max(0, this.#silentTicks - 1) * this.#tickMilliseconds : 0;
  }

  /** Resolves when all that was sent so far has been written, or cannot be. */
  get flushed(): Promise<void> {
    return this.#flushed;
  }

  /** Queues bytes. Those queued together leave in one write. */
  send(bytes: Uint8Array): void {
    if (this.#failure) return;
    const isWriteQueued = this.#outbox.length > 0;
    this.#outbox.push(bytes);
    if (isWriteQueued) return;
    this.#flushed = this.#flushed.then(async () => {
      const joined = concat(this.#outbox.splice(0));
      // The next read reports a broken socket, after any error that the server sent to explain it.
      await writeAll(this.#transport, joined).catch(() => {});
    });
  }

  /**
   * The next message that is not a notice. An error that ends the session is thrown.
   *
   * @param allocate Gives the memory for a message that is too long for the usual buffer.
   */
  async receive(allocate?: Allocate): Promise<Message> {
    while (true) {
      if (this.#failure) throw this.#failure;
      const message = this.#take() ?? await this.#read(allocate);
      if (!this.#absorb(message)) return message;
    }
  }

  /** Moves to a new buffer, so that earlier messages stay valid. No read may be under way. */
  replaceBuffer(): void {
    this.#buffer = this.#buffer.slice();
    this.#view = viewOf(this.#buffer);
  }

  /** Takes the next message if it is DataRow and has already arrived whole. */
  takeDataRow(): Uint8Array | undefined {
    return this.#buffer[this.#start] === 0x44 ? this.#take()?.body : undefined;
  }

  /** Takes the next message if it is CopyData, of any given kind, and has already arrived whole. */
  takeCopyData(kind?: string): Uint8Array | undefined {
    const isWanted = this.#buffer[this.#start] === 0x64 &&
      (kind === undefined || this.#buffer[this.#start + HEADER_BYTES] === kind.charCodeAt(0));
    return isWanted ? this.#take()?.body : undefined;
  }

  /**
   * Ends the session if a read waits for `limitMilliseconds`. Time in which nobody reads does not
   * count, and nor does time in which the event loop is blocked, because ticks are counted.
   */
  watch(
    limitMilliseconds: number,
    tickMilliseconds: number,
    onTick?: () => void,
  ): void {
    if (this.#failure) return;
    this.#tickMilliseconds = tickMilliseconds;
    this.#timer = setInterval(() => {
      this.#silentTicks++;
      if (this.silentMilliseconds < limitMilliseconds) return onTick?.();
      this.fail(connectionLost(`the server sent nothing for ${limitMilliseconds / 1000} s`));
    }, tickMilliseconds);
  }

  /** Undoes {@link watch}. */
  unwatch(): void {
    clearInterval(this.#timer);
  }

  /** Ends the session, and returns the first reason that was given for that. */
  fail(reason: Error): Error {
    if (this.#failure) return this.#failure;
    this.#failure = reason;
    this.unwatch();
    closeQuietly(this.#transport);
    return reason;
  }

  /** Ends the session because the server broke the protocol. */
  violation(expected: string, found: string): Error {
    return this.fail(protocolError(expected, found));
  }

  /** The length of the next message with its header, once the header has arrived. */
  #nextLength(): number | undefined {
    if (this.#end - this.#start < HEADER_BYTES) return undefined;
    const length = this.#view.getUint32(this.#start + 1);
    if (length >= 4 && length <= this.maxMessageBytes) return length + 1;
    throw this.violation(`a message of 4 to ${this.maxMessageBytes} bytes`, `one of ${length}`);
  }

  #take(): Message | undefined {
    const length = this.#nextLength();
    if (length === undefined || this.#start + length > this.#end) return undefined;
    const type = String.fromCharCode(this.#buffer[this.#start]);
    const body = this.#buffer.subarray(this.#start + HEADER_BYTES, this.#start + length);
    this.#start += length;
    return { type, body };
  }

  async #read(allocate?: Allocate): Promise<Message> {
    if (this.#start < this.#end) this.#buffer.copyWithin(0, this.#start, this.#end);
    this.#end -= this.#start;
    this.#start = 0;
    while ((this.#nextLength() ?? 0) <= BUFFER_BYTES) {
      this.#end += await this.#readInto(
        this.#end === 0 ? this.#buffer : this.#buffer.subarray(this.#end),
      );
      const message = this.#take();
      if (message) return message;
    }
    const length = this.#nextLength()!;
    const whole = allocate?.(length) ?? new Uint8Array(length);
    whole.set(this.#buffer.subarray(0, this.#end));
    for (let at = this.#end; at < whole.length;) at += await this.#readInto(whole.subarray(at));
    this.#end = 0;
    return { type: String.fromCharCode(whole[0]), body: whole.subarray(HEADER_BYTES) };
  }

  async #readInto(buffer: Uint8Array): Promise<number> {
    this.#isReading = true;
    this.#silentTicks = 0;
    try {
      const count = await this.#transport.read(buffer);
      if (count === null) throw new Error("the server closed it");
      return count;
    } catch (error) {
      throw this.fail(connectionLost(reasonOf(error)));
    } finally {
      this.#isReading = false;
    }
  }

  /** Handles an asynchronous message, and returns whether this was one. Throws a fatal error. */
  #absorb({ type, body }: Message): boolean {
    if (type === "E") {
      const error = new ServerError(parseFields(body));
      if (error.isFatal) throw this.fail(error);
    } else if (type === "S") {
      const [name, value] = new TextDecoder().decode(body).split("\0");
      this.parameters.set(name, value);
    } else if (type === "N") {
      const fields = parseFields(body);
      const message = `The server warns: ${describeFields(fields)}`;
      if (fields.V === "WARNING") this.#onWarning?.({ code: "SOURCE_WARNING", message });
    }
    return type === "S" || type === "N" || type === "A";
  }
}

/** The session ended without the server reporting an error. */
export function connectionLost(reason: string): WalsieveError {
  return new WalsieveError(
    "SOURCE_CONNECTION",
    `The connection was lost: ${reason}`,
    "Check the server's log and the network, then connect again",
  );
}

/** Whether a session was lost, or could not be opened, for a reason that may pass. */
export function isConnectionLoss(error: unknown): boolean {
  return error instanceof WalsieveError && error.code === "SOURCE_CONNECTION";
}
