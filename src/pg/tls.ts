// Puts TLS on a socket, with the meaning that libpq gives each sslmode.

import type { DetailedPeerCertificate, TLSSocket } from "node:tls";
import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { type Certificate, parseCertificate, verifyChain, verifyName } from "./certificate.ts";
import { parsePem } from "./der.ts";
import { reasonOf } from "./files.ts";
import { canonicalAddress, type Host } from "./hosts.ts";
import { verifyNotRevoked } from "./revocation.ts";
import type { Settings } from "./settings.ts";
import {
  isOldRuntime,
  needsNewerRuntime,
  readTlsFiles,
  tlsError,
  type TlsFiles,
} from "./tls_files.ts";
import { requiresTls } from "./tls_settings.ts";
import { handshake } from "./tls_transport.ts";
import { closeQuietly, type Transport } from "./transport.ts";

const ALPN_PROTOCOLS = ["postgresql"];

/** Runs the handshake and verifies the server. Nothing is sent through TLS before that is done. */
export async function startTls(
  socket: Deno.TcpConn,
  host: Host,
  settings: Settings,
  signal: AbortSignal,
  onWarning?: WarningHandler,
): Promise<Transport> {
  const { tls } = settings;
  if (tls.mode === "verify-full" && !host.host) {
    throw tlsError("sslmode=verify-full has no name to verify", "Give host beside hostaddr");
  }
  const files = await readTlsFiles(tls);
  if (isOldRuntime()) return await startOldTls(socket, host, settings, files, signal, onWarning);

  const sendName = tls.sendServerName && host.host && !canonicalAddress(host.host);
  const { session, transport } = await handshake(socket, {
    // With an address as its host, the runtime sends no server name of its own choosing.
    host: socket.remoteAddr.hostname,
    servername: sendName ? host.host : undefined,
    ca: files.roots,
    cert: files.identity?.certificate,
    key: files.identity?.key.reveal(),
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
    await verifyServer(session, host, settings, files);
    return transport;
  } catch (error) {
    transport.close();
    if (error instanceof WalsieveError) throw error;
    throw untrusted(error);
  }
}

async function verifyServer(
  session: TLSSocket,
  { host }: Host,
  { tls, channelBinding }: Settings,
  { roots, revocationLists }: TlsFiles,
): Promise<void> {
  if (roots === undefined && channelBinding !== "require") return;
  const presented = presentedCertificates(session);
  if (roots !== undefined) {
    const chain = await verifyChain(
      presented,
      parsePem(roots, "CERTIFICATE").map(parseCertificate),
    );
    if (revocationLists) await verifyNotRevoked(chain, revocationLists);
    if (tls.mode === "verify-full") verifyName(presented[0], host);
    if (!session.authorized) {
      throw tlsError(
        `the runtime refuses the server's certificate (${session.authorizationError})`,
        "Reissue it with basicConstraints=CA:FALSE, a SHA-2 signature and a key usage that allows " +
          "serverAuth",
      );
    }
  }
  // The runtime skips the handshake's signature for these, so anyone could present a copy.
  if (presented[0].version < 3 && (requiresTls(tls.mode) || channelBinding === "require")) {
    throw new WalsieveError(
      "UNSUPPORTED_RUNTIME",
      "the server's certificate is of X.509 version 1, for which Deno does not check that the " +
        "server holds the key",
      "Reissue it as version 3, which openssl does when given an extension such as subjectAltName",
    );
  }
}

function presentedCertificates(session: TLSSocket): Certificate[] {
  // A self-signed certificate is its own issuer, so the list can loop.
  const seen = new Set<DetailedPeerCertificate>();
  let link = session.getPeerCertificate(true);
  for (; link?.raw && !seen.has(link); link = link.issuerCertificate) seen.add(link);
  return Array.from(seen, ({ raw }) => parseCertificate(raw));
}

/** `Deno.startTls` always verifies both chain and name, so weaker modes get more than they ask. */
async function startOldTls(
  socket: Deno.TcpConn,
  host: Host,
  { tls, channelBinding }: Settings,
  { roots, revocationLists }: TlsFiles,
  signal: AbortSignal,
  onWarning?: WarningHandler,
): Promise<Transport> {
  const refuse = (action: string, keyword: string): never => {
    throw needsNewerRuntime(action, `do without ${keyword}`);
  };
  if (revocationLists) refuse("check a revocation list", "sslcrl");
  if (channelBinding === "require") refuse("bind a login to TLS", "channel_binding=require");
  if (!tls.sendServerName) refuse("hide the server's name", "sslsni=0");
  if (tls.minVersion === "TLSv1.3") refuse("insist on TLS 1.3", "ssl_min_protocol_version");
  if (tls.maxVersion !== "TLSv1.3") refuse("keep to TLS 1.2", "ssl_max_protocol_version");
  let session: Deno.TlsConn | undefined;
  try {
    session = await Deno.startTls(socket, {
      hostname: host.host || host.hostaddr,
      caCerts: roots === undefined ? [] : [roots],
      alpnProtocols: ALPN_PROTOCOLS,
    });
    signal.addEventListener("abort", () => closeQuietly(session));
    await session.handshake();
  } catch (error) {
    closeQuietly(session);
    const reason = reasonOf(error);
    if (!reason.includes("certificate")) throw handshakeFailed(error);
    // libpq would have refused these as well.
    const isBadChain = /UnknownIssuer|BadSignature|Expired|NotValidYet/.test(reason);
    const isBadName = tls.mode === "verify-full" && reason.includes("NotValidForName");
    if (roots !== undefined && (isBadChain || isBadName)) throw untrusted(error);
    throw needsNewerRuntime(
      `use TLS unless it can verify the server in full (${reason})`,
      "give sslrootcert, and give the server a version 3 certificate that is not self-signed and " +
        "has the host in its subjectAltName",
    );
  }
  if (roots !== undefined && !tls.trustsSystem) {
    onWarning?.({
      code: "SOURCE_PUBLIC_ROOTS",
      message: `Deno ${Deno.version.deno} trusts the public certificate authorities beside those ` +
        "in sslrootcert. Run or compile walsieve with Deno 2 to trust only the file",
    });
  }
  return session;
}

function handshakeFailed(error: unknown): WalsieveError {
  return tlsError(
    `the TLS handshake failed: ${reasonOf(error)}`,
    "See the server's log. It must offer TLS 1.2 or 1.3 with an ECDHE cipher",
  );
}

function untrusted(error: unknown): WalsieveError {
  return tlsError(
    `the server's certificate is not trusted: ${reasonOf(error)}`,
    "Check that sslrootcert holds the server's authority, that host is a name in the " +
      "certificate, and that the certificate and any sslcrl are current",
  );
}
