// Deno's node:tls accepts a `crl` option and ignores it, so revocation lists are read here.

import type { Certificate } from "./certificate.ts";
import { children, hex, isTime, parseSigned, parseTime } from "./der.ts";
import { isSignedBy } from "./signature.ts";

/**
 * Checks a verified chain against revocation lists in DER. As in libpq, every authority in the
 * chain must have a current list.
 */
export async function verifyNotRevoked(chain: Certificate[], lists: Uint8Array[]): Promise<void> {
  for (const [index, certificate] of chain.entries()) {
    const authority = chain[index + 1] ?? certificate;
    let isCovered = false;
    for (const list of lists) {
      const { body } = parseSigned(list);
      // The version, an INTEGER, is the only field that may be missing before the issuer.
      const [, issuer, thisUpdate, ...rest] = children(body).filter(({ tag }) => tag !== 0x02);
      if (hex(issuer.whole) !== certificate.issuer) continue;
      if (!await isSignedBy(list, authority.der)) continue;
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
