import { children, type Der, hex, parseSigned } from "./der.ts";

const RSA_PSS = "2a864886f70d01010a";

/** Digests by object identifier: those of RSA, of ECDSA, of Ed25519, and as RSA-PSS names them. */
const DIGESTS: Record<string, string | null | undefined> = {
  "2a864886f70d01010b": "sha256",
  "2a864886f70d01010c": "sha384",
  "2a864886f70d01010d": "sha512",
  "2a8648ce3d040302": "sha256",
  "2a8648ce3d040303": "sha384",
  "2a8648ce3d040304": "sha512",
  "2b6570": null,
  "608648016503040201": "sha256",
  "608648016503040202": "sha384",
  "608648016503040203": "sha512",
};

/** Whether a certificate or a revocation list was signed with the key of `authority`. Both are DER. */
export async function isSignedBy(signed: Uint8Array, authority: Uint8Array): Promise<boolean> {
  const { constants, verify, X509Certificate } = await import("node:crypto");
  const { body, algorithm, signature } = parseSigned(signed);
  const [name, parameters] = children(algorithm);
  const isPss = hex(name.content) === RSA_PSS;
  const pssField = (tag: number): Der | undefined =>
    children(parameters).filter((field) => field.tag === tag).flatMap(children)[0];
  const pssDigest = isPss ? pssField(0xa0) : undefined;
  const digest = DIGESTS[hex((pssDigest ? children(pssDigest)[0] : name).content)];
  if (digest === undefined) {
    throw new Error("a signature is neither Ed25519 nor RSA or ECDSA with SHA-256, -384 or -512");
  }
  const padding = isPss && {
    padding: constants.RSA_PKCS1_PSS_PADDING,
    saltLength: parseInt(hex(pssField(0xa2)?.content ?? Uint8Array.of(20)), 16),
  };
  const key = new X509Certificate(authority).publicKey;
  return verify(digest, body.whole, { key, ...padding }, signature);
}
