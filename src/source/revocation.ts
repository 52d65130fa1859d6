// Deno's node:tls accepts a `crl` option and ignores it, so revocation lists are read here.

import type { Certificate } from "./certificate.ts";
import { children, hex, isTime, parseSigned, parseTime } from "./der.ts";

/** The digest of each signature algorithm, by its object identifier: RSA, ECDSA, then Ed25519. */
const DIGESTS: Record<string, string | null | undefined> = {
  "2a864886f70d01010b": "sha256",
  "2a864886f70d01010c": "sha384",
  "2a864886f70d01010d": "sha512",
  "2a8648ce3d040302": "sha256",
  "2a8648ce3d040303": "sha384",
  "2a8648ce3d040304": "sha512",
  "2b6570": null,
};

/**
 * Checks a verified chain against revocation lists in DER. As in libpq, every authority in the
 * chain must have a current list.
 */
export async function verifyNotRevoked(chain: Certificate[], lists: Uint8Array[]): Promise<void> {
  const { verify, X509Certificate } = await import("node:crypto");
  for (const [index, certificate] of chain.entries()) {
    const authority = chain[index + 1] ?? certificate;
    const { publicKey } = new X509Certificate(authority.der);
    let isCovered = false;
    for (const { body, algorithm, signature } of lists.map(parseSigned)) {
      // The version, an INTEGER, is the only field that may be missing before the issuer.
      const [, issuer, thisUpdate, ...rest] = children(body).filter(({ tag }) => tag !== 0x02);
      if (hex(issuer.whole) !== certificate.issuer) continue;
      const digest = DIGESTS[hex(children(algorithm)[0].content)];
      if (digest === undefined) {
        throw new Error("a revocation list is not signed with SHA-2 and RSA or ECDSA, or Ed25519");
      }
      if (!verify(digest, body.whole, publicKey, signature)) continue;
      const revoked = rest.filter(({ tag }) => tag === 0x30).flatMap(children);
      if (revoked.some((entry) => hex(children(entry)[0].content) === certificate.serial)) {
        throw new Error(`"${certificate.commonName}" has been revoked`);
      }
      const nextUpdate = isTime(rest[0]) ? parseTime(rest[0]) : Infinity;
      isCovered ||= parseTime(thisUpdate) <= Date.now() && Date.now() <= nextUpdate;
    }
    if (!isCovered) {
      throw new Error(`there is no current revocation list from "${authority.commonName}"`);
    }
  }
}
