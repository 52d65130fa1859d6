// Stands between walsieve and MinIO, to count requests and to inject faults.

import type { Minio } from "../../tools/minio.ts";

export type Fault =
  /** Answers in the store's place. */
  | { readonly status: number; readonly body?: string; readonly headers?: string[] }
  /** Passes on this many bytes of the store's reply, then hangs up or falls silent. */
  | { readonly afterBytes: number; readonly stalls?: boolean };

/** While it lives, it is this process's AWS_ENDPOINT_URL. */
export class Proxy implements Disposable {
  /** The head of each request, as it came. */
  requests: string[] = [];
  /** Chooses a request's fault. */
  onRequest: (head: string) => Fault | undefined | Promise<Fault | undefined> = () => undefined;
  readonly #listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  readonly #open = new Set<Deno.Conn>();
  readonly endpoint = `http://127.0.0.1:${this.#listener.addr.port}`;

  constructor(private readonly minio: Minio) {
    Deno.env.set("AWS_ENDPOINT_URL", this.endpoint);
    (async () => {
      for await (const client of this.#listener) this.#serve(client).catch(() => {});
    })();
  }

  /** The next requests that match get these faults, one each. */
  inject(pattern: RegExp, ...faults: Fault[]) {
    this.requests = [];
    this.onRequest = (head) => pattern.test(head) ? faults.shift() : undefined;
  }

  count(pattern: RegExp) {
    return this.requests.filter((head) => pattern.test(head)).length;
  }

  [Symbol.dispose]() {
    Deno.env.set("AWS_ENDPOINT_URL", this.minio.endpoint);
    this.#listener.close();
    this.#close(...this.#open);
  }

  async #serve(client: Deno.Conn) {
    this.#open.add(client);
    let store: Deno.Conn | undefined;
    let fault: Fault | undefined;
    let passedBytes = 0;
    const relay = async (store: Deno.Conn) => {
      for await (const chunk of chunksOf(store)) {
        const cut = fault && "afterBytes" in fault ? fault : undefined;
        await writeAll(client, chunk.subarray(0, cut && cut.afterBytes - passedBytes));
        passedBytes += chunk.length;
        if (!cut || passedBytes < cut.afterBytes) continue;
        if (cut.stalls) return;
        break;
      }
      this.#close(client);
    };
    try {
      for await (const chunk of chunksOf(client)) {
        const text = new TextDecoder().decode(chunk.subarray(0, 8192));
        if (/^[A-Z]+ \/\S* HTTP\/1.1\r\n/.test(text)) {
          const [head] = text.split("\r\n\r\n");
          this.requests.push(head);
          fault = await this.onRequest(head);
          passedBytes = 0;
          if (fault && "status" in fault) {
            const { status, body = "", headers = [] } = fault;
            const lines = [`HTTP/1.1 ${status} X`, `content-length: ${body.length}`, ...headers];
            await writeAll(
              client,
              new TextEncoder().encode(`${lines.join("\r\n")}\r\n\r\n${body}`),
            );
          }
        }
        if (fault && "status" in fault) continue;
        if (!store) {
          this.#open.add(
            store = await Deno.connect({ hostname: "127.0.0.1", port: this.minio.port }),
          );
          relay(store).catch(() => this.#close(client));
        }
        await writeAll(store, chunk);
      }
    } finally {
      this.#close(client, store);
    }
  }

  #close(...connections: (Deno.Conn | undefined)[]) {
    for (const each of connections) if (each && this.#open.delete(each)) each.close();
  }
}

async function* chunksOf(connection: Deno.Conn) {
  const buffer = new Uint8Array(256 * 1024);
  for (let count; (count = await connection.read(buffer));) yield buffer.subarray(0, count);
}

async function writeAll(connection: Deno.Conn, bytes: Uint8Array) {
  for (let at = 0; at < bytes.length;) at += await connection.write(bytes.subarray(at));
}
