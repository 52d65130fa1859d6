// The folder of the sockets. The walsender's and the relay's lie directly in it, where only we can
// write. The server's lies in a subfolder that the account owns, and that nobody else can enter.

import { v } from "../../base/json.ts";
import { disk } from "../../fs/disk.ts";
import { attemptIo, ioError } from "../../fs/io_error.ts";
import { publishFile } from "../../fs/pending_file.ts";
import { type Account, giveTo, inspect, makeSharedFolder, setAccess } from "./ownership.ts";
import { readStoredJson } from "./stored_json.ts";

/** The port only names the sockets: nothing listens on TCP. */
export const PORT = 5432;
export const SOCKET_NAME = `.s.PGSQL.${PORT}`;
const RELAY_PORT = 5433;

/** `sun_path` less its final zero on macOS. Linux has four bytes more. */
const MAX_SOCKET_BYTES = 103;
const STAND_IN = /^\/tmp\/walsieve-[0-9a-f]{16}$/;
const STAND_IN_RECORD = v.object({
  format_version: v.literal(1),
  path: v.string(),
  owner: v.string(),
});

export interface Sockets {
  /** The walsender's folder, which is what libpq takes as `host`. */
  readonly senderHost: string;
  /** The walsender's socket. */
  readonly senderPath: string;
  /** The relay's socket, which is in the same folder. */
  readonly relayPath: string;
  /** The folder of the shadow's own socket. */
  readonly shadowHost: string;
}

/** Makes `<folder>/run`, or a stand-in under /tmp. It reuses the one that a killed run left. */
export async function openSockets(folder: string, account: Account | undefined): Promise<Sockets> {
  await makeSharedFolder(folder, account);
  let run = findSockets(folder).senderHost;
  const bytes = new TextEncoder().encode(`${socketsIn(run).shadowHost}/${SOCKET_NAME}`).length;
  // libpq splits `host` at commas, and has no way to escape one.
  if (bytes > MAX_SOCKET_BYTES || /[,\p{Cc}]/u.test(run)) run = await makeStandIn(folder);
  await makeSharedFolder(run, account);
  const sockets = socketsIn(run);
  disk.makeFolder(sockets.shadowHost, 0o700);
  giveTo(account, sockets.shadowHost);
  return sockets;
}

/** Where the sockets of a shadow are, or would be. It creates nothing. */
export function findSockets(folder: string): Sockets {
  return socketsIn(recordedStandIn(folder) ?? `${Deno.realPathSync(folder)}/run`);
}

/** Removes the sockets' folder, also that of a killed run. The shadow must have stopped. */
export function removeSockets(folder: string): void {
  disk.remove(recordedStandIn(folder) ?? `${folder}/run`);
  disk.remove(recordPath(folder));
}

/**
 * Listens on a socket that only we and the account can use, and replaces any that is there. Returns
 * what stops listening and removes the socket.
 */
export function listenOn(
  path: string,
  account: Account | undefined,
  onClient: (client: Deno.Conn) => unknown,
  onFailure: (error: unknown) => void,
): () => Promise<void> {
  disk.remove(path);
  const listener = attemptIo("listen on", path, () => Deno.listen({ transport: "unix", path }));
  try {
    setAccess(path, 0o600, account?.uid, account?.gid);
  } catch (error) {
    listener.close();
    throw error;
  }
  let isClosed = false;
  const accept = async (): Promise<void> => {
    while (true) await onClient(await listener.accept());
  };
  const accepting = accept().catch((error) => {
    if (!isClosed) onFailure(ioError(error, "listen on", path));
  });
  return async () => {
    if (isClosed) return;
    isClosed = true;
    listener.close();
    await accepting;
    disk.remove(path);
  };
}

/** A libpq URL for the server's own socket. */
export function shadowUrl({ shadowHost }: Sockets, user: string, database: string): string {
  return urlOf(shadowHost, PORT, user, database);
}

export function relayUrl({ senderHost }: Sockets, user: string, database: string): string {
  return urlOf(senderHost, RELAY_PORT, user, database);
}

export function walsenderUrl({ senderHost }: Sockets, user: string, database: string): string {
  return urlOf(senderHost, PORT, user, database);
}

function urlOf(folder: string, port: number, user: string, database: string): string {
  // Shells treat quotes and brackets specially, and the standard function leaves them as they are.
  const encode = (text: string): string =>
    encodeURIComponent(text).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
  const host = encode(folder).replaceAll("%2F", "/");
  return `postgresql://${encode(user)}@/${encode(database)}?host=${host}&port=${port}`;
}

function socketsIn(run: string): Sockets {
  return {
    senderHost: run,
    senderPath: `${run}/${SOCKET_NAME}`,
    relayPath: `${run}/.s.PGSQL.${RELAY_PORT}`,
    shadowHost: `${run}/pg`,
  };
}

function recordPath(folder: string): string {
  return `${folder}/sockets.json`;
}

/** Tells a folder from a copy of it, which must not take over its sockets. */
function identityOf(folder: string): string {
  const { dev, ino } = inspect(`${folder}/.`)!;
  return `${dev}:${ino}`;
}

/** The recorded stand-in, if it is still ours. After a reboot, anyone could have taken its name. */
function recordedStandIn(folder: string): string | undefined {
  const { path = "", owner } = readStoredJson(recordPath(folder), STAND_IN_RECORD) ?? {};
  if (!STAND_IN.test(path) || owner !== identityOf(folder)) {
    return undefined;
  }
  const found = inspect(path);
  const isOurs = found?.isDirectory && found.uid === inspect(recordPath(folder))?.uid;
  return isOurs ? path : undefined;
}

async function makeStandIn(folder: string): Promise<string> {
  const random = crypto.getRandomValues(new BigUint64Array(1))[0];
  const path = `/tmp/walsieve-${random.toString(16).padStart(16, "0")}`;
  // Recorded first, so that no crash leaves a folder that nothing names.
  const record = JSON.stringify({ format_version: 1, path, owner: identityOf(folder) });
  await publishFile(recordPath(folder), [new TextEncoder().encode(`${record}\n`)]);
  // Unlike the disk's own call, this one fails if something is there already.
  attemptIo("create the folder", path, () => Deno.mkdirSync(path, { mode: 0o700 }));
  return path;
}
