import { WalsieveError } from "../base/errors.ts";
import { reasonOf } from "./files.ts";
import { canonicalAddress, type Host, socketPath } from "./hosts.ts";

/** A byte stream that reads only when asked to, which is where backpressure comes from. */
export interface Transport {
  /** Returns how many bytes were read, or null at the end. */
  read(buffer: Uint8Array): Promise<number | null>;
  /** Returns how many bytes were written. */
  write(bytes: Uint8Array): Promise<number>;
  /** Fails a read that is under way. */
  close(): void;
  /** The server's certificate in DER, where the session has TLS and the runtime shows it. */
  readonly certificate?: Uint8Array;
}

/** Writes all of `bytes`. */
export async function writeAll(transport: Transport, bytes: Uint8Array): Promise<void> {
  for (let done = 0; done < bytes.length;) done += await transport.write(bytes.subarray(done));
}

/** Closes a transport that may be closed already, or that TLS has taken over. */
export function closeQuietly(transport: Transport | undefined): void {
  try {
    transport?.close();
  } catch (error) {
    if (!(error instanceof Deno.errors.BadResource)) throw error;
  }
}

/** The IP addresses of a host, each of which libpq tries in turn, or the path of its socket. */
export async function findAddresses(host: Host): Promise<string[]> {
  const known = socketPath(host) ?? canonicalAddress(host.hostaddr ?? host.host);
  if (known) return [known];
  const { lookup } = await import("node:dns/promises");
  const found = await lookup(host.host, { all: true }).catch((error) => {
    throw new WalsieveError(
      "SOURCE_CONNECTION",
      `the host name does not resolve (${reasonOf(error)})`,
      "Check the spelling of host, or give its IP address as hostaddr",
    );
  });
  return [...new Set(found.map(({ address }) => address))];
}

/** Connects to one of the addresses that {@link findAddresses} gave. */
export async function openSocket(
  host: Host,
  address: string,
  keepalives: boolean,
  signal: AbortSignal,
): Promise<Deno.Conn> {
  const isUnix = socketPath(host) !== undefined;
  try {
    // A name in Linux's abstract namespace starts with a zero byte, which libpq writes as "@".
    if (isUnix) return await Deno.connect({ transport: "unix", path: address.replace(/^@/, "\0") });
    const socket = await Deno.connect({ hostname: address, port: host.port, signal });
    socket.setNoDelay(true);
    socket.setKeepAlive(keepalives);
    return socket;
  } catch (error) {
    throw new WalsieveError(
      "SOURCE_CONNECTION",
      reasonOf(error),
      isUnix
        ? "Check that the server is running, and that host and port match its " +
          "unix_socket_directories and port"
        : "Check that the server is running, that host and port match its listen_addresses and " +
          "port, and that no firewall is in the way",
    );
  }
}
