// The only TLS client that works on Deno 1.41 is `Deno.startTls`. It always verifies both the chain
// and the name, so a weaker sslmode gets more than it asks for.

import { WalsieveError } from "../../../../../src/base/errors.ts";
import { reasonOf } from "../../../../../src/pg/files.ts";
import {
  ALPN_PROTOCOLS,
  handshakeFailed,
  type TlsRequest,
  untrusted,
} from "../../../../../src/pg/tls.ts";
import { closeQuietly, type Transport } from "../../../../../src/pg/transport.ts";

export * from "../../../../../src/pg/tls.ts";

export async function startTls(socket: Deno.TcpConn, request: TlsRequest): Promise<Transport> {
  const { host, signal, onWarning } = request;
  const { tls, channelBinding } = request.settings;
  const { roots, revocationLists, clientCertificate } = request.files;
  if (clientCertificate) throw needsNewerRuntime("send a client certificate", "log in by password");
  const refuse = (action: string, keyword: string): never => {
    throw needsNewerRuntime(action, `do without ${keyword}`);
  };
  if (revocationLists !== undefined) refuse("check a revocation list", "sslcrl");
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

function needsNewerRuntime(action: string, alternative: string): WalsieveError {
  return new WalsieveError(
    "UNSUPPORTED_RUNTIME",
    `this executable is built on Deno ${Deno.version.deno}, which cannot ${action}`,
    `Run or compile walsieve with Deno 2, or ${alternative}`,
  );
}
