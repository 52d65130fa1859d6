// The checks on a server's certificate that libpq makes and Deno's node:tls does not. They come on
// top of the runtime's own verdict and never overrule a refusal. Each throws a plain Error whose
// message completes "the server's certificate is not trusted: ".

import { children, type Der, hex, parseDer, parseSigned, parseTime } from "./der.ts";
import { canonicalAddress } from "./hosts.ts";
import { isSignedBy } from "./signature.ts";

/** The parts of an X.509 certificate that the checks need. Names and serials are hexadecimal. */
export interface Certificate {
  readonly der: Uint8Array;
  readonly version: number;
  readonly serial: string;
  readonly issuer: string;
  readonly subject: string;
  readonly notBefore: number;
  readonly notAfter: number;
  readonly commonName?: string;
  readonly dnsNames: string[];
  readonly addresses: string[];
}

const COMMON_NAME = "550403";
const SUBJECT_ALT_NAME = "551d11";
const MAX_CHAIN_LENGTH = 10;

/** Parses a certificate in DER. */
export function parseCertificate(der: Uint8Array): Certificate {
  const { body, algorithm } = parseSigned(der);
  const fields = children(body);
  const version = fields[0].tag === 0xa0 ? children(fields.shift()!)[0].content[0] + 1 : 1;
  const [serial, signedAlgorithm, issuer, validity, subject] = fields;
  if (hex(algorithm.whole) !== hex(signedAlgorithm.whole)) {
    throw new Error("it names two signature algorithms");
  }
  const [notBefore, notAfter] = children(validity).map(parseTime);
  const valueOf = (items: Der[], identifier: string): Der | undefined =>
    items.map(children).find(([name]) => hex(name.content) === identifier)?.at(-1);
  const commonName = valueOf(children(subject).flatMap(children), COMMON_NAME);
  const extensions = fields.filter(({ tag }) => tag === 0xa3).flatMap(children).flatMap(children);
  const alternatives = valueOf(extensions, SUBJECT_ALT_NAME);
  const names = alternatives ? parseDer(alternatives.content).flatMap(children) : [];
  const text = ({ content }: Der): string => new TextDecoder().decode(content);
  return {
    der,
    version,
    serial: hex(serial.content),
    issuer: hex(issuer.whole),
    subject: hex(subject.whole),
    notBefore,
    notAfter,
    commonName: commonName && text(commonName),
    dnsNames: names.filter(({ tag }) => tag === 0x82).map(text),
    addresses: names.filter(({ tag }) => tag === 0x87).map(({ content }) =>
      content.length === 4 ? content.join(".") : hex(content).replace(/....(?!$)/g, "$&:")
    ),
  };
}

/**
 * Follows signatures from the first certificate that the server presented to a self-signed one in
 * `roots`, and returns that path. Deno 2.9 lets a certificate that it cannot parse, as any of
 * version 1, pass on its issuer's name alone, with no look at its signature or its dates.
 */
export async function verifyChain(
  presented: Certificate[],
  roots: Certificate[],
): Promise<Certificate[]> {
  const { X509Certificate } = await import("node:crypto");
  const isCurrent = ({ notBefore, notAfter }: Certificate): boolean =>
    notBefore <= Date.now() && Date.now() <= notAfter;
  const chain = [presented[0]];
  while (chain.length <= MAX_CHAIN_LENGTH) {
    const last = chain.at(-1)!;
    if (!isCurrent(last)) {
      const [from, to] = [last.notBefore, last.notAfter].map((time) => new Date(time).toJSON());
      throw new Error(`"${last.commonName}" is valid only from ${from} to ${to}`);
    }
    const isSame = (other: Certificate): boolean =>
      other.subject === last.subject && hex(other.der) === hex(last.der);
    if (last.issuer === last.subject && roots.some(isSame)) return chain;
    const issuers: Certificate[] = [];
    for (const candidate of [...roots, ...presented]) {
      if (candidate.subject !== last.issuer || isSame(candidate)) continue;
      const isAuthority = new X509Certificate(candidate.der).ca ||
        candidate.version === 1 && roots.includes(candidate);
      if (isAuthority && await isSignedBy(last.der, candidate.der)) issuers.push(candidate);
    }
    if (issuers.length === 0) throw new Error(`no trusted authority signed "${last.commonName}"`);
    chain.push(issuers.find(isCurrent) ?? issuers[0]);
  }
  throw new Error(`its chain is longer than ${MAX_CHAIN_LENGTH} certificates`);
}

/** Matches a host to a certificate by libpq's rules, which differ from a browser's. */
export function verifyName(certificate: Certificate, host: string): void {
  const { commonName, dnsNames, addresses } = certificate;
  const address = canonicalAddress(host);
  // The common name counts only if no alternative name is of the host's kind.
  const useCommonName = commonName !== undefined && (address ? addresses : dnsNames).length === 0;
  const names = useCommonName ? [...dnsNames, commonName] : dnsNames;
  const spellings = [host, host.replace(/^[^.]+(?=\..)/, "*")].map((name) => name.toLowerCase());
  if (names.some((name) => spellings.includes(name.toLowerCase()))) return;
  if (address && addresses.some((other) => canonicalAddress(other) === address)) return;
  throw new Error(
    `expected it to be for "${host}", found ${[...names, ...addresses].join(", ") || "no name"}`,
  );
}
