// Puts TLS on a socket, with the meaning that libpq gives each sslmode.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { reasonOf } from "./files.ts";
import { canonicalAddress, type Host } from "./hosts.ts";
import type { Settings } from "./settings.ts";
import { readPrivateKey, tlsError, type TlsFiles } from "./tls_files.ts";
import { handshake } from "./tls_transport.ts";
import type { Transport } from "./transport.ts";

export const ALPN_PROTOCOLS = ["postgresql"];

export interface TlsRequest {
  readonly host: Host;
  readonly settings: Settings;
  readonly files: TlsFiles;
  /** Aborts at `connect_timeout`, when the caller closes the socket. */
  readonly signal: AbortSignal;
  readonly onWarning?: WarningHandler;
}

/** Runs the handshake and verifies the server. Nothing is sent through TLS before that is done. */
export async function startTls(
  socket: Deno.TcpConn,
  { host, settings, files }: TlsRequest,
): Promise<Transport> {
  const { tls } = settings;
  const sendName = tls.sendServerName && host.host && !canonicalAddress(host.host);
  const { session, transport } = await handshake(socket, {
    // With an address as its host, the runtime sends no server name of its own choosing.
    host: socket.remoteAddr.hostname,
    servername: sendName ? host.host : undefined,
    ca: files.roots,
    cert: files.clientCertificate,
    key: files.clientCertificate && await readPrivateKey(tls, files.clientCertificate),
    minVersion: tls.minVersion,
    maxVersion: tls.maxVersion,
    ALPNProtocols: ALPN_PROTOCOLS,
    // The verdict is read below, where it is known whether this sslmode wants one.
    rejectUnauthorized: false,
    checkServerIdentity: () => undefined,
  }).catch((error) => {
    throw handshakeFailed(error);
  });
  try {
    if (tls.direct && session.alpnProtocol !== ALPN_PROTOCOLS[0]) {
      throw handshakeFailed("the server did not agree to speak PostgreSQL's protocol");
    }
    if (files.roots !== undefined || settings.channelBinding === "require") {
      const { verifyServer } = await import("./certificate.ts");
      verifyServer(session, host.host, settings, files);
    }
    return transport;
  } catch (error) {
    transport.close();
    if (error instanceof WalsieveError) throw error;
    throw untrusted(error);
  }
}

export function handshakeFailed(error: unknown): WalsieveError {
  return tlsError(
    `the TLS handshake failed: ${reasonOf(error)}`,
    "See the server's log. It must offer TLS 1.2 or 1.3 with an ECDHE cipher",
  );
}

export function untrusted(error: unknown): WalsieveError {
  return tlsError(
    `the server's certificate is not trusted: ${reasonOf(error)}`,
    "Check that sslrootcert holds the server's authority, that host is a name in the " +
      "certificate, and that the certificate and any sslcrl are current",
  );
}
