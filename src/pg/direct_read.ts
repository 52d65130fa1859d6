// Reads a socket on this thread. The way through the event loop takes nearly as long as decoding a
// small transaction does.

import { MSG_DONTWAIT, openLibc } from "../base/libc.ts";

/**
 * Blocks for at most that long, and returns how many bytes it read. At a fault or the end it returns
 * 0, and the next usual read fails. The socket must be open, with no other read under way.
 */
export type DirectRead = (buffer: Uint8Array, milliseconds: number) => number;

const POLLIN = 1;

/**
 * The runtime does not tell a socket's descriptor, so this is called before connecting, and its result
 * just after. That gives undefined unless exactly one socket has been opened in between.
 */
export function watchForSocket(): () => DirectRead | undefined {
  const libc = openLibc();
  const before = libc && listSockets();
  return () => {
    if (!libc || !before) return undefined;
    const fresh = [...listSockets() ?? []].filter(([name]) => !before.has(name));
    if (fresh.length !== 1) return undefined;
    const [[, descriptor]] = fresh;
    // Only bytes take the quick way into the C library.
    const request = new Uint8Array(Int32Array.of(descriptor, POLLIN).buffer);
    return (buffer, milliseconds) =>
      libc.poll(request, 1, milliseconds) > 0
        ? Math.max(0, libc.recv(descriptor, buffer, buffer.length, MSG_DONTWAIT))
        : 0;
  };
}

/** The descriptors of this process's sockets, by names that are not used twice. */
function listSockets(): Map<string, number> | undefined {
  const sockets = new Map<string, number>();
  try {
    for (const { name } of Deno.readDirSync("/proc/self/fd")) {
      const target = targetOf(name);
      if (target.startsWith("socket:")) sockets.set(target, Number(name));
    }
    return sockets;
  } catch {
    return undefined;
  }
}

function targetOf(descriptor: string): string {
  try {
    return Deno.readLinkSync(`/proc/self/fd/${descriptor}`);
  } catch (error) {
    // It has been closed since it was listed.
    if (error instanceof Deno.errors.NotFound) return "";
    throw error;
  }
}
