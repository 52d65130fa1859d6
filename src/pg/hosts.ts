import { choice, settingsError, type Values, whereSet } from "./keywords.ts";

/** libpq has one folder compiled in: the first in Linux packages, the second in other builds. */
export const DEFAULT_SOCKET_FOLDERS: readonly string[] = ["/var/run/postgresql", "/tmp"];

/** One place where the server may be. */
export interface Host {
  /** A host name, an IP address or a socket folder. Empty if only `hostaddr` was given. */
  readonly host: string;
  /** The IP address to use without looking up `host`. */
  readonly hostaddr?: string;
  readonly port: number;
}

/** Pairs up the `host`, `hostaddr` and `port` lists, in the order in which to try them. */
export function listHosts(values: Values): Host[] {
  const [names, addresses, ports] = [values.host, values.hostaddr, values.port]
    .map((list) => list ? list.split(",") : []);
  const count = addresses.length || names.length || 1;
  if (names.length > 0 && names.length !== count) {
    throw settingsError(
      `Cannot match ${names.length} host names to ${count} hostaddr values`,
      "Give one hostaddr for each host, or none",
    );
  }
  if (ports.length > 1 && ports.length !== count) {
    throw settingsError(
      `Cannot match ${ports.length} ports to ${count} hosts`,
      "Give one port for all hosts, or one for each",
    );
  }
  if (addresses.some((address) => address && !canonicalAddress(address))) {
    throw settingsError(
      "Invalid hostaddr: expected a numeric IP address",
      `Put a name in host, and correct ${whereSet("hostaddr")}`,
    );
  }
  const hosts = Array.from({ length: count }, (_, index): Host[] => {
    const host = names[index] ?? "";
    const port = parsePort(ports[index] ?? ports[0]);
    if (addresses[index]) return [{ host, hostaddr: addresses[index], port }];
    const defaults = Deno.build.os === "windows" ? ["localhost"] : DEFAULT_SOCKET_FOLDERS;
    return (host ? [host] : defaults).map((host) => ({ host, port }));
  });
  const random = choice(values, "load_balance_hosts", ["disable", "random"]) === "random";
  return hosts.map((group) => ({ group, rank: random ? Math.random() : 0 }))
    .sort((left, right) => left.rank - right.rank).flatMap(({ group }) => group);
}

function parsePort(text: string | undefined): number {
  if (!text) return 5432;
  const port = /^\s*\+?\d+\s*$/.test(text) ? Number(text) : 0;
  if (port >= 1 && port <= 65535) return port;
  // In a URL that lacks its "@host", the text after the colon is the password.
  throw settingsError(
    "Invalid port: expected a number from 1 to 65535",
    `Correct ${whereSet("port")}. In a service file, a value takes no quotes and no comment`,
  );
}

/** The path of a host's Unix socket, or undefined if it is reached by TCP. */
export function socketPath({ host, hostaddr, port }: Host): string | undefined {
  return !hostaddr && /^[/@]/.test(host) ? `${host}/.s.PGSQL.${port}` : undefined;
}

/** Names a host for messages, as `db.example.com:5432` or as the path of its socket. */
export function describeHost(target: Host): string {
  const name = target.host || target.hostaddr!;
  const address = target.host && target.hostaddr ? ` (${target.hostaddr})` : "";
  return socketPath(target) ??
    `${name.includes(":") ? `[${name}]` : name}:${target.port}${address}`;
}

/** One spelling for each IP address, or undefined if `text` is not an address. */
export function canonicalAddress(text: string): string | undefined {
  const [, address, zone = ""] = /^([\d.]+$|[\da-f.]*:[\da-f:.]+)(%\w+)?$/i.exec(text) ?? [];
  const url = `http://${address?.includes(":") ? `[${address}]` : address}`;
  if (!address || !URL.canParse(url)) return undefined;
  return new URL(url).hostname.replace(/[[\]]/g, "") + zone;
}
