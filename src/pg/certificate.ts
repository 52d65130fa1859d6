// The checks on a server's certificate that libpq makes and Deno's node:tls does not. They come on
// top of the runtime's own verdict and never overrule a refusal. The message of a plain Error from
// here completes "the server's certificate is not trusted: ".

import type { DetailedPeerCertificate, TLSSocket } from "node:tls";
import { isSameBytes } from "../base/bytes.ts";
import { WalsieveError } from "../base/errors.ts";
import { canonicalAddress } from "./hosts.ts";
import type { Settings } from "./settings.ts";
import { parsePem, tlsError, type TlsFiles } from "./tls_files.ts";
import { requiresTls } from "./tls_settings.ts";
import {
  alternativeNames,
  type Certificate,
  isAuthority,
  isCurrent,
  isSignedBy,
  parseCertificate,
  parseRevocationList,
  type RevocationList,
} from "./x509.ts";

const MAX_CHAIN_LENGTH = 10;

const parseRoots = cachingParser("CERTIFICATE", parseCertificate);
const parseLists = cachingParser("X509 CRL", parseRevocationList);

export function verifyServer(
  session: TLSSocket,
  host: string,
  { tls, channelBinding }: Settings,
  { roots, revocationLists }: TlsFiles,
): void {
  const presented = presentedCertificates(session);
  if (roots !== undefined) {
    const chain = verifyChain(presented, parseRoots(roots));
    if (revocationLists !== undefined) verifyNotRevoked(chain, parseLists(revocationLists));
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

/**
 * Follows signatures from the first certificate that the server presented to a self-signed one in
 * `roots`, and returns that path. Deno 2.9 lets a certificate that it cannot parse, as any of
 * version 1, pass on its issuer's name alone, with no look at its signature or its dates.
 */
function verifyChain(presented: Certificate[], roots: Certificate[]): Certificate[] {
  const maySign = (candidate: Certificate): boolean =>
    isAuthority(candidate) || (candidate.version === 1 && roots.includes(candidate));
  const chain = [presented[0]];
  while (chain.length <= MAX_CHAIN_LENGTH) {
    const last = chain.at(-1)!;
    if (!isCurrent(last)) {
      const [from, to] = [last.notBefore.toJSON(), last.notAfter?.toJSON()];
      throw new Error(`"${last.commonName}" is valid only from ${from} to ${to}`);
    }
    const isLast = (other: Certificate): boolean => isSameBytes(other.der, last.der);
    if (last.issuer === last.subject && roots.some(isLast)) return chain;
    const issuers = [...roots, ...presented]
      .filter((candidate) => candidate.subject === last.issuer && !isLast(candidate))
      .filter((candidate) => maySign(candidate) && isSignedBy(last, candidate));
    if (issuers.length === 0) throw new Error(`no trusted authority signed "${last.commonName}"`);
    chain.push(issuers.find(isCurrent) ?? issuers[0]);
  }
  throw new Error(`its chain is longer than ${MAX_CHAIN_LENGTH} certificates`);
}

/** Deno ignores the `crl` option. As in libpq, each authority in the chain needs a current list. */
function verifyNotRevoked(chain: Certificate[], lists: RevocationList[]): void {
  for (const [index, { issuer, serial, commonName }] of chain.entries()) {
    const authority = chain[index + 1] ?? chain[index];
    const own = lists.filter((list) => list.issuer === issuer && isSignedBy(list, authority));
    if (own.some(({ serials }) => serials.has(serial))) {
      throw new Error(`"${commonName}" has been revoked`);
    }
    if (!own.some(isCurrent)) {
      throw new Error(`there is no current revocation list from "${authority.commonName}"`);
    }
  }
}

/** Matches a host to a certificate by libpq's rules, which differ from a browser's. */
function verifyName(certificate: Certificate, host: string): void {
  const { commonName } = certificate;
  const { dnsNames, addresses } = alternativeNames(certificate);
  const address = canonicalAddress(host);
  // The common name counts only if no alternative name is of the host's kind.
  const useCommonName = commonName !== undefined && (address ? addresses : dnsNames).length === 0;
  const names = useCommonName ? [...dnsNames, commonName] : dnsNames;
  const wildcard = host.replace(/^[^.]+(?=\..)/, "*");
  const spellings = [host, wildcard].map((name) => name.toLowerCase());
  if (names.some((name) => spellings.includes(name.toLowerCase()))) return;
  if (address && addresses.some((other) => canonicalAddress(other) === address)) return;
  throw new Error(
    `expected it to be for "${host}", found ${[...names, ...addresses].join(", ") || "no name"}`,
  );
}

/** Parses PEM text only when it has changed, because a long revocation list takes seconds. */
function cachingParser<Item>(
  label: string,
  parse: (der: Uint8Array) => Item,
): (text: string) => Item[] {
  let latest = { text: "", items: [] as Item[] };
  return (text) => {
    if (text !== latest.text) latest = { text, items: parsePem(text, label).map(parse) };
    return latest.items;
  };
}
