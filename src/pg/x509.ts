// Reads certificates and revocation lists. Deno's X509Certificate is not enough for that: it reads
// no lists, verifies no RSA-PSS, and joins alternative names without escaping them.

import { Buffer } from "node:buffer";
import { constants, verify, X509Certificate } from "node:crypto";
import { id_RSASSA_PSS, RsaSaPssParams } from "npm:@peculiar/asn1-rsa@3.1.1";
import { AsnBitStringConverter, AsnConvert, AsnParser } from "npm:@peculiar/asn1-schema@3.1.1";
import * as asn from "npm:@peculiar/asn1-x509@3.1.1";
import * as ber from "npm:asn1js@4.1.0";

/** What an authority has signed, and how. */
interface Signed {
  /** The authority's name. Names and serial numbers are in hexadecimal, to be compared. */
  readonly issuer: string;
  readonly body: ArrayBuffer;
  readonly algorithm: asn.AlgorithmIdentifier;
  readonly signature: ArrayBuffer;
  readonly notBefore: Date;
  readonly notAfter?: Date;
}

export interface Certificate extends Signed {
  readonly der: Uint8Array;
  readonly version: number;
  readonly serial: string;
  readonly subject: string;
  readonly commonName?: string;
  readonly extensions: readonly asn.Extension[];
}

export interface RevocationList extends Signed {
  readonly serials: ReadonlySet<string>;
}

const COMMON_NAME = "2.5.4.3";
const SEQUENCE_TAG = 0x30;

/** Digests by object identifier: those of RSA, of ECDSA, of Ed25519, and as RSA-PSS names them. */
const DIGESTS: Record<string, string | null | undefined> = {
  "1.2.840.113549.1.1.11": "sha256",
  "1.2.840.113549.1.1.12": "sha384",
  "1.2.840.113549.1.1.13": "sha512",
  "1.2.840.10045.4.3.2": "sha256",
  "1.2.840.10045.4.3.3": "sha384",
  "1.2.840.10045.4.3.4": "sha512",
  "1.3.101.112": null,
  "2.16.840.1.101.3.4.2.1": "sha256",
  "2.16.840.1.101.3.4.2.2": "sha384",
  "2.16.840.1.101.3.4.2.3": "sha512",
};

export function parseCertificate(der: Uint8Array): Certificate {
  const parsed = AsnConvert.parse(der, asn.Certificate);
  const { version, serialNumber, issuer, subject, validity, extensions } = parsed.tbsCertificate;
  const certificate = {
    der,
    version: version + 1,
    serial: hex(serialNumber),
    issuer: hex(AsnConvert.serialize(issuer)),
    subject: hex(AsnConvert.serialize(subject)),
    commonName: [...subject].flat().find(({ type }) => type === COMMON_NAME)?.value.toString(),
    extensions: [...extensions ?? []],
    notBefore: validity.notBefore.getTime(),
    notAfter: validity.notAfter.getTime(),
    body: parsed.tbsCertificateRaw!,
    algorithm: parsed.tbsCertificate.signature,
    signature: parsed.signatureValue,
  };
  // Deno skips the handshake's signature for a certificate that it cannot parse. So the part that
  // no authority has signed must have its one right spelling, although the parser takes others.
  if (!encodeEnvelope(certificate).equals(der)) {
    throw new Error("it is not in DER, or names two signature algorithms");
  }
  return certificate;
}

/** The package's `CertificateList` is not used: it loses the entries if there is no `nextUpdate`. */
export function parseRevocationList(der: Uint8Array): RevocationList {
  // The default limits would refuse a list of a few thousand certificates.
  const { result } = ber.fromBER(der, { maxNodes: der.length, maxContentLength: der.length });
  if (result.error) throw new Error(`a revocation list is malformed: ${result.error}`);
  const [body, algorithm, signature] = childrenOf(result);
  // The version is the only field that may be missing before the issuer.
  const fields = childrenOf(body).filter((field) => !(field instanceof ber.Integer));
  const [, issuer, thisUpdate, ...optional] = fields;
  // GeneralizedTime is a subclass of UTCTime.
  const nextUpdate = optional.find((field) => field instanceof ber.UTCTime);
  const entries = optional.filter((field) => field instanceof ber.Sequence).flatMap(childrenOf);
  const serials = entries.map((entry) => childrenOf(entry)[0] as ber.Integer);
  return {
    issuer: hex(AsnConvert.serialize(AsnParser.fromASN(issuer, asn.Name))),
    serials: new Set(serials.map(({ valueBlock }) => hex(valueBlock.valueHex))),
    notBefore: (thisUpdate as ber.UTCTime).toDate(),
    notAfter: nextUpdate?.toDate(),
    body: body.valueBeforeDecode,
    algorithm: AsnParser.fromASN(algorithm, asn.AlgorithmIdentifier),
    signature: AsnBitStringConverter.fromASN(signature as ber.BitString),
  };
}

function childrenOf(value: ber.AsnType): ber.AsnType[] {
  if (value instanceof ber.Sequence) return value.valueBlock.value;
  throw new Error("a revocation list is malformed");
}

/** The host names and IP addresses in `subjectAltName`. */
export function alternativeNames(
  { extensions }: Certificate,
): { dnsNames: string[]; addresses: string[] } {
  const found = extensions.find(({ extnID }) => extnID === asn.id_ce_subjectAltName);
  const names = found ? [...AsnConvert.parse(found.extnValue, asn.SubjectAlternativeName)] : [];
  return {
    dnsNames: names.flatMap((name) => name.dNSName ?? []),
    addresses: names.flatMap((name) => name.iPAddress ?? []),
  };
}

export function isAuthority({ der }: Certificate): boolean {
  return new X509Certificate(der).ca;
}

export function isCurrent({ notBefore, notAfter }: Signed): boolean {
  const now = new Date();
  return notBefore <= now && (notAfter === undefined || now <= notAfter);
}

export function isSignedBy(
  { body, algorithm, signature }: Signed,
  authority: Certificate,
): boolean {
  const pss = algorithm.algorithm === id_RSASSA_PSS
    ? AsnConvert.parse(algorithm.parameters!, RsaSaPssParams)
    : undefined;
  const digest = DIGESTS[(pss?.hashAlgorithm ?? algorithm).algorithm];
  if (digest === undefined) {
    throw new Error("a signature is neither Ed25519 nor RSA or ECDSA with SHA-256, -384 or -512");
  }
  const padding = pss && { padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: pss.saltLength };
  const key = new X509Certificate(authority.der).publicKey;
  return verify(digest, Buffer.from(body), { key, ...padding }, Buffer.from(signature));
}

function encodeEnvelope({ body, algorithm, signature }: Signed): Buffer {
  const bits = new ber.BitString({ valueHex: signature }).toBER();
  const parts = [body, AsnConvert.serialize(algorithm), bits].map((part) => Buffer.from(part));
  // An OCTET STRING leaves its content as it is, and differs from a SEQUENCE only in its tag.
  const envelope = Buffer.from(new ber.OctetString({ valueHex: Buffer.concat(parts) }).toBER());
  envelope[0] = SEQUENCE_TAG;
  return envelope;
}

function hex(bytes: ArrayBuffer): string {
  return Buffer.from(bytes).toString("hex");
}
