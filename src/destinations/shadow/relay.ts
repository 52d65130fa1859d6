// The socket that `shadow.url` names. It logs each client in to the shadow, and then only copies bytes.
//
// No URL of the server's own socket could work for every role. Only a superuser may undo some of the
// source's settings (see session_options.ts), and only a superuser is exempt from connection limits.
// So if the server turns a role away, the relay logs in as a superuser that acts as that role.

import { Buffer } from "node:buffer";
import { parseFields } from "../../pg/server_error.ts";
import { closeQuietly, type Transport, writeAll } from "../../pg/transport.ts";
import { concat, viewOf } from "../../base/bytes.ts";
import { CANCEL_REQUEST, ClientWire, type Parameters } from "./client_wire.ts";
import type { Account } from "./ownership.ts";
import { errorResponse, Refusal } from "./sender_messages.ts";
import { sessionOptions } from "./session_options.ts";
import { listenOn, SOCKET_NAME, type Sockets } from "./sockets.ts";

export interface RelayOptions {
  readonly sockets: Sockets;
  readonly major: number;
  readonly account?: Account;
  /** The names that the cluster's first superuser may have on the shadow. */
  readonly superusers: () => Iterable<string>;
  /** Called if the socket fails. No client can cause that. */
  readonly onFailure: (error: unknown) => void;
}

/** The server's answer to a start-up packet. The connection is open unless the login was refused. */
interface Greeting {
  readonly server: Transport;
  readonly bytes: Uint8Array;
  /** The SQLSTATE of a refusal. */
  readonly refusal?: string;
}

const MAX_CLIENTS = 500;
const BUFFER_BYTES = 64 * 1024;
/** No such role or no right to log in, no such database, and a server that is not open. */
const FINAL_REFUSALS = ["28000", "3D000", "57P03"];
const READY_FOR_QUERY = "Z".charCodeAt(0);
const ERROR_RESPONSE = "E".charCodeAt(0);

export class Relay {
  readonly #options: RelayOptions;
  /** For each client, its socket and those that were opened for it. */
  readonly #clients = new Set<Transport[]>();
  readonly #stopListening: () => Promise<void>;

  constructor(options: RelayOptions) {
    const { sockets: { relayPath }, account, onFailure } = options;
    this.#options = options;
    this.#stopListening = listenOn(relayPath, account, (client) => this.#accept(client), onFailure);
  }

  /** Drops every client. */
  async close(): Promise<void> {
    await this.#stopListening();
    for (const sockets of this.#clients) sockets.forEach(closeQuietly);
  }

  #accept(client: Transport): void {
    const sockets = [client];
    this.#clients.add(sockets);
    this.#serve(client, sockets)
      .catch(async (error) => {
        if (error instanceof Refusal) await writeAll(client, errorResponse(error));
      })
      // Any other fault means that one side has hung up.
      .catch(() => {})
      .finally(() => {
        sockets.forEach(closeQuietly);
        this.#clients.delete(sockets);
      });
  }

  async #serve(client: Transport, sockets: Transport[]): Promise<void> {
    if (this.#clients.size > MAX_CLIENTS) {
      throw new Refusal("53300", `walsieve relays at most ${MAX_CLIENTS} clients`, true);
    }
    const { packet, version, parameters } = await new ClientWire(client).receiveStartUp();
    if (version === CANCEL_REQUEST) {
      // The client takes the end of the connection to mean that the request has been handled.
      const server = await this.#send(packet, sockets);
      return await copy(server, client);
    }
    const given = { user: "", ...parameters };
    const { server, bytes, refusal } = await this.#logIn(version, given, sockets);
    await writeAll(client, bytes);
    if (refusal === undefined) await Promise.race([copy(server, client), copy(client, server)]);
  }

  /** Returns the first login that the server accepts, or else its refusal of the client's own role. */
  async #logIn(version: number, given: Parameters, sockets: Transport[]): Promise<Greeting> {
    const { major, superusers } = this.#options;
    const attempt = async (user: string, ours: string): Promise<Greeting> => {
      // The client's own options come last, so they win.
      const options = `${ours} ${given.options ?? ""}`;
      const packet = startUpPacket(version, { database: given.user, ...given, user, options });
      return await readGreeting(await this.#send(packet, sockets));
    };
    const first = await attempt(given.user, sessionOptions(major, false));
    if (first.refusal === undefined || FINAL_REFUSALS.includes(first.refusal)) return first;
    const names = Array.from(superusers(), (name) => Buffer.from(name).toString("latin1"));
    for (const user of new Set([given.user, ...names])) {
      const role = user === given.user ? undefined : given.user;
      const next = await attempt(user, sessionOptions(major, true, role));
      if (next.refusal === undefined) return next;
    }
    return first;
  }

  /** Opens a connection to the server, and sends it the body of a start-up packet. */
  async #send(packet: Uint8Array, sockets: Transport[]): Promise<Transport> {
    const path = `${this.#options.sockets.shadowHost}/${SOCKET_NAME}`;
    const server = await Deno.connect({ transport: "unix", path }).catch(() => {
      throw new Refusal("57P03", "the shadow is not running at the moment", true);
    });
    sockets.push(server);
    const length = new Uint8Array(4);
    viewOf(length).setUint32(0, packet.length + 4);
    await writeAll(server, concat([length, packet]));
    return server;
  }
}

function startUpPacket(version: number, parameters: Parameters): Uint8Array {
  const text = Object.entries(parameters).map(([name, value]) => `${name}\0${value}\0`).join("");
  const packet = Buffer.from(`\0\0\0\0${text}\0`, "latin1");
  packet.writeUInt32BE(version);
  return packet;
}

/** Reads until the server is ready for a query or has refused. It asks for no password. */
async function readGreeting(server: Transport): Promise<Greeting> {
  const buffer = new Uint8Array(BUFFER_BYTES);
  let start = 0;
  for (let end = 0; end < buffer.length;) {
    const count = await server.read(buffer.subarray(end)).catch(() => null);
    if (count === null) break;
    end += count;
    while (start + 5 <= end) {
      const next = start + 1 + viewOf(buffer).getUint32(start + 1);
      if (next > end) break;
      const bytes = buffer.subarray(0, end);
      if (buffer[start] === READY_FOR_QUERY) return { server, bytes };
      if (buffer[start] === ERROR_RESPONSE) {
        return { server, bytes, refusal: parseFields(buffer.subarray(start + 5, next)).C ?? "" };
      }
      start = next;
    }
  }
  throw new Refusal("08006", "the shadow did not complete the login", true);
}

/** Returns when `from` ends. A slow reader holds back only its own writer. */
async function copy(from: Transport, to: Transport): Promise<void> {
  const buffer = new Uint8Array(BUFFER_BYTES);
  try {
    for (let count; (count = await from.read(buffer)) !== null;) {
      await writeAll(to, buffer.subarray(0, count));
    }
  } catch {
    // One side has hung up.
  }
}
