// Frames what a client of the walsender or of the relay sends.

import { Buffer } from "node:buffer";
import { closeQuietly, type Transport, writeAll } from "../../pg/transport.ts";
import type { Message } from "../../pg/wire.ts";
import { concat, viewOf } from "../../base/bytes.ts";
import { NO_ENCRYPTION, protocolViolation } from "./sender_messages.ts";

/** PostgreSQL's own limit on a start-up packet. No replication command comes near it. */
const MAX_MESSAGE_BYTES = 10_000;

/** What a start-up packet can have in place of a protocol version. */
export const CANCEL_REQUEST = 80877102;
const SSL_REQUEST = 80877103;
const GSS_REQUEST = 80877104;

/** A start-up packet's parameters. Each character is one byte, since the encoding is unknown. */
export type Parameters = Readonly<Record<string, string>>;

/** The client has gone, so there is nobody to tell. */
export class Hangup extends Error {}

export class ClientWire {
  readonly #transport: Transport;
  readonly #buffer = new Uint8Array(MAX_MESSAGE_BYTES + 1);
  readonly #view = viewOf(this.#buffer);
  #start = 0;
  #end = 0;
  #abandonSend: (() => void) | undefined;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Declines encryption, and returns the start-up packet. Its bytes are valid until the next read. */
  async receiveStartUp(): Promise<{ packet: Uint8Array; version: number; parameters: Parameters }> {
    for (let declined = 0;; declined++) {
      const packet = (await this.#frame(0, 8)).subarray(4);
      const version = viewOf(packet).getUint32(0);
      const isRequest = version === SSL_REQUEST || version === GSS_REQUEST;
      if (!isRequest || declined === 2) {
        return { packet, version, parameters: parametersOf(packet) };
      }
      await this.send(NO_ENCRYPTION);
    }
  }

  /** The message's body is valid until the next read. */
  async receive(): Promise<Message> {
    const whole = await this.#frame(1, 4);
    return { type: String.fromCharCode(whole[0]), body: whole.subarray(5) };
  }

  /** Resolves once the socket has taken it all, so a slow client holds back only its own sender. */
  send(...messages: Uint8Array[]): Promise<void> {
    return new Promise((resolve, reject) => {
      const abandon = this.#abandonSend = () => reject(new Hangup("The socket is closed"));
      writeAll(this.#transport, messages.length === 1 ? messages[0] : concat(messages))
        .then(resolve, abandon);
    });
  }

  /** Fails the read and the write that are under way. Deno 1 would leave a write waiting. */
  close(): void {
    closeQuietly(this.#transport);
    this.#abandonSend?.();
  }

  async #frame(letterBytes: number, minimumBytes: number): Promise<Uint8Array> {
    await this.#fill(letterBytes + 4);
    const length = this.#view.getUint32(this.#start + letterBytes);
    if (length < minimumBytes || length > MAX_MESSAGE_BYTES) {
      const expected = `a message of ${minimumBytes} to ${MAX_MESSAGE_BYTES} bytes`;
      throw protocolViolation(expected, `one of ${length}`);
    }
    await this.#fill(letterBytes + length);
    const start = this.#start;
    this.#start += letterBytes + length;
    return this.#buffer.subarray(start, this.#start);
  }

  async #fill(wantedBytes: number): Promise<void> {
    while (this.#end - this.#start < wantedBytes) {
      this.#buffer.copyWithin(0, this.#start, this.#end);
      this.#end -= this.#start;
      this.#start = 0;
      const count = await this.#transport.read(this.#buffer.subarray(this.#end)).catch(() => null);
      if (count === null) throw new Hangup("The socket is closed");
      this.#end += count;
    }
  }
}

function parametersOf(packet: Uint8Array): Parameters {
  const words = Buffer.from(packet.subarray(4)).toString("latin1").split("\0");
  const pairs = [];
  for (let at = 0; words[at]; at += 2) pairs.push([words[at], words[at + 1] ?? ""]);
  return Object.fromEntries(pairs);
}
