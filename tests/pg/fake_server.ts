// A scripted server, for faults that a real one does not commit.

import { Buffer } from "node:buffer";

type Part = string | Uint8Array | number[];

export function message(type: string, ...parts: Part[]) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part as string)));
  return Buffer.concat([Buffer.from(type), int(body.length + 4, 4), body]);
}

export function int(value: number, bytes: number) {
  return Buffer.from(value.toString(16).padStart(bytes * 2, "0"), "hex");
}

export function row(...values: (string | null)[]) {
  const columns = values.flatMap((value): Part[] =>
    value === null ? [int(0xffffffff, 4)] : [int(value.length, 4), value]
  );
  return message("D", int(values.length, 2), ...columns);
}

export const READY = message("Z", "I");
export const LOGGED_IN = Buffer.concat([message("R", int(0, 4)), READY]);

/**
 * Answers each of a client's first writes with the next reply. Then it hangs up or falls silent.
 * What clients sent is kept in `received`.
 */
export function fakeServer(replies: Uint8Array[], then: "hang up" | "fall silent" = "fall silent") {
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const received: Buffer[] = [];
  const serve = async (client: Deno.Conn) => {
    using socket = client;
    const buffer = new Uint8Array(65536);
    for (let turn = 0; then === "fall silent" || turn < replies.length; turn++) {
      const count = await socket.read(buffer);
      if (count === null) return;
      received.push(Buffer.from(buffer.slice(0, count)));
      const reply = replies[turn] ?? new Uint8Array();
      for (let at = 0; at < reply.length;) at += await socket.write(reply.subarray(at));
    }
  };
  const served = (async () => {
    for await (const client of listener) await serve(client).catch(() => {});
  })();
  return {
    received,
    port: listener.addr.port,
    conninfo: `host=127.0.0.1 port=${listener.addr.port} user=u sslmode=disable`,
    async [Symbol.asyncDispose]() {
      listener.close();
      await served;
    },
  };
}
