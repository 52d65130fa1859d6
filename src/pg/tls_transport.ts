import type { ConnectionOptions, TLSSocket } from "node:tls";
import { closeQuietly, type Transport, writeAll } from "./transport.ts";

/** How much is read from the socket at a time, and how much decrypted data stops further reads. */
const READ_BYTES = 256 * 1024;

/**
 * Runs node:tls over a socket. Deno's TLS layer reads on even while it is paused, so it is given
 * a stream of our own that stops reading the socket while decrypted data lies unclaimed.
 */
export async function handshake(
  socket: Transport,
  options: ConnectionOptions,
): Promise<{ session: TLSSocket; transport: Transport }> {
  const [{ connect }, { Duplex }] = await Promise.all([import("node:tls"), import("node:stream")]);
  const inbox = new Inbox();
  const scratch = new Uint8Array(READ_BYTES);
  const encrypted = new Duplex({
    read(): void {
      inbox.waitForRoom().then(() => socket.read(scratch)).catch(() => null)
        .then((count) => this.push(count === null ? null : scratch.slice(0, count)));
    },
    write(bytes, _encoding, done): void {
      // After a failed write, the read side still has the server's error message to deliver.
      writeAll(socket, bytes).catch(() => {}).then(() => done());
    },
  });
  const session = connect({ ...options, socket: encrypted });
  const close = (): void => {
    inbox.end();
    closeQuietly(socket);
    session.destroy();
  };
  session.on("data", (bytes: Uint8Array) => inbox.put(bytes));
  session.on("error", (error: Error) => inbox.end(error));
  session.on("end", () => inbox.end()).on("close", () => inbox.end());

  await Promise.race([
    new Promise((resolve) => session.once("secureConnect", resolve)),
    inbox.ended.then((error) => Promise.reject(error ?? new Error("the server hung up"))),
  ]).catch((error) => {
    close();
    throw error;
  });
  const transport: Transport = {
    certificate: session.getPeerCertificate().raw,
    read: (buffer) => inbox.take(buffer),
    write: (bytes) =>
      new Promise((resolve, reject) => {
        session.write(bytes, (error) => error ? reject(error) : resolve(bytes.length));
      }),
    close,
  };
  return { session, transport };
}

/** Decrypted data on its way from one producer to one consumer. */
class Inbox {
  readonly #chunks: Uint8Array[] = [];
  readonly #end = Promise.withResolvers<Error | undefined>();
  #bytes = 0;
  #isEnded = false;
  #wakeProducer?: () => void;
  #wakeConsumer?: () => void;

  /** Resolves when no more will come, with the error if there was one. */
  get ended(): Promise<Error | undefined> {
    return this.#end.promise;
  }

  async waitForRoom(): Promise<void> {
    while (this.#bytes >= READ_BYTES && !this.#isEnded) {
      await new Promise<void>((resolve) => this.#wakeProducer = resolve);
    }
  }

  put(chunk: Uint8Array): void {
    this.#chunks.push(chunk);
    this.#bytes += chunk.length;
    this.#wakeConsumer?.();
  }

  end(error?: Error): void {
    this.#isEnded = true;
    this.#end.resolve(error);
    this.#wakeProducer?.();
    this.#wakeConsumer?.();
  }

  async take(buffer: Uint8Array): Promise<number | null> {
    while (this.#bytes === 0) {
      if (this.#isEnded) return this.ended.then((error) => error ? Promise.reject(error) : null);
      await new Promise<void>((resolve) => this.#wakeConsumer = resolve);
    }
    let filled = 0;
    while (this.#chunks.length > 0 && filled < buffer.length) {
      const chunk = this.#chunks.shift()!;
      const count = Math.min(chunk.length, buffer.length - filled);
      buffer.set(chunk.subarray(0, count), filled);
      filled += count;
      if (count < chunk.length) this.#chunks.unshift(chunk.subarray(count));
    }
    this.#bytes -= filled;
    this.#wakeProducer?.();
    return filled;
  }
}
