// Just enough ASN.1 for the parts of certificates and revocation lists that the runtime hides.

/** One DER value. */
export interface Der {
  readonly tag: number;
  readonly content: Uint8Array;
  /** The tag, the length and the content. */
  readonly whole: Uint8Array;
}

/** Splits bytes into the values that they hold. It takes only DER's one spelling of a length. */
export function parseDer(bytes: Uint8Array): Der[] {
  const values: Der[] = [];
  for (let at = 0; at < bytes.length;) {
    let length = bytes[at + 1];
    let start = at + 2;
    if (length >= 0x80) {
      const digitCount = length - 0x80;
      const digits = bytes.subarray(start, start + digitCount);
      start += digitCount;
      length = digits.reduce((sum, digit) => sum * 256 + digit, 0);
      if (digits[0] === 0 || length < 0x80) throw new Error("a DER length is malformed");
    }
    const end = start + length;
    if (!(end <= bytes.length)) throw new Error("a DER value is cut short");
    values.push({
      tag: bytes[at],
      content: bytes.subarray(start, end),
      whole: bytes.subarray(at, end),
    });
    at = end;
  }
  return values;
}

/** The values inside a constructed value. */
export function children(value: Der): Der[] {
  return parseDer(value.content);
}

/** Opens the envelope that certificates and revocation lists share. */
export function parseSigned(
  bytes: Uint8Array,
): { body: Der; algorithm: Der; signature: Uint8Array } {
  const [envelope, ...trailing] = parseDer(bytes);
  const [body, algorithm, bits, ...extra] = children(envelope);
  const isRegular = envelope.tag === 0x30 && bits?.tag === 0x03 && bits.content[0] === 0;
  if (!isRegular || trailing.length + extra.length > 0) throw new Error("it is not signed DER");
  return { body, algorithm, signature: bits.content.subarray(1) };
}

/** Bytes as hexadecimal, in which form they can be compared. */
export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Whether a value is a UTCTime or a GeneralizedTime. */
export function isTime(value: Der | undefined): value is Der {
  return value?.tag === 0x17 || value?.tag === 0x18;
}

/** A time in milliseconds since 1970. */
export function parseTime({ tag, content }: Der): number {
  const text = new TextDecoder().decode(content);
  const century = tag === 0x18 ? "" : text < "50" ? "20" : "19";
  return Date.parse((century + text).replace(/^(....)(..)(..)(..)(..)/, "$1-$2-$3T$4:$5:"));
}

/** The contents of each PEM block with the given label. */
export function parsePem(text: string, label: string): Uint8Array[] {
  const blocks = text.matchAll(new RegExp(`-----BEGIN ${label}-----([^-]*)-----END`, "g"));
  return Array.from(blocks, ([, base64]) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)));
}
